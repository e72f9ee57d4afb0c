"""`solve`: the Q-values of a simulator, by fitted Q-iteration on steps that are simulated for the purpose.

Every action is tried from each state with the same random numbers. Only the columns that bear on the rewards are
regressed on. Each round takes half of its states from runs of the last round's policy.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from pbppl.core.arrays import Floats
from pbppl.core.errors import PriorError
from pbppl.core.parallel import progress
from pbppl.data.features import equal_rows, stacked
from pbppl.features.bellman import LONGEST
from pbppl.features.encoding import Encoding
from pbppl.features.steps import FeatureSteps
from pbppl.features.surface import Design, Surface, first_logs, ridge, tuned

#: A simulator always gets this many rows, so that one in JAX compiles once.
ROWS = 3000
_ROUNDS = 3
#: The most steps that a round's runs take, and the share of them that are at random.
_LONGEST_RUN = 25
_RANDOM = 0.2
#: If over this share of the values pass what the rewards could add up to, plans allow for this chance of
#: a random action.
_MOST_INFLATED = 0.1
_EPSILON = 0.5
#: The most pairs of a state and an action that are regressed on.
_MOST_PAIRS = 40_000
_MOST_CATEGORIES = 300
#: Backups stop once one moves the values by less than this share of the advantages' spread.
_STILL = 2e-3


class Outcome(NamedTuple):
    """What n steps led to: the next rows, the rewards, and the chance that each ended."""

    following: pd.DataFrame
    reward: Floats
    ended: Floats


#: From rows, (n,) indices of actions and a seed. Calls with one seed have the same luck.
Simulate: TypeAlias = Callable[[pd.DataFrame, np.ndarray, int], Outcome]


def solve(simulate: Simulate, logged: FeatureSteps, seed: int, *, once: bool = False) -> Surface:
    """The simulator starts from the `logged` steps' rows. With `once`, its rewards are the Q-values themselves."""
    return _Solver(simulate, logged, np.random.default_rng([seed, 6]), once or logged.task.horizon == 1).solved()


