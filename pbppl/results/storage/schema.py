"""What a saved fit holds. Every key here is part of format version 1, and later releases must go on reading it."""

from dataclasses import replace
from typing import Any

import numpy as np

from pbppl.bounds import Score
from pbppl.data import Log
from pbppl.data.origin import Origin
from pbppl.guarantees import Guarantee
from pbppl.guarantees.checks import Check
from pbppl.labels import Labels
from pbppl.planning.linear import SMALL
from pbppl.posterior import Belief, Cells, DirichletMixture, Ensemble, Posterior, QValues, Sampling, Tempering
from pbppl.posterior.values import Targets
from pbppl.problem import Problem, resolve
from pbppl.results.analysis import Analysis
from pbppl.results.record import Record
from pbppl.task import Task

_TASK = (
    "gamma",
    "states",
    "actions",
    "reward",
    "start",
    "terminal",
    "allowed",
    "successors",
    "tied",
    "reward_range",
    "return_range",
)
_LOG = ("state", "action", "next_state", "reward", "terminated", "episode", "count")
#: The first files of this version lack these.
_LOG_EXTRAS = ("state_columns", "reduced", "spread")
_VALUES = ("weights", "centre", "spread", "slope", "factor")
_GUARANTEE = ("lower", "delta", "method", "assumptions", "vacuous", "reason", "per_state")
_RECORD = ("prior", "bound", "lam", "delta", "draws", "seed", "log_summary", "transitions")


def _pick(source: Any, names: tuple[str, ...]) -> dict[str, Any]:
    return {name: source[name] if isinstance(source, dict) else getattr(source, name) for name in names}


def _score(score: Score) -> list[float]:
    return [score.empirical, score.kl, score.objective]


def to_tree(analysis: Analysis) -> dict[str, Any]:
    """All that a fit would compute on demand is computed now, since its prior can't be saved."""
    record, posterior, log = analysis.record, analysis.record.posterior, analysis.record.fitted_log.pruned()
    sampling = posterior.sampling
    return _pick(record, _RECORD) | {
        "rows": record.pairs,
        "task": _pick(record.problem.task, _TASK),
        "start_source": record.problem.start_source,
        "log": _pick(log, ("states", "actions", *_LOG, *_LOG_EXTRAS)),
        "belief": _belief_tree(posterior.belief),
        "terms": [posterior.log_likelihood, posterior.kl, posterior.kl_se],
        "sampling": sampling
        and [sampling.engine, sampling.chains, list(sampling.latents.items()), list(sampling.stats.items())],
        "score": _score(record.score),
        "curve": [[lam, *_score(score)] for lam, score in record.curve().items()],
        "prior_draws": [[name, dims, draws] for name, (dims, draws) in record.prior_draws().items()],
        "baseline": record.baseline,
        "guarantee": _pick(record.guarantee(), _GUARANTEE),
        "gain": record.gain(),
        "checks": [[check.name, check.p_value, check.warning] for check in record.checks()],
        "provenance": list(record.provenance().items()),
        "notes": record.notes,
        "values": analysis.paired,
        # Solving every draw of a large problem is slow, and the saved posterior can do that later.
        "p_best": analysis.p_best if len(record.problem.layout.states) <= SMALL else vars(analysis).get("p_best"),
    }


def from_tree(tree: dict[str, Any]) -> Analysis:
    saved = tree["log"]
    origin = Origin("the saved log", "index", np.arange(len(saved["state"])))
    log = Log(Labels.of(saved["states"]), Labels.of(saved["actions"]), **_pick(saved, _LOG), origins=(origin,))
    if "reduced" in saved:
        log = replace(
            log, state_columns=tuple(saved["state_columns"]), reduced=saved["reduced"], spread=saved["spread"]
        )
    problem = replace(resolve(Task(**_pick(tree["task"], _TASK)), log), start_source=tree["start_source"])
    sampling = None
    if tree["sampling"] is not None:
        engine, chains, latents, stats = tree["sampling"]
        sampling = Sampling(engine, chains, tree["draws"], dict(latents), dict(stats), ())
    guarantee = Guarantee(**_pick(tree["guarantee"], _GUARANTEE))
    guarantee = replace(guarantee, assumptions=tuple(guarantee.assumptions))
    curve, gain = {lam: Score(*score) for lam, *score in tree["curve"]}, tree["gain"]
    prior_draws = {name: (dims, draws) for name, dims, draws in tree["prior_draws"]}
    log_checks, (likelihood, kl, kl_se) = tuple(Check(*check) for check in tree["checks"]), tree["terms"]
    record = Record(
        **_pick(tree, _RECORD),
        pairs=tree["rows"],
        posterior=Posterior(_belief(tree["belief"], problem), likelihood, kl, kl_se, sampling),
        score=Score(*tree["score"]),
        curve=curve.copy,
        prior_draws=prior_draws.copy,
        fitted_log=log,
        baseline=tree["baseline"] and tuple(tree["baseline"]),
        guarantee=lambda: guarantee,
        gain=lambda: gain,
        checks=lambda: log_checks,
        provenance=dict(tree["provenance"]).copy,
        notes=tuple(tree["notes"]),
    )
    analysis = Analysis(record)
    analysis.paired = tree["values"]
    if tree["p_best"] is not None:
        analysis.p_best = tree["p_best"]
    return analysis


def _belief_tree(belief: Belief) -> dict[str, Any]:
    if isinstance(belief, QValues):
        return {"kind": "Q", "targets": list(belief.targets), "row_trust": belief.trust, **_pick(belief, _VALUES)}
    assert isinstance(belief, DirichletMixture | Ensemble)
    members = belief.members if isinstance(belief, Ensemble) else [belief]
    return {
        "kind": "T",
        "cells": [members[0].cells.group, members[0].cells.slot],
        "ladder": list(members[0].tempering),
        "row_trust": belief.pair_trust if isinstance(belief, Ensemble) else None,
        **{name: np.stack([getattr(member, name) for member in members]) for name in ("alpha", "flat", "weights")},
    }


def _belief(tree: dict[str, Any], problem: Problem) -> Belief:
    if tree["kind"] == "Q":
        return QValues(problem, Targets(*tree["targets"]), tree["row_trust"], **_pick(tree, _VALUES))
    cells, tempering = Cells(problem, *tree["cells"]), Tempering(*tree["ladder"])
    each = zip(tree["alpha"], tree["flat"], tree["weights"], strict=True)
    members = [DirichletMixture(cells, alpha, flat, tempering, weights) for alpha, flat, weights in each]
    return members[0] if tree["row_trust"] is None else Ensemble(members, tree["row_trust"])
