"""Priors for measurements, from a function of a data frame, or from another log."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NoReturn

from pbppl.core.errors import PriorError
from pbppl.core.parallel import HoldsUserCode
from pbppl.data import Log
from pbppl.data.task import Task
from pbppl.modelling.base import Prior, name_of


def values(function: Callable[..., Any]) -> Prior:
    """A prior for measurements from Q-values, such as an old agent's or a scoring model's.

    Args:
        function: From a data frame of n rows to (n, A) values, in units of the reward and the task's order of actions.

    Example:
        >>> def score(frame):
        ...     return frame[["age"]].to_numpy() * [0.0, 0.01]
        >>> values(score)
        <prior: the Q-values of score>
    """
    return Values(function)


def simulator(step: Callable[..., Any]) -> Prior:
    """A prior for measurements from a simulator, which pbppl runs from the logged rows and solves.

    Args:
        step: ``step(frame, action, rng)`` gets n rows, an array of n actions' labels and a NumPy generator. It returns
            the next frame, the n rewards, and which rows ended.

    Example:
        >>> def wear(frame, action, rng):
        ...     return frame + rng.random(frame.shape), -frame["wear"], action == "scrap"
        >>> simulator(wear)
        <prior: the simulator wear>
    """
    return Simulator(step)


class _ForMeasurements(Prior):
    def __call__(self, task: Task | None = None) -> NoReturn:
        raise PriorError(
            f"The prior, {self.describe()}, is for measurements, and is no NumPyro model. Read the log with the role "
            "`features`, or use priors.normal or priors.dirichlet for a table of states."
        )


@dataclass(frozen=True, eq=False, repr=False)
class Logged(_ForMeasurements):
    log: Log

    def source_log(self) -> Log:
        return self.log

    def describe(self) -> str:
        return f"a log of {self.log.describe()}"


@dataclass(frozen=True, eq=False, repr=False)
class _Function(_ForMeasurements, HoldsUserCode):
    function: Callable[..., Any]

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise PriorError(f"This prior is made from a function, but got a {type(self.function).__name__}. Give one.")


class Values(_Function):
    def describe(self) -> str:
        return f"the Q-values of {name_of(self.function)}"


class Simulator(_Function):
    def describe(self) -> str:
        return f"the simulator {name_of(self.function)}"
