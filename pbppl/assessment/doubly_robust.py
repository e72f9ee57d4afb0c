"""A policy's value from steps that did not choose it. docs/estimates.md derives the formulas.

With μ the logged frequencies, d a policy's occupancy, and Q, V and A = Q − V from a model of the other folds,

    Ψ(π) = Σ over steps of d^π · (r + γV^π(s′) − Q^π + A^μ) / the visits to the step's pair
    value = the value of μ in the log's own frequencies + Ψ(π) − Ψ(μ)

All but A^μ is the step's residual. The model's opinion of a pair counts only through the fold's own steps there, which
replace it by what happened.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pbppl.assessment.folds import FOLDS, Folds
from pbppl.assessment.nuisance import NO_SHRINKAGE, Shrinkage, nuisance_model
from pbppl.core.arrays import Floats, Ints, run_bounds, run_ids, sum_by, take_runs
from pbppl.tabular.planning import MDP
from pbppl.tabular.planning.chain import advantages, next_values, occupancy, step_values
from pbppl.tabular.problem import Problem
from pbppl.tabular.problem.layout import rewards_only
from pbppl.tabular.problem.policies import logged_frequencies


@dataclass(frozen=True, eq=False)
class Terms:
    """An estimate of a value or a gain, and what its error is made of.

    Attributes:
        residual: (N,) what each transition of a step adds to the error.
        slope: (N,) how fast that changes with its logged reward.
        occupancy: (folds, P) how much each pair counts.
        values: (S,) of each first state.
        spread: The variance of one step's advantage, r + γV(s′) − V(s), over the whole log.
    """

    mean: float
    residual: Floats
    slope: Floats
    occupancy: Floats
    values: Floats
    spread: float

    def __sub__(self, other: "Terms") -> "Terms":
        difference = {name: value - getattr(other, name) for name, value in vars(self).items()}
        return replace(Terms(**difference), spread=max(self.spread, other.spread))


class _Score(NamedTuple):
    """One fold's part of a policy's terms: its steps' `total`, the occupancy that they have `judged`, and so on."""

    total: float
    judged: float
    squares: float
    residual: Floats
    slope: Floats
    occupancy: Floats
    values: Floats


@dataclass(frozen=True, eq=False)
class DoublyRobust:
    """Estimates for any policies on one log. No prior has a say, so none can flatter them."""

    problem: Problem
    folds: Folds

    @cached_property
    def logged(self) -> Floats:
        """μ."""
        return logged_frequencies(self.problem.layout, self.problem.visits)

    @cached_property
    def judging(self) -> Floats:
        """(N,) how many transitions of each step judge the policy."""
        return 1.0 * self.folds.steps.weight * (self.folds.fold >= 0)

    @cached_property
    def _shares(self) -> tuple[Floats, Floats]:
        """(N,) each transition's share of its group's outcomes, and of its pair's rewards."""
        steps = self.folds.steps
        group = self.problem.layout.group[steps.pair]
        return _normalised(1.0 * steps.counted, group, self.judging), _normalised(1.0, steps.pair, self.judging)

    @cached_property
    def _unconfounded_shares(self) -> Floats:
        """The share of a pair's rewards, by inverse propensity where the log has that and there is one step.

        It differs only if the chance of an action varied within a state, as when the logger learned or saw more.
        """
        steps = self.folds.steps
        propensity = self.folds.log.propensity
        if propensity is None or not rewards_only(self.problem.task):
            return self._shares[1]
        chance = np.where(np.isnan(propensity[steps.record]), self.logged[steps.pair], propensity[steps.record])
        return _normalised(1 / chance, steps.pair, self.judging)

    @cached_property
    def visits(self) -> Floats:
        """(P,) the effective number of steps that check each pair."""
        layout = self.problem.layout
        steps = self.folds.steps
        if not self.problem.rewards.noisy:
            return sum_by(layout.group[steps.pair], self.judging * steps.counted, layout.n_groups)[layout.group]
        squares = sum_by(steps.pair, self.judging * self._unconfounded_shares**2, layout.n_pairs)
        return np.divide(1, squares, out=np.zeros(layout.n_pairs), where=squares > 0)

    def terms(self, policies: list[list[Floats]]) -> list[Terms]:
        """The terms of μ, and then of each policy, which is given for each fold."""
        rewards = self.problem.rewards
        shrinkage = Shrinkage.of(self.folds.steps, rewards, self.logged)
        scores = []
        for k in range(FOLDS):
            held = np.flatnonzero(self.folds.fold == k)
            fold = _Fold(self, nuisance_model(self.folds.without(k), rewards, shrinkage), held)
            others = [fold.score(policy[k], self._unconfounded_shares[held]) for policy in policies]
            scores.append([fold.score(self.logged, self._shares[1][held]), *others])
        terms = [self._joined(each) for each in zip(*scores, strict=True)]
        # No step chose μ, so all may judge it at once. That is less biased where states are thin.
        frequencies = nuisance_model(self.folds.judges, rewards, NO_SHRINKAGE)
        offset = float(step_values(frequencies, self.logged)[0] @ self.problem.task.start) - terms[0].mean
        return [replace(each, mean=each.mean + offset) for each in terms]

    def _joined(self, scores: Sequence[_Score]) -> Terms:
        """A policy prefers the pairs that the other folds tried most, of which its own fold holds less than a tenth.
        So its steps are scaled up, to stand for all of its occupancy in the pairs that were tried.
        """
        occupancies = np.stack([score.occupancy for score in scores])
        judged = sum(score.judged for score in scores)
        scale = occupancies.mean(axis=0)[self.visits > 0].sum() / judged if judged else 1.0
        order = np.argsort(self.folds.fold, kind="stable")[np.sum(self.folds.fold < 0) :]
        residual, slope = np.zeros((2, len(self.judging)))
        residual[order] = scale * np.concatenate([score.residual for score in scores])
        slope[order] = scale * np.concatenate([score.slope for score in scores])
        mean = scale * sum(score.total for score in scores)
        values = np.mean([score.values for score in scores], axis=0)
        spread = sum(score.squares for score in scores) / max(self.judging.sum(), 1)
        return Terms(float(mean), residual, slope, occupancies, values, spread)


