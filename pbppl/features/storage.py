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
from pbppl.features.latent import Model
from pbppl.features.learning import FittedQ
from pbppl.features.policy import Policy
from pbppl.features.priors import PriorValues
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
    model = prior.model
    return _pick(prior, ("name", "function_name")) | {
        "solved": prior.solved and _policy_tree(prior.solved),
        "model": model and [model.seed, model.mixing, list(model.latents.items())],
    }


def prior_from(tree: dict[str, Any], task: Task) -> PriorValues:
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
