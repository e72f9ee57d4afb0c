"""What a saved fit on features holds: the policy as arrays, and what its prior said at the logged rows."""

from dataclasses import astuple, replace
from typing import Any

import numpy as np

from pbppl.bounds.evidence import Score
from pbppl.core.arrays import Floats
from pbppl.core.labels import Labels
from pbppl.features.beliefs import FeatureBeliefs
from pbppl.features.boosting import Boosted
from pbppl.features.encoding import Category, Encoding, Number
from pbppl.features.flags import Flags
from pbppl.features.habits import Habits
from pbppl.features.kernel import Basis, Kernel
from pbppl.features.learning import FittedQ
from pbppl.features.models.record import ModelRecord
from pbppl.features.moments import Moments
from pbppl.features.policy import Policy
from pbppl.features.priors import PriorValues
from pbppl.features.rivals import Rivals
from pbppl.features.steps import FeatureSteps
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
        "priced": beliefs.options.budget and [[_posteriors_tree(each), each.cost] for each in beliefs.priced],
    }


def priced_from(tree: dict[str, Any], policy: Policy) -> dict[str, Any]:
    return {"priced": [replace(policy, posteriors=_posteriors(saved), cost=cost) for saved, cost in tree["priced"]]}


def plan_from(tree: dict[str, Any], steps: FeatureSteps) -> FittedQ:
    """The plan that `beliefs_tree` saved."""
    curve = {lam: Score(*score) for lam, *score in tree["curve"]}
    policy = _policy(tree["policy"], steps.cost)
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


def prior_from(tree: dict[str, Any], steps: FeatureSteps) -> PriorValues:
    solved = _surface(tree["surface"]) if tree["surface"] else tree["solved"] and _policy(tree["solved"], steps.cost)
    moments = tree["moments"] and Moments(*tree["moments"])
    record = tree["record"] and ModelRecord.from_tree(tree["record"])
    return PriorValues(
        steps.task, tree["name"], solved, None, tree["function_name"], moments, model=record, flags=steps.flags.added
    )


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
    habits = policy.habits
    rivals = policy.rivals
    return _pick(policy, ("covariances", "caution", "reach", "flags", "stay")) | {
        "columns": [vars(column) for column in policy.encoding.columns],
        "bases": [[basis.centres, basis.scale, basis.amplitude] for basis in (kernel.shared, kernel.own)],
        "actions": [kernel.places, kernel.likeness],
        "posteriors": _posteriors_tree(policy),
        "habits": habits
        and vars(habits) | {"trees": habits.trees.texts, "gaps": [[a, gap.texts] for a, gap in habits.gaps]},
        "rivals": rivals
        and vars(rivals) | {"rewards": rivals.rewards.texts, "effects": [each.texts for each in rivals.effects]},
    }


def _posteriors_tree(policy: Policy) -> list[Floats]:
    return [np.array(each) for each in zip(*policy.posteriors, strict=True)]


def _posteriors(tree: list[Floats]) -> list[Posterior]:
    return [Posterior(*each) for each in zip(*tree, strict=True)]


def _policy(tree: dict[str, Any], cost: Floats) -> Policy:
    shared, own = (Basis(*basis) for basis in tree["bases"])
    added, of_action = tree["flags"]
    if habits := tree["habits"]:
        gaps = [(action, Boosted(texts)) for action, texts in habits["gaps"]]
        habits = Habits(**habits | {"trees": Boosted(habits["trees"]), "gaps": gaps})
    if rivals := tree["rivals"]:
        effects = list(map(Boosted, rivals["effects"]))
        rivals = Rivals(**rivals | {"rewards": Boosted(rivals["rewards"]), "effects": effects})
    return Policy(
        encoding=_encoding(tree["columns"]),
        kernel=Kernel(shared, own, *tree["actions"]),
        posteriors=_posteriors(tree["posteriors"]),
        cost=cost,
        flags=Flags(tuple(added), tuple(map(tuple, of_action))),
        habits=habits,
        rivals=rivals,
        **{name: tree[name] for name in ("covariances", "caution", "reach", "stay")},
    )
