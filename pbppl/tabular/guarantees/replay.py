"""The replay guarantee: run a policy, or a policy and a baseline, on logged outcomes, and bet on the returns."""

from bisect import bisect_right
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from functools import cache

import numpy as np

from pbppl.bounds.betting import Bets, betting_bound
from pbppl.core.arrays import Floats, run_bounds
from pbppl.study.space import NoGuarantee
from pbppl.tabular.guarantees.declared import DeclaredTask
from pbppl.tabular.guarantees.forecast import MARGIN, Forecast
from pbppl.tabular.guarantees.guess import Guess, empirical_guess
from pbppl.tabular.guarantees.sample import Sample
from pbppl.tabular.guarantees.stacks import OutOfData, Stacks


def replay_guarantee(sample: Sample, policy: Floats, forecast: Forecast | None, delta: float, seed: int) -> float:
    """A lower bound on the value of a policy that was fixed before the sample."""
    replay = Replay(sample, [(sample.declared, policy)], forecast, np.random.default_rng([seed, 2]))
    returns = replay.returns()
    return max(betting_bound(returns, replay.floor, delta, replay.stacks.handicap()), sample.declared.low)


def paired_bets(
    sample: Sample, negated: DeclaredTask, policy: Floats, baseline: Floats, forecast: Forecast, seed: int
) -> Bets:
    """Returns whose mean is at most a policy's gain. The baseline runs in the task whose rewards are `negated`."""
    assert forecast.aim is not None
    sides = [(sample.declared, policy), (negated, baseline)]
    replay = Replay(sample, sides, forecast, np.random.default_rng([seed, 5]))
    returns = replay.returns()
    return Bets(returns, np.full(len(returns), replay.floor), replay.stacks.handicap(), forecast.aim)


class Replay:
    """Each block of runs gives a return that is at least `floor`, and whose mean is at most the sum of the policies'
    values, each in its own task.

    Within a block the policies read the same outcomes and the same random numbers, so what they do alike cancels.
    Neither can tell that the other exists. Without a forecast, the guesses are refitted to the outcomes already used.
    """

    def __init__(
        self,
        sample: Sample,
        sides: Sequence[tuple[DeclaredTask, Floats]],
        forecast: Forecast | None,
        rng: np.random.Generator,
    ) -> None:
        declared = sample.declared
        self.forecast = forecast
        self.stacks = Stacks(sample.in_order(rng), forecast)
        self.chances = _uniforms(rng)
        self.firsts = iter(sample.firsts.tolist())
        self.start_edges = None if declared.start is None else np.cumsum(declared.start).tolist()
        margin = declared.width * (MARGIN if forecast is None else forecast.margin)
        self.runners = [Runner(task, policy, self.stacks, margin) for task, policy in sides]
        self.floor = sum(runner.base - margin for runner in self.runners)
        self._set_guesses()

    def _set_guesses(self) -> None:
        if self.forecast is None:
            used = self.stacks.used()
            guesses = tuple(empirical_guess(used, runner.policy) for runner in self.runners)
        else:
            guesses = self.forecast.guesses
        for runner, guess in zip(self.runners, guesses, strict=True):
            runner.set_guess(guess if runner.sign > 0 else guess.negated())

    def returns(self) -> Floats:
        """The finished blocks. Stopping early is always valid: once many runs fail, or past the aim, once any does."""
        forecast = self.forecast
        runs = 1 if forecast is None else forecast.block
        planned = forecast.aim.count if forecast and forecast.aim else len(self.stacks.order)
        most = min(4 * planned + 100, len(self.stacks.order))
        returns: list[float] = []
        failures = 0
        refit = 64
        try:
            while len(returns) < most and failures < 20 + runs * len(returns) / 4:
                returns.append(self._block(runs))
                before = failures
                failures = sum(runner.failures for runner in self.runners)
                if len(returns) > planned and failures > before:
                    break
                if forecast is None and self.stacks.takes >= refit:
                    self._set_guesses()
                    refit = 2 * self.stacks.takes
        except OutOfData:
            pass
        return np.array(returns)

    def _block(self, runs: int) -> float:
        starts = [self._first_state() for _ in range(runs)]
        stream = self.chances
        drawn: dict[int, deque[float]] = defaultdict(deque)

        def draw(purpose: int) -> float:
            chance = next(stream)
            drawn[purpose].append(chance)
            return chance

        def draw_again(purpose: int) -> float:
            return drawn[purpose].popleft() if drawn[purpose] else next(stream)

        readings: list[dict[int, int]] = [{} for _ in self.runners]
        total = 0.0
        for runner, tops, chance in zip(self.runners, readings, (draw, draw_again), strict=False):
            room = runs * runner.margin
            for state in starts:
                room += runner.run(state, room, tops, chance)
            total += runner.base + room / runs - runner.margin
        self.stacks.close_block(*readings)
        return total

    def _first_state(self) -> int:
        if self.start_edges is not None:
            return bisect_right(self.start_edges, next(self.chances) * self.start_edges[-1])
        if (state := next(self.firsts, None)) is None:
            raise OutOfData
        return state


