"""What a saved fit on measurements holds: the steps, the policy as arrays, and every costly result."""

from dataclasses import astuple
from typing import Any

import numpy as np
import pandas as pd

from pbppl.assessment.estimates import StudentT
from pbppl.assessment.held_out import HeldOut
from pbppl.core.labels import Labels
from pbppl.data.column import objects
from pbppl.data.features import is_category
from pbppl.data.task import Task
from pbppl.features.assessment import Assessment, Baseline
from pbppl.features.encoding import Category, Encoding, Number
from pbppl.features.kernel import Basis, Kernel
from pbppl.features.latent import Model
from pbppl.features.learning import Learned
from pbppl.features.policy import Policy
from pbppl.features.priors import PriorValues
from pbppl.features.steps import PER_STEP, Steps
from pbppl.features.study import TASK_FIELDS, Study
from pbppl.features.trust import Posterior
from pbppl.study.options import Options
from pbppl.tabular.bounds import Score
from pbppl.tabular.guarantees import Guarantee

SPACE = "measurements"
_OPTIONS = ("lam", "caution", "delta", "draws", "seed", "holdout", "split")
_RESULTS = ("choices", "fold_choices", "guaranteed_gain", "relevance")
_GUARANTEE = ("lower", "delta", "method", "assumptions", "vacuous", "reason")


def _pick(source: Any, names: tuple[str, ...]) -> dict[str, Any]:
    return {name: getattr(source, name) for name in names}


def to_tree(assessment: Assessment) -> dict[str, Any]:
    """All that needs the prior's function is computed now, since that can't be saved."""
    study = assessment.study
    learned = assessment.learned
    return {
        "space": SPACE,
        "task": _pick(study.steps.task, TASK_FIELDS),
        "frame": [_column_tree(column) for _, column in study.steps.frame.items()],
        "steps": _pick(study.steps, (*PER_STEP, "prior")),
        "study": _pick(study, ("fitted", "logger", "description")),
        "options": _pick(assessment.options, _OPTIONS),
        "prior": assessment.prior and _prior_tree(assessment.prior),
        "policy": _policy_tree(learned.policy),
        "learned": _pick(learned, ("targets", "slip", "settled")),
        "score": astuple(learned.score),
        "curve": [[lam, *astuple(score)] for lam, score in learned.curve.items()],
        "baseline": assessment.baseline,
        "rivals": assessment.rivals,
        "results": _pick(assessment, _RESULTS),
        "held_out": [estimate and astuple(estimate) for estimate in assessment.held_out],
        "guarantee": _pick(assessment.guarantee, _GUARANTEE),
        "provenance": list(assessment.provenance.items()),
        "warnings": assessment.warnings,
    }


def from_tree(tree: dict[str, Any]) -> Assessment:
    task = Task(**tree["task"])
    steps = Steps(task, pd.DataFrame(dict(map(_column, tree["frame"]))), **tree["steps"])
    curve = {lam: Score(*score) for lam, *score in tree["curve"]}
    assessment = Assessment(
        study=Study(None, steps, assumptions=(), warnings=(), **tree["study"]),
        prior=tree["prior"] and _prior(tree["prior"], task),
        options=Options(**tree["options"]),
        learned=Learned(
            _policy(tree["policy"]), score=Score(*tree["score"]), curve=curve, warnings=(), **tree["learned"]
        ),
        baseline=tree["baseline"] and Baseline(*tree["baseline"]),
        rivals=tree["rivals"],
    )
    vars(assessment).update(
        {name: tree["results"][name] for name in _RESULTS},
        held_out=HeldOut(*(each and StudentT.restored(each) for each in tree["held_out"])),
        guarantee=Guarantee(**tree["guarantee"] | {"assumptions": tuple(tree["guarantee"]["assumptions"])}),
        provenance=dict(tree["provenance"]),
        warnings=tuple(tree["warnings"]),
    )
    return assessment


def _column_tree(column: pd.Series) -> list[Any]:
    if is_category(column):
        return [column.name, column.cat.codes.to_numpy(), Labels.of(column.cat.categories)]
    return [column.name, column.to_numpy(), None]


def _column(tree: list[Any]) -> tuple[str, Any]:
    name, values, categories = tree
    if categories is None:
        return name, values
    return name, pd.Categorical.from_codes(values, pd.Index(objects(Labels.of(categories)), dtype=object))


def _prior_tree(prior: PriorValues) -> dict[str, Any]:
    model = prior.model
    return _pick(prior, ("name", "function_name")) | {
        "solved": prior.solved and _policy_tree(prior.solved),
        "model": model and [model.seed, model.mixing, list(model.latents.items())],
    }


def _prior(tree: dict[str, Any], task: Task) -> PriorValues:
    model = None
    if tree["model"] is not None:
        seed, mixing, latents = tree["model"]
        model = Model(seed, mixing, dict(latents))
    solved = tree["solved"] and _policy(tree["solved"])
    return PriorValues(task, tree["name"], solved, None, tree["function_name"], model)


def _policy_tree(policy: Policy) -> dict[str, Any]:
    kernel = policy.kernel
    return _pick(policy, ("covariances", "caution", "reach")) | {
        "columns": [vars(column) for column in policy.encoding.columns],
        "bases": [[basis.centres, basis.scale, basis.amplitude] for basis in (kernel.shared, kernel.own)],
        "actions": [kernel.places, kernel.likeness],
        "posteriors": [np.array(each) for each in zip(*policy.posteriors, strict=True)],
    }


def _policy(tree: dict[str, Any]) -> Policy:
    columns = tuple(
        Category(**column | {"levels": Labels.of(column["levels"])}) if "levels" in column else Number(**column)
        for column in tree["columns"]
    )
    shared, own = (Basis(*basis) for basis in tree["bases"])
    posteriors = [Posterior(*each) for each in zip(*tree["posteriors"], strict=True)]
    kernel = Kernel(shared, own, *tree["actions"])
    return Policy(Encoding(columns), kernel, posteriors, tree["covariances"], tree["caution"], tree["reach"])
