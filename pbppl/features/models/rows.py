"""A user's model together with the rows that it is run on."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from pbppl.core.arrays import Bools, Floats, Ints
from pbppl.core.errors import PriorError
from pbppl.core.labels import Labels, listing, suggestion
from pbppl.data import Log
from pbppl.data.features import is_category, values_of
from pbppl.data.task import Task
from pbppl.features.steps import FeatureSteps
from pbppl.modelling.base import Prior

#: The site of a feature's next value has this before the feature's name.
NEXT = "next_"
_ARGUMENTS = ("features", "action", "episode", "task")


class Columns(dict[str, Any]):
    """A model's argument `features`: an (n,) array for each name, of numbers or of a category's labels."""

    def __init__(self, frame: pd.DataFrame, coded: set[str]) -> None:
        super().__init__({name: own.to_numpy(object if is_category(own) else float) for name, own in frame.items()})
        self._frame = frame
        self._coded = coded

    def __missing__(self, name: str) -> Any:
        raise PriorError(
            f"The model asks for the feature {name!r}, and the log has {listing(map(repr, self))}."
            f"{suggestion(str(name), list(self))} Correct the name, or add the column to `features`."
        )

    def _category(self, name: str) -> Any:
        if self[name].dtype != object:
            raise PriorError(f"The feature {name!r} holds numbers, so it has no codes. List it under `categories`.")
        return self._frame[name].cat

    def codes(self, name: str) -> Ints:
        """(n,) each row's position among the feature's `categories`."""
        self._coded.add(name)
        return self._category(name).codes.to_numpy(int)

    def categories(self, name: str) -> Labels:
        """The labels of a category. They are the same on any rows."""
        return Labels.of(self._category(name).categories)


@dataclass(frozen=True, eq=False, repr=False)
class OnRows(Prior):
    """A model of the steps with its arguments, which tracing can run as any other prior.

    Attributes:
        action, episode: (n,) for each row of the `frame`.
        coded: The categories whose codes the model has asked for.
    """

    function: Callable[..., Any]
    name: str
    frame: pd.DataFrame
    action: Ints
    episode: Ints
    coded: set[str]

    def describe(self) -> str:
        return self.name

    def __call__(self, task: Task | None = None) -> Any:
        return call_with(self.function, Columns(self.frame, self.coded), self.action, self.episode, task)

    def at(self, frame: pd.DataFrame, action: Ints) -> "OnRows":
        """On other rows, each of which is an episode of its own."""
        return replace(self, frame=frame, action=action, episode=np.arange(len(frame)))

    def take(self, rows: Ints) -> "OnRows":
        episode = np.unique(self.episode[rows], return_inverse=True)[1]
        frame = self.frame.iloc[rows].reset_index(drop=True)
        return replace(self, frame=frame, action=self.action[rows], episode=episode)


def call_with(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call a model with those of `features`, `action`, `episode` and `task` that it names."""
    parameters = inspect.signature(function).parameters
    return function(**{name: value for name, value in zip(_ARGUMENTS, arguments, strict=True) if name in parameters})


@dataclass(frozen=True, eq=False)
class Evidence:
    """The logged steps that a model is conditioned on.

    Attributes:
        record: (n,) which of the log's records each row of the `model` is.
        columns: (n,) what each site of a step would observe, with NaN where that is missing, and codes for a category.
    """

    model: OnRows
    log: Log
    record: Ints
    columns: dict[str, Floats]

    @classmethod
    def of(cls, function: Callable[..., Any], name: str, steps: FeatureSteps, log: Log) -> "Evidence":
        """The `steps` are the log's first."""
        assert log.features is not None
        record = np.arange(len(steps))
        model = OnRows(function, name, steps.frame.iloc[steps.state], steps.action, steps.episode, set()).take(record)
        following = log.features[list(steps.frame)].reindex(log.next_state[record])
        columns = {"reward": steps.as_logged, "terminated": np.where(steps.known, steps.ended, np.nan)}
        return cls(model, log, record, columns | {NEXT + name: values_of(following[name]) for name in following})

    def __len__(self) -> int:
        return len(self.record)

    def only(self, kept: Bools) -> "Evidence":
        rows = np.flatnonzero(kept)
        columns = {name: column[rows] for name, column in self.columns.items()}
        return Evidence(self.model.take(rows), self.log, self.record[rows], columns)

    def place(self, row: int) -> str:
        """Where a row stands in its source."""
        return self.log.place(int(self.record[row]))
