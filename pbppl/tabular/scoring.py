"""A policy's scores on a table of states. docs/estimates.md derives the formulas.

With μ the logged frequencies, d a policy's occupancy, and Q, V and A = Q − V from a model of the other folds,

    Ψ(π) = Σ over steps of d^π · (r + γV^π(s′) − Q^π + A^μ) · the step's share of its pair
    value = the value of μ in the log's own frequencies + Ψ(π) − Ψ(μ)

All but A^μ is the step's residual. The model's opinion of a pair counts only through the fold's own steps there, which
replace it by what happened.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pbppl.core.arrays import Floats, Ints, run_bounds, run_ids, sum_by, take_runs
from pbppl.study.scores import Scorer, Scores
from pbppl.study.statistics import centred
from pbppl.tabular.nuisance import NO_SHRINKAGE, Shrinkage, nuisance_model
from pbppl.tabular.planning import MDP
from pbppl.tabular.planning.chain import advantages, next_values, occupancy, step_values
from pbppl.tabular.problem import Problem, Rewards
from pbppl.tabular.problem.infer import align, first_records
from pbppl.tabular.problem.policies import logged_frequencies
from pbppl.tabular.problem.steps import Steps


class _Shares(NamedTuple):
    """Each transition's share of its group's outcomes, and of its pair's rewards."""

    outcome: Floats
    reward: Floats


class _Part(NamedTuple):
    """One fold's part of a policy's scores. `squares` adds up the squared advantages of its steps."""

    total: float
    squares: float
    error: Floats
    weight: Floats
    tilt: Floats
    occupancy: Floats
    values: Floats


