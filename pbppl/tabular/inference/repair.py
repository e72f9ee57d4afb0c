"""Repair: a prior that is too hopeful or too gloomy about an action is corrected, and not only dropped.

Let Z be r + γV under the prior's own solution, standardised within each pair. The prior's chances p of an action's
outcomes are tilted to p · exp(θZ), which moves their worth by about θ standard deviations.
"""

from dataclasses import replace
from functools import reduce
from typing import NamedTuple

import numpy as np
from scipy.interpolate import CubicSpline
from scipy.special import logsumexp, softmax

from pbppl.core.arrays import Floats, Ints, sum_by, take_runs
from pbppl.core.labels import listing
from pbppl.tabular.inference.marginal import DirichletMultinomial
from pbppl.tabular.planning import optimal_plan
from pbppl.tabular.posterior import Cells

#: The tilts that may be chosen, and the fewer at which the evidence is worked out.
TILTS = np.arange(-20, 21) / 10
_KNOTS = np.array([-2, -1, -0.4, -0.1, 0, 0.1, 0.4, 1, 2])
#: The prior of a tilt is 0 with probability ½, and otherwise Normal with this standard deviation.
_SD = 0.6
#: The chance that an action has a tilt of its own, and not the one that is common to the others.
_OWN = 0.25
#: The trusts that the evidence is mixed over beside 0, and the largest |Z|.
_LAMS = (0.2, 0.9)
_FARTHEST = 4
#: A few tilts take no more cells than this to find.
_MOST_CELLS = 250_000
#: How sure the log must be of a tilt's sign, and how large the tilt must be, for a warning.
_SURE = 0.99
_WORTH_TELLING = 0.2


class Repair(NamedTuple):
    """The (E,) repaired pseudo-counts, what choosing the tilts adds to the KL, and what was found."""

    alpha: Floats
    kl: float
    warnings: tuple[str, ...]


def repair(cells: Cells, alpha: Floats, flat: Floats) -> Repair:
    """Give each action the median of its tilt's posterior."""
    layout = cells.problem.layout
    if layout.task.tied is not None or not (alpha.any() and cells.n.any()):
        return Repair(alpha, 0.0, ())
    Z = _standardised_worth(cells, alpha, flat)
    heard = _most_visited(cells)
    evidence = _evidence(cells.take(heard), alpha[heard], flat, Z[heard])
    posterior = tilt_posterior(evidence)
    chosen = (posterior.cumsum(axis=1) < 0.5).sum(axis=1)
    repaired = _tilted(cells, alpha, Z * TILTS[chosen][layout.action[cells.group]])
    return Repair(repaired, -tilt_log_prior(chosen), _findings(cells, TILTS[chosen], posterior))


def _most_visited(cells: Cells) -> Ints:
    """The cells of the most visited pairs, up to about `_MOST_CELLS`."""
    order = np.argsort(-cells.n, kind="stable")
    sizes = np.diff(cells.bounds)[order]
    return take_runs(cells.bounds, np.sort(order[np.cumsum(sizes) - sizes < _MOST_CELLS]))[0]


def _log_weights() -> Floats:
    """(K,) the log prior of a tilt."""
    return np.log((softmax(-0.5 * (TILTS / _SD) ** 2) + (TILTS == 0)) / 2)


def _given_common() -> Floats:
    """(K, K) the log prior of an action's tilt, for each tilt that is common to most actions."""
    return np.log((1 - _OWN) * np.eye(len(TILTS)) + _OWN * np.exp(_log_weights()))


def tilt_log_prior(chosen: Ints) -> float:
    """Of the (A,) indices into `TILTS`."""
    return float(logsumexp(_log_weights() + _given_common()[:, chosen].sum(axis=1)))


def tilt_posterior(evidence: Floats) -> Floats:
    """(A, K) the probability of each tilt, from each action's log evidence at each."""
    likelihood = softmax(evidence, axis=1)
    prior = np.exp(_given_common())
    by_common = likelihood @ prior.T
    common = softmax(_log_weights() + np.log(by_common).sum(axis=0))
    return likelihood * ((common / by_common) @ prior)


def _standardised_worth(cells: Cells, alpha: Floats, flat: Floats) -> Floats:
    """(E,) Z. With a horizon, V is that of the middle step."""
    problem = cells.problem
    rewards = problem.rewards
    total = cells.total(alpha) + flat
    chance = alpha / total[cells.group]
    mdp = cells.outcomes(chance, flat / total).mdp(rewards)
    V = np.atleast_2d(optimal_plan(replace(mdp, gamma=min(mdp.gamma, 0.999))).V)
    entered = problem.layout.next_state(cells.group, cells.slot)
    X = rewards.at(cells.group, cells.slot) + rewards.gamma * np.append(V[len(V) // 2], 0)[entered]
    chance /= np.maximum(cells.total(chance), 1e-300)[cells.group]
    size = cells.total(chance * np.abs(X))
    X -= cells.total(chance * X)[cells.group]
    sd = np.sqrt(cells.total(chance * X**2))
    # Outcomes that differ only by rounding have no direction.
    return np.clip(X / np.where(sd > 1e-12 * size, sd, np.inf)[cells.group], -_FARTHEST, _FARTHEST)


def _tilted(cells: Cells, alpha: Floats, exponent: Floats) -> Floats:
    """Each pair keeps its strength."""
    tilted = alpha * np.exp(exponent)
    return tilted * (cells.total(alpha) / np.maximum(cells.total(tilted), 1e-300))[cells.group]


def _evidence(cells: Cells, alpha: Floats, flat: Floats, Z: Floats) -> Floats:
    """(A, K) each action's log marginal likelihood at each tilt, if each pair's trust is any of a few alike."""
    layout = cells.problem.layout
    marginal = DirichletMultinomial(cells)
    strength = cells.total(alpha)

    def at(lam: float, named: Floats) -> Floats:
        return marginal.evidence(*marginal.concentration(lam * named, lam * strength, lam * flat + 1 - lam))

    untrusted = at(0, alpha[marginal.cell])
    at_knots = []
    for tilt in _KNOTS:
        tilted = _tilted(cells, alpha, tilt * Z)[marginal.cell]
        mixed = reduce(np.logaddexp, (at(lam, tilted) for lam in _LAMS), untrusted)
        at_knots.append(sum_by(layout.action, mixed, len(layout.actions)))
    return CubicSpline(_KNOTS, at_knots)(TILTS).T


def _findings(cells: Cells, tilts: Floats, posterior: Floats) -> tuple[str, ...]:
    actions = cells.problem.layout.actions
    found = []
    for sign, mood, than in ((-1, "hopeful", "worse"), (1, "gloomy", "better")):
        (off,) = np.nonzero((posterior @ (sign * TILTS > 0) > _SURE) & (sign * tilts >= _WORTH_TELLING))
        if len(off):
            off = off[np.argsort(-sign * tilts[off], kind="stable")]
            named = (
                "every action" if len(off) == len(actions) > 1 else f"action {listing(map(repr, actions.take(off)), 4)}"
            )
            found.append(
                f"The prior is too {mood} about {named}: the logged outcomes are {'up to ' * (len(off) > 1)}"
                f"{abs(tilts[off[0]]):.2g} standard deviations {than} than it expects. The fit corrects for that in "
                "every state, and trust is in the corrected prior. Check what the prior assumes there."
            )
    return tuple(found)
