"""What a command prints, and what it writes to --out."""

import hashlib
import json
import math
import os
import sys
from collections.abc import Iterable, Mapping
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

from pbppl.assessment.assessment import Assessment
from pbppl.assessment.estimates import Estimate, Improvement
from pbppl.cli.policy_file import policy_csv
from pbppl.core.errors import OptionError, reason
from pbppl.core.labels import Label, text
from pbppl.results import Comparison, Fit
from pbppl.results.changes import count_changes
from pbppl.results.measured_fit import MeasuredFit
from pbppl.results.storage.writing import write_folder
from pbppl.tabular.guarantees import Guarantee
from pbppl.tabular.problem.policies import by_label

#: Holds a digest of each file that pbppl wrote to a folder, so that it replaces only those.
_RECEIPT = ".pbppl.json"


def as_json(fit: Fit) -> dict[str, Any]:
    """A fit's main results. A number that is not finite becomes null."""
    return {
        "improvement": estimate_json(fit.improvement),
        "value": estimate_json(fit.value) | {"posterior": estimate_json(fit.evaluate())},
        "guarantee": guarantee_json(fit.guarantee),
        "policy": _json_rules(fit) if isinstance(fit, MeasuredFit) else _json_policy(by_label(fit)),
        "safe": _safe_json(fit._assessment),
        "lam": fit.lam,
        "engine": fit.engine,
        "gamma": fit.task.gamma,
        "horizon": fit.task.horizon,
        "objective": _finite(fit.objective),
        "kl": _finite(fit.kl),
        "transitions": fit.transitions,
        "warnings": fit.warnings,
    }


def _safe_json(assessment: Assessment) -> dict[str, Any] | None:
    if assessment.climb is None:
        return None
    kept, left = count_changes(assessment)
    return {"kept": kept, "left": left, "reason": assessment.climb.reason}


def estimate_json(estimate: Estimate | Improvement | None) -> Any:
    if estimate is None:
        return None
    fields = {name: getattr(estimate, name) for name in estimate.__dataclass_fields__ if name != "draws"}
    if isinstance(estimate, Improvement):
        fields["posterior"] = estimate_json(estimate.posterior)
    return fields | {"interval": [_finite(end) for end in estimate.interval]}


def _json_rules(fit: MeasuredFit) -> dict[str, Any]:
    """Measurements have no list of states, so this sums the policy up."""
    rules = fit.rules()
    return {
        "relevance": fit.relevance.to_dict(),
        "rules": [rule | {"action": _json_label(rule["action"])} for rule in rules.table().to_dict("records")],
        "agreement": rules.agreement,
        "improvement": estimate_json(rules.improvement),
    }


def _json_policy(policy: Any) -> Any:
    """An object of states and actions, or a list of one for each step."""
    if isinstance(policy, list):
        return list(map(_json_policy, policy))
    return {text(state): _json_choice(choice) for state, choice in policy.items()}


def _json_choice(choice: Any) -> Any:
    """An action, or an object of actions and their probabilities."""
    if isinstance(choice, dict):
        return {text(action): chance for action, chance in choice.items()}
    return _json_label(choice)


def _json_label(label: Label) -> Any:
    return label if isinstance(label, int) or (isinstance(label, float) and math.isfinite(label)) else text(label)


def guarantee_json(guarantee: Guarantee) -> dict[str, Any]:
    names = "lower", "delta", "method", "vacuous", "needed", "reason", "assumptions"
    return {name: getattr(guarantee, name) for name in names}


class Folder:
    """An output folder. It is checked before the work starts, so that a refusal costs nothing."""

    def __init__(self, path: str, names: Iterable[str]) -> None:
        self.path = Path(path)
        self._checked_receipt(names)

    def write(self, files: Mapping[str, bytes]) -> None:
        """Replace all of the files or none. They are checked again, since one may have been edited meanwhile."""
        receipt = self._checked_receipt(files) | {name: _digest(content) for name, content in files.items()}
        write_folder(self.path, {_RECEIPT: json.dumps(receipt).encode(), **files})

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
            receipt = _read_receipt(self.path / _RECEIPT)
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


def _read_receipt(file: Path) -> dict[str, str]:
    try:
        return dict(json.loads(file.read_bytes()))
    except (FileNotFoundError, TypeError, ValueError):
        return {}


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def open_folder(path: str | None) -> Folder | None:
    return None if path is None else Folder(path, ["policy.csv", "report.html", "fit.nc"])


def write_files(result: Fit | Comparison, folder: Folder | None, subject: str = "") -> None:
    """Of a comparison, the policy is the winner's."""
    if folder is not None:
        with redirect_stdout(sys.stderr):  # The prior may run again.
            folder.write(
                {
                    "policy.csv": policy_csv(_best(result)),
                    "report.html": result._page(subject),
                    "fit.nc": result._packed(),
                }
            )


def show(result: Fit | Comparison, as_object: bool, extra: Mapping[str, Any] | None = None) -> None:
    """Print the summary, or one JSON object."""
    if not as_object:
        print(result)
        return
    fields = as_json(_best(result)) | dict(extra or {})
    if isinstance(result, Comparison):
        rows = result.table.reset_index().to_dict("records")
        fields |= {
            "best": result.best,
            "comparison": [{key: _finite(cell) for key, cell in row.items()} for row in rows],
        }
    print(json.dumps(fields, allow_nan=False))


def _best(result: Fit | Comparison) -> Fit:
    return result[result.best] if isinstance(result, Comparison) else result


def _finite(value: Any) -> Any:
    return None if isinstance(value, float) and not math.isfinite(value) else value
