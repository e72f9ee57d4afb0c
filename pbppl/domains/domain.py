"""A task together with its truth."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from pbppl.core import checks, limits
from pbppl.core.arrays import Floats
from pbppl.core.errors import OptionError, TaskError
from pbppl.data import Log
from pbppl.data.task import Task
from pbppl.domains.simulator import Simulator
from pbppl.tabular.planning import Solution, evaluate, solve
from pbppl.tabular.problem import Layout, pair_probabilities


@dataclass(frozen=True, eq=False, repr=False)
class Domain:
    """A task with known transitions, some priors to try on it, and a simulator of logs.

    Attributes:
        description: What it is, and what it is not.
        task: Has its rewards and start declared.
        T: The true transition probabilities.
        priors: NumPyro models by name.
        logging_policy: (S, A) probabilities that `sample` acts by.
        worst_state_regret: Whether `regret` is the largest over states, as in the paper, or is from the start.

    Example:
        >>> from pbppl import domains
        >>> river = domains.wet_chicken()
        >>> river.sample(steps=1000, seed=1)
        <Log: 1,000 transitions in 1 episode, 25 states, 5 actions, with rewards>
        >>> round(river.value(river.logging_policy), 2)
        29.75
    """

    description: str
    task: Task
    T: Floats
    priors: Mapping[str, Callable[..., Any]]
    logging_policy: Floats
    worst_state_regret: bool = False

    def __post_init__(self) -> None:
        if self.task.start is None or self.task.reward is None:
            raise TaskError("A domain's task needs `start` and `reward`. Declare both.")
        vars(self).update(task=Layout.of(self.task).task)

    @cached_property
    def optimal(self) -> Solution:
        """The true optimal policy and its values."""
        return solve(self.task, self.T)

    def value(self, policy: Any) -> float:
        """A policy's true value from the start."""
        return float(np.atleast_2d(evaluate(self.task, self.T, policy))[0] @ self.task.start)

    def regret(self, policy: Any) -> float:
        """How far a policy's true value falls short of the optimum."""
        shortfall = np.atleast_2d(np.maximum(self.optimal.V - evaluate(self.task, self.T, policy), 0))[0]
        return float(shortfall.max() if self.worst_state_regret else shortfall @ self.task.start)

    @cached_property
    def _simulator(self) -> Simulator:
        return Simulator(Layout.of(self.task), self.T)

    def sample(
        self,
        n: int | None = None,
        *,
        steps: int | None = None,
        episodes: int | None = None,
        policy: Any = None,
        seed: int = 0,
    ) -> Log:
        """Simulate a log. Give exactly one of the three sizes.

        Args:
            n: Outcomes to draw for every pair, as a log of counts.
            steps: The length of one run from the start, which starts again whenever an episode ends.
            episodes: Whole episodes to run.
            policy: Acts in place of `logging_policy`.
        """
        if [n, steps, episodes].count(None) != 2:
            raise OptionError("Give exactly one of n (samples a pair), steps and episodes.")
        rng = np.random.default_rng(checks.count(seed, "seed", least=0))
        simulator = self._simulator
        if n is not None:
            if policy is not None:
                raise OptionError("With n, every pair is sampled and no policy acts. Give steps or episodes.")
            return simulator.counts(_size(n, "n", simulator.layout.n_pairs), rng)
        acting = pair_probabilities(simulator.layout, self.logging_policy if policy is None else policy)
        if steps is not None:
            return simulator.run(acting, _size(steps, "steps"), rng)
        return simulator.episodes(acting, _size(episodes, "episodes"), rng)

    def __repr__(self) -> str:
        return f"<Domain: {self.description} Priors: {', '.join(self.priors)}.>"


def _size(value: object, name: str, each: int = 1) -> int:
    size = checks.count(value, name)
    limits.TRANSITIONS.check(size * each, "The log would have at least", f"Lower {name}.")
    return size
