"""The posterior over optimal Q-values."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array, diags_array, eye_array
from scipy.sparse.linalg import splu

from pbppl.core.arrays import Bools, Floats, Ints
from pbppl.tabular.planning import MDP, Plan, empirical_mdp, optimal_plan
from pbppl.tabular.planning.linear import DENSE
from pbppl.tabular.posterior.base import MOST_OBSERVATIONS, Belief, Observations, exported
from pbppl.tabular.posterior.dirichlet import DirichletMixture, members_drawn
from pbppl.tabular.posterior.transitions import Transitions
from pbppl.tabular.problem import Problem


class Targets(NamedTuple):
    """Each pair's (P,) observed `value`, and its `precision` n/σ̂², which is 0 if the pair is unvisited."""

    value: Floats
    precision: Floats


def damped_plan(empirical: MDP, share: Floats, offset: Floats) -> Plan:
    """The solution of Q = offset + share · B̂Q, which is the Bellman equation of another MDP."""
    moves = empirical.moves.multiply(share[:, None]).tocsr()
    return optimal_plan(replace(empirical.finite(), moves=moves, reward=offset + share * empirical.reward))


@dataclass(frozen=True, eq=False)
class QValues(Belief):
    """An even mixture of H members. In each, a pair picks the j-th λ, and its Q-value is then

        centre_j + spread_j · ε + slope_j · (factor @ ξ),

    for standard Normal ε of its own and ξ that all pairs share. That is the posterior given the targets.

    Attributes:
        targets: What the pairs observed.
        weights, centre, spread: (H, P, J).
        slope, factor: (P, J) and (P, P) if the pairs are correlated, and else `None`.
        moving: Whether the targets were computed from this posterior's own mean. Draws then carry their error too.
        known_gain: The `gain`, where the members are draws from a posterior that is known exactly.
    """

    site = "Q"

    of: Problem
    targets: Targets
    pair_trust: Floats
    weights: Floats
    centre: Floats
    spread: Floats
    slope: Floats | None = None
    factor: Floats | None = None
    moving: bool = False
    known_gain: Floats | None = None

    @property
    def problem(self) -> Problem:
        return self.of

    @property
    def trust(self) -> Floats:
        return self.pair_trust

    @property
    def informed(self) -> Bools:
        return self.trust > 0

    @property
    def prior_share(self) -> Floats:
        """A pair's own target has the share of the posterior's precision that it supplied."""
        own = (self.weights * self.spread**2).sum(axis=2).mean(axis=0) if self.slope is None else self.sd**2
        return np.where(self.informed, np.clip(1 - own * self.targets.precision, 0, 1), 0)

    @cached_property
    def transitions(self) -> Transitions:
        """Q-values say nothing about transitions, so policies are evaluated on the log alone."""
        return DirichletMixture.of_log(self.problem)

    @cached_property
    def mean(self) -> Floats:
        """The posterior mean of each pair's Q-value."""
        return (self.weights * self.centre).sum(axis=2).mean(axis=0)

    @property
    def sd(self) -> Floats:
        """The posterior standard deviation of each pair's Q-value, given the targets."""
        variance = self.spread**2 + (self.centre - self.mean[:, None]) ** 2
        if self.slope is not None and self.factor is not None:
            variance = variance + self.slope**2 * (self.factor**2).sum(axis=1)[:, None]
        return np.sqrt((self.weights * variance).sum(axis=2).mean(axis=0))

    def plan(self, caution: float, charge: Floats) -> Plan:
        """Greedy in the mean, with unvisited pairs lowered by `caution` standard deviations.

        That is passed on to the pairs that lead there. Otherwise a step that goes nowhere would look
        better than one into the unknown, and the policy would stand still.
        """
        unvisited = self.targets.precision == 0
        sd = self.sd
        if not (unvisited.any() or charge.any()):
            layout = self.problem.layout
            best = self._greedy(self.mean)
            return Plan(layout.first_pairs(best), layout.best(self.mean), self.mean, best)
        share = np.minimum(sd**2 * self.targets.precision, 1)  # How fast a mean follows its target.
        offset = np.where(unvisited, self.mean - caution * sd, self.mean) - share * self.targets.value
        return damped_plan(empirical_mdp(self.problem), share, offset - charge)

    def _greedy(self, Q: Floats) -> Bools:
        layout = self.problem.layout
        return layout.best(Q)[..., layout.state] - 1e-12 * np.abs(Q) <= Q

    def as_bounded(self) -> "QValues":
        return replace(self, moving=False)

    def q_draws(self, total: int, seed: int) -> Iterator[Floats]:
        """Draws in batches of shape (n, P). Posteriors with one seed share their random numbers."""
        batches = self._draws_given_targets(total, seed)
        return self._with_targets_error(batches, np.random.default_rng([seed, 13])) if self.moving else batches

    def gain(self) -> Floats:
        """How each mean follows each target: the (P, P) covariance times the targets' precision, or its diagonal.

        No combination of means can outrun its targets, though a mixture or a sampler's noise may make it seem to.
        """
        if self.known_gain is not None:
            return self.known_gain
        precision = self.targets.precision
        H, P, _ = self.weights.shape
        if P > DENSE or (H == 1 and self.factor is None):
            return np.minimum(self.sd**2 * precision, 1)
        shared = ((self.weights * self.centre).sum(axis=2) - self.mean).T / np.sqrt(H)
        if self.slope is not None and self.factor is not None:
            shared = (self.weights[0] * self.slope).sum(axis=1)[:, None] * self.factor
        covariance = shared @ shared.T
        np.fill_diagonal(covariance, self.sd**2)
        root = np.sqrt(precision)
        rates, axes = np.linalg.eigh(root[:, None] * covariance * root)
        return covariance * root @ (axes / np.maximum(rates, 1)) @ axes.T * root

    def _with_targets_error(self, batches: Iterator[Floats], rng: np.random.Generator) -> Iterator[Floats]:
        """An error e given the targets moves the targets that lead there. With G the gain and Π the policy, the whole
        error solves δ = e + G γ P̂ Π δ.

        Where actions nearly tie, a maximum of noisy means is too high as well, by about what the best action under δ
        gains over Π's. That is passed on likewise, as spread, so that the mean stays the one that was planned on.
        """
        layout = self.problem.layout
        mdp = empirical_mdp(self.problem).finite()
        chosen = self.plan(1.0, np.zeros(layout.n_pairs)).pairs[mdp.live]
        gain = self.gain()
        onward = csr_array((diags_array(gain) if gain.ndim == 1 else gain) @ (mdp.gamma * mdp.moves[:, mdp.live]))
        solve = splu((eye_array(len(chosen)) - onward[chosen]).tocsc()).solve
        # A pair that was never tried has no noise of the log's to be lucky with.
        rivals = self.targets.precision > 0
        rivals[chosen] = True
        taken = chosen[np.searchsorted(mdp.live, layout.state)]
        gaps = np.where(rivals, np.maximum(self.mean[taken] - self.mean, 0), np.inf)
        for Q in batches:
            error = Q - self.mean
            error += (onward @ solve(error[:, chosen].T)).T
            luck = layout.best(error - gaps)[:, mdp.live] - error[:, chosen]
            luck[:, self.targets.precision[chosen] == 0] = 0
            yield self.mean + error + rng.standard_normal((len(Q), 1)) * (onward @ solve(luck.T)).T

    def _draws_given_targets(self, total: int, seed: int) -> Iterator[Floats]:
        rng = np.random.default_rng(seed)
        H, P, J = self.weights.shape
        step = max(1, 2_000_000 // (P * J))
        pair = np.arange(P)
        for first in range(0, total, step):
            member = np.array(members_drawn(range(first, min(first + step, total)), total, H, rng))
            j = (rng.random((len(member), P, 1)) > np.cumsum(self.weights[member], axis=2)[..., :-1]).sum(axis=2)
            index = member[:, None], pair, j
            Q = self.centre[index] + self.spread[index] * rng.standard_normal(j.shape)
            if self.slope is not None and self.factor is not None:
                Q += self.slope[pair, j] * (rng.standard_normal(j.shape) @ self.factor.T)
            yield Q

    def _pair_draws(self, total: int, seed: int) -> Floats:
        return np.concatenate(list(self.q_draws(total, seed)))

    def optimal_pairs(self, total: int, seed: int) -> Iterator[Bools]:
        return map(self._greedy, self.q_draws(total, seed))

    def observations(self, n: int, seed: int, source: "QValues | None" = None) -> Observations:
        pairs = np.flatnonzero(self.targets.precision)
        # With as many as a large log's transitions, ArviZ would agree to compare the two.
        pairs = pairs[exported(len(pairs))][: MOST_OBSERVATIONS - 1]
        observed = self.targets.value[pairs]
        precision = self.targets.precision[pairs]
        Q = np.concatenate([batch[:, pairs] for batch in (source or self)._draws_given_targets(n, seed)])
        likelihood = 0.5 * (np.log(precision / (2 * np.pi)) - precision * (observed - Q) ** 2)
        noise = np.random.default_rng([seed, 4]).standard_normal(Q.shape)
        return Observations("target", pairs, observed, likelihood, Q + noise * precision**-0.5)

    def misfits(self) -> tuple[Ints, Floats, Callable[[int], str]]:
        pairs = np.flatnonzero(self.problem.pooled_visits)
        gap = np.abs(self.targets.value - self.mean)[pairs] * np.sqrt(self.targets.precision[pairs])
        return pairs, gap, lambda i: f"The log points to a value of {self.targets.value[pairs[i]]:.3g}."
