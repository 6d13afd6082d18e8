"""Conjugate exponential families, and all that follows from their declaration.

A row's log-likelihood is log h(x) + T(x) . eta(theta), and the prior's log density is
t . eta(theta) - log Z(t) for some pseudo-statistics t. So the posterior has the same form, with the
rows' statistics added to t, and the log evidence is the change in log Z.
"""

import dataclasses
import functools
import inspect
import itertools
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from bayesmix.data.dataset import Dataset
from bayesmix.families import derived
from bayesmix.families.base import Complete, Family, Survey, component_table, observe_cells, required
from bayesmix.families.design import Linear
from bayesmix.families.gradient import gradient
from bayesmix.families.kernel import Kernel
from bayesmix.priors import hyperprior
from bayesmix.support import checks
from bayesmix.support.arrays import Array
from bayesmix.support.compiler.jit import compiled
from bayesmix.support.compiler.vectors import log, log_gamma
from bayesmix.support.declared import added

__all__ = ["Blocks", "ColumnFamily", "Conjugate", "ConjugateFamily", "ConjugateFormulas", "log", "log_gamma"]

_serial_numbers = itertools.count()


class Blocks(NamedTuple):
    """The statistics, in blocks whose parameters are independent, such as one block for each column."""

    prior: Array  # places x blocks: the pseudo-statistics
    index: Array  # places x blocks: which of a row's statistics each place adds up; blocks may share one
    sizes: Array | None = None  # how many places each block uses, where they differ


class Conjugate(Complete, abstract=True):
    """The mathematics of a conjugate family.

    `posterior` is places x blocks x components: the prior's pseudo-statistics plus the rows' statistics.
    """

    #: A type of its own for each `log_normaliser`, by which compiled code finds that function.
    Tag: ClassVar[Any]

    def __init_subclass__(cls, abstract: bool = False) -> None:
        super().__init_subclass__(abstract)
        if "log_normaliser" in vars(cls):
            is_ours = cls.__module__.startswith("bayesmix.")
            name = f"{cls.__name__}Tag{'' if is_ours else next(_serial_numbers)}"  # Numba goes by names
            cls.Tag = NamedTuple(name, [("unused", int)])  # type: ignore[misc]
            cls.Tag.__module__, cls.Tag.__qualname__ = cls.__module__, f"{cls.__qualname__}.Tag"
            function = compiled(cls.log_normaliser)
            derived.log_normaliser.register(cls.Tag)(lambda tag, posterior: function(posterior))

    @required
    def blocks(self, survey: Survey) -> Blocks:
        raise NotImplementedError

    @required
    def design(self, data: Dataset, survey: Survey) -> Any:
        """The rows' sufficient statistics T(x), as a `Design`."""
        raise NotImplementedError

    @staticmethod
    @required
    def log_normaliser(posterior: Any) -> Any:
        """log Z of one block of one component. It is compiled.

        It may index and overwrite `posterior`, take its length, and use arithmetic, `log` and
        `log_gamma`. It cannot branch on the values, since it works on eight components at once.
        """
        raise NotImplementedError

    @required
    def natural_parameters(self, parameters: Any) -> Any:
        """eta(theta), places x blocks x components."""
        raise NotImplementedError

    @required
    def mode(self, posterior: Array) -> Any:
        """The parameters that maximise posterior . eta. Without the prior, that is maximum likelihood."""
        raise NotImplementedError

    @required
    def draw(self, posterior: Array, rng: np.random.Generator) -> Any:
        raise NotImplementedError

    def likeliest(self, sums: Array) -> Any:
        """The maximum-likelihood estimate, for a family that must bound it."""
        return self.mode(sums)

    def centre(self, posterior: Array) -> Any:
        """The parameters by which a variational fit reports this posterior."""
        return self.mode(posterior)

    def expected_natural_parameters(self, posterior: Array) -> Array | None:
        """E[eta(theta)], where a closed form is faster than differentiating `log_normaliser`."""
        return None

    def log_predictive(self, posterior: Array, data: Dataset, formulas: ConjugateFormulas) -> Array | None:
        """Rows x components, where a closed form is faster than the change in `log_normaliser`."""
        return None

    def components(self, parameters: Any, survey: Survey) -> Any:
        return parameters.T

    def parameters(self, components: Any, k: int, survey: Survey, floor: float) -> Any:
        table = component_table(components, k, survey.width, -np.inf)
        return np.where(table == 0, np.exp(floor), table)


