"""The value and the gain from steps that did not choose the policy: by cross-fitting, or for a fixed policy."""

from collections.abc import Sequence
from concurrent.futures import Executor
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from pbppl.assessment.doubly_robust import DoublyRobust, Terms
from pbppl.assessment.estimates import StudentT
from pbppl.assessment.folds import FOLDS, Folds, logger_changed
from pbppl.core.arrays import Floats, Ints, sum_by
from pbppl.core.errors import InputError
from pbppl.core.labels import percent, plural
from pbppl.core.parallel import run_folds
from pbppl.data import Log
from pbppl.modelling.base import Prior
from pbppl.modelling.precision import one_job
from pbppl.study.options import Options
from pbppl.tabular.learning import Learned, learn
from pbppl.tabular.problem.infer import align, first_records
from pbppl.tabular.problem.policies import Baseline, choosing
from pbppl.tabular.problem.study import Study

#: Fewer transitions than this check nothing.
_FEWEST = 2 * FOLDS
#: Nor does a log that never tried the pairs behind more than this share of what is estimated.
_MOST_UNTRIED = 0.5
_ROUNDING = 1e-13


class HeldOut(NamedTuple):
    """Estimates of the policy's value, and if there is a baseline, of the gain and of the baseline's value."""

    value: StudentT
    gain: StudentT | None
    baseline: StudentT | None


class FoldFits(NamedTuple):
    """The pairs that each fold's policy takes. With a `reason` that the folds can't be fitted, the whole log's.

    If the logger changed along the log, `forward` has those of the forward folds.
    """

    pairs: list[Ints]
    reason: str | None
    forward: list[Ints] | None = None


def fitted_folds(
    study: Study, model: Prior | None, options: Options, learned: Learned, executor: Executor | None = None
) -> FoldFits:
    """For each fold, the policy that all of learning gives on the other folds."""
    estimator = _on_folds(study, options.seed)
    fit = partial(_fold_policies, model=model, options=options, learned=learned, executor=executor)
    if reason := _too_thin(estimator):
        return FoldFits([learned.pairs] * FOLDS, reason)
    try:
        fits = FoldFits(fit(estimator.folds), None)
    except InputError as error:
        return FoldFits([learned.pairs] * FOLDS, f"the log can't be fitted with a tenth of it held out: {error}")
    if logger_changed(study.fitted_log, options.split):
        with suppress(InputError):  # The first third may be too little to fit. A warning then says so.
            return fits._replace(forward=fit(estimator.folds.in_time_order()))
    return fits


def _on_folds(study: Study, seed: int) -> DoublyRobust:
    return DoublyRobust(study.problem, Folds.of(study.fitted_log, study.problem.layout, seed))


def cross_fitted(study: Study, seed: int, fits: FoldFits, baseline: Baseline | None) -> HeldOut:
    """Each fold judges the policy that was fitted without it.

    A logger that returns to what was lucky carries one fold's luck into the others, so that these estimates lean high.
    Forward folds are free of that, but lean low, since their policies learn from less. So the two are taken together.
    """
    chosen = partial(choosing, n_pairs=study.problem.layout.n_pairs)
    estimator = _on_folds(study, seed)
    dealt = _estimates(estimator, study, list(map(chosen, fits.pairs)), baseline, "cross-fitted", fits.reason)
    if fits.forward is None:
        return dealt
    estimator = DoublyRobust(study.problem, estimator.folds.in_time_order())
    forward = _estimates(estimator, study, list(map(chosen, fits.forward)), baseline, "forward", _too_thin(estimator))
    return HeldOut._make(one and other and one.spanning(other) for one, other in zip(dealt, forward, strict=True))


def cross_fitted_differences(study: Study, seed: int, rivals: Sequence[FoldFits]) -> list[StudentT]:
    """The first one's value less each one's. The same steps judge both, so most of their error cancels."""
    policies = [[choosing(each, study.problem.layout.n_pairs) for each in fits.pairs] for fits in rivals]
    differences = _differences(_on_folds(study, seed), study, policies, "cross-fitted", rivals[0].reason)
    return [replace(each, reason=each.reason or fits.reason) for each, fits in zip(differences, rivals, strict=True)]


def holdout_differences(study: Study, rivals: Sequence[Floats]) -> list[StudentT]:
    """The same for policies that never saw the holdout."""
    estimator = _on_unseen(study)
    policies = [[_on_whole_log(policy, study, estimator.logged)] * FOLDS for policy in rivals]
    return _differences(estimator, study, policies, "holdout", _too_thin(estimator))


def _differences(
    estimator: DoublyRobust, study: Study, policies: list[list[Floats]], method: str, reason: str | None
) -> list[StudentT]:
    _, *terms = estimator.terms(policies)
    errors = _Errors(estimator, study.declared.start is None, float(np.abs(terms[0].values).max()), method, reason)
    gaps = [terms[0] - each for each in terms]
    return [errors.estimate(gap, gap if method == "cross-fitted" else None) for gap in gaps]


@one_job()
def _fold_policies(
    folds: Folds, model: Prior | None, options: Options, learned: Learned, executor: Executor | None
) -> list[Ints]:
    return run_folds(executor, [partial(_fold_policy, folds, k, model, options, learned) for k in range(FOLDS)])


def _fold_policy(folds: Folds, fold: int, model: Prior | None, options: Options, learned: Learned) -> Ints:
    return learn(folds.problem_without(fold, learned.posterior.problem), model, options, learned).pairs


