"""A family times a prior on partitions."""

import dataclasses
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from bayesmix.data.dataset import Dataset, as_dataset
from bayesmix.data.pilot import pilot
from bayesmix.families.base import Family
from bayesmix.priors import hyperprior
from bayesmix.priors.base import Prior
from bayesmix.priors.dirichlet_process import DirichletProcess
from bayesmix.priors.sticks import sticks_for
from bayesmix.support import checks
from bayesmix.support.arrays import LOG_TINY
from bayesmix.support.checks import InputError
from bayesmix.support.declared import Declared


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Mixture(Declared):
    """What a cluster looks like (`family`), and how many clusters there are, how large (`prior`).

    reason: why `default_model` chose it.
    """

    family: Family
    prior: Prior = dataclasses.field(default_factory=DirichletProcess)
    reason: str = dataclasses.field(default="", repr=False)

    def __post_init__(self) -> None:
        if not isinstance(self.family, Family):
            raise InputError(f"Mixture takes a family first, such as Multinomial(), not {self.family!r}")
        if not isinstance(self.prior, Prior):
            raise InputError(f"Mixture takes a prior second, such as DirichletProcess(), not {self.prior!r}")

    def __repr__(self) -> str:
        return f"Mixture({self.family!r}, {self.prior!r})"

    def resolve(self, data: Any) -> Self:
        """A copy with every unset prior filled in from the data."""
        family = self.family.resolve(pilot(self.rows_of(data)))
        return self.replace(family=family, prior=self.prior.resolve())

    def rows_of(self, data: Any) -> Dataset:
        """What a user passed, as rows that the family accepts."""
        return self.family.check(as_dataset(data, may_be_text=self.family.open_vocabulary))

    def family_at(self, value: float | None = None) -> Family:
        """The family with its learned hyperparameter held at a value, or at its prior median."""
        prior = self.family.hyperparameter()
        if not hyperprior.is_learned(prior):
            return self.family
        return self.family.replace(concentration=hyperprior.quantile(prior) if value is None else value)

    def simulate(
        self,
        n: int,
        features: int | None = None,
        length: Any = None,
        *,
        components: Any = None,
        seed: int | None = None,
    ) -> Dataset:
        """Draw n rows, with their `labels`, from the model.

        features: their number; needed unless `components` or a vector prior shows it.
        length: each row's total count or trials: a number, a range (least, most), or one a row.
        components: fixes the parameters, shaped like `em.components`, in place of drawing them.
        """
        n = checks.whole("n", n)
        rng = np.random.default_rng(None if seed is None else checks.whole("seed", seed, 0))
        if components is not None:
            components = (
                components if isinstance(components, dict) else checks.real("components", components, 2)
            )
            features = np.shape(self.family.means(components))[-1]
        width = checks.whole("features", self.family.stated_width() if features is None else features)
        checks.fits_in_memory(100.0 * n, f"{n:,} rows", "simulate fewer")
        labels = self.prior.resolve().draw_labels(n, rng)
        lengths = self.family.simulated_lengths(length, n, rng)
        learned = hyperprior.quantile(self.family.hyperparameter(), rng.random())
        blank = Dataset(np.zeros((1, width)), trials=None if lengths is None else lengths[:1])
        family = self.family_at(learned).resolve(blank)
        if components is None:
            occupied, members = np.unique(labels, return_inverse=True)
            components = family.draw_from_prior(len(occupied), width, rng)
        else:
            members, k = labels, len(family.means(components))
            if (self.prior.n_components or 0) != k:
                raise InputError(
                    f"{k} components were given, so the prior must have {k}, as Finite({k}) does"
                )
            components = family.components(family.parameters(components, k, width, LOG_TINY), width)
        return family.dataset(family.draw_rows(components, members, lengths, rng), lengths).replace(
            labels=labels
        )

    def to_numpyro(self) -> Callable[..., None]:
        """The model as a NumPyro program, `program(data, observed=True)`.

        With `observed=False` the data gives only the rows' number and lengths, and the site "rows"
        is left for `Predictive` to draw. NUTS sums the labels out.
        """

        def program(data: Any, observed: bool = True) -> None:
            import numpyro

            data = self.rows_of(data)
            model = self.resolve(data)
            prior, family = model.prior, model.family
            if prior.is_ordered and prior.n_components is None:
                prior = prior.replace(truncation=sticks_for(prior, len(data), 0))
            weights = prior.sites()
            sampled = family.sites(weights.shape[-1], data.width)
            with numpyro.plate("row", len(data)):
                categorical = numpyro.distributions.Categorical(weights)
                labels = numpyro.sample("labels", categorical, infer={"enumerate": "parallel"})
                likelihood = family.likelihood(sampled, labels, family.lengths(data))
                with numpyro.handlers.scale(scale=family.likelihood_power):
                    numpyro.sample("rows", likelihood, obs=family.observed(data) if observed else None)

        return program
