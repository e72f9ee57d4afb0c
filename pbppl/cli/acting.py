"""`pbppl act` and `pbppl explore`, which give today's rows their actions."""

import argparse
from collections import UserString
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from pbppl.cli.inputs import saved_fit
from pbppl.cli.outputs import Folder, Show, as_csv, as_json, csv_file, tell
from pbppl.core.errors import OptionError
from pbppl.core.labels import listing, plain, plural
from pbppl.data.column import Column, objects
from pbppl.data.sources import Table
from pbppl.data.sources.table import loose
from pbppl.results import Fit, Trial


def run_act(arguments: argparse.Namespace, show: Show) -> None:
    fit = saved_fit(arguments.saved, arguments.prior)
    today = *_today(arguments, fit), None, None
    if arguments.predict:
        parts = fit._predict_in_parts(*today)
    else:
        parts = fit._act_in_parts(*today, True, arguments.seed, arguments.budget)
    doubts = _Doubts()
    for number, part in enumerate(parts):
        show(as_csv(part, header=not number))
        if not arguments.predict:
            doubts.add(part)
    for warning in doubts.warnings:
        tell(f"warning: {warning}")


def run_explore(arguments: argparse.Namespace, show: Show) -> None:
    fit = saved_fit(arguments.saved, arguments.prior)
    trial = fit.explore(max_cost=arguments.max_cost)
    rows, warnings = (None, []) if arguments.rows is None else _assigned(arguments, fit, trial)
    if arguments.json:
        needed = trial.episodes_needed(arguments.power, arguments.gain)
        fields = {"cost": trial.cost, "episodes_needed": needed, "table": trial.table()}
        printout = as_json(fields | {"assignments": rows, "warnings": [*trial.warnings, *warnings]})
    elif rows is None or arguments.out is not None:
        printout = trial._printout(arguments.power, arguments.gain)
    else:
        printout = as_csv(rows)
        warnings += trial.warnings
    if arguments.out is not None:
        tables = {"table.csv": trial.table(), "trial.csv": _policy_table(fit, trial), "assignments.csv": rows}
        files = {name: csv_file(table) for name, table in tables.items() if table is not None}
        Folder(arguments.out, files).write(files)
    show(printout)
    for warning in warnings:
        tell(f"warning: {warning}")


def _today(arguments: argparse.Namespace, fit: Fit) -> tuple[Table, int | str]:
    """The rows, opened once since they may come from a pipe; and their step, as a number or a column's name."""
    if arguments.step is None and (fit.task.horizon or 1) > 1:
        raise OptionError(
            f"This policy has {fit.task.horizon} steps, each with its own rule. Say how many decisions came before "
            "today's with --step: a number, such as 0 for the first, or the name of a column."
        )
    step = arguments.step or "0"
    table = fit._opened(arguments.rows, arguments.encoding)
    return table, int(step) if step.isdecimal() else step


@dataclass
class _Doubts:
    """A count of the rows that are unlike the log's, from the details of `act`."""

    rows: int = 0
    count: int = 0
    first: int = 0
    far: bool = False

    def add(self, details: pd.DataFrame) -> "_Doubts":
        self.far = "far" in details
        doubtful = details["far"] if self.far else details["action"].isna() & (details["basis"] != "")
        if doubtful.any() and not self.count:
            self.first = self.rows + doubtful.argmax() + 1
        self.count += doubtful.sum()
        self.rows += len(details)
        return self

    @property
    def warnings(self) -> list[str]:
        what = "got no action, as the state is terminal or unknown to the fit"
        mend = "Check its spelling, or declare it in the task's `states`"
        if self.far:
            what = "lay far from anything logged, as with a new category or a number out of range, and got a guess"
            mend = "Check the spelling and the units"
        words = f"{plural(self.count, 'row')} {what}. The first is row {self.first} of the data. {mend}."
        return [words] if self.count else []


def _assigned(arguments: argparse.Namespace, fit: Fit, trial: Trial) -> tuple[pd.DataFrame, list[str]]:
    """The rows as the file has them, and then their assignments; with warnings."""
    table, step = _today(arguments, fit)
    assigned = trial.assign(table, arguments.seed, step=step)
    warnings = _Doubts().add(fit.act(table, step, details=True).assign(action=assigned["action"])).warnings
    if replaced := [name for name in table.header if loose(name) in assigned]:
        warnings.append(f"The new assignments take the place of the columns {listing(map(repr, replaced))}.")
    kept = [table.require(name, "to copy") for name in table.header if name and name not in replaced]
    read = table.read(kept)
    rows = pd.DataFrame({name: _cells(read[name]) for name in kept}, dtype=object).join(assigned)
    return rows.dropna(how="all"), warnings


def _cells(column: Column) -> Any:
    """A signed number in a text file is no formula, so it keeps its spelling and is not quoted."""
    cells = [
        UserString(cell) if number and isinstance(cell, str) and cell.startswith(("-", "+")) else plain(cell)
        for cell, number in zip(column.distinct, column.spells_numbers(), strict=True)
    ]
    return column.by_row(objects(cells), None)


def _policy_table(fit: Fit, trial: Trial) -> pd.DataFrame | None:
    """The trial as a policy file. Measurements have no list of states for one."""
    states = fit.task.states
    actions = fit.task.actions
    if states is None or actions is None:
        return None
    policy = trial.policy
    *step, state, action = taken = np.nonzero(policy)
    columns = {"state": states.take(state), "action": actions.take(action), "probability": policy[taken]}
    return pd.DataFrame({"step": step[0], **columns} if step else columns)