def _normalised(weight: Floats | float, owner: Ints, judging: Floats) -> Floats:
    """(N,) weights, scaled so that those of each owner's judging transitions add up to 1."""
    total = sum_by(owner, weight * judging, 0)[owner]
    return np.divide(weight * (judging > 0), total, out=np.zeros(len(owner)), where=total > 0)


class _Fold:
    """One fold's steps, against the model of the others. An outcome of a tied pair speaks for its whole group."""

    def __init__(self, estimator: DoublyRobust, model: MDP, held: Ints) -> None:
        layout = estimator.problem.layout
        steps = estimator.folds.steps.take(held)
        self.model = model
        self.layout = layout
        self.rewards = estimator.problem.rewards
        self.steps = steps
        self.outcome_share = estimator._shares[0][held]
        self.slot = np.where(steps.ended | ~steps.counted, layout.width, steps.slot)
        self.group = layout.group[steps.pair]

        # Each distinct outcome of a group is worked out once, for each pair of the group.
        cells, self.cell = np.unique(self.group * (layout.width + 1) + self.slot, return_inverse=True)
        group, slot = np.divmod(cells, layout.width + 1)
        members, bounds = take_runs(run_bounds(layout.group, layout.n_groups), group)
        self.owner = run_ids(bounds)
        self.pair = np.argsort(layout.group, kind="stable")[members]
        self.entered = layout.next_state(self.pair, slot[self.owner])
        self.paid = model.reward[self.pair] if self.rewards.noisy else self.rewards.at(self.pair, slot[self.owner])

        self.logged = estimator.logged
        self.logged_values = step_values(model, self.logged)
        self.advantage = advantages(model, self.logged_values)
        # What a logged reward adds to its pair's mean, and what that mean adds to its state's.
        self.surprise = np.zeros(len(held))
        self.reward_advantage = np.zeros(layout.n_pairs)
        if self.rewards.noisy:
            assert steps.reward is not None
            self.surprise = steps.reward - model.reward[steps.pair]
            self.reward_advantage = (
                model.reward - sum_by(layout.state, estimator.logged * model.reward, 0)[layout.state]
            )

    def _advantages(self, d: Floats, reward_share: Floats) -> float:
        """This fold's part of Σ d A^μ."""
        pair = self.steps.pair
        by_pair = (d * (self.advantage - self.reward_advantage)).sum(axis=0)
        from_outcomes = sum_by(self.layout.group, by_pair, 0)[self.group] * self.outcome_share
        from_rewards = (d.sum(axis=0) * self.reward_advantage)[pair] * reward_share
        return float(self.steps.weight @ (from_outcomes + from_rewards))

    def score(self, policy: Floats, reward_share: Floats) -> _Score:
        model = self.model
        V = self.logged_values if policy is self.logged else step_values(model, policy)
        d = occupancy(model, policy, self.layout.task.start)
        by_entry = np.zeros(len(self.pair))
        for taken, after in zip(d, next_values(model, V), strict=True):
            target = self.paid + model.gamma * np.append(after, 0)[self.entered]
            by_entry += taken[self.pair] * (target - model.backup(after)[self.pair])
        in_all = d.sum(axis=0)
        slope = in_all[self.steps.pair] * reward_share
        residual = sum_by(self.owner, by_entry, 0)[self.cell] * self.outcome_share + slope * self.surprise
        judged = slope if self.rewards.noisy else sum_by(self.layout.group, in_all, 0)[self.group] * self.outcome_share
        total = self.steps.weight @ residual + self._advantages(d, reward_share)
        return _Score(
            float(total), float(self.steps.weight @ judged), self._squared_advantages(V), residual, slope, in_all, V[0]
        )

    def _squared_advantages(self, V: Floats) -> float:
        """The sum over this fold's transitions of (r + γV(s′) − V(s))², at the first step."""
        steps = self.steps
        reward = steps.reward if self.rewards.logged else self.rewards.at(steps.pair, self.slot)
        after = np.append(next_values(self.model, V)[0], 0)[self.layout.next_state(steps.pair, self.slot)]
        advantage = reward + self.model.gamma * after - V[0, self.layout.state[steps.pair]]
        within = steps.spread[:, 2] if self.rewards.logged and steps.spread is not None else 0
        return float((steps.weight * steps.counted) @ (advantage**2 + within))
