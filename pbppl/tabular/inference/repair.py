"""Repair: a prior that is too hopeful or too gloomy about an action is corrected, and not only dropped.

Let Z be r + γV under the prior's own solution, standardised within each pair. The prior's chances p of an action's
outcomes are tilted to p · exp(θZ), which moves their worth by about θ standard deviations.
A mistaken constant, such as an inflow, moves the state along some axis, whatever that is worth. So Z may instead be the
next state's place on the axis along which the prior's states change most slowly. The evidence chooses.
"""

from dataclasses import replace
from functools import reduce
from typing import NamedTuple

import numpy as np
from scipy.interpolate import CubicSpline
from scipy.sparse import csr_array
from scipy.special import logsumexp, softmax

from pbppl.core.arrays import Floats, Ints, sum_by, take_runs
from pbppl.core.labels import listing
from pbppl.tabular.inference.marginal import DirichletMultinomial
from pbppl.tabular.planning import optimal_plan
from pbppl.tabular.posterior import Cells

#: The tilts that may be chosen, and the fewer at which the evidence is worked out.
TILTS = np.arange(-20, 21) / 10
_KNOTS = np.array([-2, -1, -0.4, -0.1, 0, 0.1, 0.4, 1, 2])
#: The log prior of a tilt: it is 0 with probability ½, and otherwise Normal with a standard deviation of 0.6.
LOG_PRIOR = np.log((softmax(-0.5 * (TILTS / 0.6) ** 2) + (TILTS == 0)) / 2)
#: The trusts that the evidence is mixed over beside 0. Without the lower, a prior that is only vague would be tilted.
_LAMS = (0.2, 0.9)
#: The largest |Z|.
_FARTHEST = 4
#: A few tilts take no more cells than this to find.
_MOST_CELLS = 125_000
#: The log prior of tilting by worth and along the slow axis, and how many steps find that axis.
_DIRECTIONS = np.log([0.75, 0.25])
_SMOOTHINGS = 30
#: How sure the log must be of a tilt's sign, and how large the tilt must be, for a warning.
_SURE = 0.99
_WORTH_TELLING = 0.2
_SHIFTED = (
    "The logged steps lead to other states than the prior expects, all in one direction. The fit corrects for that, "
    "and trust is in the corrected prior. Check its constants."
)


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
    V = _values(cells, alpha, flat)
    entered = layout.next_state(cells.group, cells.slot)
    measures = cells.problem.rewards.worth(cells.group, cells.slot, V), _slow_axis(cells, alpha, entered, V)[entered]
    directions = [_standardised(cells, alpha, each) for each in measures]
    heard = _most_visited(cells)
    joints = [_evidence(cells.take(heard), alpha[heard], flat, Z[heard]) + LOG_PRIOR for Z in directions]
    best = int((_DIRECTIONS + logsumexp(joints, axis=2).sum(axis=1)).argmax())
    posteriors = softmax(joints, axis=2)
    medians = (posteriors.cumsum(axis=2) < 0.5).sum(axis=2)
    tilts = TILTS[medians]
    repaired = _tilted(cells, alpha, directions[best] * tilts[best][layout.action[cells.group]])
    findings = _findings(cells, tilts[0], posteriors[0])
    if best and not findings and (np.maximum(posteriors[1] @ (TILTS > 0), posteriors[1] @ (TILTS < 0)) > _SURE).any():
        findings = (_SHIFTED,)
    return Repair(repaired, -float(LOG_PRIOR[medians[best]].sum() + _DIRECTIONS[best]), findings)


def _most_visited(cells: Cells) -> Ints:
    """The cells of the most visited pairs, up to about `_MOST_CELLS`."""
    order = np.argsort(-cells.n, kind="stable")
    sizes = np.diff(cells.bounds)[order]
    return take_runs(cells.bounds, np.sort(order[np.cumsum(sizes) - sizes < _MOST_CELLS]))[0]


def _values(cells: Cells, alpha: Floats, flat: Floats) -> Floats:
    """(S,) under the prior's own solution. With a horizon, those of the middle step."""
    rewards = cells.problem.rewards
    total = cells.total(alpha) + flat
    chance = alpha / total[cells.group]
    mdp = cells.outcomes(chance, flat / total).mdp(rewards)
    V = np.atleast_2d(optimal_plan(replace(mdp, gamma=min(mdp.gamma, 0.999))).V)
    return V[len(V) // 2]


def _slow_axis(cells: Cells, alpha: Floats, entered: Ints, V: Floats) -> Floats:
    """(S + 1,) what is left of V after many steps of acting at random. It owes nothing to the states' labels."""
    S = len(V)
    moves = csr_array((alpha * (entered >= 0), (cells.problem.layout.state[cells.group], entered % S)), shape=(S, S))
    total = moves.sum(axis=1)
    axis = V - V.mean()
    for _ in range(_SMOOTHINGS):
        axis += (moves @ axis - total * axis) / np.maximum(2 * total, 1e-300)
        axis -= axis.mean()
    return np.append(axis, 0)


def _standardised(cells: Cells, alpha: Floats, X: Floats) -> Floats:
    """Within each pair, under the prior."""
    chance = alpha / np.maximum(cells.total(alpha), 1e-300)[cells.group]
    size = cells.total(chance * np.abs(X))
    X = X - cells.total(chance * X)[cells.group]
    sd = np.sqrt(cells.total(chance * X**2))
    # Outcomes that differ only by rounding have no direction.
    return np.clip(X / np.where(sd > 1e-12 * size, sd, np.inf)[cells.group], -_FARTHEST, _FARTHEST)


def _tilted(cells: Cells, alpha: Floats, exponent: Floats) -> Floats:
    """Multiply the pseudo-counts by exp(`exponent`), and rescale them so that each pair keeps its strength."""
    tilted = alpha * np.exp(exponent)
    return tilted * (cells.total(alpha) / np.maximum(cells.total(tilted), 1e-300))[cells.group]


def _evidence(cells: Cells, alpha: Floats, flat: Floats, Z: Floats) -> Floats:
    """Each action's (A, K) log marginal likelihood at each tilt, if a pair's trust is any of a few alike."""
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
            about = "up to " if len(off) > 1 else ""
            found.append(
                f"The prior is too {mood} about {named}: the logged outcomes are {about}"
                f"{abs(tilts[off[0]]):.2g} standard deviations {than} than it expects. The fit corrects for that in "
                "every state, and trust is in the corrected prior. Check what the prior assumes there."
            )
    return tuple(found)
