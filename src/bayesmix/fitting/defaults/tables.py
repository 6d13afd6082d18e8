"""What each column of a table is taken for, and the family that follows."""

import math
from typing import Any

import numpy as np

from bayesmix.data.dataset import Dataset, listed
from bayesmix.families.base import Family
from bayesmix.families.categorical import Categorical
from bayesmix.families.columns import Columns
from bayesmix.families.gaussian import Gaussian
from bayesmix.families.gaussian.measurements import dependent_columns
from bayesmix.families.multinomial import Multinomial
from bayesmix.families.poisson import Poisson
from bayesmix.support.arrays import Array
from bayesmix.support.checks import InputError, one_of

KINDS = CATEGORIES, MEASUREMENTS, COUNTS, IGNORED = "categories", "measurements", "counts", "ignored"
_MOST_CODES, _MOST_WORDS, _MOST_DIRECTIONS = 7, 200, 30
_LEAST_CHANCE_MEETINGS = 8  # rows in which indicators would be 1 together, if they were independent


def stated_kinds(data: Dataset, kinds: Any) -> dict[int, str]:
    if kinds is None or isinstance(kinds, dict):
        return {data.place_of(name): one_of("kinds", kind, KINDS) for name, kind in (kinds or {}).items()}
    return dict.fromkeys(range(data.width), one_of("kinds", kinds, KINDS[:3]))


def kind_of(data: Dataset, place: int) -> str:
    """By the column alone."""
    if place in data.levels:
        levels = data.levels[place]
        is_names = len(levels) > min(max(len(data) / 3, _MOST_CODES), _MOST_WORDS)
        return IGNORED if is_names else CATEGORIES
    cells = data.values[:, place]
    values = np.unique(cells[~np.isnan(cells)])
    if len(values) < 2 or len(cells) < 2 * len(values):
        return MEASUREMENTS if len(values) else IGNORED
    is_whole = not np.any(values % 1)
    is_scale = len(values) <= _MOST_CODES and 0 <= values[0] <= 2 and values[-1] <= 10
    return CATEGORIES if len(values) == 2 or (is_whole and (len(values) == 3 or is_scale)) else MEASUREMENTS


def one_hot_groups(data: Dataset, places: list[int]) -> list[list[int]]:
    """Columns of 0 and 1 that are never 1 together. Taken as independent, each would get a cluster."""
    cells = data.numbers().dense() if not data.levels else np.full(data.shape, np.nan)
    for place in places if data.levels else ():
        codes, levels = data.factorised(place)
        cells[:, place] = codes if levels in ((0, 1), (False, True)) else np.nan
    free = [place for place in places if np.isin(cells[:, place], (0, 1)).all()]
    ones = cells[:, free]
    meetings, totals, groups = ones.T @ ones, ones.sum(axis=0), []
    left = sorted(range(len(free)), key=lambda at: (-totals[at], str(data.name_of(free[at]))))
    while left:
        group = left[:1]
        for at in left[1:]:
            group += [] if meetings[at, group].any() else [at]
        by_chance = (totals[group].sum() ** 2 - np.sum(totals[group] ** 2)) / (2 * len(data))
        is_group = by_chance >= _LEAST_CHANCE_MEETINGS or totals[group].sum() == len(data)
        groups += [sorted(free[at] for at in group)] if is_group and len(group) > 1 else []
        left = [at for at in left[1:] if not (is_group and at in group)]
    return groups


def gaussian_for(values: Array) -> Gaussian:
    """A covariance of d columns has about d² / 2 entries, so n rows support about √n / 2 columns."""
    values = values[:, np.fmax.reduce(values) > np.fmin.reduce(values)]
    width, most = values.shape[1], int(np.clip(math.sqrt(len(values)) / 2, 5, _MOST_DIRECTIONS))
    is_dependent = width <= most and dependent_columns(values).any()
    return Gaussian(directions=min(most, width) if width > most or is_dependent else None)


def family_for(data: Dataset, stated: dict[int, str]) -> tuple[Family, str]:
    data = data.replace(values=data.dense()) if data.is_sparse else data
    places: dict[str, list[int]] = {kind: [] for kind in (MEASUREMENTS, CATEGORIES, COUNTS, IGNORED)}
    for place in range(data.width):
        places[stated.get(place) or kind_of(data, place)].append(place)
    groups = one_hot_groups(data, places[CATEGORIES])
    places[CATEGORIES] = sorted(set(places[CATEGORIES]).difference(*groups))
    gaussian = gaussian_for(data.dense()[:, places[MEASUREMENTS]])
    families = {MEASUREMENTS: gaussian, CATEGORIES: Categorical(), COUNTS: Poisson()}
    parts: list[tuple[list[int], Family, str]] = [
        (places[kind], family, f"taken for {kind}") for kind, family in families.items() if places[kind]
    ]
    parts += [(group, Multinomial(1.0), "taken for the levels of one category") for group in groups]
    if not parts:
        raise InputError("no column is left to fit: each is ignored, or has a different word in most rows")

    def names(own: list[int]) -> str:
        is_many = len(own) == data.width > 6
        return (
            f"all {data.width:,} columns"
            if is_many
            else f"column{'s' * (len(own) > 1)} {listed(data.columns[own], 12)}"
        )

    reasons = [f"{names(own)} {what}" for own, _, what in parts]
    reasons += [f"{names(places[IGNORED])} ignored"] if places[IGNORED] else []
    if gaussian.directions:
        reasons.append(f"clusters differ along at most {gaussian.directions} directions of the measurements")
    if len(parts) == 1 and not places[IGNORED]:
        return parts[0][1], "; ".join(reasons)
    return Columns({tuple(map(data.name_of, own)): family for own, family, _ in parts}), "; ".join(reasons)
