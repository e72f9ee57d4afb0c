"""What a saved fit on features holds: the policy as arrays, and what its prior said at the logged rows."""

from dataclasses import astuple
from typing import Any

import numpy as np

from pbppl.bounds.evidence import Score
from pbppl.core.labels import Labels
from pbppl.data.task import Task
from pbppl.features.beliefs import FeatureBeliefs
from pbppl.features.encoding import Category, Encoding, Number
from pbppl.features.kernel import Basis, Kernel
from pbppl.features.learning import FittedQ
from pbppl.features.models.record import ModelRecord
from pbppl.features.moments import Moments
from pbppl.features.policy import Policy
from pbppl.features.priors import PriorValues
from pbppl.features.surface import Design, Surface
from pbppl.features.trust import Posterior


def _pick(source: Any, names: tuple[str, ...]) -> dict[str, Any]:
    return {name: getattr(source, name) for name in names}


def beliefs_tree(beliefs: FeatureBeliefs) -> dict[str, Any]:
    plan = beliefs.plan
    return _pick(plan, ("targets", "epsilon", "settled")) | {
        "values": beliefs.steps.prior,
        "copies": beliefs.copies,
        "prior": beliefs.prior and _prior_tree(beliefs.prior),
        "policy": _policy_tree(plan.policy),
        "score": astuple(plan.score),
        "curve": [[lam, *astuple(score)] for lam, score in plan.curve.items()],
        "choices": beliefs.choices,
        "relevance": beliefs.shares,
        "warnings": beliefs.fitting_warnings,
    }


def plan_from(tree: dict[str, Any]) -> FittedQ:
    """The plan that `beliefs_tree` saved."""
    curve = {lam: Score(*score) for lam, *score in tree["curve"]}
    policy = _policy(tree["policy"])
    return FittedQ(
        policy, tree["targets"], tree["epsilon"], tree["settled"], Score(*tree["score"]), curve, tuple(tree["warnings"])
    )


def _prior_tree(prior: PriorValues) -> dict[str, Any]:
    solved = prior.solved
    return _pick(prior, ("name", "function_name", "moments")) | {
        "solved": _policy_tree(solved) if isinstance(solved, Policy) else None,
        "surface": _surface_tree(solved) if isinstance(solved, Surface) else None,
        "record": prior.record and prior.record.tree(),
    }


def prior_from(tree: dict[str, Any], task: Task) -> PriorValues:
    solved = _surface(tree["surface"]) if tree["surface"] else tree["solved"] and _policy(tree["solved"])
    moments = tree["moments"] and Moments(*tree["moments"])
    record = tree["record"] and ModelRecord.from_tree(tree["record"])
    return PriorValues(task, tree["name"], solved, None, tree["function_name"], moments, model=record)


def _surface_tree(surface: Surface) -> dict[str, Any]:
    return _pick(surface, ("weights", "offset")) | {
        "columns": [vars(column) for column in surface.encoding.columns],
        "designs": [[basis.centres, basis.scale, basis.amplitude, linear] for basis, linear in surface.designs],
    }


def _surface(tree: dict[str, Any]) -> Surface:
    designs = tuple(Design(Basis(*basis), linear) for *basis, linear in tree["designs"])
    return Surface(_encoding(tree["columns"]), designs, tuple(tree["weights"]), tree["offset"])


def _encoding(columns: list[Any]) -> Encoding:
    return Encoding(
        tuple(
            Category(**column | {"levels": Labels.of(column["levels"])}) if "levels" in column else Number(**column)
            for column in columns
        )
    )


def _policy_tree(policy: Policy) -> dict[str, Any]:
    kernel = policy.kernel
    return _pick(policy, ("covariances", "caution", "reach")) | {
        "columns": [vars(column) for column in policy.encoding.columns],
        "bases": [[basis.centres, basis.scale, basis.amplitude] for basis in (kernel.shared, kernel.own)],
        "actions": [kernel.places, kernel.likeness],
        "posteriors": [np.array(each) for each in zip(*policy.posteriors, strict=True)],
    }


def _policy(tree: dict[str, Any]) -> Policy:
    shared, own = (Basis(*basis) for basis in tree["bases"])
    posteriors = [Posterior(*each) for each in zip(*tree["posteriors"], strict=True)]
    kernel = Kernel(shared, own, *tree["actions"])
    encoding = _encoding(tree["columns"])
    return Policy(encoding, kernel, posteriors, tree["covariances"], tree["caution"], tree["reach"])
