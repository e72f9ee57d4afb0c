"""Simulated worlds whose states are measurements."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from pbppl.core.arrays import Bools, Floats
from pbppl.data import Log, read_log
from pbppl.data.task import Task
from pbppl.priors import simulator

Policy = Callable[[pd.DataFrame], Any]


@dataclass(frozen=True, eq=False)
class World:
    """A simulator whose true values are known only by running it.

    Attributes:
        start: Draws n first rows.
        step: As `priors.simulator` takes it.
        logging_policy: (n, A) probabilities for a frame.
        length: The most steps that a logged episode has.
    """

    description: str
    task: Task
    start: Callable[[int, np.random.Generator], pd.DataFrame]
    step: Callable[[pd.DataFrame, Any, np.random.Generator], tuple[pd.DataFrame, Floats, Bools]]
    logging_policy: Policy
    length: int
    priors: Mapping[str, Any] = field(default_factory=dict)

    def _draw(self, choice: Any, rng: np.random.Generator) -> Any:
        """Labels, from labels or from (n, A) probabilities."""
        choice = np.asarray(choice)
        if choice.ndim == 1:
            return np.array(choice.tolist())
        return np.array(self.task.actions)[(choice.cumsum(axis=1)[:, :-1] < rng.random((len(choice), 1))).sum(axis=1)]

    def table(self, steps: int, seed: int = 0) -> pd.DataFrame:
        """A log as a data frame, with one row a step: `episode`, the measurements, `action`, `reward`, `terminated`,
        and each measurement again as `next_<name>`.
        """
        rng = np.random.default_rng([seed, 11])
        parts: list[pd.DataFrame] = []
        episodes = 0
        while (missing := steps - sum(map(len, parts))) > 0:
            frame = self.start(-(-missing // min(self.length, 20)), rng)
            episode = episodes + np.arange(len(frame))
            episodes += len(frame)
            for _ in range(self.length):
                action = self._draw(self.logging_policy(frame), rng)
                after, reward, ended = self.step(frame, action, rng)
                step = pd.DataFrame({"episode": episode, "action": action, "reward": reward, "terminated": ended})
                parts.append(pd.concat([step, frame, after.add_prefix("next_")], axis=1))
                frame = after[~ended].reset_index(drop=True)
                episode = episode[~ended]
                if not len(frame):
                    break
        return pd.concat(parts).sort_values("episode", kind="stable")[:steps].reset_index(drop=True)

    def sample(self, steps: int, seed: int = 0) -> Log:
        """A `Log` of this many steps."""
        names = list(self.start(1, np.random.default_rng(0)))
        return read_log(self.table(steps, seed), columns={"features": names})

    def value(self, policy: Any, episodes: int = 2000, seed: int = 0) -> float:
        """The mean return of a fit, or of a function from a frame to actions or their probabilities.

        With one seed, policies meet the same luck as far as they can.
        """
        rng, own = np.random.default_rng([seed, 12]).spawn(2)
        task = self.task
        frame = self.start(episodes, rng)
        going = np.ones(episodes, dtype=bool)
        total = 0.0
        for t in range(task.horizon or int(np.log(0.01) / np.log(task.gamma))):
            choice = policy.act(frame, t) if hasattr(policy, "act") else policy(frame)
            action = self._draw(choice, own)
            frame, reward, ended = self.step(frame, action, rng)
            reward = reward - pd.Series(action).map(dict(task.cost or {})).fillna(0).to_numpy(float)
            total += task.gamma**t * float(reward @ going)
            going &= ~ended
            if not going.any():
                break
        return total / episodes


def _patients(n: int, rng: np.random.Generator) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "marker": rng.normal(6, 1.5, n),
            "toxicity": rng.uniform(0, 1.5, n),
            "weight": rng.uniform(50, 110, n),
            "genotype": pd.Categorical.from_codes(rng.choice(2, n, p=[0.65, 0.35]), ["normal", "sensitive"]),
            "age": rng.uniform(30, 85, n).round(),
            "pulse": rng.normal(72, 9, n),
            "sodium": rng.normal(140, 3, n),
            "clinic": pd.Categorical.from_codes(rng.integers(3, size=n), ["east", "north", "south"]),
        }
    )


def visit(
    frame: pd.DataFrame, dose: Any, rng: np.random.Generator, effect: float, harm: float
) -> tuple[pd.DataFrame, Floats, Bools]:
    n = len(frame)
    exposure = dose / 10 * 75 / frame["weight"].to_numpy() * np.where(frame["genotype"] == "sensitive", 1.6, 1)
    marker = 0.8 * frame["marker"].to_numpy() + 1.4 - 0.6 * effect * exposure + rng.normal(0, 0.5, n)
    toxicity = np.abs(0.7 * frame["toxicity"].to_numpy() + 0.12 * harm * exposure**2 + rng.normal(0, 0.15, n))
    reward = 1 - 0.25 * np.abs(marker - 3) - 0.3 * toxicity + rng.normal(0, 0.3, n)
    after = frame.assign(marker=marker, toxicity=toxicity, pulse=rng.normal(72, 9, n), sodium=rng.normal(140, 3, n))
    return after, reward, np.zeros(n, dtype=bool)


def _usual_care(frame: pd.DataFrame) -> Floats:
    """10 mg above a marker of 5 and none below, but any dose two times in three."""
    return 1 / 6 + np.eye(4)[(frame["marker"].to_numpy() > 5).astype(int)] / 3


def dosing(effect: float = 1.0, harm: float = 1.0) -> World:
    """Patients whose marker should be near 3. A dose lowers it, and builds up toxicity, by weight and genotype.

    Age, pulse, sodium and clinic do nothing. With an `effect` and a `harm` of 0 the drug is a placebo. The prior
    "simulator" has both 15% off. It is made up, and says nothing about how to treat a patient.

    Example:
        >>> dosing().table(40).shape
        (40, 20)
    """
    return World(
        "Dosing: 8 measurements of a made-up patient, of which 4 matter, and 4 doses.",
        Task(0.9, actions=[0, 10, 20, 30]),
        _patients,
        partial(visit, effect=effect, harm=harm),
        _usual_care,
        20,
        {"simulator": simulator(partial(visit, effect=1.15, harm=0.85))},
    )
