"""Minari datasets, whose episodes hold one more observation than actions."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pbppl import limits
from pbppl.data.column import Column, objects
from pbppl.data.origin import Origin
from pbppl.data.sources.table import Table
from pbppl.errors import LogError, MissingExtra

#: The spaces whose values are categories.
_DISCRETE = ("Discrete", "MultiDiscrete", "MultiBinary")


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
    """One row a step. Each part of an observation is a column, and "next_" names the same part a step later."""

    def __init__(self, dataset: Any) -> None:
        super().__init__(f"the Minari dataset {dataset.id}", ())
        self.check_length(int(dataset.total_steps))
        self.runs: dict[str, list[NDArray[Any]]] = defaultdict(list)
        self.categorical: set[str] = set()
        names: list[str] = []
        for number, episode in enumerate(dataset.iterate_episodes()):
            steps = len(episode.rewards)
            parts = dict(self._parts(episode.observations, dataset.observation_space, "state"))
            if any(len(part) != steps + 1 for part in parts.values()):
                raise LogError(
                    f"{self.name}, episode {episode.id}: {steps} steps need {steps + 1} observations. Record the last."
                )
            actions = [part for _, part in self._parts(episode.actions, dataset.action_space, "action")]
            columns = {name: part[:-1] for name, part in parts.items()}
            columns |= {f"next_{name}": part[1:] for name, part in parts.items()}
            columns |= {
                "action": actions[0] if len(actions) == 1 else objects(zip(*actions, strict=True)),
                "reward": episode.rewards,
                "terminated": episode.terminations,
                "truncated": episode.truncations,
                "episode": np.full(steps, number),
            }
            for name, column in columns.items():
                self.runs[name].append(np.asarray(column).reshape(steps))
            names = list(parts)
        if not names:
            raise LogError(f"The log is empty: {self.name} has no episodes. Give at least one.")
        self.header = list(self.runs)
        self.roles = {"state": names, "next_state": [f"next_{name}" for name in names]}
        self.groups.setdefault("observations", names)

    def _parts(self, value: Any, space: Any, name: str) -> Iterator[tuple[str, NDArray[Any]]]:
        if isinstance(value, Mapping):
            for part in sorted(value):
                yield from self._parts(value[part], space[part], part if name == "state" else f"{name}.{part}")
        elif isinstance(value, tuple):
            for i, part in enumerate(value):
                yield from self._parts(part, space[i], f"{name}_{i}")
        else:
            flat = np.asarray(value).reshape(len(value), -1)
            width = flat.shape[1]
            limits.FEATURES.check(width, f"Each {name} of {self.name} makes", "Sum it up in a few, in a data frame.")
            self.groups[name] = [name] if width == 1 else [f"{name}_{i}" for i in range(width)]
            if type(space).__name__ in _DISCRETE:
                self.categorical.update(self.groups[name])
            yield from zip(self.groups[name], flat.T, strict=True)

    def read(self, names: Sequence[str], numeric: Collection[str] = ()) -> dict[str, Column]:
        origin = Origin(self.name, "step", range(sum(map(len, self.runs["reward"]))))
        self.check_length(len(origin.numbers))
        columns = {name: Column.of(np.concatenate(self.runs[name]), name, origin) for name in names}
        return {name: replace(column, categorical=name in self.categorical) for name, column in columns.items()}
