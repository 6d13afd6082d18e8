"""Learning the multinomial's concentration inside the collapsed sampler."""

import math
from typing import NamedTuple

from numpy.random import Generator

from bayesmix.priors import hyperprior
from bayesmix.support.arrays import Array
from bayesmix.support.compiler.jit import compiled


@compiled
def log_gamma_step(start: float, step: float) -> float:
    if step == 1.0:
        return math.log(start)
    return math.lgamma(start + step) - math.lgamma(start)


class _WordEvidence(NamedTuple):
    """The marginal likelihood of a words x clusters table of counts, as a function of the concentration."""

    counts: Array
    totals: Array
    histogram: Array  # of the counts below its length
    has_larger: bool
    power: float
    width: int


@hyperprior.log_likelihood.register(_WordEvidence)
def _word_evidence(table: _WordEvidence, concentration: float) -> float:
    value = 0.0
    for held in range(1, len(table.histogram)):
        if table.histogram[held]:
            value += table.histogram[held] * log_gamma_step(concentration, table.power * held)
    for slot in range(len(table.totals)):
        if table.totals[slot]:
            value -= log_gamma_step(concentration * table.width, table.power * table.totals[slot])
    for word in range(len(table.counts) if table.has_larger else 0):
        for slot in range(len(table.totals)):
            if table.counts[word, slot] >= len(table.histogram):
                value += log_gamma_step(concentration, table.power * table.counts[word, slot])
    return value


@compiled
def draw_concentration(
    counts: Array,
    totals: Array,
    scratch: Array,
    power: float,
    width: int,
    prior: Array,
    value: float,
    rng: Generator,
) -> float:
    """Slice-sample the concentration. `scratch` is zeros, and is left so."""
    has_larger = False
    for word in range(len(counts)):
        for slot in range(len(totals)):
            if counts[word, slot] >= len(scratch):
                has_larger = True
            elif counts[word, slot]:
                scratch[counts[word, slot]] += 1
    value = hyperprior.slice_step(
        _WordEvidence(counts, totals, scratch, has_larger, power, width), prior, value, rng
    )
    for held in range(len(scratch)):
        scratch[held] = 0
    return value