class Runner:
    """One policy's runs. Each gives a return G, less `base`, whose mean is at most the policy's value.

    With γ < 1 a run goes on with probability γ and adds up its rewards undiscounted, shifted to be non-negative.

    Attributes:
        sign: −1 if its task's rewards are the negatives of those in the stacks.
        after_end, lowest: At each step and in shifted terms, the value of a finished episode, and the least that any
            state is worth.
        endings_pay: Whether a batch's term may count on the reward of an ending, which needs no room then.
    """

    def __init__(self, declared: DeclaredTask, policy: Floats, stacks: Stacks, margin: float) -> None:
        layout = declared.layout
        gamma = declared.gamma
        self.declared = declared
        self.policy = policy
        self.stacks = stacks
        self.margin = margin
        self.sign = declared.sign * stacks.sample.declared.sign
        self.failures = 0
        self.endings_pay = gamma == 1 and stacks.forecast is not None and stacks.forecast.aim is not None
        ends = declared.may_end or layout.terminal.any()
        self.shift = 0.0 if gamma == 1 else min(declared.reward_range[0], 0 if ends else np.inf)
        if layout.horizon:
            after_end = -self.shift * np.cumsum(gamma ** np.arange(layout.horizon))[::-1]
        else:
            after_end = np.array([0 if gamma == 1 else -self.shift / (1 - gamma)])
        lows = declared.ranges[:, 0]
        self.base = declared.low if gamma == 1 else -float(after_end[0])
        self.after_end = [*after_end.tolist(), 0.0]
        self.lowest = (lows if gamma == 1 else np.maximum(lows + after_end, 0)).tolist()
        self.pairs = run_bounds(layout.state, len(layout.states))

    def set_guess(self, guess: Guess) -> None:
        """W at each step, shifted, with a last entry for a finished episode. After the horizon it is 0."""
        declared = self.declared
        layout = declared.layout
        S = len(layout.states)
        W = np.zeros((len(declared.ranges) + 1, S + 1))
        W[:-1, :-1] = np.clip(guess.values, declared.ranges[:, :1], declared.ranges[:, 1:]) * ~layout.terminal
        W += np.array(self.after_end)[:, None]
        W = W if declared.gamma == 1 else np.maximum(W, 0)
        self.W = W.tolist()
        first = W[0, :-1]
        luck = np.zeros(S) if declared.start is None else (declared.start @ first - first) * (declared.start > 0)
        self.luck = luck.tolist()
        self.worst_luck = float(-luck.min())
        self.advantages = guess.advantages
        self.choices = cache(self._choices)

    def _choices(self, step: int, state: int) -> tuple[list[int], list[float], list[float], float]:
        """The pairs that may be taken, their cumulative chances, their advantages less the mean, and the largest."""
        chances = self.policy[step] if self.policy.ndim == 2 else self.policy
        pairs = self.pairs[state] + np.flatnonzero(chances[self.pairs[state] : self.pairs[state + 1]])
        ahead = np.zeros(len(pairs))
        if self.advantages is not None and len(pairs):
            ahead = self.advantages[step, pairs] - np.average(self.advantages[step, pairs], weights=chances[pairs])
        return pairs.tolist(), np.cumsum(chances[pairs]).tolist(), ahead.tolist(), float(ahead.max(initial=0))

    def run(self, state: int, room: float, tops: dict[int, int], chance: Callable[[int], float]) -> float:
        """G, which is at least −`room`. `chance` gives a fresh uniform number for a purpose."""
        declared = self.declared
        gamma = declared.gamma
        horizon = declared.layout.horizon
        sign = self.sign
        take = self.stacks.take
        step = 0
        paid = 0.0
        control = self.luck[state] * _fitting(self.worst_luck, room)
        if declared.layout.terminal[state]:
            return self._total(self.after_end[0], True) + control
        if self.stacks.forecast is None and declared.start is not None and not self.choices(0, state)[0]:
            raise OutOfData  # The log made this state look terminal, which is to say that its stacks are empty.
        while True:
            pairs, edges, ahead, furthest = self.choices(step, state)
            if not pairs:
                break
            choice = 0
            if len(pairs) > 1:
                choice = bisect_right(edges, chance(state) * edges[-1])
                control -= ahead[choice] * _fitting(furthest, room + control + paid * (gamma < 1))
            rewards, states = take(pairs[choice], tops)
            if not states:
                break
            step += horizon is not None
            W = self.W[step]
            if len(states) > 1:
                # The outcome followed is one of several alike, so their mean less its own worth has mean 0.
                worths = [sign * reward + gamma * W[entered] for reward, entered in zip(rewards, states, strict=True)]
                mean = sum(worths) / len(worths)
                slack = room + control + paid * (gamma < 1)
                best = max(worths)
                if best - mean > slack and self.endings_pay and slack + paid + mean >= self.base:
                    going_on = (worth for worth, entered in zip(worths, states, strict=True) if entered >= 0)
                    best = mean if step == horizon else max(going_on, default=mean)
                control += (mean - worths[0]) * _fitting(best - mean, slack)
            paid += sign * rewards[0] - self.shift
            state = states[0]
            if state < 0 or step == horizon:
                return self._total(paid + gamma * self.after_end[step], True) + control
            if gamma < 1:
                stake = min(W[state], (paid + control + room) / (1 - gamma))
                goes_on = chance(~state) < gamma
                control += (gamma - goes_on) * stake
                if not goes_on:
                    return paid + control
        self.failures += 1
        return self._total(paid + self.lowest[step], False) + control

    def _total(self, paid: float, finished: bool) -> float:
        """A run's rewards, less `base`. At γ = 1 they are not shifted, and `return_range` is what bounds them."""
        if self.declared.gamma < 1:
            return paid
        if finished and paid < self.base - 1e-9 * self.declared.width:
            raise NoGuarantee(
                f"The log's steps can add up to a return of {self.declared.sign * paid:g}, outside the task's "
                "`return_range`. Widen it."
            )
        return max(paid - self.base, 0)


def _fitting(loss: float, room: float) -> float:
    """The largest factor up to 1 at which a term that may lose this much stays within the room."""
    return 1.0 if loss <= room else max(room, 0) / max(loss, 1e-300)


def _uniforms(rng: np.random.Generator) -> Iterator[float]:
    while True:
        yield from rng.random(4096).tolist()
