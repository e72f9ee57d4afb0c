"""What a saved fit holds: its log, its state space, what was learned, and every result that was computed from them."""

from dataclasses import asdict, astuple
from typing import Any

import numpy as np
import pandas as pd

from pbppl.assessment.assessment import Assessment
from pbppl.assessment.estimates import StudentT
from pbppl.assessment.fold_fits import FoldFit, FoldFits
from pbppl.assessment.held_out import HeldOut
from pbppl.core.labels import Labels, plain
from pbppl.data import Log
from pbppl.data.column import objects
from pbppl.data.features import is_category
from pbppl.data.origin import Origin
from pbppl.data.task import Task, task_fields
from pbppl.study.answers import Baseline, Check, Estimate, Guarantee, Improvement, SafeChoice, Targeting
from pbppl.study.budget import Budget, Prices
from pbppl.study.options import Options
from pbppl.study.order import Cut, Ordering
from pbppl.study.space import Space
from pbppl.study.study import Study

#: The attributes of each object that are stored under their own names.
_LOG = (
    *("action_column", "state", "action", "next_state", "reward", "terminated", "episode", "count", "reduced"),
    *("spread", "propensity", "cluster", "time", "missed", "selection_bias", "only_dropouts"),
    *("outcome_column", "is_loss", "weight", "flags", "next_flags", "patterns"),
)
_OPTIONS = ("delta", "seed", "holdout", "split", "safe", "lam", "caution", "draws")
_RESULTS = ("transitions", "log_summary", "guaranteed_gain", "budget_curve")
_ESTIMATES = {"value": Estimate, "baseline_value": Estimate, "improvement": Improvement, "use": Estimate}


def to_tree(assessment: Assessment) -> dict[str, Any]:
    """All that a fit would compute on demand is computed now, since its prior can't be saved."""
    space = assessment.space
    study = space.study
    held_out = assessment.held_out
    budget = assessment.options.budget
    targeting = assessment.targeting
    fold_fits = vars(assessment).get("fold_fits")
    estimates = {name: getattr(assessment, name) for name in _ESTIMATES}
    return {name: getattr(assessment, name) for name in _RESULTS} | {
        "space": space.name,
        "log": _log_tree(study.log),
        "fitted": study.cut and study.first_judged,
        "shuffled": study.ordering.shuffled,
        "resolved": space.tree(assessment.learned),
        "options": {name: getattr(assessment.options, name) for name in _OPTIONS},
        "learned": assessment.learned.tree(),
        "baseline": assessment.baseline and astuple(assessment.baseline),
        "rivals": assessment.rivals,
        "safe": assessment.safe and astuple(assessment.safe),
        "budget": budget and [budget.limit, list(budget.uses.items()), assessment.learned.prices, assessment.proposed],
        "targeting": targeting and [asdict(targeting.gain), targeting.action],
        "fold_fits": fold_fits and [_policies(fold_fits.dealt), fold_fits.reason, _policies(fold_fits.forward)],
        "held_out": [estimate and astuple(estimate) for estimate in held_out[:3]],
        "estimates": {name: estimate and asdict(estimate) for name, estimate in estimates.items()},
        "guarantee": asdict(assessment.guarantee),
        "checks": [astuple(check) for check in assessment.checks],
        "warnings": assessment.log_warnings,
        "provenance": list(assessment.provenance.items()),
    }


def without_rows(assessment: Assessment) -> dict[str, Any]:
    """The same results, beside a log that is made up. Of any baseline only the description is left."""
    learned = assessment.learned.own("without_rows")
    tree = to_tree(assessment)
    return tree | {
        "log": _log_tree(learned.study.log),
        "fitted": None,
        "resolved": tree["resolved"] | {"logger": None},
        "learned": learned.tree(),
        "baseline": tree["baseline"] and (None, *tree["baseline"][1:]),
        "safe": tree["safe"] and (None, *tree["safe"][1:]),
        "budget": tree["budget"] and [*tree["budget"][:3], learned.proposed],
        "fold_fits": None,
    }


