"""Reading task.toml."""

import re
import tomllib
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from pbppl.cli.array_files import ArrayFile, read_labels
from pbppl.core.errors import InputError, TaskError
from pbppl.core.labels import Labels, listing, suggestion
from pbppl.data.rows import Request
from pbppl.data.sources.files import File
from pbppl.data.task import Task, check_size

VERSION = 1
_KEYS = ("version", *(field.name for field in fields(Task)), "offsets", "columns")
_ARRAYS = ("reward", "allowed", "successors", "tied")
#: `start` and `terminal` take a label too, so only these endings make their text a path.
_TABLE = re.compile(r"(?i).*\.(csv|tsv|txt|xlsx|parquet)(\.gz)?")


def read_task(path: str, overrides: dict[str, Any]) -> tuple[Task, dict[str, Any]]:
    """The task, with some fields overridden, and the log's columns."""
    given = _parsed(path)
    try:
        _check_keys(given)
        columns = {role: names if names != "" else None for role, names in given.pop("columns", {}).items()}
        state_columns = Request.of(columns, None).roles.get("state", [])
        return _task(given | overrides, Path(path).parent, list(state_columns)), columns
    except InputError as cause:
        raise TaskError(f"{path}: {cause}") from cause


def _parsed(path: str) -> dict[str, Any]:
    try:
        with File(path).text() as stream:
            return tomllib.loads(stream.read())
    except (RecursionError, tomllib.TOMLDecodeError) as cause:
        raise TaskError(
            f'{path} is not valid TOML: {cause}. Write each line as key = value, with text in "straight quotes".'
        ) from cause


def _check_keys(given: dict[str, Any]) -> None:
    for key in given:
        if key not in _KEYS:
            raise TaskError(f"the key {key!r} is unknown.{suggestion(key, _KEYS)} The keys are {', '.join(_KEYS)}.")
    for name in ("columns", "offsets", "cost"):
        if not isinstance(table := given.get(name, {}), dict):
            raise TaskError(f"{name} must be a table, but is {table!r}. Put its lines below the heading [{name}].")
    for key in given.get("columns", {}):
        if key in _KEYS and key != "reward":
            raise TaskError(f"{key} stands below [columns], which makes it part of that table. Move it above.")
    if type(version := given.pop("version", None)) is not int or version != VERSION:
        found = "it has no version" if version is None else f"it has version = {version!r}"
        raise TaskError(f"{found}, and this pbppl reads version {VERSION}. Start the file with: version = {VERSION}")


def _task(given: dict[str, Any], folder: Path, state_columns: list[str]) -> Task:
    if not given.keys() & {"gamma", "horizon"}:
        raise TaskError("the discount is missing. Add a line such as gamma = 0.9 or horizon = 1, or give --gamma.")
    gamma, offsets = given.pop("gamma", None), given.pop("offsets", None)
    paths = {
        name: str(folder / given.pop(name))
        for name, value in list(given.items())
        if isinstance(value, str)
        and (name, value) != ("allowed", "logged")
        and (name in _ARRAYS or _TABLE.fullmatch(value))
    }
    for name in ("states", "actions", "terminal"):
        if name in paths:
            given[name] = read_labels(paths.pop(name), "action" if name == "actions" else "state", state_columns)
    if unexpected := [name for name in paths if name not in (*_ARRAYS, "start")]:
        raise TaskError(f"{listing(unexpected)} can't be a file. Give two numbers, as in [0, 1].")
    if offsets is None and isinstance(given.get("tied"), bool):
        raise TaskError("tied = true or false goes with [offsets]. Without those, name a file of each pair's group.")
    files = {name: ArrayFile(path, name, state_columns) for name, path in paths.items()}
    if "start" in files:
        given["start"] = files.pop("start").by_state()
    elif isinstance(start := given.get("start"), list) and len(start) == len(state_columns) > 1:
        given["start"] = tuple(start)
    if offsets is not None:
        given.setdefault("actions", list(offsets))
    if files:
        given |= _labels(given, list(files.values()))

    if offsets is not None and files.keys() & {"successors", "tied"}:
        raise TaskError("[offsets] builds successors and tied, so they can't be files too. Remove one or the other.")
    # Each file is checked against what is known before it: which pairs there are, and then which slots.
    reward, states = given.pop("reward", None), given.pop("states", None)
    if offsets is None:
        task = Task(gamma, states=states, **given)
    else:
        task = Task.from_offsets(gamma, offsets, states=states, **given)
    for name in ("allowed", "successors", "tied", "reward"):
        if name in files:
            task = replace(task, **{name: files[name].array(task)})
    return task if reward is None else replace(task, reward=reward)


def _labels(given: dict[str, Any], files: list[ArrayFile]) -> dict[str, Labels]:
    """The states and actions: as declared, or else those of the files, in the order that a log's would have."""
    declared = Task(0, states=given.get("states"), actions=given.get("actions"), terminal=given.get("terminal"))
    states = declared.states or Labels.ordered(*(file.states() for file in files))
    if states and not declared.states:
        states = Labels.ordered(states, (label for label in declared.terminal or () if states.find(label) < 0))
    actions = declared.actions or Labels.ordered(*(file.actions() for file in files))
    for name, labels in (("states", states), ("actions", actions)):
        if not labels:
            raise TaskError(f"neither it nor its files list the {name}. Add `{name}`, as a list or a count.")
    check_size(len(states), len(actions), None)
    return {"states": states, "actions": actions}
