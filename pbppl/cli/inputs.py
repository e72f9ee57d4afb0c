"""From flags to a task, a log and a prior."""

import argparse
import csv
import inspect
import runpy
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pbppl import priors
from pbppl.api import load
from pbppl.cli.outputs import winner
from pbppl.cli.policy_file import read_policy
from pbppl.cli.task_file import read_task
from pbppl.core.errors import InputError, OptionError, PolicyError, PriorError, TaskError
from pbppl.core.labels import listing
from pbppl.data import Log, read_log
from pbppl.data.rows import Request
from pbppl.data.task import Task
from pbppl.results import Fit
from pbppl.study.budget import Budget


@dataclass(frozen=True)
class Job:
    """A task, and how its logs are read: their `columns`, and `read_log`'s other options."""

    task: Task
    columns: dict[str, Any]
    reading: dict[str, Any]

    def read(self, path: str, where: list[str], flag: str = "--where") -> Log:
        return read_log(path, columns=self.columns, where=_pairs(where, flag), **self.reading)

    @property
    def has_features(self) -> bool:
        return bool(self.columns.get("features"))

    def policy(self, path: str) -> Any:
        if self.has_features:
            return _python_object(path, "The policy", PolicyError) if _is_python(path) else saved_fit(path, [])
        return read_policy(path, Request.of(self.columns, None).roles.get("state", ()), self.task.horizon)


def load_job(arguments: argparse.Namespace) -> Job:
    """What --task gives, with the flags over it."""
    fields = "gamma", "horizon", "allowed", "reward_range", "return_range"
    flags = {name: value for name, value in vars(arguments).items() if name in fields and value is not None}
    if arguments.cost:
        flags["cost"] = _amounts(arguments.cost, "--cost")
    columns: dict[str, Any] = {}
    if arguments.task is None:
        if arguments.gamma is None and arguments.horizon is None:
            raise OptionError("The discount is missing. Give --gamma or --horizon, or a task with --task task.toml.")
        task = Task(**flags)
    elif _is_python(arguments.task):
        source = _python_object(arguments.task, "--task", TaskError)
        task = _running(arguments.task, TaskError, source) if callable(source) else source
        if not isinstance(task, Task):
            raise TaskError(f"--task {arguments.task} gave a {type(task).__name__}. Make it return a pbppl.Task.")
        task = replace(task, **flags)
    else:
        task, columns = read_task(arguments.task, flags)
    named: dict[str, Any] = _pairs(arguments.column, "--column", may_be_empty=True)
    if "eligible" in named:
        named["eligible"] = dict(map(_action_and_flag, named["eligible"]))
    columns |= named
    reading = ("last", "encoding", "date_format", "spellings", "after_end")
    return Job(task, columns, {name: getattr(arguments, name) for name in reading})


def load_priors(arguments: argparse.Namespace, job: Job) -> dict[str, Callable[..., Any]]:
    """The models of --prior, by their specs. Those names go into the report, so they leave out the folders."""
    logs = [spec for spec in arguments.prior if not _is_python(spec)]
    if not logs and (arguments.strength is not None or arguments.prior_where):
        raise OptionError(
            "--strength and --prior-where apply to a prior that is a log. Give --prior LOG, or drop them."
        )
    strength = 10.0 if arguments.strength is None and not job.has_features else arguments.strength
    models: dict[str, Callable[..., Any]] = {}
    for place, spec in enumerate(dict.fromkeys(arguments.prior), 1):
        name = Path(spec).name
        name = f"{name} ({place})" if name in models else name
        if spec in logs:
            models[name] = priors.from_log(job.read(spec, arguments.prior_where, "--prior-where"), strength)
        else:
            models[name] = _python_object(spec, "--prior", PriorError)
    return models


def saved_fit(path: str, specs: list[str]) -> Fit:
    """With the priors' functions that it needs. Of a comparison, the winner."""
    return winner(load(path, prior=[_python_object(spec, "--prior", PriorError) for spec in specs]))


