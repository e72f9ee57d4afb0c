"""What a saved fit on a table of states holds: the problem as resolved, the posterior, and every costly belief."""

from dataclasses import astuple
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from pbppl.bounds.evidence import Score
from pbppl.data import Log
from pbppl.data.task import Task, task_fields, task_tree
from pbppl.tabular.beliefs import TableBeliefs, worst_pairs
from pbppl.tabular.learning import Plan
from pbppl.tabular.planning.linear import SMALL
from pbppl.tabular.posterior import (
    Belief,
    Cells,
    DirichletMixture,
    Ensemble,
    Posterior,
    QValues,
    Sampling,
    Tempering,
    Transitions,
    WithRewards,
)
from pbppl.tabular.posterior.values import Targets
from pbppl.tabular.problem import Layout, Problem, Rewards
from pbppl.tabular.problem.pooling import Observed, Pool

#: The attributes of each object that are stored under their own names.
_PROBLEM = "visits start_source"
_REWARDS = "by values ended unseen se dof shared final"
_Q_VALUES = "pair_trust weights centre spread slope factor moving known_gain"
_WITH_REWARDS = "on_moves centre variance on_pool on_prior declared reward_trust"
_BY_SITE = ("latents", "stats", "plates", "prior_latents")
_RESULTS = "draws prior_name bound_name lam_option value_draws mean_values prior_replicates"


def _pick(source: Any, names: str) -> dict[str, Any]:
    return {name: source[name] if isinstance(source, dict) else getattr(source, name) for name in names.split()}


def beliefs_tree(beliefs: TableBeliefs) -> dict[str, Any]:
    posterior = beliefs.posterior
    sampling = posterior.sampling
    # Solving every draw of a large problem is slow, and the saved posterior can do that later.
    small = len(beliefs.problem.layout.states) <= SMALL
    return _pick(beliefs, _RESULTS) | {
        "belief": _BELIEFS[list(posterior.belief.trusts)[-1]][0](posterior.belief),
        "terms": [posterior.log_likelihood, posterior.kl, posterior.kl_se],
        "sampling": sampling
        and _pick(sampling, "engine chains") | {name: list(getattr(sampling, name).items()) for name in _BY_SITE},
        "log_prior": list(beliefs.log_prior.items()),
        "misfits": beliefs.misfits,
        "pairs": beliefs.plan.pairs,
        "score": astuple(beliefs.plan.score),
        "curve": [[lam, *astuple(score)] for lam, score in beliefs.known_curve.items()],
        "prior_draws": [[name, dims, draws] for name, (dims, draws) in beliefs.prior_draws.items()],
        "warnings": beliefs.plan.warnings,
        "p_best": beliefs.p_best if small else vars(beliefs).get("p_best"),
    }


def plan_from(tree: dict[str, Any], problem: Problem) -> Plan:
    """The plan that `beliefs_tree` saved."""
    sampling = None
    if tree["sampling"] is not None:
        by_site: dict[str, Any] = {name: dict(tree["sampling"][name]) for name in _BY_SITE}
        sampling = Sampling(draws=tree["draws"], warnings=(), **_pick(tree["sampling"], "engine chains"), **by_site)
    belief = _BELIEFS[tree["belief"]["kind"]][1](tree["belief"], problem)
    log_likelihood, kl, kl_se = tree["terms"]
    posterior = Posterior(belief, log_likelihood, kl, kl_se, sampling)
    curve = {lam: Score(*score) for lam, *score in tree["curve"]}
    return Plan(None, posterior, tree["pairs"], Score(*tree["score"]), curve, tuple(tree["warnings"]))


def results_from(tree: dict[str, Any], posterior: Posterior) -> dict[str, Any]:
    """The costly members that it saved, by name."""
    results = _pick(tree, _RESULTS) | {
        "prior_draws": {name: (dims, draws) for name, dims, draws in tree["prior_draws"]},
        "log_prior": dict(tree["log_prior"]),
        "misfits": _fitted_misfits(posterior) if tree["misfits"] is None else list(map(tuple, tree["misfits"])),
    }
    return results if tree["p_best"] is None else results | {"p_best": tree["p_best"]}


