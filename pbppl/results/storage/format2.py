"""Format 2, which release 0.2.0 wrote, as format 3.

Format 2 had one layout for a table and another for features. It saved each estimate with its error, and left the
intervals and the verdict to be worked out on loading. Its folds were dealt in another way, so their fits are dropped.
"""

from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import pandas as pd

from pbppl.assessment.assessment import Assessment
from pbppl.assessment.estimates import StudentT
from pbppl.study.answers import posterior_gain, posterior_value

_NOT_LOGGED = {
    **dict.fromkeys(("features", "adjust", "cluster", "time", "missed", "selection_bias", "only_dropouts")),
    **dict.fromkeys(("weight", "flags", "next_flags")),
    **{"outcome_column": "reward", "is_loss": False, "eligible": [], "patterns": 1},
}
_NOT_LEARNED: dict[str, Any] = {"flags": [[], []], "habits": None, "rivals": None, "stay": 0.0}
_UNCHECKED = (
    "Release 0.1.0 saved this fit, and its verdict was never checked on held-out data. Its numbers are the "
    "model's own belief, which flatters the policy that it chose. Fit the log again for a checked verdict."
)
_UNPROTECTED = (
    "An earlier release saved this fit. Its verdict and guarantee may be false if the log is sorted, drifts, has "
    "clusters or delayed effects, or lacks some outcomes. Fit the log again before you act on them."
)
_NEVER_SAMPLED = (
    "Release 0.2.0 saved this fit, and ran no sampler on its model. It acts as it did, but the posterior that it gave "
    "the latent sites could be far off, and is left out. Fit the log again for that."
)


def upgraded(tree: dict[str, Any]) -> dict[str, Any]:
    """One fit's tree."""
    own = _features(tree) if tree.get("space") == "measurements" else _table(tree)
    guarantee = {name: value for name, value in tree["guarantee"].items() if name != "needed"}
    shared = {name: tree[name] for name in ("options", "rivals", "held_out", "provenance")}
    if _UNCHECKED not in own["warnings"] and _claims(tree, own):
        own["warnings"] = [_UNPROTECTED, *own["warnings"]]
    lacking = dict.fromkeys(("fold_fits", "budget", "budget_curve", "targeting"))
    return shared | lacking | {"guarantee": guarantee, "shuffled": False, "estimates": {}} | own


def _claims(tree: dict[str, Any], own: dict[str, Any]) -> bool:
    """Whether it gives a verdict or a guarantee that rests on a log with an order, or on one that lost it."""
    log = own["log"]
    sampled = log["episode"] is None and not log["reduced"]
    return not sampled and (tree["baseline"] is not None or tree["guarantee"]["lower"] is not None)


def upgraded_table(table: pd.DataFrame, entries: Sequence[Assessment]) -> pd.DataFrame:
    """A comparison's table, whose `value` was the model's belief."""
    table = table.rename(columns={"value": "belief", "cv_value": "value"})
    held_out = [np.nan if each.held_out.value.reason else each.value.mean for each in entries]
    if "value" not in table:
        table.insert(list(table).index("belief"), "value", pd.Series(held_out, table.index[: len(held_out)]))
    errors = [name for name in ("behind_se", "value_behind", "value_behind_se") if name not in table]
    return table.assign(**dict.fromkeys(errors, np.nan))


def _table(tree: dict[str, Any]) -> dict[str, Any]:
    log = tree["log"]
    fitted = None
    safe = None
    if tree["climb"] is not None:
        choice, whole = tree["climb"]
        safe = choice[:5]
        if whole["episode"] is not None:
            fitted = len(log["state"])
            log = whole
    upgraded = {name: tree[name] for name in ("baseline", "checks", "transitions", "log_summary", "guaranteed_gain")}
    upgraded |= {"space": "table", "log": _NOT_LOGGED | log, "fitted": fitted, "safe": safe}
    upgraded |= {
        "resolved": tree["problem"] | {"logger": None},
        "learned": tree,
        "warnings": [each[2] for each in tree["checks"] if each[2]],
    }
    if tree["held_out"] is None:
        return upgraded | _believed(tree) | {"warnings": [_UNCHECKED, *upgraded["warnings"]]}
    if upgraded["warnings"] and tree["held_out"][1] is not None:  # The guarantee then had no say in the verdict.
        rivals = tree["rivals"] * (1 if safe is None else safe[2] + 1)
        gain = StudentT.restored(tree["held_out"][1]).as_gain(tree["options"]["delta"], None, rivals)
        upgraded["estimates"] = {"improvement": asdict(replace(gain, lower=tree["guaranteed_gain"]))}
    return upgraded


def _believed(tree: dict[str, Any]) -> dict[str, Any]:
    """A fit that came from format 1 has only its model's beliefs."""
    delta = tree["options"]["delta"]
    values = tree["value_draws"] @ tree["problem"]["task"]["start"]
    unknown = [0.0, np.inf, 2.0, "posterior", "it was never checked on held-out data"]
    estimates = {"value": asdict(posterior_value(values[0], delta)), "baseline_value": None, "improvement": None}
    if tree["baseline"] is not None:
        estimates["baseline_value"] = asdict(posterior_value(values[1], delta))
        estimates["improvement"] = asdict(posterior_gain(values[0], values[1], delta, tree["guaranteed_gain"]))
    return {"estimates": estimates, "held_out": [unknown] * 3}


def _features(tree: dict[str, Any]) -> dict[str, Any]:
    steps = tree["steps"]
    study = tree["study"]
    task = tree["task"]
    n = len(steps["state"])
    # A step whose outcome a horizon hid is one of those that all ended there.
    last = (steps["step"] == (task["horizon"] or 0) - 1) & (not steps["known"].all())
    log = _NOT_LOGGED | {name: steps[name] for name in ("state", "action", "reward", "episode")}
    log |= {
        "states": None,
        "actions": task["actions"],
        "state_columns": [column[0] for column in tree["frame"]],
        "action_column": "action",
        "features": tree["frame"],
        "next_state": np.where(steps["ended"] | ~steps["known"], -1, steps["next_state"]),
        "terminated": steps["ended"] | last,
        "propensity": None if np.isnan(steps["propensity"]).all() else steps["propensity"],
        "count": None,
        "reduced": False,
        "spread": None,
    }
    baseline = None
    if tree["baseline"] is not None:
        policy, description, fixed = tree["baseline"]
        logged = isinstance(policy, str)
        baseline = [study["logger"] if logged else policy, "given" if fixed else "fit", description]
        baseline[1] = "logged" if baseline[0] is None else baseline[1]
    learned = tree | tree["learned"] | tree["results"] | {"values": steps["prior"], "copies": None}
    learned["epsilon"] = learned["slip"]
    learned["policy"] = learned["policy"] | _NOT_LEARNED
    if prior := learned["prior"]:
        prior |= {"solved": prior["solved"] and prior["solved"] | _NOT_LEARNED}
        learned["prior"] = prior | {"moments": prior["model"] and prior["model"][:2], "surface": None, "record": None}
    return {
        "space": "features",
        "log": log,
        "fitted": study["fitted"] if study["fitted"] < n else None,
        "resolved": {"task": task, "logger": study["logger"]},
        "learned": learned,
        "baseline": baseline,
        "safe": None,
        "checks": [],
        "warnings": [_NEVER_SAMPLED] if prior and prior["model"] else [],
        "transitions": n,
        "log_summary": study["description"],
        "guaranteed_gain": tree["results"]["guaranteed_gain"],
    }
