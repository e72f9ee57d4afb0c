"""Handing out a sample's outcomes, each to at most one block of runs, and paying for what that shows of the heights."""

from collections.abc import Callable
from functools import cache

import numpy as np

from pbppl.core.arrays import Floats, Ints, run_bounds, sum_by, take_runs
from pbppl.tabular.guarantees.forecast import Forecast, Quotas
from pbppl.tabular.guarantees.sample import Sample

#: From a pair and a range of positions in its stack to their rewards, and their next states or −1.
Reader = Callable[[int, int, int], tuple[list[float], list[int]]]


class OutOfData(Exception):
    """The replay is over, and its last block is dropped. To skip that and go on would favour short runs."""


class Stacks:
    """An ordered sample, laid end to end by stack. Every policy of a block reads on from the same tops.

    Without a forecast the first empty stack ends the replay. With one, it only ends a run. The heights are then
    quotas that were not fixed in advance, and the `handicap` pays for them.
    """

    def __init__(self, sample: Sample, forecast: Forecast | None) -> None:
        layout = sample.declared.layout
        G = layout.n_groups
        self.sample = sample
        self.forecast = forecast
        self.order = np.argsort(sample.stack, kind="stable")
        self.bounds = run_bounds(sample.stack, G)
        self.group = layout.group.tolist()
        self.top = self.bounds[:-1].tolist()
        self.bottom = self.bounds[1:].tolist()
        self.quotas = quotas = Quotas(np.ones(G)) if forecast is None else forecast.quotas
        self.batch = quotas.batch.tolist()
        self.batched = (self.bounds[:-1] + quotas.batched).tolist()
        self.quota = (self.bounds[:-1] + quotas.quota).tolist()
        self.need = np.broadcast_to(quotas.need, G).tolist()
        self.reserve = np.broadcast_to(quotas.reserve, G).tolist()
        self.read = self._reader()
        self.block = 0
        self.left = 1.0
        self.takes = 0
        #: How far down each stack is known to reach; infinite once its bottom was seen.
        self.known: list[float] = self.top.copy()
        #: Each visit that showed more of a height: its block, stack, `known` before and after, and whether it ran out.
        self.sightings: list[tuple[int, int, float, int, bool]] = []

    def _reader(self) -> Reader:
        sample = self.sample
        if sample.declared.layout.task.tied is None:
            rewards, states = (column.tolist() for column in sample.outcomes(sample.stack[self.order], self.order))
            return lambda pair, first, last: (rewards[first:last], states[first:last])
        _, example, kind = np.unique(sample.code[self.order], return_index=True, return_inverse=True)
        kinds = kind.tolist()

        @cache
        def of_kind(pair: int, kind: int) -> tuple[float, int]:
            reward, state = sample.outcomes(np.array([pair]), self.order[example[[kind]]])
            return float(reward[0]), int(state[0])

        def read(pair: int, first: int, last: int) -> tuple[list[float], list[int]]:
            outcomes = [of_kind(pair, kind) for kind in kinds[first:last]]
            return [reward for reward, _ in outcomes], [state for _, state in outcomes]

        return read

    def take(self, pair: int, tops: dict[int, int]) -> tuple[list[float], list[int]]:
        """A pair's next batch, which may be empty. `tops` is how far one policy has read in this block."""
        group = self.group[pair]
        first = tops.get(group, self.top[group])
        affordable = (self.batched[group] - first) / (self.need[group] * self.left + self.reserve[group])
        last = first + max(int(min(self.batch[group], affordable)), first < self.quota[group])
        if short := last > self.bottom[group]:
            if self.forecast is None:
                raise OutOfData
            last = self.bottom[group]
        if self.forecast is not None and last + short > self.known[group]:
            self.sightings.append((self.block, group, self.known[group], last, short))
            self.known[group] = np.inf if short else last
        tops[group] = last
        self.takes += 1
        return self.read(pair, first, last)

    def close_block(self, *readings: dict[int, int]) -> None:
        """Discard all that any policy has read."""
        for tops in readings:
            for group, top in tops.items():
                self.top[group] = max(self.top[group], top)
        self.block += 1
        if self.forecast and self.forecast.aim:
            self.left = max(1 - self.block / self.forecast.aim.count, 0)

    def used(self) -> Sample:
        """The outcomes that have been discarded."""
        edges = np.stack([self.bounds[:-1], self.top], axis=1).ravel()
        positions: Ints = take_runs(edges, np.arange(0, len(edges), 2))[0]
        return self.sample.take(self.order[positions])

    def handicap(self) -> Floats:
        """After each block, −ln of the prior probability of what the replay has seen of the heights."""
        if self.forecast is None or not self.sightings:
            return np.zeros(self.block)
        block, group, before, after, short = np.array(self.sightings, dtype=np.int64).T
        base = self.bounds[group]
        chance = self.forecast.heights.log_chance
        cost = chance(group, before - base, np.zeros(len(group), dtype=bool)) - chance(group, after - base, short > 0)
        return np.cumsum(sum_by(block, cost, self.block))[: self.block]
