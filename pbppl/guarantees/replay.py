"""The replay guarantee: run the policy on logged outcomes, using each once, and bet on the returns."""

from bisect import bisect_right
from collections.abc import Callable, Iterator
from functools import cache

import numpy as np

from pbppl.arrays import Floats, Ints, run_bounds, sum_by, take_runs
from pbppl.guarantees.betting import betting_bound
from pbppl.guarantees.declared import Undeclared
from pbppl.guarantees.forecast import Forecast, empirical_values
from pbppl.guarantees.sample import Sample

#: The control variates may take a return this share of the range of values below the lowest.
MARGIN = 0.2


class _OutOfData(Exception):
    """The replay is over, and its last run is dropped. To skip that run and go on would favour short runs."""


def replay_guarantee(sample: Sample, policy: Floats, forecast: Forecast | None, delta: float, seed: int) -> float:
    """A lower bound on the value of a (P,) policy that was fixed before the sample."""
    replay = Replay(sample, policy, forecast, np.random.default_rng([seed, 2]))
    returns = replay.returns()
    return max(
        replay.base + betting_bound(returns, -replay.margin, delta, replay.handicap(len(returns))), sample.declared.low
    )


class Replay:
    """Each run gives a return G, less `base`, that is at least −`margin` and whose mean is at most the policy's value.

    With γ < 1 a run goes on with probability γ and adds up its rewards undiscounted, shifted to be non-negative.

    Without a forecast the first empty stack ends the replay, and the values W are refitted to the outcomes
    already used. With one, a run that finds a stack empty gets the lowest return and the replay goes on. The
    heights are then quotas that were not fixed in advance, and the `handicap` pays for them.
    """

    def __init__(self, sample: Sample, policy: Floats, forecast: Forecast | None, rng: np.random.Generator) -> None:
        self.sample = sample.in_order(rng)
        self.policy = policy
        self.forecast = forecast
        self.declared = declared = sample.declared
        layout = declared.layout
        gamma = declared.gamma
        ends = declared.may_end or layout.terminal.any()
        self.shift = 0.0 if gamma == 1 else min(declared.reward_range[0], 0 if ends else np.inf)
        self.base = declared.low if gamma == 1 else self.shift / (1 - gamma)
        self.margin = MARGIN * declared.width
        #: In shifted terms, the value of a finished episode, and the least that any state is worth.
        self.after_end, self.lowest = (
            (0.0, declared.low) if gamma == 1 else (-self.base, max(declared.low - self.base, 0))
        )

        self.order = np.argsort(self.sample.stack, kind="stable")
        self.bounds = run_bounds(self.sample.stack, layout.n_groups)
        self.top = self.bounds[:-1].tolist()
        self.bottom = self.bounds[1:].tolist()
        #: Each visit that bore on a stack's height: its run, stack, top before and after, and whether it ran out.
        self.visits: list[tuple[int, int, int, int, bool]] = []
        self.spent: set[int] = set()
        self.batch = [1] * layout.n_groups if forecast is None else forecast.batch.tolist()
        self.group = layout.group.tolist()
        self.choices: list[tuple[list[int], list[float]]] = [([], []) for _ in layout.states]
        for pair in np.flatnonzero(policy).tolist():
            pairs, edges = self.choices[layout.state[pair]]
            pairs.append(pair)
            edges.append(float(policy[pair]) + (edges[-1] if edges else 0))
        self.outcome = self._outcome_reader()
        self.chances = _uniforms(rng)
        self.firsts = iter(self.sample.firsts.tolist())
        self.start_edges = None if declared.start is None else np.cumsum(declared.start).tolist()
        self.used = self.failures = 0
        self._set_values(
            empirical_values(self.sample.take(self.order[:0]), policy) if forecast is None else forecast.values
        )

    def _outcome_reader(self) -> Callable[[int, int], tuple[float, int]]:
        """From a pair and a position in its stack to the shifted reward, and the next state or −1."""
        layout = self.declared.layout
        sample = self.sample
        if layout.task.tied is None:
            reward, state = sample.outcomes(sample.stack[self.order], self.order)
            outcomes = list(zip((reward - self.shift).tolist(), state.tolist(), strict=True))
            return lambda pair, position: outcomes[position]
        _, example, kind = np.unique(sample.code[self.order], return_index=True, return_inverse=True)
        kinds = kind.tolist()

        @cache
        def of_kind(pair: int, kind: int) -> tuple[float, int]:
            reward, state = sample.outcomes(np.array([pair]), self.order[example[[kind]]])
            return float(reward[0]) - self.shift, int(state[0])

        return lambda pair, position: of_kind(pair, kinds[position])

    def _set_values(self, values: Floats) -> None:
        """W, shifted, with a last entry for a finished episode. The start's term is scaled to fit the margin."""
        declared = self.declared
        W = np.where(declared.layout.terminal, 0, np.clip(values, *declared.return_range)) + self.after_end
        W = W if declared.gamma == 1 else np.maximum(W, 0)
        self.W = [*W.tolist(), self.after_end]
        luck = np.zeros(len(W)) if declared.start is None else (declared.start @ W - W) * (declared.start > 0)
        self.start_term = (luck * min(1, self.margin / max(-luck.min(), 1e-300))).tolist()

    def returns(self) -> Floats:
        """The finished runs. Stopping early is always valid, and the replay does once many runs fail."""
        returns: list[float] = []
        refit = 64
        try:
            while self.failures < 20 + len(returns) / 4 and len(returns) < len(self.order):
                returns.append(self._run(len(returns)))
                if self.forecast is None and self.used >= refit:
                    edges = np.stack([self.bounds[:-1], self.top], axis=1).ravel()
                    positions: Ints = take_runs(edges, np.arange(0, len(edges), 2))[0]
                    self._set_values(empirical_values(self.sample.take(self.order[positions]), self.policy))
                    refit = 2 * self.used
        except _OutOfData:
            pass
        return np.array(returns)

    def handicap(self, runs: int) -> Floats:
        """After each run, −ln of the prior probability of what the replay has seen of the heights."""
        if self.forecast is None or not self.visits:
            return np.zeros(runs)
        run, group, before, after, short = np.array(self.visits).T
        bottom = self.bounds[group]
        chance = self.forecast.log_chance
        cost = chance(group, before - bottom, short < 0) - chance(group, after - bottom, short > 0)
        return np.cumsum(sum_by(run, cost, runs))[:runs]

    def _first_state(self) -> int:
        if self.start_edges is not None:
            return bisect_right(self.start_edges, next(self.chances) * self.start_edges[-1])
        if (state := next(self.firsts, None)) is None:
            raise _OutOfData
        return state

    def _run(self, run: int) -> float:
        gamma = self.declared.gamma
        W = self.W
        top = self.top
        chances = self.chances
        margin = self.margin
        state = self._first_state()
        paid = 0.0
        control = self.start_term[state]
        if self.declared.layout.terminal[state]:
            return self._total(self.after_end, True) + control
        if self.forecast is None and self.start_edges is not None and not self.choices[state][0]:
            raise _OutOfData  # The log made this state look terminal, which is to say that its stacks are empty.
        while True:
            pairs, edges = self.choices[state]
            if not pairs:
                break
            pair = pairs[0] if len(pairs) == 1 else pairs[bisect_right(edges, next(chances) * edges[-1])]
            group = self.group[pair]
            first = top[group]
            last = first + self.batch[group]
            if short := last > self.bottom[group]:
                if self.forecast is None:
                    raise _OutOfData
                last = self.bottom[group]
            if self.forecast is not None and group not in self.spent:
                self.visits.append((run, group, first, last, short))
                if short:
                    self.spent.add(group)
            if last == first:
                break
            top[group] = last
            self.used = self.used + 1
            reward, state = self.outcome(pair, first)
            if last > first + 1:
                # The outcome followed is one of several alike, so their mean less its own worth has mean 0.
                worths = [r + gamma * W[s] for r, s in (self.outcome(pair, i) for i in range(first, last))]
                mean = sum(worths) / len(worths)
                room = margin + control + paid * (gamma < 1)
                reach = max(worths) - mean
                control += (mean - worths[0]) * (1 if reach <= room else max(room, 0) / max(reach, 1e-300))
            paid += reward
            if state < 0:
                return self._total(paid + gamma * self.after_end, True) + control
            if gamma < 1:
                stake = min(W[state], (paid + control + margin) / (1 - gamma))
                goes_on = next(chances) < gamma
                control += (gamma - goes_on) * stake
                if not goes_on:
                    return paid + control
        self.failures += 1
        return self._total(paid + self.lowest, False) + control

    def _total(self, paid: float, finished: bool) -> float:
        """A run's rewards, less `base`. At γ = 1 they are not shifted, and `return_range` is what bounds them."""
        if self.declared.gamma < 1:
            return paid
        if finished and paid < self.base - 1e-9 * self.declared.width:
            raise Undeclared(
                f"The log's steps can add up to a return of {self.declared.sign * paid:g}, outside the task's "
                "`return_range`. Widen it."
            )
        return max(paid - self.base, 0)


def _uniforms(rng: np.random.Generator) -> Iterator[float]:
    while True:
        yield from rng.random(4096).tolist()
