"""What a saved fit holds: the problem as resolved, the posterior, and every costly result."""

from dataclasses import astuple
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from pbppl.assessment.assessment import Assessment, worst_pairs
from pbppl.assessment.estimates import StudentT
from pbppl.assessment.held_out import FoldFits, HeldOut
from pbppl.core.labels import Labels
from pbppl.data import Log
from pbppl.data.origin import Origin
from pbppl.data.split import Ordering
from pbppl.data.task import Task
from pbppl.study.options import Options
from pbppl.tabular.bounds import Score
from pbppl.tabular.guarantees import Guarantee
from pbppl.tabular.guarantees.checks import Check
from pbppl.tabular.guarantees.ladder import Climb
from pbppl.tabular.learning import Learned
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
from pbppl.tabular.problem.policies import Baseline
from pbppl.tabular.problem.pooling import Observed, Pool
from pbppl.tabular.problem.study import Study

#: The attributes of each object that are stored under their own names.
_TASK = "gamma horizon states actions reward start terminal allowed successors tied reward_range return_range"
_LOG = "action_column state action next_state reward terminated episode count reduced spread propensity"
_PROBLEM = "visits start_source"
_REWARDS = "by values ended unseen se dof shared final"
_Q_VALUES = "pair_trust weights centre spread slope factor moving known_gain"
_WITH_REWARDS = "on_moves centre variance on_pool on_prior declared reward_trust"
_GUARANTEE = "lower delta method vacuous reason per_state needed"
_BY_SITE = ("latents", "stats", "plates", "prior_latents")
_OPTIONS = "delta seed holdout split safe"
_RESULTS = (
    "rivals draws prior_name bound_name lam_option log_summary transitions guaranteed_gain needed_for_gain "
    "value_draws mean_values prior_replicates"
)


def _pick(source: Any, names: str) -> dict[str, Any]:
    return {name: source[name] if isinstance(source, dict) else getattr(source, name) for name in names.split()}


def to_tree(assessment: Assessment) -> dict[str, Any]:
    """All that a fit would compute on demand is computed now, since its prior can't be saved."""
    posterior = assessment.posterior
    sampling = posterior.sampling
    # Solving every draw of a large problem is slow, and the saved posterior can do that later.
    small = len(assessment.problem.layout.states) <= SMALL
    return _pick(assessment, _RESULTS) | {
        "options": _pick(assessment.options, _OPTIONS),
        "problem": _problem_tree(assessment.problem),
        "log": _log_tree(assessment.study.fitted_log),
        "climb": assessment.climb and [astuple(assessment.climb), _log_tree(assessment.deciding_log)],
        "belief": _BELIEFS[list(posterior.belief.trusts)[-1]][0](posterior.belief),
        "terms": [posterior.log_likelihood, posterior.kl, posterior.kl_se],
        "sampling": sampling
        and _pick(sampling, "engine chains") | {name: list(getattr(sampling, name).items()) for name in _BY_SITE},
        "log_prior": list(assessment.log_prior.items()),
        "misfits": assessment.misfits,
        "pairs": assessment.learned.pairs,
        "score": astuple(assessment.learned.score),
        "curve": [[lam, *astuple(score)] for lam, score in assessment.known_curve.items()],
        "prior_draws": [[name, dims, draws] for name, (dims, draws) in assessment.prior_draws.items()],
        "baseline": assessment.baseline and astuple(assessment.baseline),
        "guarantee": _pick(assessment.guarantee, f"assumptions {_GUARANTEE}"),
        "held_out": assessment.held_out and [estimate and astuple(estimate) for estimate in assessment.held_out],
        "fold_fits": vars(assessment).get("fold_fits"),
        "checks": [astuple(check) for check in assessment.checks],
        "provenance": list(assessment.provenance.items()),
        "warnings": assessment.fitting_warnings,
        "p_best": assessment.p_best if small else vars(assessment).get("p_best"),
    }


def from_tree(tree: dict[str, Any]) -> Assessment:
    log = _log(tree["log"])
    problem = _problem(tree["problem"], log)
    options = Options(**_pick(tree["options"], _OPTIONS))
    sampling = None
    if tree["sampling"] is not None:
        by_site: dict[str, Any] = {name: dict(tree["sampling"][name]) for name in _BY_SITE}
        sampling = Sampling(draws=tree["draws"], warnings=(), **_pick(tree["sampling"], "engine chains"), **by_site)
    belief = _BELIEFS[tree["belief"]["kind"]][1](tree["belief"], problem)
    log_likelihood, kl, kl_se = tree["terms"]
    posterior = Posterior(belief, log_likelihood, kl, kl_se, sampling)
    curve = {lam: Score(*score) for lam, *score in tree["curve"]}
    assessment = Assessment(
        study=Study(problem.task, log, problem, problem, Ordering(log, False, options.seed, ())),
        model=None,
        options=options,
        learned=Learned(None, posterior, tree["pairs"], Score(*tree["score"]), curve, ()),
        baseline=tree["baseline"] and Baseline(*tree["baseline"]),
    )
    guarantee = tree["guarantee"]
    vars(assessment).update(
        _pick(tree, _RESULTS),
        prior_draws={name: (dims, draws) for name, dims, draws in tree["prior_draws"]},
        guarantee=Guarantee(**_pick(guarantee, _GUARANTEE), assumptions=tuple(guarantee["assumptions"])),
        held_out=tree["held_out"] and HeldOut(*(each and StudentT.restored(each) for each in tree["held_out"])),
        checks=tuple(Check(*check) for check in tree["checks"]),
        log_prior=dict(tree["log_prior"]),
        misfits=_fitted_misfits(posterior) if tree["misfits"] is None else list(map(tuple, tree["misfits"])),
        provenance=dict(tree["provenance"]),
        fitting_warnings=tuple(tree["warnings"]),
    )
    if tree["climb"] is not None:
        climb, deciding_log = tree["climb"]
        vars(assessment).update(climb=Climb(*climb), deciding_log=_log(deciding_log))
    if tree["fold_fits"] is not None:
        vars(assessment).update(fold_fits=FoldFits(*tree["fold_fits"]))
    if tree["p_best"] is not None:
        vars(assessment).update(p_best=tree["p_best"])
    return assessment


def _fitted_misfits(posterior: Posterior) -> list[tuple[int, str]]:
    """Format 1 kept a prior's targets only at the posterior of its latent sites."""
    whose = "in the fitted prior" if posterior.sampling and posterior.sampling.latents else "in the prior"
    worst = worst_pairs(posterior.belief, posterior.belief.trust)
    return [(pair, whose.join(miss.rsplit("in the prior", 1))) for pair, miss in worst]


def _log_tree(log: Log) -> dict[str, Any]:
    return _pick(log.pruned(), f"states actions state_columns {_LOG}")


def _log(tree: dict[str, Any]) -> Log:
    return Log(
        states=Labels.of(tree["states"]),
        actions=Labels.of(tree["actions"]),
        origins=(Origin("the saved log", "index", np.arange(len(tree["state"]))),),
        state_columns=tuple(tree["state_columns"]),
        **_pick(tree, _LOG),
    )


def _problem_tree(problem: Problem) -> dict[str, Any]:
    counts = problem.counts.tocoo()
    return _pick(problem, _PROBLEM) | {
        "task": _pick(problem.task, _TASK),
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


def _problem(tree: dict[str, Any], log: Log) -> Problem:
    layout = Layout.of(Task(**_pick(tree["task"], _TASK)), log.state_columns)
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
