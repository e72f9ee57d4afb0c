"""The command line's flags."""

import argparse
import ast
from collections.abc import Callable
from importlib import import_module
from importlib.metadata import version
from typing import Any

from pbppl.cli import acting, commands
from pbppl.data.reading import LAST
from pbppl.data.rows import AFTER_END, ROLES, SPELLINGS
from pbppl.study.options import ENGINES

_CLASSES = {"kernel": "numpyro.infer", "guide": "numpyro.infer.autoguide"}
#: For a flag that may be given several times.
_REPEATED: dict[str, Any] = {"action": "append", "default": []}


def build_parser() -> argparse.ArgumentParser:
    description = "A better policy from a log of past decisions and a prior."
    parser = argparse.ArgumentParser(prog="pbppl", description=description, allow_abbrev=False)
    parser.add_argument("--version", action="version", version=f"pbppl {version('pbppl')}")
    parsers = parser.add_subparsers(required=True, metavar="COMMAND")

    def new(name: str, run: Callable[..., None], purpose: str) -> argparse.ArgumentParser:
        command = parsers.add_parser(name, help=purpose, allow_abbrev=False)
        command.set_defaults(run=run)
        return command

    command = new("select", commands.run_select, "fit a log and print the policy")
    _log_flags(command)
    add = command.add_argument_group("the prior").add_argument
    add("--prior", **_REPEATED, metavar="SPEC", help="file.py:function, or another log; several make a comparison")
    add("--strength", type=float, help="pseudo-counts a pair for a prior that is a log (default 10)")
    add("--prior-where", **_REPEATED, metavar="COLUMN=VALUES", help="--where, for the prior's log")
    _fit_flags(command)
    _output_flags(command)

    command = new("certify", commands.run_certify, "estimate and bound the value of a policy chosen without this log")
    _log_flags(command)
    policy = command.add_mutually_exclusive_group(required=True)
    policy.add_argument("--policy", metavar="FILE", help="a CSV file of state, action and perhaps step and probability")
    policy.add_argument("--policy-action", metavar="ACTION", help="the policy that always takes this action")
    _baseline_flags(command, "none")
    _guarantee_flags(command.add_argument_group("the guarantee", argument_default=argparse.SUPPRESS).add_argument)
    command.add_argument("--json", action="store_true", help="print one JSON object in place of the summary")

    command = new("act", acting.run_act, "print a saved fit's action for each row, as CSV")
    _acting_flags(command, None)
    add = command.add_argument
    add("--budget", type=float, metavar="TOTAL", help="for one step, the best actions that use at most this in all")
    add("--seed", type=int, help="repeats the same draws, where the policy mixes actions")
    add("--predict", action="store_true", help="print each action's predicted value in place of the action")

    command = new("explore", acting.run_explore, "say what to try next, or give today's rows a trial's actions")
    _acting_flags(command, "?")
    add = command.add_argument
    add("--max-cost", type=float, help="a cap on the expected loss of value against the baseline")
    add("--power", type=float, default=0.8, help="the chance of a verdict that the length is for (default %(default)s)")
    add("--gain", type=float, help="the gain in value that the length is for (default: the fit's estimate)")
    add("--seed", type=int, help="repeats the same draws; for a real trial leave it out")
    add("--out", metavar="DIR", help="a folder for this trial: table.csv, trial.csv and with ROWS assignments.csv")
    add("--json", action="store_true", help="print one JSON object in place of the summary or the CSV")

    command = new("report", commands.run_report, "write the report of a saved result")
    command.add_argument("saved", metavar="SAVED", help="a file from .save, or the fit.nc of --out")
    command.add_argument("--out", metavar="DIR", help="write report.html to this folder (default: beside SAVED)")

    command = new("demo", commands.run_demo, "fit a simulated log of a built-in domain")
    command.add_argument(
        "name",
        nargs="?",
        type=lambda name: name.replace("-", "_"),
        choices=list(commands.DEMOS),
        default="fields",
        help="default: %(default)s",
    )
    command.add_argument("--seed", type=int, default=0, help="picks the simulated log")
    _output_flags(command)
    return parser


def _acting_flags(command: argparse.ArgumentParser, rows: Any) -> None:
    add = command.add_argument
    add("saved", metavar="SAVED", help="a file from .save, or the fit.nc of --out")
    add("rows", metavar="ROWS", nargs=rows, help="today's rows, in any form that a log may have")
    add("--step", help="needed with a horizon above 1: the decisions so far, as a number or a column")
    add("--encoding", help="that of ROWS, as for a log")
    add("--prior", **_REPEATED, metavar="SPEC", help="file.py:function, if the fit asks for its prior")