def load_options(arguments: argparse.Namespace, job: Job, function: Callable[..., Any]) -> dict[str, Any]:
    """The flags that were given for a function's keywords."""
    keywords = [p.name for p in inspect.signature(function).parameters.values() if p.default is not p.empty]
    options = {name: getattr(arguments, name) for name in keywords if name in arguments and name != "prior"}
    if options.get("baseline", "logged") != "logged":
        options["baseline"] = None if options["baseline"].lower() == "none" else job.policy(options["baseline"])
    if ("limit" in arguments) != ("uses" in arguments):
        raise OptionError("--budget and --uses go together, as in --budget 0.2 --uses call=1. Give both.")
    if "limit" in arguments:
        options["budget"] = Budget(arguments.limit, _amounts(arguments.uses, "--uses"))
    if "logger" in options:
        options["logger"] = job.policy(options["logger"])
    if getattr(arguments, "baseline_action", None) is not None:
        options["baseline"] = lambda states: arguments.baseline_action  # The action may be called "logged".
    return options


def _pairs(flags: list[str], name: str, *, may_be_empty: bool = False) -> dict[str, list[str]]:
    """Each KEY=A,B as a list of values. A value that holds a comma is quoted, as in CSV."""
    pairs: dict[str, list[str]] = {}
    for flag in flags:
        key, equals, values = flag.partition("=")
        if not (key and equals and (values or may_be_empty)) or "\n" in values or "\r" in values:
            raise OptionError(f"{name} {flag!r} is not of the form NAME=VALUE. Write it so, as in group=4.")
        pairs.setdefault(key, []).extend(next(csv.reader([values], skipinitialspace=True)))
    return pairs


def _amounts(flags: list[str], name: str) -> dict[str, float]:
    """Each ACTION=AMOUNT. The action may hold any character."""
    amounts = {}
    for flag in flags:
        action, _, amount = flag.rpartition("=")
        with suppress(ValueError):
            if action and action not in amounts:
                amounts[action] = float(amount)
                continue
        raise OptionError(
            f"{name} {flag!r} is not of the form ACTION=AMOUNT. Give it once for each action, as in call=5."
        )
    return amounts


def _action_and_flag(given: str) -> tuple[str, str]:
    action, _, flag = given.rpartition(":")
    if not (action and flag):
        raise OptionError(
            f"--column eligible={given} names no action and column. Write it as in eligible=call:consent."
        )
    return action, flag


def _is_python(spec: str) -> bool:
    return spec.endswith(".py") or spec.rpartition(":")[0].endswith(".py")


def _python_object(spec: str, flag: str, error: type[InputError]) -> Any:
    """What file.py:name refers to. The file may import its neighbours."""
    file, _, name = spec.rpartition(":")
    if not file.endswith(".py"):
        raise error(f"{flag} {spec} names no function. Write it as file.py:function.")
    if not Path(file).is_file():
        raise error(f"{flag} {spec}: there is no file {file}. Check the path.")
    sys.path.append(str(Path(file).resolve().parent))
    names = _running(spec, error, lambda: runpy.run_path(file))
    if name not in names:
        own = [key for key, value in names.items() if callable(value) and not key.startswith("_")]
        raise error(f"{flag} {spec}: {file} defines no {name!r}. Name one of its functions: {listing(own) or 'none'}.")
    return names[name]


def _running(spec: str, error: type[InputError], function: Callable[[], Any]) -> Any:
    """Call a user's code, and report its failure as bad input."""
    try:
        return function()
    except Exception as cause:
        lines = [f.lineno for f in traceback.extract_tb(cause.__traceback__) if f.filename == spec.rpartition(":")[0]]
        place = f"{spec}, line {lines[-1]}" if lines else spec
        what = cause if isinstance(cause, InputError) else f"{type(cause).__name__}: {cause}. Correct the file."
        raise error(f"{place}: {what}") from cause
