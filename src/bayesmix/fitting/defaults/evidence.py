"""Whether a table as a whole holds counts of tokens, such as words or reads."""

import math

import numpy as np

from bayesmix.data.dataset import Dataset
from bayesmix.data.pilot import in_content_order
from bayesmix.families.base import Family
from bayesmix.families.gaussian import Gaussian
from bayesmix.families.multinomial import Multinomial
from bayesmix.families.overdispersed import OverdispersedMultinomial
from bayesmix.fitting.by_em import fit_em
from bayesmix.fitting.defaults import counts, tables
from bayesmix.model.mixture import Mixture
from bayesmix.priors.finite import Finite
from bayesmix.support.arrays import Array
from bayesmix.support.checks import InputError

_CHOICES = "set kinds to 'counts', 'measurements' or 'categories', or name a family"
_WIDE, _MOST_ITEMS, _SCORED_ROWS, _LEAST_SCORED_ROWS, _LEAST_EFFECT = 30, 200, 1000, 20, 0.5


def why_counts(data: Dataset) -> str | None:
    """The evidence that it does, or None. What is neither counts nor a plain table is refused."""
    if data.trials is not None or data.tokeniser is not None:
        return "the rows are counts"
    if data.is_sparse:
        advice = "set kinds='measurements', or use fit_plsa for weights"
        is_odd = (data.entries < 0) | (data.entries % 1 != 0)
        data.refuse(is_odd, f"sparse data that is not counts has no default model ({advice})")
        return "a sparse table holds counts" if data.width > 1 else None
    if data.levels or data.width == 1:
        return None
    zeros = float(np.mean(data.values == 0))
    _refuse_near_counts(data, zeros)
    if not data.is_counts:
        return None
    if data.values.max() <= 1:
        return "so wide a table of 0 and 1 holds counts" if data.width > _MOST_ITEMS else None
    if zeros > 0.5 and data.width > _WIDE:
        return "a wide table that is mostly zeros holds counts"
    if np.ptp(data.lengths) == 0 and len(data) > 2:
        return None if _is_ranking(data) else "the rows have equal totals, so they hold counts"
    if zeros == 0 and counts.design_effect(data, np.zeros(len(data), int))[0] < _LEAST_EFFECT:
        return None
    return _by_held_out_rows(data, zeros)


def _is_ranking(data: Dataset) -> bool:
    return bool(data.width > 2 and (np.diff(np.sort(data.values, axis=1)) == 1).all())


def _refuse_near_counts(data: Dataset, zeros: float) -> None:
    values, n = data.values, len(data)
    totals, is_odd = values.sum(axis=1), (values < 0) | (values % 1 > 0)
    # Shares add up to a constant but for rounding, which is far less than their own spread.
    is_closed = n > 2 and np.nanmin(values) >= 0 and totals.std() < 0.05 * values.std(axis=0).max()
    if is_closed and np.ptp(totals) < 0.06 * totals.mean() and (is_odd.any() or np.ptp(totals) > 0):
        raise InputError(
            f"the rows add up to {totals.mean():.3g}, and proportions have no default model; "
            "pass the counts, or their log-ratios"
        )
    if zeros > 0.5 and data.width > _WIDE and np.nanmin(values) >= 0 and np.nanmax(values) > 0:
        if np.nanmax(values) > 1 or is_odd.any():
            is_odd = is_odd | np.isnan(values)
        data.refuse(is_odd.ravel(), f"a table of mostly zeros that is not counts has no default; {_CHOICES}")
    if zeros > 0.05 and is_odd.sum() <= max(0.02 * values.size, 1) and is_odd.sum(0).max() <= max(n / 20, 1):
        data.refuse(
            is_odd.ravel(), f"the data looks like counts, but for one cell; correct it, or {_CHOICES}"
        )


def _by_held_out_rows(data: Dataset, zeros: float) -> str | None:
    """Counts must predict better. A tie is refused, unless the lack of zeros decides it."""
    gain, error = 0.0, 1.0
    if len(data) >= _LEAST_SCORED_ROWS:
        rows = in_content_order(data, _SCORED_ROWS)
        rows = rows.take(np.random.default_rng(0).permutation(len(rows)))
        as_counts = max((_held_out(x, rows) for x in (Multinomial(), OverdispersedMultinomial())), key=np.sum)
        # A count family takes each row's total as given, so the totals need a distribution too.
        totals = rows.lengths + 0.5
        as_counts += _held_out(Gaussian(), Dataset(np.log(totals)), 2) - np.log(totals)
        gains = np.clip(as_counts - _held_out(tables.family_for(rows, {})[0], rows), -50, 50)
        gain, error = gains.mean(), gains.std() / math.sqrt(len(rows))
    if gain > 2 * error and (zeros > 0 or gain > 0.1 * math.sqrt(data.width)):
        return "counts predict held-out rows better than measurements or categories do"
    if gain < -2 * error or zeros < 0.02:
        return None
    raise InputError(f"these whole numbers could be counts or not, and the data cannot decide; {_CHOICES}")


def _held_out(family: Family, data: Dataset, most: int = 6) -> Array:
    """Each half's log probability under a few components that are fitted to the other half."""
    half, k = len(data) // 2, min(math.ceil(math.sqrt(len(data)) / 3), most)
    model, parts = Mixture(family, Finite(k, 1.0)).resolve(data), (slice(half), slice(half, None))
    options = {"restarts": 2, "max_iter": 40, "tol": 1e-5, "seed": 0, "progress": False}
    fits = [fit_em(model, data.take(part), **options) for part in parts[::-1]]  # type: ignore[arg-type]
    return np.concatenate([fit.log_predictive(data.take(x)) for fit, x in zip(fits, parts, strict=True)])
