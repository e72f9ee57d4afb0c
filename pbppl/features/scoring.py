"""A policy's scores on features. docs/estimates.md explains the formula.

    value = the mean of V(x₀) + Σ over steps of w(x) · π(a|x)/μ(a|x) · (r + γV(x′) − Q(x, a))

Q, V and the occupancy w come from the other folds, and μ is the logger. The logger's own value has r + γV(x′) − V(x)
and no ratio, so it is that of the real logger however badly μ is estimated.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pbppl.core.arrays import Bools, Floats, Ints, sum_by
from pbppl.features.bellman import LONGEST, Bellman
from pbppl.features.policy import Policy
from pbppl.features.steps import Steps
from pbppl.study.balance import RARE
from pbppl.study.prediction import Inputs, parts_of, predicted_chances
from pbppl.study.scores import Scorer, Scores

#: The logger is predicted in this many parts.
_PARTS = 3


@dataclass(frozen=True, eq=False)
class FeatureScorer(Scorer):
    """Policies are (T, O, A) probabilities, and an occupancy is (N, A): what each action counts for at each step.

    Attributes:
        steps: With no prior.
        plain: Gives what is learned from them, of which only the encoding and the kernel are used.
        logger: (T, O, A) if it is known.
    """

    steps: Steps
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
        inputs = Inputs(self._inputs, self._inputs)
        chances = predicted_chances(
            inputs, parts_of(cluster, _PARTS, seed), steps.state, steps.action, steps.n_actions, seed
        )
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
        stated = self.balance.chances_known & (
            np.bincount(self.steps.action, 1 / self._propensity, rare.shape[1]) > 0.9 * len(rare)
        )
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
        return Scores(0.0, zeros, zeros, zeros, np.zeros((len(zeros), self.steps.n_actions)), 0.0)

    def _scored(self, policies: Sequence[Floats], logged: bool) -> tuple[Scores, Floats]:
        """The scores, and each step's residual at its own stage."""
        steps = self.steps
        folds = self.folds
        seen = self.balance.seen_weight
        # With a few long runs, every fold's model has its share in the value of each start.
        shared_starts = folds.clusters.kind == "runs" or not (steps.step[folds.judging] == 0).any()
        starts = seen * (steps.step == 0) * (folds.judging | shared_starts)
        starts /= starts.sum() or 1
        worth, surprises, weight, guessed, residual, squares = np.zeros((6, len(steps)))
        occupancy = np.zeros((len(steps), steps.n_actions))
        total = 0.0
        for k, (bellman, policy) in enumerate(zip(self._bellmans, policies, strict=True)):
            held = np.flatnonzero(folds.fold == k)
            if not len(held):
                continue
            share = len(held) / folds.judging.sum()
            solution = bellman.evaluate(policy)
            own = slice(None) if shared_starts else held
            worth[own] += solution.values[0, steps.state[own]] * (share if shared_starts else 1)
            others = (starts > 0) & (shared_starts | (folds.fold != k))

            state = steps.state[held]
            action = steps.action[held]
            usual = self._usual[held]
            following = solution.values if steps.task.horizon is None else solution.values[1:]
            first = steps.state[others if others.any() else starts > 0]
            for stage, (visits, weights) in enumerate(_occupancy(bellman, policy, first)):
                density = np.einsum("na,na->n", weights[state], usual) * steps.usable(stage)[held] * seen[held]
                density *= len(bellman.steps) / folds.judging.sum() / seen.mean()
                after = following[stage, steps.next_state[held]] if stage < len(following) else 0
                target = steps.reward[held] + steps.onward[held] * after
                q = solution.backups[stage].q[state]
                taken = q[np.arange(len(held)), action]
                chosen = policy[stage, state]
                ratio = 1 if logged else policy[stage, state, action] / self._propensity[held]
                surprises[held] += density * ratio * (target - (solution.values[stage, state] if logged else taken))
                weight[held] += density * ratio
                occupancy[held] += density[:, None] * chosen
                squares[held] += (
                    target - steps.onward[held] * np.mean(after) - steps.reward.mean()
                ) ** 2 / steps.stages
                residual[held] += (target - taken) * (steps.stage[held] == stage) * steps.usable(stage)[held]
                total += share * visits
                if (
                    not logged
                ):  # The regression's guess at an untried action is no evidence, and the logger's value stands in.
                    advantage = q - np.einsum("na,na->n", q, usual)[:, None]
                    guessed[held] += density * (chosen * self._untried[held] * advantage).sum(axis=1)
        scale = total / (occupancy.sum() or 1)
        occupancy *= scale
        guessed *= scale
        # The weights should add up to the occupancy of what was tried. To make them do so lowers the variance.
        even = occupancy.sum(axis=1) if logged else (occupancy * ~self._untried).sum(axis=1)
        scale = even.sum() / (weight.sum() or 1)
        terms = starts * worth + scale * surprises - guessed
        mean = float(terms.sum())
        error = terms - starts * (starts @ worth if shared_starts else mean)
        spread = float(squares[folds.judging].mean())
        return Scores(mean, error, scale * weight, scale * weight - even, occupancy, spread), residual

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
        return not np.ptp(steps.reward[judging]) and not (steps.reward.any() and np.ptp(1 * steps.ended[judging]))


def _occupancy(bellman: Bellman, policy: Floats, starts: Ints) -> list[tuple[float, Floats]]:
    """For each stage, the policy's discounted number of steps, and the (O, A) weight that a logged step would have.

    These are the weights with which the regression makes its Q-values out of its targets, run forwards from the start
    and kept from 0 to the largest that a fitted step has. Where actions do nothing, they hardly depend on the policy.
    """
    steps = bellman.steps
    mass: Floats = np.bincount(starts, minlength=len(steps.frame)) / len(starts)
    stages: list[tuple[float, Floats]] = []
    for t in range(steps.task.horizon or int(2 * min(steps.lifetime, LONGEST)) + 1):
        stage = min(t, steps.stages - 1)
        regression = bellman.trusts[bellman.which(stage)].regression
        total = float(mass.sum())
        weights = bellman.features.values(
            regression.covariance @ bellman.features.totals(mass[:, None] * policy[stage])
        )
        weights = np.maximum(weights + (total - regression.at_steps(weights).sum()) / len(regression.state), 0)
        logged = regression.at_steps(weights)
        weights = np.minimum(weights, logged.max()) * np.float64(total / (logged.sum() or 1))
        going = weights[steps.state, steps.action] * steps.onward * steps.known
        mass = sum_by(steps.next_state, going, len(mass))
        if steps.task.horizon or not stages:
            stages.append((total, weights))
        else:
            stages[0] = stages[0][0] + total, stages[0][1] + weights
        if steps.task.horizon is None and mass.sum() < 1e-3:
            break
    if steps.task.horizon is None:  # The rest is like the last step, and dwindles as that did.
        rest = mass.sum() / max(total - mass.sum(), total / steps.lifetime)
        stages[0] = stages[0][0] + rest * total, stages[0][1] + rest * weights
    return stages
