"""`pbppl explore`."""

import argparse
import json
import sys
from collections import UserString
from contextlib import redirect_stdout
from typing import Any

import numpy as np
import pandas as pd

from pbppl.cli.inputs import saved_fit, step_option
from pbppl.cli.outputs import Folder
from pbppl.cli.policy_file import FORMULA_STARTS, as_csv
from pbppl.core.labels import listing, plain, plural, text
from pbppl.data.column import Column, objects
from pbppl.data.sources import open_table
from pbppl.data.sources.table import loose
from pbppl.results import Fit, Trial


def run(arguments: argparse.Namespace) -> None:
    with redirect_stdout(sys.stderr):  # Whatever the user's files print must not get into the CSV.
        fit = saved_fit(arguments.saved, arguments.prior)
        trial = fit.explore(max_cost=arguments.max_cost)
        rows, warnings = (None, []) if arguments.rows is None else _assigned(arguments, fit, trial)
    if arguments.json:
        printout = json.dumps(_as_json(trial, arguments.power, rows, warnings)) + "\n"
    elif rows is None or arguments.out is not None:
        printout = trial._printout(arguments.power) + "\n"
    else:
        printout = as_csv(rows)
        warnings += trial.warnings
    if arguments.out is not None:
        tables = {"table.csv": trial.table(), "trial.csv": _policy_table(fit, trial), "assignments.csv": rows}
        files = {name: as_csv(table).encode() for name, table in tables.items() if table is not None}
        Folder(arguments.out, files).write(files)
    if rows is not None and (arguments.out is not None or not arguments.json):
        warnings += _apostrophes(rows)
    print(printout, end="", flush=True)
    for warning in warnings:
        print(f"pbppl: warning: {warning}", file=sys.stderr)


def _assigned(arguments: argparse.Namespace, fit: Fit, trial: Trial) -> tuple[pd.DataFrame, list[str]]:
    """The rows as the file has them, and then their assignments; with warnings."""
    assigned = trial.assign(arguments.rows, arguments.seed, step=step_option(arguments.step))
    table = open_table(arguments.rows, [*fit._state_columns, "state"])
    replaced = [name for name in table.header if loose(name) in assigned]
    kept = [table.require(name, "to copy") for name in table.header if name and name not in replaced]
    read = table.read(kept)
    rows = pd.DataFrame({name: _cells(read[name]) for name in kept}, dtype=object).join(assigned)
    warnings = []
    if replaced:
        warnings.append(f"The new assignments take the place of the columns {listing(map(repr, replaced))}.")
    if missing := int(assigned["action"].isna().sum()):
        warnings.append(
            f"{plural(missing, 'row')} got no action, as the state is terminal or unknown to the fit. "
            "Check its spelling, or declare it in the task's `states`."
        )
    return rows, warnings


def _apostrophes(rows: pd.DataFrame) -> list[str]:
    """A warning, as a log would take a label with an apostrophe for another."""
    cells = dict.fromkeys(rows.to_numpy().ravel())
    if not (quoted := [repr(cell) for cell in cells if isinstance(cell, str) and cell.startswith(FORMULA_STARTS)]):
        return []
    return [
        f"Text that a spreadsheet would run as a formula has a leading apostrophe: {listing(quoted, 3)}. "
        "In the log, write states and actions without it."
    ]


def _cells(column: Column) -> Any:
    """A negative number in a text file is no formula, so it keeps its spelling and is not quoted."""
    cells = [
        UserString(cell) if number and isinstance(cell, str) and cell.startswith("-") else plain(cell)
        for cell, number in zip(column.distinct, column.spells_numbers(), strict=True)
    ]
    return column.by_row(objects(cells), None)


def _policy_table(fit: Fit, trial: Trial) -> pd.DataFrame | None:
    """As a policy file. Measurements have no list of states for one."""
    states = fit.task.states
    actions = fit.task.actions
    if states is None or actions is None:
        return None
    policy = trial.policy
    *step, state, action = taken = np.nonzero(policy)
    columns = {"state": states.take(state), "action": actions.take(action), "probability": policy[taken]}
    return pd.DataFrame({"step": step[0], **columns} if step else columns)


def _as_json(trial: Trial, power: float, assignments: pd.DataFrame | None, warnings: list[str]) -> dict[str, Any]:
    def records(table: pd.DataFrame) -> list[dict[str, Any]]:
        return [{name: _json_cell(cell) for name, cell in row.items()} for row in table.to_dict("records")]

    return {
        "cost": trial.cost,
        "episodes_needed": trial.episodes_needed(power),
        "table": records(trial.table()),
        "assignments": None if assignments is None else records(assignments),
        "warnings": [*trial.warnings, *warnings],
    }


def _json_cell(cell: Any) -> Any:
    if pd.isna(cell) is True:
        return None
    return cell if isinstance(cell, int) or (isinstance(cell, float) and np.isfinite(cell)) else text(cell)
