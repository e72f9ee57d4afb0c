"""Minari datasets, whose episodes hold one more observation than actions."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pbppl.data.column import Column, objects
from pbppl.data.origin import Origin
from pbppl.data.sources.table import Table
from pbppl.errors import LogError, MissingExtra

#: An observation of more numbers than this is an image or a sensor reading.
_MOST_PARTS = 64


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
        names: list[str] = []
        for number, episode in enumerate(dataset.iterate_episodes()):
            steps = len(episode.rewards)
            parts = dict(self._parts(episode.observations, "state"))
            if any(len(part) != steps + 1 for part in parts.values()):
                raise LogError(
                    f"{self.name}, episode {episode.id}: {steps} steps need {steps + 1} observations. Record the last."
                )
            actions = [part for _, part in self._parts(episode.actions, "action")]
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

    def _parts(self, value: Any, name: str) -> Iterator[tuple[str, NDArray[Any]]]:
        if isinstance(value, Mapping):
            for part in sorted(value):
                yield from self._parts(value[part], part if name == "state" else f"{name}.{part}")
        elif isinstance(value, tuple):
            for i, part in enumerate(value):
                yield from self._parts(part, f"{name}_{i}")
        else:
            flat = np.asarray(value).reshape(len(value), -1)
            if flat.shape[1] > _MOST_PARTS:
                raise LogError(
                    f"{self.name} has {flat.shape[1]:,} numbers in each {name}. States and actions must recur. "
                    "Bin them into a few labels, and use Log.from_arrays."
                )
            yield from ((name if flat.shape[1] == 1 else f"{name}_{i}", part) for i, part in enumerate(flat.T))

    def read(self, names: Sequence[str], numeric: Collection[str] = ()) -> dict[str, Column]:
        origin = Origin(self.name, "step", range(sum(map(len, self.runs["reward"]))))
        return {name: Column.of(np.concatenate(self.runs[name]), name, origin) for name in names}