def from_tree(tree: dict[str, Any], kind: type[Space]) -> Assessment:
    """The fit, in the state space that its tree names."""
    budget = tree["budget"] and Budget(tree["budget"][0], {plain(action): use for action, use in tree["budget"][1]})
    options = Options(**tree["options"], budget=budget)
    log = _log(tree["log"])
    cut = None
    if tree["fitted"]:
        earlier, later = np.split(np.arange(len(log.state)), [tree["fitted"]])
        cut = Cut(log.take(earlier), log.take(later), len(later) / len(earlier))
    ordering = Ordering(log, tree["shuffled"], options.seed, ())
    space = kind.from_tree(Study(Task(**task_fields(tree["resolved"]["task"])), None, ordering, cut), tree["resolved"])
    baseline = tree["baseline"] and Baseline(*tree["baseline"])
    safe = tree["safe"] and SafeChoice(*tree["safe"])
    learned = space.restored(tree["learned"], options, baseline=baseline, safe=safe)
    if budget is not None:
        vars(learned).update(prices=Prices(*tree["budget"][2]), proposed=tree["budget"][3])
    assessment = Assessment(space, options, learned.proposed, learned, baseline, tree["rivals"])
    value, gain, baseline_value = (each and StudentT.restored(each) for each in tree["held_out"])
    vars(assessment).update(
        {name: tree[name] for name in _RESULTS},
        learned=learned,
        safe=safe,
        held_out=HeldOut(value, gain, baseline_value),
        guarantee=Guarantee(**_with_tuples(tree["guarantee"])),
        checks=tuple(Check(*check) for check in tree["checks"]),
        log_warnings=tuple(tree["warnings"]),
        provenance=dict(tree["provenance"]),
        targeting=tree["targeting"]
        and Targeting(Improvement(**_with_tuples(tree["targeting"][0])), plain(tree["targeting"][1])),
    )
    for name, saved in tree["estimates"].items():
        vars(assessment)[name] = saved and _ESTIMATES[name](**_with_tuples(saved))
    if tree["fold_fits"] is not None:
        dealt, reason, forward = tree["fold_fits"]
        vars(assessment).update(
            fold_fits=FoldFits(list(map(FoldFit, dealt)), reason, forward and list(map(FoldFit, forward)))
        )
    return assessment


def _policies(fits: list[FoldFit] | None) -> list[Any] | None:
    return None if fits is None else [fit.policy for fit in fits]


def _with_tuples(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: tuple(value) if isinstance(value, list) else value for name, value in fields.items()}


def _log_tree(log: Log) -> dict[str, Any]:
    log = log.pruned().with_unseen()
    frames = {"features": log.features, "adjust": log.adjust}
    return {
        **{name: getattr(log, name) for name in (*_LOG, "actions", "state_columns")},
        **{
            name: None if frame is None else [_column_tree(frame[each]) for each in frame]
            for name, frame in frames.items()
        },
        "eligible": list(log.eligible.items()),
        "states": log.states if log.features is None else None,
    }


def _log(tree: dict[str, Any]) -> Log:
    features, adjust = (tree[name] and pd.DataFrame(dict(map(_column, tree[name]))) for name in ("features", "adjust"))
    log = Log(
        states=Labels.of(tree["states"]) if features is None else Labels(features.index),
        actions=Labels.of(tree["actions"]),
        origins=(Origin("the saved log", "index", np.arange(len(tree["state"]))),),
        state_columns=tuple(tree["state_columns"]),
        features=features,
        adjust=adjust,
        eligible={plain(action): name for action, name in tree["eligible"]},
        clusters=Labels(() if tree["cluster"] is None else range(tree["cluster"].max() + 1)),
        **{name: tree[name] for name in _LOG},
    )
    return log if log.reward is None else log._parted()


def _column_tree(column: pd.Series) -> list[Any]:
    if is_category(column):
        return [column.name, column.cat.codes.to_numpy(), Labels.of(column.cat.categories)]
    return [column.name, column.to_numpy(), None]


def _column(tree: list[Any]) -> tuple[str, Any]:
    name, values, categories = tree
    if categories is None:
        return name, values
    return name, pd.Categorical.from_codes(values, pd.Index(objects(Labels.of(categories)), dtype=object))
