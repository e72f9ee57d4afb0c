"""A policy's scores on features. docs/estimates.md explains the formula.

    value = the mean of V(x₀) + Σ over steps of w(x) · π(a|x)/μ(a|x) · (r + γV(x′) − Q(x, a))

Q, V and the occupancy w come from the other folds, and μ is the logger. The logger's own value has r + γV(x′) − V(x)
and no ratio, so it is that of the real logger however badly μ is estimated.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pbppl.core.arrays import Bools, Floats, Ints, sum_by
from pbppl.features.bellman import Bellman
from pbppl.features.occupancy import occupancy
from pbppl.features.policy import Policy
from pbppl.features.steps import FeatureSteps
from pbppl.study.balance import RARE
from pbppl.study.eligible import among_eligible
from pbppl.study.prediction import Inputs, parts_of, predicted_chances
from pbppl.study.scores import Scorer, Scores

#: The logger is predicted in this many parts.
_PARTS = 3


class _Sums(NamedTuple):
    """What the folds add up for each of N steps, over the stages. The last two are (N, A), and the rest (N,).

    Attributes:
        worth: The value of its row, as a start.
        surprise, weight: Its weighted residual, and that weight.
        guessed: What the regression made of actions that were not tried there.
        visits: Its even share of the policy's discounted steps.
        residual, squares: Its residual at its own stage, and the square of its target's deviation.
        tried, untried: The policy's occupancy of the actions that were tried in such rows, and of the others.
    """

    worth: Floats
    surprise: Floats
    weight: Floats
    guessed: Floats
    visits: Floats
    residual: Floats
    squares: Floats
    tried: Floats
    untried: Floats


@dataclass(frozen=True, eq=False)
class FeatureScorer(Scorer):
    """Policies are (T, O, A) probabilities, and an occupancy is (N, A): what each action counts for at each step.

    Attributes:
        steps: With no prior.
        plain: Gives what is learned from them, of which only the encoding and the kernel are used.
        logger: (T, O, A) if it is known.
    """

    steps: FeatureSteps
    plain: Callable[[], Policy]
    logger: Floats | None

    @cached_property
    def _inputs(self) -> Floats:
        return self.plain().encoding.inputs(self.steps.frame)

    @cached_property
    def _chances(self) -> Floats:
        """(T, O, A) μ."""
        steps = self.steps
        if self.logger is not None:
            return self.logger
        seed = self.balance.study.seed
        cluster = np.zeros(len(steps.frame), dtype=int)
        cluster[steps.next_state] = self.folds.clusters.for_tests
        cluster[steps.state] = self.folds.clusters.for_tests
        habits = self.plain().habits
        # Forests are slow, and of no use where neither boosting nor a logistic regression found any habit.
        inputs = Inputs(self._inputs, None if habits and not habits.vary else self._inputs)
        part = parts_of(cluster, _PARTS, seed)
        free = steps.eligible[steps.state].sum(axis=1) > 1
        free |= not free.any()
        weight = self.folds.log.relative_weight[free]
        chances = predicted_chances(inputs, part, steps.state[free], steps.action[free], weight, steps.n_actions, seed)
        chances = among_eligible(chances, steps.eligible) if steps.flags.added else chances
        return np.broadcast_to(chances, (steps.stages, *chances.shape))

    @cached_property
    def _usual(self) -> Floats:
        """(N, A) μ at each step."""
        return self._chances[self.steps.stage, self.steps.state]

    @cached_property
    def _propensity(self) -> Floats:
        """(N,) the chance that each step's action had."""
        steps = self.steps
        own = self._usual[np.arange(len(steps)), steps.action]
        if self.logger is not None:
            return own
        given = self.balance.propensity
        return np.where(np.isnan(given), np.maximum(own, RARE / steps.n_actions), given)

    @cached_property
    def _untried(self) -> Bools:
        """(N, A) the actions that were all but never taken in rows like each step's."""
        if self.logger is not None:
            return self._usual < 1e-12
        rare = self._usual < RARE / self.steps.n_actions
        by_more = self.balance.rare(self.steps.task.actions)  # type: ignore[arg-type]
        rare = rare if by_more is None else rare | by_more
        # Where an action's stated chance is small and it was taken, its weight stands for the rows that are like it.
        weight = self.folds.log.relative_weight
        stood_for = np.bincount(self.steps.action, weight / self._propensity, rare.shape[1])
        stated = self.balance.chances_known & (stood_for > 0.9 * weight @ self.steps.eligible[self.steps.state])
        return rare & ~stated

    @cached_property
    def _bellmans(self) -> list[Bellman]:
        kernel = self.plain().kernel
        features = kernel.features(self._inputs)
        copies = 1 if self.balance.copies is None else self.balance.copies
        records = np.arange(len(self.steps))
        others = (np.repeat(records, copies * self.folds.without(k)) for k in range(self.folds.count))
        return [Bellman(self.steps.take(each), kernel, features) for each in others]

    @cached_property
    def _logged(self) -> tuple[Scores, Floats]:
        return self._scored([self._chances] * self.folds.count, logged=True)

    @property
    def logged(self) -> Scores:
        return self._nothing if self.too_thin else self._logged[0]

    @property
    def residual(self) -> Floats:
        return self._nothing.error if self.too_thin else self._logged[1]

    def score(self, policies: Sequence[Floats]) -> Scores:
        return self._nothing if self.too_thin else self._scored(policies, logged=False)[0]

    @property
    def _nothing(self) -> Scores:
        zeros = np.zeros(len(self.steps))
        return Scores(0.0, zeros, zeros, zeros, np.zeros((len(zeros), self.steps.n_actions)), 0.0, 0.0)

    @cached_property
    def _shared_starts(self) -> bool:
        """With a few long runs, every fold's model has its share in the value of each start."""
        return self.folds.clusters.kind == "runs" or not (self.steps.step[self.folds.judging] == 0).any()

    @cached_property
    def _starts(self) -> Floats:
        """(N,) each step's share of the start distribution."""
        starts = self.balance.stands_for * (self.steps.step == 0) * (self.folds.judging | self._shared_starts)
        return starts / (starts.sum() or 1)

    def _scored(self, policies: Sequence[Floats], logged: bool) -> tuple[Scores, Floats]:
        """The scores, and each step's residual at its own stage."""
        n = len(self.steps)
        sums = _Sums(*np.zeros((7, n)), *np.zeros((2, n, self.steps.n_actions)))
        for k, policy in enumerate(policies):
            if (self.folds.fold == k).any():
                self._add_fold(sums, k, policy, logged)
        # The regression's weights reach only what was tried. To make them add up to that lowers the variance.
        reached = sums.visits.sum() - sums.untried.sum()
        tried = sums.tried * reached / (sums.tried.sum() or 1)
        scale = reached / (sums.weight.sum() or 1)
        weight = scale * sums.weight
        terms = self._starts * sums.worth + scale * sums.surprise - sums.guessed
        mean = float(terms.sum())
        error = terms - self._starts * (self._starts @ sums.worth if self._shared_starts else mean)
        taken = tried * ~self._untried + sums.untried  # What the logger did needs no trying.
        spread = float(np.average(sums.squares, weights=self.folds.judging * self.folds.log.relative_weight))
        return Scores(
            mean, error, weight, weight - tried.sum(axis=1), taken, spread, float(sums.visits.sum())
        ), sums.residual

    def _add_fold(self, sums: "_Sums", fold: int, policy: Floats, logged: bool) -> None:
        """Add what one fold's steps say of a policy, at each stage of the horizon."""
        steps = self.steps
        bellman = self._bellmans[fold]
        held = np.flatnonzero(self.folds.fold == fold)
        state = steps.state[held]
        action = steps.action[held]
        usual = self._usual[held]
        seen = self.balance.stands_for
        even = seen[held] / seen[self.folds.judging].sum()
        untried = self._untried[held] & (not logged)

        solution = bellman.evaluate(policy)
        if self._shared_starts:
            sums.worth[:] += solution.values[0, steps.state] * even.sum()
        else:
            sums.worth[held] = solution.values[0, state]
        following = solution.values if steps.task.horizon is None else solution.values[1:]
        for stage, (visits, density) in enumerate(self._densities(fold, policy, held)):
            usable = steps.usable(stage)[held]
            density = density * even * usable
            after = following[stage, steps.next_state[held]] if stage < len(following) else 0
            target = steps.reward[held] + steps.onward[held] * after
            q = solution.backups[stage].q[state]
            residual = target - q[np.arange(len(held)), action]
            ratio = 1 if logged else policy[stage, state, action] / self._propensity[held]
            sums.surprise[held] += density * ratio * (target - solution.values[stage, state] if logged else residual)
            sums.weight[held] += density * ratio
            sums.tried[held] += density[:, None] * policy[stage, state] * ~untried
            sums.visits[held] += visits * even
            sums.residual[held] += residual * usable * (steps.stage[held] == stage)
            sums.squares[held] += (
                target - steps.reward.mean() - steps.onward[held] * np.mean(after)
            ) ** 2 / steps.stages
            # The regression's guess at an untried action is no evidence, so the logger's value stands in for it.
            blind = (visits * even)[:, None] * policy[stage, state] * untried
            sums.untried[held] += blind
            sums.guessed[held] += (blind * (q - np.einsum("na,na->n", q, usual)[:, None])).sum(axis=1)

    def _densities(self, fold: int, policy: Floats, held: Ints) -> Iterator[tuple[float, Floats]]:
        """For each stage, the policy's discounted number of steps, and how many of them fall at each held step's row,
        in units of an even share. One step has the log's own rows.
        """
        steps = self.steps
        if steps.task.horizon == 1:
            yield 1.0, np.ones(len(held))
            return
        bellman = self._bellmans[fold]
        for mass, weights in occupancy(bellman, policy, self._start_without(fold)):
            yield mass.sum(), len(bellman.steps) * np.einsum("na,na->n", weights[steps.state[held]], self._usual[held])

    def _start_without(self, fold: int) -> Floats:
        """(O,) the start distribution in the other folds."""
        others = self._starts * (self._shared_starts | (self.folds.fold != fold))
        mass = sum_by(self.steps.state, others if others.any() else self._starts, len(self.steps.frame))
        return mass / mass.sum()

    def foreseen(self, fold: int, policy: Floats) -> float:
        if self.too_thin:
            return 0.0
        return float(self._bellmans[fold].evaluate(policy).values[0] @ self._start_without(fold))

    def paying(self, amounts: Floats) -> "FeatureScorer":
        steps = self.steps
        other = replace(self, steps=replace(steps, gross=0 * steps.gross, cost=-amounts))
        vars(other).update(too_thin=self.too_thin)
        if not self.too_thin:
            paid = [each.charged(-amounts - steps.cost, 0 * each.steps.gross) for each in self._bellmans]
            vars(other).update(_bellmans=paid, _chances=self._chances, _untried=self._untried)
        return other

    def unchecked(self, scores: Scores) -> tuple[float, float]:
        """What was never tried may be off by as much as outcomes spread. One more step stands for what is rare."""
        if self.too_thin:
            return 0.0, 0.0
        untried = float((np.maximum(scores.occupancy, 0) * self._untried).sum())
        dropped = float((np.maximum(-scores.occupancy, 0) * self._untried).sum())
        raised = float(np.maximum(scores.occupancy, 0).sum())
        variance = scores.spread * (untried**2 + dropped**2 + (raised / self.folds.judging.sum()) ** 2)
        return variance, (untried + dropped) / raised if raised > 1e-9 else 0.0

    def always_paid_the_same(self) -> bool:
        steps = self.steps
        judging = self.folds.judging
        return not np.ptp(steps.gross[judging]) and not (steps.gross.any() and np.ptp(1 * steps.ended[judging]))