@dataclass(frozen=True, eq=False)
class TableScorer(Scorer):
    """Policies are over the `fitted` problem's pairs. Where one has no action, it does as the log did.

    An occupancy is (2, folds, P): how much each pair counts, and how much of that is in rows where it was not tried.

    Attributes:
        problem: The whole log's.
        estimated_start: Whether the start distribution is the log's own, and so adds to the error.
    """

    problem: Problem
    fitted: Problem
    estimated_start: bool

    @cached_property
    def steps(self) -> Steps:
        return Steps.of(self.folds.log, self.problem.layout, may_be_empty=True)

    @cached_property
    def fold(self) -> Ints:
        return self.folds.fold[self.steps.record]

    @cached_property
    def judging(self) -> Floats:
        """How many transitions of each step judge the policy."""
        return 1.0 * self.steps.weight * (self.fold >= 0)

    @cached_property
    def _stands_for(self) -> Floats:
        """(N,) for each record, as `Balance` has it."""
        return np.ones(len(self.folds.fold)) if self.balance.all_stand_for_one else self.balance.stands_for

    @cached_property
    def frequencies(self) -> Floats:
        """μ, as in the judging steps. A state that they miss has the whole log's."""
        layout = self.problem.layout
        weight = self._stands_for[self.steps.record] * (self.judging + 1e-9 * self.steps.weight)
        return logged_frequencies(layout, sum_by(self.steps.pair, weight, layout.n_pairs))

    def _shares(self, weight: Floats | None) -> _Shares:
        steps = self.steps
        weight = np.ones(len(steps.pair)) if weight is None else weight[steps.record]
        group = self.problem.layout.group[steps.pair]
        return _Shares(
            _normalised(weight * steps.counted, group, self.judging), _normalised(weight, steps.pair, self.judging)
        )

    @cached_property
    def _logged_shares(self) -> _Shares:
        return self._shares(self._stands_for)

    @cached_property
    def _balanced_shares(self) -> _Shares:
        """They differ from the logger's only if an action's chance varied within a state, as when it saw more."""
        return self._shares(self.balance.weight)

    @cached_property
    def visits(self) -> Floats:
        """(P,) the effective number of steps that check each pair."""
        layout = self.problem.layout
        owner = np.arange(layout.n_pairs) if self.noisy_rewards else layout.group
        shares = self._balanced_shares.reward if self.noisy_rewards else self._balanced_shares.outcome
        squares = sum_by(owner[self.steps.pair], self.judging * shares**2, layout.n_pairs)[owner]
        return np.divide(1, squares, out=np.zeros(layout.n_pairs), where=squares > 0)

    @property
    def noisy_rewards(self) -> bool:
        return self.problem.rewards.noisy

    @cached_property
    def _firsts(self) -> tuple[Ints, Ints, Floats]:
        """The records that are draws from the start, their states, and each transition's share of them."""
        log = self.folds.log
        layout = self.problem.layout
        first = first_records(log, layout.task.horizon) if self.estimated_start else np.zeros(0, dtype=int)
        weight = self._stands_for[first]
        return first, align(log, layout.states, layout.actions)[0][first], weight / (weight @ log.weights[first] or 1)

    @cached_property
    def start(self) -> Floats:
        first, state, share = self._firsts
        if self.balance.all_stand_for_one or not len(first):
            return self.problem.task.start
        return sum_by(state, share, len(self.problem.layout.states))

    @cached_property
    def _parts(self) -> list["_Fold"]:
        rewards = self.problem.rewards
        shrinkage = Shrinkage.of(self.steps, rewards, self.frequencies)
        learning = self.steps.copied(self.balance.copies)
        folds = []
        for k in range(self.folds.count):
            others = learning.take(np.flatnonzero(self.folds.without(k)[learning.record]))
            folds.append(_Fold(self, nuisance_model(others, rewards, shrinkage), np.flatnonzero(self.fold == k)))
        return folds

    @cached_property
    def _logged(self) -> Scores:
        return self._joined([fold.score(self.frequencies, self._logged_shares) for fold in self._parts], 0)

    @cached_property
    def logged(self) -> Scores:
        """No step chose μ, so all may judge it at once. That is less biased where states are thin."""
        judges = replace(self.steps, weight=self.judging * self._stands_for[self.steps.record])  # type: ignore[arg-type]
        model = nuisance_model(judges.take(np.flatnonzero(self.fold >= 0)), self.problem.rewards, NO_SHRINKAGE)
        return replace(self._logged, mean=float(step_values(model, self.frequencies)[0] @ self.start))

    @cached_property
    def residual(self) -> Floats:
        residual = np.zeros(len(self.folds.fold))
        stage = self.balance.study.stage if self.folds.log.episode is not None else np.zeros(len(residual), dtype=int)
        for fold in self._parts:
            residual[fold.steps.record] = fold.residual(stage[fold.steps.record])
        # If each pair always turns out the same, all that is left is the models' own error, which no test should read.
        steps = self.steps
        varies = np.abs(centred(2.0 * steps.slot + steps.ended, steps.pair)) > 1e-9
        if steps.reward is not None:
            varies |= np.abs(centred(steps.reward, steps.pair)) > 1e-9 * np.abs(steps.reward)
        if steps.spread is None and not varies.any():
            return 0 * residual
        return residual

    def score(self, policies: Sequence[Floats]) -> Scores:
        each = zip(self._parts, policies, strict=True)
        scores = self._joined(
            [fold.score(self._on_whole_log(policy), self._balanced_shares) for fold, policy in each], self._rare
        )
        return replace(scores, mean=scores.mean - self._logged.mean + self.logged.mean)

    def foreseen(self, fold: int, policy: Floats) -> float:
        return float(step_values(self._parts[fold].model, self._on_whole_log(policy))[0] @ self.start)

    def paying(self, amounts: Floats) -> "TableScorer":
        layout = self.problem.layout
        paid = amounts[layout.action]
        rewards = Rewards(layout, "pair", paid, paid, (amounts.min(), amounts.max()))
        return replace(self, problem=replace(self.problem, rewards=rewards))

    def _on_whole_log(self, policy: Floats) -> Floats:
        layout = self.problem.layout
        placed = policy
        if self.fitted.layout is not layout:
            pair = layout.pairs_like(self.fitted.layout)
            placed = np.zeros((*policy.shape[:-1], layout.n_pairs))
            placed[..., pair[pair >= 0]] = policy[..., pair >= 0]
        return np.where(layout.best(placed)[..., layout.state] > 0, placed, self.frequencies)

    def _joined(self, parts: Sequence[_Part], rare: Floats | float) -> Scores:
        """A policy prefers the pairs that the other folds tried most, of which its own fold holds less than its share.
        So its steps are scaled up, to stand for all of its occupancy in the pairs that were tried.
        """
        count = self.folds.log.weights
        error, weight, tilt = np.zeros((3, len(count)))
        for fold, part in zip(self._parts, parts, strict=True):
            error[fold.steps.record] = part.error
            weight[fold.steps.record] = part.weight
            tilt[fold.steps.record] = part.tilt
        occupancies = np.stack([part.occupancy for part in parts])
        judged = count @ weight
        scale = occupancies.mean(axis=0)[self.visits > 0].sum() / judged if judged else 1.0
        error *= scale
        first, state, share = self._firsts
        worth = np.mean([part.values for part in parts], axis=0)[state]
        error[first] += share * (worth - (share * count[first]) @ worth)
        mean = float(scale * sum(part.total for part in parts))
        spread = sum(part.squares for part in parts) / max(self.judging.sum(), 1)
        both = np.stack([occupancies, occupancies * rare])
        return Scores(mean, error, scale * weight, scale * tilt, both, spread, float(occupancies.mean(axis=0).sum()))

    @cached_property
    def _rare(self) -> Floats:
        """(P,) the share of its state's steps that are unlike any in which the pair was tried."""
        layout = self.problem.layout
        if (rare := self.balance.rare(layout.actions)) is None:
            return np.zeros(layout.n_pairs)
        state = layout.state[self.steps.pair]
        totals = np.column_stack([sum_by(state, each, len(layout.states)) for each in rare[self.steps.record].T])
        return (
            totals[layout.state, layout.action] / np.maximum(np.bincount(state, minlength=len(totals)), 1)[layout.state]
        )

    def unchecked(self, scores: Scores) -> tuple[float, float]:
        """One more visit to each pair, as uncertain as any step, stands for what is rare or was never tried there."""
        occupancies, unlike = scores.occupancy
        blind = np.abs(unlike).mean(axis=0)
        variance = (occupancies**2).mean(axis=0) @ (self.visits + 1) ** -2 + blind.sum() ** 2
        untried = np.where(self.visits == 0, np.abs(occupancies).mean(axis=0), blind).sum()
        raised = np.maximum(occupancies, 0).mean(axis=0).sum()
        return scores.spread * float(variance), float(untried / raised) if raised > 1e-9 else 0.0

    def always_paid_the_same(self) -> bool:
        rewards = self.problem.rewards
        steps = self.steps.take(np.flatnonzero(self.fold >= 0))
        paid = steps.extremes if rewards.logged else rewards.at(steps.pair, np.maximum(steps.slot, 0))
        could_differ = rewards.logged or np.ptp(rewards.bounds) > 0
        return bool(
            could_differ and (not np.size(paid) or np.ptp(paid) == 0) and not (np.any(paid) and self.problem.ends)
        )


