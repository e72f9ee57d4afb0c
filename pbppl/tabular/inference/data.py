"""A conjugate prior as plain data, free of NumPyro."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
from scipy.linalg import block_diag
from scipy.sparse import csr_array

from pbppl.core import checks
from pbppl.core.arrays import Floats
from pbppl.core.errors import PriorError
from pbppl.core.labels import plural
from pbppl.tabular.problem import Layout


class ConjugatePrior:
    """A prior on the site `target` whose posterior is known in closed form."""

    target: ClassVar[str]
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class DirichletPrior(ConjugatePrior):
    """Independent Dirichlets, one for each group, with concentration ``alpha + flat / K``.

    Attributes:
        alpha: (G, K + 1) sparse pseudo-counts.
        flat: (G,) at most one pseudo-count, spread evenly. It is 1 where the prior says nothing.
        warnings: What was assumed or left out in reading it.
    """

    alpha: csr_array
    flat: Floats
    warnings: tuple[str, ...] = ()

    target = "T"

    @classmethod
    def of(cls, alpha: csr_array) -> "DirichletPrior":
        """The prior with these pseudo-counts, and the reference in the groups that have none."""
        alpha.eliminate_zeros()
        return cls(alpha, (np.diff(alpha.indptr) == 0).astype(float))

    @classmethod
    def none(cls, layout: Layout) -> "DirichletPrior":
        """The prior that says nothing anywhere."""
        return cls.of(csr_array((layout.n_groups, layout.width + 1)))

    @classmethod
    def from_pairs(cls, pairs: Floats, layout: Layout, name: str) -> "DirichletPrior":
        """Check a (P, K) concentration that a user gave, and make the prior of it."""
        checks.non_negative(pairs, name, PriorError, layout.place)
        warnings = []
        if layout.successors is not None and (padded := (pairs > 0) & (layout.successors < 0)).any():
            warnings.append(
                f"{name} has weight on slots that `successors` pads with −1, first at "
                f"{layout.place(checks.first(padded))}. That weight is ignored; set it to 0, or list the state."
            )
            pairs = np.where(padded, 0, pairs)
        groups = by_group(pairs, layout, name)
        group, slot = np.nonzero(groups)
        entries = groups[group, slot], (group, layout.merged(group, slot))
        prior = cls.of(csr_array(entries, shape=(layout.n_groups, layout.width + 1)))
        if (silent := np.flatnonzero(prior.flat[layout.group])).size:
            warnings.append(
                f"{name} is all zero in {plural(len(silent), 'pair')}, first at {layout.name(silent[0])}, so the "
                "prior says nothing there. Give those pairs some weight if it should."
            )
        return replace(prior, warnings=tuple(warnings))

    def tempered(self, lam: float, reference_weight: float) -> "DirichletPrior":
        """λ times this prior, plus 1 − λ times a reference of this many even pseudo-counts."""
        alpha = lam * self.alpha
        alpha.eliminate_zeros()
        return DirichletPrior(alpha, lam * self.flat + (1 - lam) * reference_weight, self.warnings)


@dataclass(frozen=True, eq=False)
class NormalPrior(ConjugatePrior):
    """Independent Normals on the pairs' Q-values, with (P,) `mean` and `precision`."""

    mean: Floats
    precision: Floats
    warnings: tuple[str, ...] = ()

    target = "Q"

    @classmethod
    def from_arrays(cls, loc: Floats, scale: Floats, layout: Layout) -> "NormalPrior":
        """Check the (S, A) means and scales that a user gave, and make the prior of them."""
        mean = finite_by_pair(loc, layout, "The mean of the prior's Q")
        sd = finite_by_pair(scale, layout, "The scale of the prior's Q")
        if (bad := sd < 1e-100).any():
            raise PriorError(
                f"The scale of the prior's Q is {sd[bad.argmax()]:g} at {layout.name(bad.argmax())}. Make it positive."
            )
        return cls(mean, sd**-2)


@dataclass(frozen=True, eq=False)
class GaussianPrior(ConjugatePrior):
    """One multivariate Normal on the pairs' Q-values, with (P,) `mean` and (P, P) `covariance`."""

    mean: Floats
    covariance: Floats
    warnings: tuple[str, ...] = ()

    target = "Q"

    @classmethod
    def from_arrays(cls, loc: Floats, scale_tril: Floats, layout: Layout) -> "GaussianPrior":
        """Check a user's multivariate Normal over all pairs, or one for each state, and make the prior of it."""
        mean = finite_by_pair(np.asarray(loc, float), layout, "The mean of the prior's Q")
        size = loc.shape[-1]
        factors = np.broadcast_to(np.asarray(scale_tril, float), (*loc.shape, size)).reshape(-1, size, size)
        if not (np.isfinite(factors).all() and np.diagonal(factors, axis1=1, axis2=2).all()):
            raise PriorError(
                "The covariance of the prior's Q is not positive definite, or has NaN. Add a little to its diagonal."
            )
        factor = block_diag(*np.tril(factors))[layout.at_pairs(np.arange(loc.size))]
        return cls(mean, factor @ factor.T)


@dataclass(frozen=True, eq=False)
class RewardPrior(ConjugatePrior):
    """Independent beliefs about the pairs' (P,) `mean` rewards.

    Attributes:
        weight: (P,) how firm each is; 0 where the prior says nothing.
        kind: The unit of `weight`. It is a precision for "Normal" and "Beta", a number of "visits", and for ""
            a multiple of the reference's.
        lam: The trust that `temper` has already applied.
        beside: The prior on `T`, if there is one too.
    """

    mean: Floats
    weight: Floats
    kind: str
    lam: float = 1.0
    beside: DirichletPrior | None = None
    warnings: tuple[str, ...] = ()

    target = "R"

    def tempered(self, lam: float, reference_weight: float) -> "RewardPrior":
        return replace(self, lam=lam * self.lam, beside=self.beside and self.beside.tempered(lam, reference_weight))


def finite_by_pair(array: Floats, layout: Layout, name: str) -> Floats:
    """The (P,) pairs of an (S, A) array, or of one flattened state by state. They must be finite."""
    shape = layout.pair_of.shape
    unsplit = shape[0] // layout.patterns, shape[1]
    if not any(array.shape in (each, (each[0] * each[1],)) for each in (shape, unsplit)):
        raise PriorError(f"{name} has shape {array.shape}. This task needs shape {unsplit}, for (states, actions).")
    pairs = layout.at_pairs(array)
    if (bad := ~np.isfinite(pairs)).any():
        value = "NaN" if np.isnan(pairs[bad.argmax()]) else "infinite"
        raise PriorError(f"{name} is {value} at {layout.name(bad.argmax())}. Make it finite.")
    return pairs


def by_group(pairs: Floats, layout: Layout, name: str) -> Floats:
    """Keep one row of a (P, K) array for each group, checking that tied pairs agree."""
    if layout.task.tied is None:
        return pairs
    representative = layout.representative
    differs = ~np.isclose(pairs, pairs[representative[layout.group]], rtol=1e-5, atol=0).all(axis=1) & ~layout.ambiguous
    if differs.any():
        pair = differs.argmax()
        raise PriorError(
            f"{name} differs between {layout.name(representative[layout.group[pair]])} and {layout.name(pair)}, which "
            f"`tied` makes one distribution. Give it shape (G, K) = {(layout.n_groups, layout.width)}, or untie them."
        )
    return pairs[representative]