def _fitted_misfits(posterior: Posterior) -> list[tuple[int, str]]:
    """For a file that kept a prior's targets only at the posterior of its latent sites."""
    whose = "in the fitted prior" if posterior.sampling and posterior.sampling.latents else "in the prior"
    worst = worst_pairs(posterior.belief, posterior.belief.trust)
    return [(pair, whose.join(miss.rsplit("in the prior", 1))) for pair, miss in worst]


def problem_tree(problem: Problem) -> dict[str, Any]:
    counts = problem.counts.tocoo()
    return _pick(problem, _PROBLEM) | {
        "task": task_tree(problem.task),
        "counts": [counts.data, counts.row, counts.col],
        "rewards": _rewards_tree(problem.rewards),
    }


def _rewards_tree(rewards: Rewards) -> dict[str, Any]:
    pool = rewards.pool if rewards.by == "pair" else None
    return _pick(rewards, f"bounds {_REWARDS}") | {"pool": pool and [list(pool.observed), pool.variances]}


def _rewards(tree: dict[str, Any], layout: Layout) -> Rewards:
    pool = None
    if tree["pool"] is not None:
        observed, variances = tree["pool"]
        pool = Pool(layout, Observed(*observed))
        vars(pool).update(variances=variances)
    return Rewards(layout, bounds=tuple(tree["bounds"]), pool=pool, **_pick(tree, _REWARDS))


def problem_from(tree: dict[str, Any], log: Log) -> Problem:
    layout = Layout.of_log(Task(**task_fields(tree["task"])), log)
    count, group, slot = tree["counts"]
    return Problem(
        layout=layout,
        counts=csr_array((count, (group, slot)), shape=(layout.n_groups, layout.width + 1)),
        rewards=_rewards(tree["rewards"], layout),
        unpooled=0,
        fixed_sizes=log.fixed_sizes,
        warnings=(),
        **_pick(tree, _PROBLEM),
    )


def _transitions_tree(belief: Any) -> dict[str, Any]:
    members = belief.members if isinstance(belief, Ensemble) else [belief]
    return {
        "kind": "T",
        "cells": [belief.cells.group, belief.cells.slot],
        "tempering": list(members[0].tempering),
        "pair_trust": belief.pair_trust if isinstance(belief, Ensemble) else None,
        "declared": members[0].declared,
        **{name: np.stack([getattr(member, name) for member in members]) for name in ("alpha", "flat", "weights")},
    }


def _transitions(tree: dict[str, Any], problem: Problem) -> Transitions:
    cells = Cells(problem, *tree["cells"])
    tempering = Tempering(*tree["tempering"])
    each = zip(tree["alpha"], tree["flat"], tree["weights"], strict=True)
    members = [
        DirichletMixture(cells, alpha, flat, tempering, weights, tree["declared"]) for alpha, flat, weights in each
    ]
    return members[0] if tree["pair_trust"] is None else Ensemble(members, tree["pair_trust"])


def _with_rewards_tree(belief: Any) -> dict[str, Any]:
    return {"kind": "R", "moves": _transitions_tree(belief.moves), **_pick(belief, _WITH_REWARDS)}


def _with_rewards(tree: dict[str, Any], problem: Problem) -> Belief:
    return WithRewards(_transitions(tree["moves"], problem), **_pick(tree, _WITH_REWARDS))


def _q_values_tree(belief: Any) -> dict[str, Any]:
    return {"kind": "Q", "targets": list(belief.targets), **_pick(belief, _Q_VALUES)}


def _q_values(tree: dict[str, Any], problem: Problem) -> Belief:
    return QValues(problem, Targets(*tree["targets"]), **_pick(tree, _Q_VALUES))


#: How the belief about each site is written, and read.
_BELIEFS = {
    "T": (_transitions_tree, _transitions),
    "Q": (_q_values_tree, _q_values),
    "R": (_with_rewards_tree, _with_rewards),
}