@dataclass(eq=False)
class _Solver:
    simulate: Simulate
    logged: FeatureSteps
    rng: np.random.Generator
    once: bool
    epsilon: float = 0.0

    def solved(self) -> Surface:
        surface = None
        names: list[str] = []
        logs: list[Floats] = []
        rounds = 1 if self.once else _ROUNDS
        states = running = self._starts()
        with progress("Solving", rounds, "round") as bar:
            for _ in range(rounds):
                if not self.once:
                    running, visited = self._run(running, surface)
                    states = self._some(stacked([self._starts(), visited]))
                before = names
                names = self._columns_that_matter(states, before)
                logs = logs if names == before else [first_logs(len(names))] * 2
                surface, logs = self._fitted(states, names, logs, surface)
                bar.update(1)
        assert surface is not None
        return surface

    def _seed(self) -> int:
        return int(self.rng.integers(2**31))

    def _some(self, frame: pd.DataFrame) -> pd.DataFrame:
        return frame.iloc[self.rng.choice(len(frame), ROWS, replace=len(frame) < ROWS)].reset_index(drop=True)

    def _any_actions(self) -> np.ndarray:
        return self.rng.integers(self.logged.n_actions, size=ROWS)

    def _logged_rows(self) -> pd.DataFrame:
        return self.logged.frame.iloc[self.rng.choice(self.logged.state, ROWS)].reset_index(drop=True)

    def _starts(self) -> pd.DataFrame:
        """Logged rows. A short log has too few, so cells are swapped between them if the simulator takes such rows."""
        rows = self._logged_rows()
        swapped = max(0, 1 - len(self.logged) / ROWS) / 2
        others = {name: column.iloc[self.rng.permutation(ROWS)].set_axis(rows.index) for name, column in rows.items()}
        mixed = rows.assign(**{name: rows[name].mask(self.rng.random(ROWS) < swapped, others[name]) for name in rows})
        with suppress(PriorError):
            self.simulate(mixed, self._any_actions(), 0)
            return mixed
        return rows

    def _run(self, rows: pd.DataFrame, surface: Surface | None) -> tuple[pd.DataFrame, pd.DataFrame]:
        """Go on from these rows by a surface's policy. It gives the rows where they stop, and some on the way."""
        lifetime = self.logged.lifetime
        visited = []
        # Some runs keep to a random action for long, as it may take many like steps to get anywhere.
        persistence = self.rng.choice([0, 0.9], ROWS)
        random = self._any_actions()
        for _ in range(min(int(lifetime / 2) + 1, _LONGEST_RUN)):
            action = random = np.where(self.rng.random(ROWS) < persistence, random, self._any_actions())
            if surface is not None:
                q = surface.values(rows)
                is_random = (self.rng.random(ROWS) < _RANDOM) | (np.ptp(q, axis=1) <= 1e-5 * np.abs(q).max())
                action = np.where(is_random, random, q.argmax(axis=1))
            following, _, ended = self.simulate(rows, action, self._seed())
            afresh = self.rng.random(ROWS) > (1 - ended) * (1 - 1 / lifetime)
            rows = stacked([following, self._logged_rows()]).iloc[np.arange(ROWS) + ROWS * afresh]
            rows = rows.reset_index(drop=True)
            visited.append(rows)
        return rows, self._some(stacked(visited))

    def _columns_that_matter(self, states: pd.DataFrame, known: Sequence[str]) -> list[str]:
        """Those whose shuffling changes a reward, an ending, or the next value of another that matters."""
        action = self._any_actions()
        usual = self.simulate(states, action, 0)
        matter = set(known)
        moves: dict[str, set[str]] = {}
        for name in [name for name in states if name not in known]:
            shuffled = states.assign(**{name: states[name].array[self.rng.permutation(ROWS)]})
            try:
                changed = self.simulate(shuffled, action, 0)
            except PriorError:
                matter.add(name)
                continue
            if not (np.array_equal(changed.reward, usual.reward) and np.array_equal(changed.ended, usual.ended)):
                matter.add(name)
            elif not self.once:
                both = stacked([usual.following, changed.following])
                rows = np.arange(ROWS)
                moves[name] = {other for other in states if not equal_rows(both[[other]], rows, rows + ROWS).all()}
        while more := {name for name, moved in moves.items() if moved & matter} - matter:
            matter |= more
        return [name for name in states if name in matter] or list(states)[:1]

    def _fitted(
        self, states: pd.DataFrame, names: list[str], logs: list[Floats], last: Surface | None
    ) -> tuple[Surface, list[Floats]]:
        """One round's surface, and its hyperparameters. It starts from the `last` round's values."""
        task = self.logged.task
        n_actions = self.logged.n_actions
        n = min(ROWS, _MOST_PAIRS // n_actions)
        seed = self._seed()
        outcomes = [self.simulate(states, np.full(ROWS, action), seed) for action in range(n_actions)]
        reward = np.column_stack([outcome.reward[:n] for outcome in outcomes])
        onward = task.gamma * (not self.once) * (1 - np.column_stack([outcome.ended[:n] for outcome in outcomes]))
        following = stacked([outcome.following[:n] for outcome in outcomes])
        values = np.zeros(reward.shape) if last is None else last.values(following).max(axis=1).reshape(-1, n).T

        encoding = Encoding.of(states[names], _MOST_CATEGORIES)
        inputs = encoding.inputs(states[:n])
        if self.once or last is not None:
            parts = zip(logs, _parts(reward + onward * values), strict=True)
            logs = [tuned(own, inputs, encoding.owner, part, self.rng) for own, part in parts]
        designs = tuple(Design.over(own, inputs, encoding.owner, self.rng) for own in logs)
        regressions = [ridge(design.terms(inputs)) for design in designs]

        def regressed(targets: Floats) -> Surface:
            parts = zip(regressions, _parts(targets), strict=True)
            weights = tuple(regression @ part.astype(np.float32) for regression, part in parts)
            return Surface(encoding, designs, weights, float(targets.mean()))

        if not self.once:
            later = [design.terms(encoding.inputs(following)) for design in designs]
            values = self._backed_up(reward, onward, values, regressed, later)
        return regressed(reward + onward * values), logs

    def _backed_up(
        self,
        reward: Floats,
        onward: Floats,
        values: Floats,
        regressed: Callable[[Floats], Surface],
        later: list[Floats],
    ) -> Floats:
        """(n, A) the next states' values, whose terms are `later`. With a horizon they are those of the second step."""
        horizon = self.logged.task.horizon
        lifetime = self.logged.lifetime
        endless = horizon is None and bool((onward == self.logged.task.gamma).all())
        ends = np.array([reward.min(), reward.max()]) * lifetime
        low, high = ends if endless else (min(ends[0], 0), max(ends[1], 0))
        values = values * (horizon is None)
        for _ in range(int(2 * min(lifetime, LONGEST)) + 10 if horizon is None else horizon - 1):
            targets = reward + onward * values
            surface = regressed(targets)
            level, advantage = (terms @ weights for terms, weights in zip(later, surface.weights, strict=True))
            best = surface.offset + level[:, 0].astype(float) + (1 - self.epsilon) * advantage.max(axis=1)
            best = best.reshape(-1, len(reward)).T
            if endless:  # The level changes no choice, and would take a lifetime to find by backups.
                best = best + (best - values).mean() * (lifetime - 1)
            if not self.epsilon and np.mean(best > high + 1e-3 * abs(high) + 1e-12) > _MOST_INFLATED:
                self.epsilon = _EPSILON
            change = best.clip(low, high) - values
            values = values + change
            if horizon is None and np.sqrt(np.mean((change * onward) ** 2)) < _STILL * targets.std(axis=1).mean():
                break
        return values


def _parts(targets: Floats) -> tuple[Floats, Floats]:
    """The (n, 1) level less its mean, and the (n, A) advantages."""
    level = targets.mean(axis=1, keepdims=True)
    return level - level.mean(), targets - level
