"""The hyperparameters that EM learns: those of a family's unset priors, such as a Gaussian's scale.

Their joint mode with the parameters would follow the number of empty components. So they are set
to their posterior geometric mean given a pilot fit's statistics, and EM then runs with them held.
"""

import numpy as np

from bayesmix.data.pilot import sample_by_key
from bayesmix.inference.em.loop import Estimate
from bayesmix.inference.em.restarts import Restarts
from bayesmix.inference.shards import LocalRows
from bayesmix.model.mixture import Mixture

_ROWS, _ROUNDS, _STEPS, _DRAWS = 5000, 2, 15, 16


def with_learned_values(model: Mixture, rows: LocalRows) -> Mixture:
    """The result depends not on the fit's seed, the columns' units or the order of the rows."""
    family, values, rng = model.family, model.family.starting_values(), np.random.default_rng(0)
    points = family.seeding(rows.pilot).points
    keys = points @ np.random.default_rng(0).normal(size=points.shape[1])
    pilot, best = LocalRows(rows.pilot.take(sample_by_key(keys, _ROWS))), None
    for _ in range(_ROUNDS):
        runner = Restarts(model.replace(family=family.at(values)), pilot, False, False, _STEPS, 1e-6, False)
        best = runner.em.improve(Estimate(best.point), _STEPS, 1e-4) if best else runner.from_seed(rng, 0)
        totals, draws = runner.em.expect(best.point, family.power)[0], []
        for _ in range(_DRAWS):
            sums = totals.sums[:, totals.sizes >= min(1.0, totals.sizes.max())]
            draws.append(values := family.draw_hyperparameters(runner.em.passes.survey, sums, values, rng))
        values = {
            name: np.exp(np.log([x[name] for x in draws[_DRAWS // 4 :]]).mean(axis=0)) for name in values
        }
    return model.replace(family=family.at(values))
