"""What the engines and results ask of a family."""

import dataclasses
from collections.abc import Callable
from typing import Any, ClassVar, Protocol, Self

import numpy as np
from scipy import sparse, special

from bayesmix.data.dataset import Dataset
from bayesmix.support import checks
from bayesmix.support.arrays import Array
from bayesmix.support.declared import Declared


class Algebra(Protocol):
    """A family's whole-array formulas: a NamedTuple of its hyperparameters.

    A row's log-likelihood is linear in its F features, so the sufficient statistics `stats` (F x K)
    are sums of features, and `sizes` (K) are sums of rows. Every array of parameters has K last.
    An algebra whose features are costly may add `products` and `sums`, as the wide Gaussian's does.
    """

    @property
    def n_features(self) -> int: ...

    def features(self, encoded: Array) -> Array:
        """Rows x F, from a dense block of `Family.encode`. A sparse block is its own features.

        The block may be a JAX array.
        """

    def coefficients(self, parameters: Any) -> tuple[Array, Array]:
        """F x K and K: the log-likelihood is features @ first + second, plus a constant a row."""

    def maximise(self, stats: Array, sizes: Array, previous: Any, maximum_likelihood: bool) -> Any:
        """The M-step. `previous` is None at the start."""

    def log_prior(self, parameters: Any) -> Array:
        """K log-densities, in the coordinates in which `maximise` takes the mode."""

    def draw(self, stats: Array, sizes: Array, rng: np.random.Generator) -> Any:
        """Parameters from their conjugate posterior."""

    def log_evidence(self, stats: Array, sizes: Array) -> Array:
        """K log marginal likelihoods, less the rows' constants."""


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Family(Declared):
    is_conjugate: ClassVar[bool] = True
    #: Whether features are words: an absent one is a zero count, and an unknown one can be left out.
    open_vocabulary: ClassVar[bool] = False
    #: M-steps that the fit to complete data takes.
    steps_to_settle: ClassVar[int] = 1
    #: Temperatures through which EM cools a seeded start.
    seeding_heats: ClassVar[tuple[float, ...]] = ()

    @property
    def likelihood_power(self) -> float:
        return 1.0

    def hyperparameter(self) -> Any:
        """The hyperparameter that the family can learn, as a number or its prior."""
        return None

    def check(self, data: Dataset) -> Dataset:
        """Refuse rows that the family cannot describe; return them as the other methods take them."""
        return data

    def resolve(self, data: Dataset) -> Self:
        """A copy with every unset prior filled in from the data."""
        return self

    def row_constants(self, data: Dataset) -> Array:
        """The part of each row's log-likelihood that no parameter touches."""
        raise NotImplementedError

    def log_prior_constant(self) -> float:
        """What turns the algebra's log prior of one component into a density in the data's units."""
        return 0.0

    def informative(self, new: Dataset, fitted: Dataset) -> Dataset:
        """The part of new rows by which they are assigned to clusters."""
        return new

    def n_parameters(self, width: int) -> int:
        """Free parameters in one component."""
        raise NotImplementedError

    def geometry(self, data: Dataset) -> Any:
        """Points, dense or sparse, whose Euclidean distances suit k-means++ seeding."""
        raise NotImplementedError

    # For the samplers in Numba.

    def check_for_sampling(self, width: int) -> None:
        """Refuse a prior under which the sampler could not be exact."""

    def kernel_factory(self, data: Dataset) -> Callable[[int], Any]:
        """A function from a number of slots to an empty state tuple (see `families.kernel`)."""
        raise NotImplementedError

    def scan_order(self, data: Dataset) -> Array:
        return np.arange(len(data))

    def costs(self, data: Dataset) -> tuple[float, float, float]:
        """Operations to score a row in one cluster and to place it in a split, and bytes a cluster."""
        return 10.0 * data.width, 50.0 * data.width, 16.0 * data.width

    def words(self, data: Dataset) -> Any:
        """Sparse counts whose shared words mark rows as alike, for a family that has `score_group`."""
        return None

    # For EM, blocked Gibbs and results.

    def survey(self, data: Dataset) -> Array:
        """Keys that `algebra` and `encode` must know from every part of the data."""
        return np.zeros(0, np.int64)

    def algebra(self, width: int, survey: Array) -> Algebra:
        raise NotImplementedError

    def draw_hyperparameter(self, stats: Array, width: int, value: float, rng: np.random.Generator) -> float:
        """Update the learned hyperparameter given the statistics of labelled rows."""
        return value

    def encode(self, data: Dataset, survey: Array) -> Any:
        """The rows as the algebra takes them, dense or sparse."""
        raise NotImplementedError

    def components(self, parameters: Any, width: int) -> Any:
        """Parameters as users see them, with K first."""
        raise NotImplementedError

    def parameters(self, components: Any, k: int, width: int, floor: float) -> Any:
        """The inverse of `components`, checked, with `floor` in place of log(0)."""
        raise NotImplementedError

    def means(self, components: Any) -> Array:
        """K x features: a row's expected value, for each unit of its length."""
        return components

    def salience(self, components: Any) -> Array:
        """K x features: what `top_features` ranks."""
        return self.means(components)

    def named(self, components: Any) -> dict[str, Array]:
        """The parameters that get credible intervals, each K x features."""
        return {"probability": self.means(components)}

    # For simulation.

    def stated_width(self) -> int | None:
        """The number of features that a vector prior implies."""
        fields = (getattr(self, field.name) for field in dataclasses.fields(self))
        return next((len(value) for value in fields if isinstance(value, np.ndarray)), None)

    def draw_from_prior(self, k: int, width: int, rng: np.random.Generator) -> Any:
        survey = self.survey(Dataset(np.zeros((1, width))))
        algebra = self.algebra(width, survey)
        stats = np.zeros((algebra.n_features, k))
        return self.components(algebra.draw(stats, np.zeros(k), rng), width)

    def simulated_lengths(self, length: Any, n: int, rng: np.random.Generator) -> Array:
        """`Mixture.simulate`'s argument as one length a row."""
        if isinstance(length, tuple) and len(length) == 2:
            least = checks.whole("the least length", length[0], 0)
            return rng.integers(
                least, checks.whole("the greatest length", length[1], least), n, endpoint=True
            )
        lengths = checks.real("length", 50 if length is None else length, 1)
        if np.shape(lengths) not in ((), (n,)) or np.any(lengths < 0) or np.any(lengths % 1):
            raise checks.InputError(f"length must be a count, a tuple (least, most), or {n:,} counts")
        return np.full(n, lengths).astype(np.int64)

    def dataset(self, values: Any, lengths: Array) -> Dataset:
        return Dataset(values)

    def draw_rows(self, components: Any, labels: Array, lengths: Array, rng: np.random.Generator) -> Any:
        """Simulate rows. `lengths` are their total counts or trials, where the family has such."""
        raise NotImplementedError

    def lengths(self, data: Dataset) -> Array:
        """The `lengths` under which `draw_rows` replicates the data."""
        return None

    # For NumPyro.

    def sites(self, k: int, width: int) -> Any:
        """Sample the components inside a NumPyro program."""
        raise NotImplementedError

    def likelihood(self, sampled: Any, labels: Any, lengths: Any) -> Any:
        """The NumPyro distribution of rows, given what `sites` returned."""
        raise NotImplementedError

    def observed(self, data: Dataset) -> Array:
        return data.dense()

    @classmethod
    def from_program(cls, program: Any) -> "Family | None":
        """The family that a traced program seems to declare (see `model.program.Program`)."""
        return None


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class WordCounts(Family):
    """Shared by the families whose rows are counts with a given total."""

    open_vocabulary: ClassVar[bool] = True

    def check(self, data: Dataset) -> Dataset:
        data.counts  # noqa: B018  (refuses what is not counts)
        return data

    def lengths(self, data: Dataset) -> Array:
        return data.lengths

    def row_constants(self, data: Dataset) -> Array:
        counts, repeated = data.counts, np.flatnonzero(data.counts.data > 1)
        rows = np.searchsorted(counts.indptr, repeated, "right") - 1
        orders = np.bincount(rows, special.gammaln(counts.data[repeated] + 1), len(data))
        return special.gammaln(data.lengths + 1) - orders

    def informative(self, new: Dataset, fitted: Dataset) -> Dataset:
        """A word that no fitted row holds says only which cluster is smallest, so it is left out."""
        seen = fitted.counts.sum(axis=0) > 0
        if seen.all():
            return new
        return new.replace(values=with_entries(new.counts, new.counts.data * seen[new.counts.indices]))

    def observed(self, data: Dataset) -> Array:
        return data.dense().astype(np.int64)


def with_entries(matrix: Any, entries: Array) -> Any:
    """A CSR array with the same pattern and other values."""
    return sparse.csr_array((entries, matrix.indices, matrix.indptr), matrix.shape)


def unit_rows(matrix: Any) -> Any:
    norms = np.sqrt(with_entries(matrix, matrix.data**2).sum(axis=1))
    return with_entries(matrix, matrix.data / np.repeat(np.maximum(norms, 1e-300), np.diff(matrix.indptr)))


def component_table(components: Any, k: int, width: int, most: float = np.inf) -> Array:
    """Users' starting parameters as a features x K array of numbers from 0 to `most`."""
    table = checks.real("init", components, 2)
    if np.shape(table) != (k, width) and not (width == 1 and np.shape(table) == (k,)):
        raise checks.InputError(f"init must be a label for each row, or parameters of shape ({k}, {width})")
    if table.min() < 0 or table.max() > most:
        raise checks.InputError(f"init's parameters must lie between 0 and {most:g}")
    return table.reshape(k, width).T
