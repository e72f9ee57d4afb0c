"""What the entry points do for a log of measurements."""

from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import logsumexp

from pbppl.assessment.estimates import Estimate, Improvement
from pbppl.core.errors import PolicyError
from pbppl.data import Log
from pbppl.data.task import Task
from pbppl.features.assessment import Baseline, Judge, assess
from pbppl.features.policies import probabilities
from pbppl.features.study import Study, shared_rows
from pbppl.modelling.base import Prior
from pbppl.results.measured_fit import MeasuredFit
from pbppl.results.measurements.rules import Rules
from pbppl.study.options import Options
from pbppl.tabular.guarantees import Guarantee


def has_features(log: Any) -> bool:
    """This chooses the state space."""
    return isinstance(log, Log) and log.features is not None


def study_for(log: Log, task: Task, priors: Sequence[Prior], options: Options) -> Study:
    """The study that these priors share."""
    return Study.of(log, task, options, [other for prior in priors if (other := prior.source_log()) is not None])


def select(log: Log, task: Task, model: Prior | None, options: Options, executor: Executor | None) -> MeasuredFit:
    return MeasuredFit(assess(study_for(log, task, [model] if model else [], options), model, options, 1, executor))


def entry(study: Study, model: Prior | None, options: Options, rivals: int) -> MeasuredFit:
    return MeasuredFit(assess(study, model, options, rivals))


def row(fit: MeasuredFit) -> dict[str, float]:
    """A fit's row of a comparison's table."""
    _ = fit.value  # A worker should do the folds too.
    return {
        "objective": fit.objective,
        "trust": fit.lam,
        "kl": fit.kl,
        "predictive": float("nan"),
        "value": fit.evaluate().mean,
        "guarantee": float("nan") if fit.guarantee.lower is None else fit.guarantee.lower,
    }


def evidence_error(fit: MeasuredFit, other: MeasuredFit) -> float:
    """The standard error of the difference in their evidence, from the spread of their fits to some of the rewards."""
    each = []
    for assessment in (fit._assessment, other._assessment):
        draws = assessment.draws
        noise = assessment.learned.policy.posteriors[0].noise
        surprise = 0.5 * ((draws.targets - draws.means) / noise) ** 2 + np.log(noise)
        each.append(logsumexp(surprise, axis=0))  # Up to a constant, minus the log density had the row been left out.
    return float(np.sqrt(fit._assessment.study.fitted * np.var(each[0] - each[1])))


def task_of(study: Study) -> Task:
    return study.steps.task


def certify(log: Log, task: Task, policy: Any, options: Options) -> tuple[Guarantee, Estimate, Improvement | None]:
    """The guarantee, the value and the gain."""
    study = Study.of(log, task, options)
    for given in (policy, options.baseline):
        if isinstance(given, MeasuredFit | Rules):
            theirs = given._assessment.study
            source = None if theirs.has_holdout else theirs.source
            if how := shared_rows(log, study.steps, source, theirs.fitted_steps):
                raise PolicyError(
                    f"This fit was made from a log that overlaps this one: {how}. "
                    "Certify it on new data, or read `fit.value`."
                )
    chances = probabilities(policy, study.steps, "policy")
    baseline = Baseline.of(options.baseline, study)
    judge = Judge(study, baseline and baseline._replace(fixed=True), options)
    held_out = judge.held_out(lambda fold: chances, "doubly robust")
    gain = judge.improvement(held_out, judge.guaranteed_gain(chances, learned=False))
    return replace(judge.guarantee(chances, learned=False), warnings=study.warnings), judge.value(held_out), gain