class ConjugateFormulas:
    """`Formulas`, derived from a declaration.

    `log_jacobian` is added to each component's log prior, to report it in other coordinates.
    """

    steps_to_settle = 1

    def __init__(self, declaration: Conjugate, survey: Survey, log_jacobian: float = 0.0) -> None:
        self.declaration, self.survey, self.log_jacobian = declaration, survey, log_jacobian
        self.prior, self.index, sizes = declaration.blocks(survey)
        self.sizes = np.full(self.prior.shape[1], len(self.prior)) if sizes is None else sizes
        self.n_statistics = int(self.index.max()) + 1

    @functools.cached_property
    def _gather(self) -> Any:
        """Adds up the natural parameters of the places that share a statistic."""
        size = self.index.size
        gather = sparse.csc_array((np.ones(size), self.index.ravel(), np.arange(size + 1)))
        return gather.toarray() if size < 60 else gather.tocsr()

    @functools.cached_property
    def log_prior_normaliser(self) -> float:
        return self._log_normaliser(self.prior[..., None])

    def _log_normaliser(self, posterior: Array) -> float:
        return derived.total_log_normaliser(self.declaration.Tag(0), posterior, self.sizes)

    def posterior(self, sums: Array) -> Array:
        return sums.take(self.index, axis=0) + self.prior[..., None]

    def gathered(self, natural: Array) -> Array:
        """From places x blocks x components to statistics x components."""
        return self._gather @ natural.reshape(self.index.size, -1)

    def design(self, data: Dataset) -> Any:
        return self.declaration.design(data, self.survey)

    def natural_parameters(self, parameters: Any) -> tuple[Array, float]:
        natural = self.declaration.natural_parameters(parameters)
        natural = natural if isinstance(natural, np.ndarray) else np.array(np.broadcast_arrays(*natural))
        flat = natural.reshape(self.index.size, -1)
        log_prior = np.einsum("s,sk->", self.prior.ravel(), flat) + flat.shape[1] * (
            self.log_jacobian - self.log_prior_normaliser
        )
        return self.gathered(flat), float(log_prior)

    def maximise(self, sums: Array, previous: Any, maximum_likelihood: bool) -> Any:
        if maximum_likelihood:  # a trace of the prior decides where a block has no rows
            return self.declaration.likeliest(sums[self.index] + 1e-250 * self.prior[..., None])
        return self.declaration.mode(self.posterior(sums))

    def draw(self, sums: Array, rng: np.random.Generator) -> Any:
        return self.declaration.draw(self.posterior(sums), rng)

    def log_evidence(self, sums: Array) -> float:
        return self._log_normaliser(self.posterior(sums)) - sums.shape[1] * self.log_prior_normaliser

    def centre(self, sums: Array) -> Any:
        return self.declaration.centre(self.posterior(sums))

    def expected_natural_parameters(self, sums: Array) -> Array:
        """Statistics x components, under the posterior. They are the gradient of its log normaliser."""
        posterior = self.posterior(sums)
        expected = self.declaration.expected_natural_parameters(posterior)
        if expected is None:
            expected = np.zeros(posterior.shape)
            for size in np.unique(self.sizes):
                own = self.sizes == size
                expected[:size, own] = gradient(self.declaration.log_normaliser, posterior[:size, own])
        return self.gathered(expected)

    def log_predictive(self, sums: Array, data: Dataset) -> Array:
        """Rows x components of the posterior predictive density, less the log base measure."""
        posterior, log_normaliser = self.posterior(sums), self.declaration.log_normaliser
        if (logs := self.declaration.log_predictive(posterior, data, self)) is not None:
            return logs
        rows, logs = self.design(data).matrix().tocsc(), np.zeros((len(data), sums.shape[1]))
        for block, size in enumerate(self.sizes):
            distinct, codes = _distinct(rows[:, self.index[:size, block]].toarray().T)
            before = posterior[:size, block, None]
            logs += (log_normaliser(before + distinct[..., None]) - log_normaliser(before.copy()))[codes]
        return logs

    def carried_over(self, other: Any, sums: Array) -> Array:
        """The sums of `other`, whose survey is a part of this one's, in this one's layout."""
        own = np.zeros((self.n_statistics, sums.shape[1]))
        own[self.index] = sums[other.index]
        return own

    def components(self, parameters: Any) -> Any:
        return self.declaration.components(parameters, self.survey)

    def parameters(self, components: Any, k: int, floor: float) -> Any:
        return self.declaration.parameters(components, k, self.survey, floor)

    def kernel(self, data: Dataset, power: float) -> Kernel:
        """The collapsed sampler's kernel, from the log normaliser alone."""
        rows = self.design(data).matrix()
        return derived.kernel(self.declaration.Tag(0), rows, self.prior, self.index, self.sizes, power)


