"""Means over a prior's Dirichlet posteriors at rising λ, from common random numbers.

Where it can, one set of draws stands for the next by importance sampling, as the paper's discussion proposes.
"""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
from scipy.special import gammaln, softmax

from pbppl.core.arrays import Floats, Ints, effective_size, sum_by
from pbppl.tabular.posterior.base import Belief
from pbppl.tabular.posterior.cells import Cells
from pbppl.tabular.posterior.dirichlet import DirichletMixture

#: Below this concentration a gamma variate may underflow, and its importance weight would be wrong.
_LEAST_SHAPE = 0.3


def nested_concentrations(family: Sequence[Belief]) -> tuple[Cells, Floats] | None:
    """The cells and (J, E) concentrations of Dirichlets of which each holds the one before; `None` for any others.

    Every group must have a count, so that its gamma variates can't all underflow.
    """
    mixtures = [member for member in family if isinstance(member, DirichletMixture) and len(member.tempering.lam) == 1]
    if len(mixtures) < len(family):
        return None
    cells = mixtures[0].cells
    if cells.n.min() < 1 or any(q.cells is not cells or (q.even[:, 0] * cells.spread).any() for q in mixtures):
        return None
    added = np.array([q.tempering.prior_weight * q.alpha + q.even[cells.group, 0] * cells.even for q in mixtures])
    return (cells, cells.counts + added) if (np.diff(added, axis=0) >= 0).all() else None


def nested_means(
    f: Callable[[Floats], Floats], cells: Cells, concentrations: Floats, n: int, share: float, rng: np.random.Generator
) -> Iterator[float]:
    """The mean of f at each concentration, where f takes n draws as (E, n) gamma variates and gives (n,) values.

    The last draws are reweighted if they stay worth `share` of their number. Otherwise more is added
    to them, since gamma variates add. Either way, differences between the means are far less noisy
    than with independent draws.
    """
    drawn = np.zeros(len(cells.slot))
    variates = np.zeros((len(cells.slot), n))
    values = log_T = None
    for wanted in concentrations:
        if values is not None and _may_reweight(drawn, wanted, cells, share):
            if log_T is None:
                log_T = np.log(np.maximum(probabilities(cells, variates), 1e-300))
            if effective_size(weights := dirichlet_weights(log_T, drawn, wanted)) >= share * n:
                yield float(weights @ values)
                continue
        _add_gammas(variates, wanted - drawn, rng)
        drawn = wanted
        values = f(variates)
        log_T = None
        yield float(values.mean())


def probabilities(cells: Cells, variates: Floats) -> Floats:
    """Normalise (E, n) gamma variates within each group, which makes them n Dirichlet draws."""
    return variates / np.add.reduceat(variates, cells.bounds[:-1])[cells.group]


def _may_reweight(drawn: Floats, wanted: Floats, cells: Cells, share: float) -> bool:
    return drawn[drawn > 0].min() >= _LEAST_SHAPE and effective_share(drawn, wanted, cells.group) >= share


def _add_gammas(variates: Floats, shapes: Floats, rng: np.random.Generator) -> None:
    n = variates.shape[1]
    if n < 100:
        variates += rng.standard_gamma(shapes[:, None], variates.shape)
        return
    # NumPy is faster with one shape a call, and below 1 in single precision, whose error is far below the draws' noise.
    for shape, pair in zip(shapes.tolist(), variates, strict=True):
        if shape:
            pair += rng.standard_gamma(shape, n, np.float32) if shape < 1 else rng.standard_gamma(shape, n)


def dirichlet_weights(log_T: Floats, drawn: Floats, wanted: Floats) -> Floats:
    """The importance weights that turn (E, n) draws from one Dirichlet into draws from another. They sum to 1.

    The ratio of the two densities is in proportion to Π T^(wanted − drawn).
    """
    differs = wanted != drawn
    return softmax((wanted - drawn)[differs] @ log_T[differs])


def effective_share(drawn: Floats, wanted: Floats, group: Ints) -> float:
    """What `effective_size` tends to, as a share of the draws: B(wanted)² / (B(drawn) B(2 wanted − drawn)).

    It is known before drawing, and sees the rare large weights that a sample misses.
    """
    used = (drawn > 0) | (wanted > 0)
    drawn = drawn[used]
    wanted = wanted[used]
    group = group[used]
    if (drawn == 0).any() or (2 * wanted <= drawn).any():
        return 0.0

    def log_beta(a: Floats) -> float:
        return float(gammaln(a).sum() - gammaln(sum_by(group, a, 0)).sum())

    return float(np.exp(2 * log_beta(wanted) - log_beta(drawn) - log_beta(2 * wanted - drawn)))
