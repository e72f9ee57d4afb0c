"""What a trial would teach, in a Normal approximation: which pairs matter, and how soon the verdict would come."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.optimize import bisect
from scipy.special import ndtri

from pbppl.core.arrays import Floats, Ints, run_bounds

#: A verdict that would take more than this many times the log's steps is out of reach.
_FARTHEST = 1e3
#: How many draws stand for the possible truths.
_WORLDS = 64
#: Two constants were tuned, for all of the benchmark's domains together: how far those truths lie from the mean, in
#: posterior deviations; and how much of the estimate's present error lasts.
_DOUBT = 0.5
_LUCK = 0.5
_TINY = 1e-9
_ROUNDING = 1e-12


@dataclass(frozen=True, eq=False)
class Outlook:
    """P pairs in K states, each of which has some. For measurements, the states are some of the logged rows.

    Attributes:
        state: (P,) sorted.
        q: (n, P) posterior draws of the optimal Q-values.
        policy, baseline, trial: (P,) the chance of each pair in its state.
        ours, theirs: (K,) the discounted visits of the learned policy, and of the baseline.
        visits, rate: (P,) the steps that can judge each pair: in the log, and in one episode of the trial.
        informing: (P,) the steps of one episode that inform each pair's value.
        noise: (P,) the variance of what one step shows of that value.
        thinness: A pair with n steps adds this over n² to its variance, in units of one step's. It is tuned.
        length: The steps in one episode.
        drifts: Whether the baseline is the log's own frequencies, and so takes in the trial's steps.
        weighted: Whether the verdict weights steps by their inverse propensities.
    """

    state: Ints
    q: Floats
    policy: Floats
    baseline: Floats
    trial: Floats
    ours: Floats
    theirs: Floats
    visits: Floats
    rate: Floats
    informing: Floats
    noise: Floats
    thinness: float
    length: float
    drifts: bool
    weighted: bool

    @cached_property
    def _firsts(self) -> Ints:
        return run_bounds(self.state, len(self.ours))[:-1]

    def _total(self, values: Floats) -> Floats:
        """(..., P) the sum over each pair's state."""
        return np.add.reduceat(values, self._firsts, axis=-1)[..., self.state]

    def _best(self, values: Floats) -> Floats:
        return np.maximum.reduceat(values, self._firsts, axis=-1)[..., self.state]

    def _shares(self, weights: Floats) -> Floats:
        return weights / self._total(weights)

    @cached_property
    def _advantages(self) -> Floats:
        """(n, P) over the logged mix of actions, whose value is the best known."""
        return self.q - self._total(self._shares(self.visits + _TINY) * self.q)

    @cached_property
    def worth(self) -> Floats:
        """(P,) the value that is expected from knowing one pair exactly (Dearden, Friedman and Russell, 1998).

        One that the policy passes over may turn out better than its choice. Its choice may turn out worse than the
        next best.
        """
        mean = self._advantages.mean(axis=0)
        chosen = self.policy == self._best(self.policy)
        upside = np.maximum(self._advantages - self._total(self.policy * mean), 0).mean(axis=0)
        downside = np.maximum(self._best(np.where(chosen, -np.inf, mean)) - self._advantages, 0).mean(axis=0)
        return self.ours[self.state] * np.where(chosen, downside, upside)

    def episodes_needed(self, checked: Any, delta: float, power: float) -> float | None:
        """When the gain would be z(1 − δ/2) + z(power) standard errors in the median world; `None` if it never would.

        Args:
            checked: The gain by the steps that did not choose the policy, if they can tell.
        """
        worlds = self._worlds(checked, delta)
        regrets = worlds - self._best(worlds)
        luck = 0 if checked is None else checked.mean - self._gains(regrets, self.policy, self.baseline)
        spread = np.average(self.noise + (worlds**2).mean(axis=0), weights=self.visits + _TINY)
        size = np.abs(self._best(self.q[0])).mean()
        logged = self.visits.sum() / self.rate.sum()

        def margin(log_episodes: float) -> float:
            episodes = np.exp(log_episodes)
            policies = self._learned(worlds, episodes)
            baseline = self._shares(self.visits + episodes * self.rate + _TINY) if self.drifts else self.baseline
            estimates = self._gains(regrets, policies, baseline) + _LUCK * luck * logged / (logged + episodes)
            errors = np.sqrt(self._occupancy_change(policies, baseline) ** 2 @ self._variances(episodes, spread))
            z = estimates / (errors + _ROUNDING * size + 1e-300)
            return float(np.median(z) - ndtri(1 - delta / 2) - ndtri(power))

        most = np.log(_FARTHEST * max(logged, 1))
        if margin(most) < 0:
            return None
        one_step = -np.log(max(self.length, 1))
        return float(np.exp(one_step if margin(one_step) >= 0 else bisect(margin, one_step, most, xtol=0.01)))

    def _worlds(self, checked: Any, delta: float) -> Floats:
        """(n, P) advantages that may be the true ones. They promise the policy no more than its interval allows."""
        mean = self._advantages.mean(axis=0)
        worlds = mean + _DOUBT * (self._advantages[:_WORLDS] - mean)
        believed = self._gains(mean - self._best(mean), self.policy, self.baseline)
        if checked is None or believed <= 0 or not checked.se:
            return worlds
        return worlds * np.clip(checked.interval(delta)[1] / believed, 0, 1)

    def _learned(self, worlds: Floats, episodes: float) -> Floats:
        """(n, P) the policy that each world's trial would lead to. Another draw's error serves as its noise."""
        mean = self._advantages.mean(axis=0)
        errors = np.roll(self._advantages[:_WORLDS] - mean, 1, axis=0)
        information = self._advantages.var(axis=0) * episodes * self.informing
        resolved = information / (information + self.noise + 1e-300)
        updated = mean + resolved * (worlds - mean) + np.sqrt(resolved * (1 - resolved)) * errors
        return self._shares(1.0 * (updated >= self._best(updated)))

    def _occupancy_change(self, policy: Floats, baseline: Floats) -> Floats:
        return self.ours[self.state] * policy - self.theirs[self.state] * baseline

    def _gains(self, regrets: Floats, policy: Floats, baseline: Floats) -> Floats:
        """A policy's value is the optimum's, plus Q − V summed over its visits."""
        return (self._occupancy_change(policy, baseline) * regrets).sum(axis=-1)

    def _variances(self, episodes: float, spread: float) -> Floats:
        """(P,) of each pair's value as the verdict would estimate it. Cross-fitting doubles it."""
        added = episodes * self.rate
        judging = self.visits + added + 1
        per_noise = 1 / judging
        if self.weighted:  # The log and the trial then count by their sizes, however seldom either took the action.
            earlier = self._total(self.visits) / (self._total(self.visits + added) + _TINY)
            per_noise = earlier**2 / (self.visits + 1) + (1 - earlier) ** 2 / (added + 1)
        return 2 * self.noise * per_noise + self.thinness * spread / judging**2
