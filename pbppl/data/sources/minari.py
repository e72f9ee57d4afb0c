"""Minari datasets, whose episodes hold one more observation than actions."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pbppl.core import limits
from pbppl.core.errors import LogError, MissingExtra
from pbppl.data.column import Column, objects
from pbppl.data.origin import Origin
from pbppl.data.sources.table import Table

#: The spaces whose values are categories.
_DISCRETE = ("Discrete", "MultiDiscrete", "MultiBinary")
_ROLES = ("action", "reward", "terminated", "truncated", "episode")


class _Part(NamedTuple):
    """One entry of an observation or an action at each step, and the name of the array that it is from."""

    name: str
    group: str
    values: NDArray[Any]
    discrete: bool


def minari_folder(path: Path) -> Any:
    """The dataset that a folder holds, or `None`."""
    data = next((folder for folder in (path / "data", path) if (folder / "metadata.json").is_file()), None)
    if data is None or not (any(data.glob("*.hdf5")) or (data / "0").is_dir()):
        return None
    try:
        from minari import MinariDataset
    except ImportError as cause:
        raise MissingExtra(f"Reading the Minari dataset {path}", '"minari[hdf5]"', "minari") from cause
    try:
        return MinariDataset(data)
    except (AssertionError, ImportError, LookupError, OSError, ValueError) as cause:
        raise LogError(f"{path} can't be read as a Minari dataset ({cause}). Copy it again.") from cause


class MinariTable(Table):
    """One row a step. Each part of an observation is a column, and "next_" names the same part a step later.

    A part whose name another column has, such as a key "reward", is called "observations.reward".
    """

    def __init__(self, dataset: Any) -> None:
        super().__init__(f"the Minari dataset {dataset.id}", ())
        self.check_length(int(dataset.total_steps))
        self.runs: dict[str, list[NDArray[Any]]] = defaultdict(list)
        self.categorical: set[str] = set()
        for number, episode in enumerate(self._episodes(dataset)):
            steps = len(episode.rewards)
            parts = list(self._leaves(episode.observations, dataset.observation_space, "state"))
            if any(len(part.values) != steps + 1 for part in parts):
                raise LogError(
                    f"{self.name}, episode {episode.id}: {steps} steps need {steps + 1} observations. Record the last."
                )
            if not self.next_of:
                self._name(parts)
            actions = [part.values for part in self._leaves(episode.actions, dataset.action_space, "action")]
            columns = {name: part.values[:-1] for name, part in zip(self.next_of, parts, strict=True)}
            columns |= {name: part.values[1:] for name, part in zip(self.next_of.values(), parts, strict=True)}
            columns |= {
                "action": actions[0] if len(actions) == 1 else objects(zip(*actions, strict=True)),
                "reward": episode.rewards,
                "terminated": episode.terminations,
                "truncated": episode.truncations,
                "episode": np.full(steps, number),
            }
            for name, column in columns.items():
                if np.size(column) != steps:
                    raise LogError(
                        f"{self.name}, episode {episode.id}: {name} has shape {np.shape(column)}, in {steps} steps. "
                        "Record one value a step."
                    )
                self.runs[name].append(np.asarray(column).reshape(steps))
        if not self.runs:
            raise LogError(f"The log is empty: {self.name} has no episodes. Give at least one.")
        if (steps := sum(map(len, self.runs["reward"]))) != dataset.total_steps:
            raise LogError(
                f"{self.name} should hold {dataset.total_steps:,} steps, but Minari reads {steps:,}. Its Arrow format "
                "loses those of long episodes: record it with data_format='hdf5'. If it is in that, copy it again."
            )
        self.header = list(self.runs)
        self.roles = {"time": [], **{role: [role] for role in _ROLES}}

    def _episodes(self, dataset: Any) -> Iterator[Any]:
        try:
            yield from dataset.iterate_episodes()
        except (AssertionError, ImportError, LookupError, OSError, ValueError) as cause:
            raise LogError(f"{self.name} can't be read ({cause}). Copy it again.") from cause

    def _name(self, parts: Sequence[_Part]) -> None:
        """Give each part of an observation, and its next value, a column of its own."""
        taken = set(_ROLES)
        next_of = {}
        groups = defaultdict(list)
        for part in parts:
            name = part.name
            while taken & {name, f"next_{name}"}:
                name = f"observations.{name}"
            taken |= {name, f"next_{name}"}
            next_of[name] = f"next_{name}"
            groups[part.group].append(name)
            if part.discrete:
                self.categorical |= {name, f"next_{name}"}
        self.next_of = next_of
        self.groups = {"observations": list(next_of), **groups}

    def _leaves(self, value: Any, space: Any, name: str) -> Iterator[_Part]:
        if isinstance(value, Mapping):
            for part in sorted(value):
                yield from self._leaves(value[part], space[part], part if name == "state" else f"{name}.{part}")
        elif isinstance(value, tuple):
            for i, part in enumerate(value):
                yield from self._leaves(part, space[i], f"{name}_{i}")
        else:
            flat = np.asarray(value).reshape(len(value), -1)
            width = flat.shape[1]
            limits.FEATURES.check(width, f"Each {name} of {self.name} makes", "Sum it up in a few, in a data frame.")
            for i, values in enumerate(flat.T):
                yield _Part(name if width == 1 else f"{name}_{i}", name, values, type(space).__name__ in _DISCRETE)

    def read(self, names: Sequence[str], numeric: Collection[str] = ()) -> dict[str, Column]:
        origin = Origin(self.name, "step", range(sum(map(len, self.runs["reward"]))))
        self.check_length(len(origin.numbers))
        columns = {name: Column.of(np.concatenate(self.runs[name]), name, origin) for name in names}
        return {name: replace(column, categorical=name in self.categorical) for name, column in columns.items()}