def _distinct(table: Array) -> tuple[Array, Array]:
    """The distinct columns of a table, and which of them each column is. Counts have few."""
    codes = np.zeros(table.shape[1], np.int64)
    for row in table:
        codes = pd.factorize(codes * len(row) + pd.factorize(row)[0])[0]
    return table[:, np.unique(codes, return_index=True)[1]], codes


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class ConjugateFamily(Conjugate, Family, abstract=True):
    """A family that declares `Conjugate`'s methods, and gets every engine from them."""

    def formulas(self, survey: Survey) -> ConjugateFormulas:
        return ConjugateFormulas(self, survey)

    def kernel(self, data: Dataset) -> Kernel:
        return self.tuned_kernel(data) or self.derived_kernel(data)

    def derived_kernel(self, data: Dataset) -> Kernel:
        return ConjugateFormulas(self.at(), self.survey(data)).kernel(data, self.power)

    def tuned_kernel(self, data: Dataset) -> Kernel | None:
        """A faster kernel that gives the same scores, where the family has one for this data."""
        return None


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class ColumnFamily(ConjugateFamily, abstract=True):
    """A conjugate family in which each column has one parameter of its own, and may have missing cells.

    The family's first fields are the arguments of its NumPyro prior, in NumPyro's order.
    """

    power: float = dataclasses.field(default=1.0, kw_only=True, metadata=added(1.0).metadata)

    @required
    def statistics(self, data: Dataset) -> tuple[Any, ...]:
        """T(x) of every cell. Each entry is rows x columns, dense or sparse; or one column; or a number."""
        raise NotImplementedError

    @required
    def prior(self) -> tuple[Any, ...]:
        """The pseudo-statistics. Each is a number, or one for each column."""
        raise NotImplementedError

    @required
    def log_base(self, cells: Array) -> Any:
        """log h(x) of each cell."""
        raise NotImplementedError

    @required
    def draw_cells(self, parameters: Array, rng: np.random.Generator) -> Array:
        """One cell for each parameter."""
        raise NotImplementedError

    @staticmethod
    @required
    def distributions() -> tuple[str, str]:
        """NumPyro's names for the prior of the parameter, and for a cell given its parameter."""
        raise NotImplementedError

    def _is_shared(self, term: Any, survey: Survey) -> bool:
        """A statistic that is the same in all columns, such as a count of 1, is added up once."""
        return not survey.has_missing and np.shape(term)[1:] != (survey.width,)

    def blocks(self, survey: Survey) -> Blocks:
        terms = self.statistics(Dataset(np.ones((1, survey.width)), trials=[1]))
        widths = [1 if self._is_shared(term, survey) else survey.width for term in terms]
        starts = np.cumsum(widths) - widths
        index = [start + np.arange(survey.width) % width for start, width in zip(starts, widths, strict=True)]
        prior = [
            checks.per_feature(f"{type(self).__name__}'s prior", each, survey.width) for each in self.prior()
        ]
        return Blocks(np.array(prior), np.array(index))

    def design(self, data: Dataset, survey: Survey) -> Linear:
        columns = []
        for term in self.statistics(data):
            shape = (len(data), 1 if self._is_shared(term, survey) else data.width)
            if data.n_missing:
                term = np.where(data.missing, 0.0, term.toarray() if sparse.issparse(term) else term)
            columns.append(
                sparse.csr_array(term if sparse.issparse(term) else np.broadcast_to(term, shape), dtype=float)
            )
        return Linear.of(sparse.hstack(columns, "csr"))

    def log_base_measure(self, data: Dataset) -> Array:
        return np.where(data.missing, 0.0, self.log_base(data.dense())).sum(axis=1)

    def n_parameters(self, k: int, width: int) -> int:
        return k * width

    def draw_rows(self, components: Any, labels: Array, template: Dataset, rng: np.random.Generator) -> Any:
        return self.draw_cells(components[labels], rng)

    @classmethod
    def _prior_arguments(cls) -> dict[str, str]:
        """The family's fields, each with the argument of the NumPyro prior that it is."""
        from numpyro import distributions

        arguments = inspect.signature(getattr(distributions, cls.distributions()[0])).parameters
        fields = [field.name for field in dataclasses.fields(cls) if not field.kw_only]
        return dict(zip(fields, (name for name in arguments if name != "validate_args"), strict=False))

    def sites(self, k: int, data: Dataset) -> Any:
        import numpyro

        arguments = {
            to: hyperprior.site(name, getattr(self, name)) for name, to in self._prior_arguments().items()
        }
        prior = getattr(numpyro.distributions, self.distributions()[0])(**arguments)
        with numpyro.plate("component", k):
            return numpyro.sample("components", prior.expand([data.width]).to_event(1))

    def observe(self, sampled: Any, labels: Any, data: Dataset, is_observed: bool) -> None:
        from numpyro import distributions

        observe_cells(
            "rows",
            getattr(distributions, self.distributions()[1])(sampled[labels]),
            data.dense(),
            is_observed,
        )

    @classmethod
    def from_program(cls, reading: Any) -> Family | None:
        if getattr(cls.distributions, "is_required", False):
            return None
        site = reading.observes(cls.distributions()[1]) and reading.claim(
            "components", cls.distributions()[0], reading.table
        )
        if not site:
            return None
        arguments = {
            name: reading.hyperparameter(name, site.read(to)[0])
            for name, to in cls._prior_arguments().items()
        }
        return cls(**arguments, power=reading.power)