def for_fixed_policy(study: Study, policy: Floats, baseline: Baseline | None) -> HeldOut:
    """For a policy on the fitted problem's pairs that never saw the holdout, or if there is none, the log.

    Where it or the baseline has no action, it does as the log did.
    """
    estimator = _on_unseen(study)
    if baseline is not None:
        baseline = replace(baseline, policy=_on_whole_log(baseline.policy, study, estimator.logged))
    policies = [_on_whole_log(policy, study, estimator.logged)] * FOLDS
    method = "doubly robust" if study.cut is None else "holdout"
    return _estimates(estimator, study, policies, baseline, method, _too_thin(estimator))


def _on_unseen(study: Study) -> DoublyRobust:
    log = study.ordering.log
    if study.cut is not None and log.episode is None:
        log = Log.concatenated([study.cut.earlier, study.cut.later])
    first = 0 if study.cut is None else len(study.cut.earlier.state)
    return DoublyRobust(study.whole, Folds.of(log, study.whole.layout, study.ordering.seed, first))


def _on_whole_log(policy: Floats, study: Study, logged: Floats) -> Floats:
    layout = study.whole.layout
    pair = layout.pairs_like(study.problem.layout)
    placed = np.zeros((*policy.shape[:-1], layout.n_pairs))
    placed[..., pair[pair >= 0]] = policy[..., pair >= 0]
    return np.where(layout.best(placed)[..., layout.state] > 0, placed, logged)


def _too_thin(estimator: DoublyRobust) -> str | None:
    n = int(estimator.judging.sum())
    if n < _FEWEST:
        return f"only {plural(n, 'transition')} can check the policy, and it takes {_FEWEST}"
    problem = estimator.problem
    steps = estimator.folds.judges
    paid = steps.extremes if problem.rewards.logged else problem.rewards.at(steps.pair, np.maximum(steps.slot, 0))
    could_differ = problem.rewards.logged or np.ptp(problem.rewards.bounds) > 0
    if could_differ and np.ptp(paid) == 0 and not (np.any(paid) and problem.ends):
        return "every step paid the same, which says nothing of how rare another reward is"
    return None


def _estimates(
    estimator: DoublyRobust,
    study: Study,
    policies: list[Floats],
    baseline: Baseline | None,
    method: str,
    reason: str | None,
) -> HeldOut:
    given = [[baseline.policy] * FOLDS] if baseline and baseline.source != "logged" else []
    logged, ours, *others = estimator.terms([policies, *given])
    errors = _Errors(
        estimator, study.declared.start is None, float(np.abs([ours.values, logged.values]).max()), method, reason
    )
    # The folds' policies were learned from each other's steps, which can double the variance of what the choice adds.
    choice = ours - logged if method == "cross-fitted" else None
    if baseline is None:
        return HeldOut(errors.estimate(ours, choice), None, None)
    theirs = others[0] if others else logged
    gain = ours - theirs
    return HeldOut(errors.estimate(ours, choice), errors.estimate(gain, choice and gain), errors.estimate(theirs))


@dataclass(frozen=True)
class _Errors:
    """Turns the terms of an estimate into its standard error.

    Attributes:
        estimated_start: Whether the start distribution is the log's own, and so adds to the error.
        size: The largest of the values.
        reason: Why the log is too thin for any estimate, if it is.
    """

    estimator: DoublyRobust
    estimated_start: bool
    size: float
    method: str
    reason: str | None

    def estimate(self, terms: Terms, again: Terms | None = None) -> StudentT:
        """The variance of the steps of `again` is added."""
        variance, fourth = self._moments(terms, self.estimated_start)
        # One more visit to each pair, as uncertain as any step, stands for what is rare or was never tried there.
        variance += terms.spread * float((terms.occupancy**2).mean(axis=0) @ (self.estimator.visits + 1) ** -2)
        dof = max(2 * variance**2 / fourth, 2) if fourth else np.inf
        if again is not None:
            variance += self._moments(again, False)[0]
        if terms.mean:  # Rounding error is no gain.
            variance += (_ROUNDING * self.size) ** 2
        return StudentT(terms.mean, float(np.sqrt(variance)), dof, self.method, self.reason or self._untried(terms))

    def _moments(self, terms: Terms, with_start: bool) -> tuple[float, float]:
        """The sums of squares and of fourth powers of the independent parts: episodes if enough, and else steps."""
        folds = self.estimator.folds
        log = folds.log
        record = folds.steps.record
        error = terms.residual
        weight = self.estimator.judging
        within = 0.0
        if self.estimator.problem.rewards.noisy and folds.steps.spread is not None:
            within = float(weight @ (terms.slope**2 * folds.steps.spread[:, 2]))
        problem = self.estimator.problem
        if with_start and len(first := first_records(log, problem.task.horizon)):
            worth = terms.values[align(log, problem.layout.states, problem.layout.actions)[0][first]]
            times = log.weights[first]
            record = np.append(record, first)
            error = np.append(error, (worth - np.average(worth, weights=times)) / times.sum())
            weight = np.append(weight, times)
        if log.episode is not None:
            error = sum_by(log.episode[record] if folds.by_episode else record, error, 0)
            weight = np.ones(len(error))
        return float(weight @ error**2) + within, float(weight @ error**4)

    def _untried(self, terms: Terms) -> str | None:
        stake = np.abs(terms.occupancy).mean(axis=0)
        untried = stake[self.estimator.visits == 0].sum()
        raised = np.maximum(terms.occupancy, 0).mean(axis=0).sum()
        if untried > _MOST_UNTRIED * raised:
            return (
                f"{percent(min(untried / raised, 1))} of it turns on actions that the log never tried in those states"
            )
        return None
