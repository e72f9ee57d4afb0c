"""What a command prints, and what it writes to --out."""

import hashlib
import json
import math
import os
import sys
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pbppl.assessment.assessment import Assessment
from pbppl.core.errors import OptionError, reason
from pbppl.core.labels import Label, listing, text
from pbppl.results import Comparison, Fit
from pbppl.results.storage.writing import holding, write_folder
from pbppl.study.answers import Estimate, Guarantee, Improvement
from pbppl.tabular.problem.policies import by_label

#: Prints a command's result. Anything else that is printed goes to the standard error.
Show = Callable[[str], None]
#: Holds a digest of each file that pbppl wrote to a folder, so that it replaces only those.
_RECEIPT = ".pbppl.json"
#: These may be the only record of a trial's propensities, so they are never replaced.
_RECORDS = ("assignments.csv", "trial.csv")


def tell(message: str) -> None:
    print(f"pbppl: {message}", file=sys.stderr)


def as_csv(table: pd.DataFrame, header: bool = True) -> str:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe, which pbppl removes on reading."""

    def cell(label: Label) -> str:
        return f"'{label}" if isinstance(label, str) and label.startswith(tuple("=+-@\t\r'")) else text(label)

    labels = table.select_dtypes(exclude="number").astype(object).map(cell, na_action="ignore")
    cells = pd.concat([labels, table.select_dtypes("number")], axis=1)[table.columns].rename(columns=cell)
    written = cells.to_csv(index=False, header=header, lineterminator="\n")
    if "\r" in written:  # A cell is quoted only for the characters that end the writer's own lines.
        written = cells.to_csv(index=False, header=header, lineterminator="\r\n")
    return written.removesuffix("\n")


def csv_file(table: pd.DataFrame) -> bytes:
    """In UTF-8, with the byte order mark that Excel needs for any letter beyond ASCII."""
    written = as_csv(table) + "\n"
    return written.encode("ascii" if written.isascii() else "utf-8-sig")


def as_json(fields: Mapping[str, Any]) -> str:
    """One JSON object. A number that is not finite is null, and a label that is no number is its text."""

    def converted(value: Any) -> Any:
        if isinstance(value, pd.DataFrame):
            return converted(value.to_dict("records"))
        if isinstance(value, Mapping):
            return {text(name): converted(each) for name, each in value.items()}
        if isinstance(value, list):
            return [converted(each) for each in value]
        value = value.item() if isinstance(value, np.generic) else value
        if isinstance(value, float):
            return value if math.isfinite(value) else None
        return value if value is None or isinstance(value, int) else text(value)

    return json.dumps(converted(fields))


def result_json(result: Fit | Comparison) -> dict[str, Any]:
    """A fit's main results. Of a comparison, the winner's and the ranking."""
    if isinstance(result, Comparison):
        return result_json(winner(result)) | {"best": result.best, "comparison": result.table.reset_index()}
    return {
        "improvement": estimate_json(result.improvement),
        "value": estimate_json(result.value) | {"posterior": estimate_json(result.evaluate())},
        "guarantee": guarantee_json(result.guarantee),
        "targeting": estimate_json(result.targeting),
        "budget": result.use and {"use": estimate_json(result.use), "curve": result.budget_curve()},
        "policy": by_label(result) if result.task.states else _rules_json(result),
        "safe": _safe_json(result._assessment),
        "gamma": result.task.gamma,
        "horizon": result.task.horizon,
        **{name: getattr(result, name) for name in ("lam", "engine", "objective", "kl", "transitions", "warnings")},
    }


def _safe_json(assessment: Assessment) -> dict[str, Any] | None:
    if assessment.safe is None:
        return None
    kept, left = assessment.learned.count_changes()
    return {"kept": kept, "left": left, "reason": assessment.safe.reason}


def estimate_json(estimate: Estimate | Improvement | None) -> Any:
    if estimate is None:
        return None
    fields = {
        name: getattr(estimate, name) for name in estimate.__dataclass_fields__ if name not in ("draws", "believe")
    }
    if isinstance(estimate, Improvement):
        fields["posterior"] = estimate_json(estimate.posterior)
    return fields | {"interval": list(estimate.interval)}


def _rules_json(fit: Fit) -> dict[str, Any] | None:
    """Measurements have no list of states, so this sums the policy up."""
    if fit._assessment.safe is not None and not fit._assessment.safe.passed:
        return None
    rules = fit.rules()
    return {
        "relevance": fit.relevance.to_dict(),
        "rules": rules.table(),
        "agreement": rules.agreement,
        "improvement": estimate_json(rules.improvement),
    }


def guarantee_json(guarantee: Guarantee) -> dict[str, Any]:
    names = "lower", "delta", "method", "vacuous", "reason"
    return {name: getattr(guarantee, name) for name in names} | {"assumptions": list(guarantee.assumptions)}


class Folder:
    """An output folder. It is checked before the work starts, so that a refusal costs nothing."""

    def __init__(self, path: str, names: Iterable[str]) -> None:
        self.path = Path(path)
        self._checked_receipt(names)

    def write(self, files: Mapping[str, bytes]) -> None:
        """Replace all of the files or none. They are checked again, since one may have been edited meanwhile."""
        private = [name for name in files if name != "report.html"]
        with holding(self.path):
            receipt = self._checked_receipt(files) | {name: _digest(content) for name, content in files.items()}
            for name in (name for name in _RECORDS if name in files):
                if (file := self.path / name).exists() and file.read_bytes() != files[name]:
                    raise OptionError(
                        f"This would overwrite {file}, which may be the only record of an earlier trial's "
                        "propensities. Name another folder for each trial."
                    )
            write_folder(self.path, {_RECEIPT: json.dumps(receipt).encode(), **files}, private)
        if private:
            tell(f"In {self.path}, these hold rows of the data and are for their owner alone: {listing(private)}.")

    def _checked_receipt(self, names: Iterable[str]) -> dict[str, str]:
        """The digests of pbppl's files in the folder, which must be one where these names can be written."""
        try:
            nearest = next(path for path in (self.path, *self.path.parents) if path.exists())
            if not nearest.is_dir():
                raise OptionError(f"--out {self.path}: {nearest} is a file. Name a folder.")
            if not os.access(nearest, os.W_OK | os.X_OK):
                raise OptionError(
                    f"--out {self.path}: you may not write in {nearest}. Change its permissions, or name another."
                )
            receipt = {}
            with suppress(FileNotFoundError, TypeError, ValueError):
                receipt = dict(json.loads((self.path / _RECEIPT).read_bytes()))
            for name in names:
                file = self.path / name
                if file.exists() and not (file.is_file() and _digest(file.read_bytes()) == receipt.get(name)):
                    raise OptionError(
                        f"This would overwrite {file}, which pbppl did not write or which has changed since. "
                        "Move it, or name another folder."
                    )
        except OSError as cause:
            raise OptionError(f"--out {self.path}: {cause.filename} can't be read: {reason(cause)}") from cause
        return receipt


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def open_folder(path: str | None) -> Folder | None:
    return None if path is None else Folder(path, ["policy.csv", "report.html", "fit.nc"])


def write_files(result: Fit | Comparison, folder: Folder | None, subject: str = "") -> None:
    if folder is not None:
        policy = csv_file(winner(result).policy_table())
        folder.write({"policy.csv": policy, "report.html": result._page(subject), "fit.nc": result._packed()})


def winner(result: Fit | Comparison) -> Fit:
    return result[result.best] if isinstance(result, Comparison) else result