def _log_flags(command: argparse.ArgumentParser) -> None:
    command.add_argument("log", metavar="LOG", help="CSV, TSV, JSON Lines, Excel, or Parquet (a file or a folder)")
    add = command.add_argument_group("the task and the log").add_argument
    add("--gamma", type=float, help="the discount; overrides the task's")
    add("--horizon", type=int, help="the number of decisions: 1 if each row is one by itself; overrides the task's")
    add("--allowed", choices=["logged"], help="choose only among the states and actions that the log holds together")
    for name, what in (("reward", "one reward"), ("return", "the return from any state")):
        add(
            f"--{name}-range",
            type=float,
            nargs=2,
            metavar=("LOW", "HIGH"),
            help=f"bounds on {what}; overrides the task's",
        )
    add(
        "--cost",
        **_REPEATED,
        metavar="ACTION=AMOUNT",
        help="what an action costs, in the reward's units; may be repeated",
    )
    add("--task", metavar="TASK", help="a TOML file, or file.py:function that returns a pbppl.Task")
    add(
        "--column",
        **_REPEATED,
        metavar="ROLE=NAMES",
        help=f"name the columns of {', '.join(ROLES)}; ROLE= for none; eligible=ACTION:NAME",
    )
    add("--where", **_REPEATED, metavar="COLUMN=VALUES", help="keep only some rows of LOG, as in group=3,4")
    add(
        "--last",
        choices=LAST,
        default="truncated",
        help="what an episode's final row is, in a log with no next state; churn is terminated "
        "unless the log stops there (default %(default)s)",
    )
    add("--encoding", help="a log's encoding, as in cp1252, if it is not UTF-8")
    add("--date-format", metavar="FORMAT", help="how a log's dates are written, as in %%d/%%m/%%Y")
    add("--spellings", choices=SPELLINGS, help="what labels such as North and north, or 007 and 7, are")
    add("--after-end", choices=AFTER_END, help="drop the steps after an ending, or keep them as a new episode")


def _fit_flags(command: argparse.ArgumentParser) -> None:
    add = command.add_argument_group("the fit", argument_default=argparse.SUPPRESS).add_argument
    add("--bound", choices=["evidence", "paper"], help="what chooses the trust (default evidence)")
    add("--lam", type=_number_or_word, help="local, global, or a trust from 0 to 1")
    add("--caution", type=float, help="how much to fear pairs that were tried little (default 1; 0 plans on the mean)")
    _baseline_flags(command, "logged")
    add("--safe", action="store_true", help="keep only changes whose gain is guaranteed; holds out half by default")
    add(
        "--budget",
        dest="limit",
        type=float,
        help="a limit on the mean use of one resource for each decision; needs --uses",
    )
    add("--uses", action="append", metavar="ACTION=AMOUNT", help="how much of it an action takes; may be repeated")
    add("--holdout", type=float, help="the share of the log kept for the estimates and the guarantee (default 0)")
    _guarantee_flags(add)
    add("--engine", choices=ENGINES, help="how the posterior is found (default auto)")
    add(
        "--sampler",
        action=_Settings,
        metavar="NAME=VALUE",
        help="a setting under NumPyro's name, as in num_chains=2, kernel=HMC or guide=AutoNormal; may be repeated",
    )
    add("--draws", type=int, help="posterior draws (default 1000, fewer for a large problem)")
    add("--k", type=float, help="the constant of Theorem 2 (default: the proven one)")
    add("--c", type=float, help="the constant of Theorem 3 (default: the proven one)")


def _baseline_flags(command: argparse.ArgumentParser, default: str) -> None:
    add = command.add_mutually_exclusive_group().add_argument
    add("--baseline", default=argparse.SUPPRESS, help=f"logged, none, or a policy's CSV file (default {default})")
    add("--baseline-action", metavar="ACTION", help="the baseline that always takes this action")


def _guarantee_flags(add: Callable[..., object]) -> None:
    add("--logger", metavar="FILE", help="a CSV file of the policy that is known to have made the log")
    add("--delta", type=float, help="failure probability (default 0.05)")
    add("--split", choices=["time", "episodes"], help="keep the log's order (the default), or shuffle its episodes")
    add("--seed", type=int, help="fixes everything random (default 0)")


def _output_flags(command: argparse.ArgumentParser) -> None:
    add = command.add_argument_group("output").add_argument
    add("--out", metavar="DIR", help="write report.html, and policy.csv and fit.nc, which hold rows and are private")
    add("--json", action="store_true", help="print one JSON object in place of the summary")
    add("--verbose", action="store_true", help="print the summary in full")


class _Settings(argparse.Action):
    """Gathers NAME=VALUE into a mapping. A value is a Python literal, or the name of a NumPyro kernel or autoguide."""

    def __call__(self, parser: Any, namespace: Any, values: Any, option_string: str | None = None) -> None:
        name, equals, text = (part.strip() for part in values.partition("="))
        if not (name and equals and text):
            raise argparse.ArgumentError(self, f"{values!r} is not of the form NAME=VALUE, as num_chains=2 is")
        if name in _CLASSES:
            value = getattr(import_module(_CLASSES[name]), text, None)
            if not isinstance(value, type):
                raise argparse.ArgumentError(self, f"{_CLASSES[name]} has no {name} {text!r}")
        else:
            try:
                value = ast.literal_eval({"true": "True", "false": "False"}.get(text, text))
            except (SyntaxError, ValueError):
                value = text
        setattr(namespace, self.dest, getattr(namespace, self.dest, {}) | {name: value})


def _number_or_word(value: str) -> float | str:
    try:
        return float(value)
    except ValueError:
        return value