def _normalised(weight: Floats, owner: Ints, judging: Floats) -> Floats:
    """Weights, scaled so that those of each owner's judging transitions add up to 1."""
    total = sum_by(owner, weight * judging, 0)[owner]
    return np.divide(weight * (judging > 0), total, out=np.zeros(len(owner)), where=total > 0)


class _Fold:
    """One fold's steps, against the model of the others. An outcome of a tied pair speaks for its whole group."""

    def __init__(self, scorer: TableScorer, model: MDP, held: Ints) -> None:
        layout = scorer.problem.layout
        steps = scorer.steps.take(held)
        self.model = model
        self.layout = layout
        self.rewards = scorer.problem.rewards
        self.start = scorer.start
        self.held = held
        self.steps = steps
        self.slot = np.where(steps.ended | ~steps.counted, layout.width, steps.slot)
        self.group = layout.group[steps.pair]
        logged_reward = steps.reward if self.rewards.logged else None
        self.paid_there = self.rewards.at(steps.pair, self.slot) if logged_reward is None else logged_reward

        # Each distinct outcome of a group is worked out once, for each pair of the group.
        cells, self.cell = np.unique(self.group * (layout.width + 1) + self.slot, return_inverse=True)
        group, slot = np.divmod(cells, layout.width + 1)
        members, bounds = take_runs(run_bounds(layout.group, layout.n_groups), group)
        self.owner = run_ids(bounds)
        self.pair = np.argsort(layout.group, kind="stable")[members]
        self.entered = layout.next_state(self.pair, slot[self.owner])
        self.paid = model.reward[self.pair] if self.rewards.noisy else self.rewards.at(self.pair, slot[self.owner])

        self.logged = scorer.frequencies
        self.logged_values = step_values(model, self.logged)
        self.advantage = advantages(model, self.logged_values)
        # What a logged reward adds to its pair's mean, and what that mean adds to its state's.
        self.surprise = np.zeros(len(held))
        self.reward_advantage = np.zeros(layout.n_pairs)
        if self.rewards.noisy:
            assert steps.reward is not None
            self.surprise = steps.reward - model.reward[steps.pair]
            self.reward_advantage = model.reward - sum_by(layout.state, self.logged * model.reward, 0)[layout.state]

        # How much of its group's weight falls on each pair's steps, and each step's share of its state.
        logged = scorer._logged_shares
        self.of_group = sum_by(scorer.steps.pair, scorer.judging * logged.outcome, layout.n_pairs)
        self.of_state = logged.reward[held] * self.logged[steps.pair]
        self.tried = scorer.visits > 0

    def score(self, policy: Floats, shares: _Shares) -> _Part:
        model = self.model
        layout = self.layout
        pair = self.steps.pair
        outcome_share = shares.outcome[self.held]
        reward_share = shares.reward[self.held]
        V = self.logged_values if policy is self.logged else step_values(model, policy)
        d = occupancy(model, policy, self.start)
        by_entry = np.zeros(len(self.pair))
        for taken, after in zip(d, next_values(model, V), strict=True):
            target = self.paid + model.gamma * np.append(after, 0)[self.entered]
            by_entry += taken[self.pair] * (target - model.backup(after)[self.pair])
        in_all = d.sum(axis=0)
        error = sum_by(self.owner, by_entry, 0)[self.cell] * outcome_share + in_all[pair] * reward_share * self.surprise

        by_pair = (d * (self.advantage - self.reward_advantage)).sum(axis=0)
        advantage = sum_by(layout.group, by_pair, 0)[self.group] * outcome_share
        advantage += (in_all * self.reward_advantage)[pair] * reward_share

        if self.rewards.noisy:
            weight = in_all[pair] * reward_share
            on_pair = in_all * self.tried
        else:
            on_group = sum_by(layout.group, in_all, 0)
            weight = on_group[self.group] * outcome_share
            on_pair = on_group[layout.group] * self.of_group
        tilt = weight - sum_by(layout.state, on_pair, 0)[layout.state[pair]] * self.of_state
        total = float(self.steps.weight @ (error + advantage))
        return _Part(total, self._squared_advantages(V), error, weight, tilt, in_all, V[0])

    def _advantages(self, V: Floats, stage: Ints | int) -> Floats:
        """r + γV(s′) − V(s) of each step, at these stages."""
        entered = self.layout.next_state(self.steps.pair, self.slot)
        after = np.where(entered >= 0, next_values(self.model, V)[stage, entered], 0)
        return self.paid_there + self.model.gamma * after - V[stage, self.layout.state[self.steps.pair]]

    def _squared_advantages(self, V: Floats) -> float:
        steps = self.steps
        within = steps.spread[:, 2] if self.rewards.logged and steps.spread is not None else 0
        return float((steps.weight * steps.counted) @ (self._advantages(V, 0) ** 2 + within))

    def residual(self, stage: Ints) -> Floats:
        """r + γV(s′) − Q(s, a) for the logger. At a horizon's last stage, only the reward need be known."""
        residual = self._advantages(self.logged_values, stage) - self.advantage[stage, self.steps.pair]
        at_horizon = self.rewards.logged and stage == (self.layout.horizon or 0) - 1
        return residual * (self.steps.counted | at_horizon)
