"""`compare`: several priors on one log."""

from collections.abc import Callable, Mapping
from concurrent.futures import Executor
from dataclasses import fields, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import softmax

from pbppl.api.select import resolve
from pbppl.assessment.assessment import Assessment
from pbppl.assessment.estimates import StudentT
from pbppl.core.errors import InputError, OptionError, PriorError
from pbppl.core.labels import suggestion
from pbppl.core.parallel import check_executor, submit
from pbppl.data import Log
from pbppl.data.task import Task
from pbppl.modelling.base import Prior, as_prior
from pbppl.results import Comparison, Fit
from pbppl.results.ranking import STANDARD_ERRORS, comparable
from pbppl.results.rowless import FitWithoutRows
from pbppl.study.options import Options
from pbppl.study.space import Space

NO_PRIOR = "no prior"
#: Entries are on one footing only if they agree in these options.
_SHARED = ("delta", "holdout", "split", "seed", "safe", "budget")


def compare(
    log: Log,
    task: Task,
    priors: Mapping[str, Callable[..., Any] | Fit | None],
    *,
    executor: Executor | None = None,
    **options: Any,
) -> Comparison:
    """Fit each prior, and none, to one log, and rank them.

    All share one task and one split. Each verdict and guarantee is at δ divided by the number of entries, so the
    winner's hold at δ. Evidence ranks them. It can't rank a prior on `Q`, which comes first only if its held-out value
    beats their winner's by two standard errors. A prior that fails is reported in the table, and the others go on.

    Args:
        priors: By name, NumPyro models, or fits that `select` made of this log and task. Those are not fitted again,
            and options that are not given are taken from them.
        executor: Any `concurrent.futures` executor, or Dask's, to fit the priors side by side. The result is the same.
        options: Those of `select`.

    Example:
        >>> from pbppl import domains
        >>> chain = domains.chain()
        >>> compare(chain.sample(20), chain.task, chain.priors).best
        'good'
    """
    settings = _checked(priors, options)
    check_executor(executor)
    errors: dict[str, str] = {}
    made = {name: fit for name, fit in priors.items() if isinstance(fit, Fit)}

    def each(jobs: Mapping[str, Callable[[], Any]], on: Executor | None) -> dict[str, Any]:
        results = {}
        for name, result in {name: submit(on, job) for name, job in jobs.items()}.items():
            try:
                results[name] = result()
            except Exception as error:
                if priors.get(name) is None:
                    raise  # With no prior to blame, the fault is in the log, the task or the options.
                message = str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
                errors[name] = log.without_folders(message)
        return results

    def admitted(name: str) -> Prior | None:
        model = None if (given := priors.get(name)) is None else as_prior(given)
        if model is not None:
            resolve(log, task, replace(settings, holdout=0.0, safe=False), [model])
        return model

    names = list(dict.fromkeys([NO_PRIOR, *priors]))
    models = each({name: partial(admitted, name) for name in names if name not in made}, None)
    theirs = [getattr(fit._learned, "model", None) for fit in made.values()]
    for name, fit in made.items():
        _check_origin(name, fit, log, settings)
    space = resolve(log, task, settings, [model for model in (*models.values(), *theirs) if model])
    rivals = max(len(names), 2)
    jobs = {}
    for name, model in models.items():
        # A sampler is about the priors, and the entry without one stays exact.
        own = settings if model else replace(settings, engine="auto", sampler=None)
        jobs[name] = partial(_entry, space, model, own, rivals)
    entries = each(jobs, executor)
    for name, fit in made.items():
        _check_task(name, fit._learned.task, space.task)
        entry = Fit(fit._assessment.among(space, settings, rivals))
        entries[name] = entry, _row(entry)
    fits = {name: entries[name][0] for name in names if name in entries}
    table = pd.DataFrame.from_dict({name: entries[name][1] for name in fits}, orient="index")
    table = _ranked(table, fits, settings.bound == "evidence")
    fits = {name: fits[name] for name in table.index}
    table = table.reindex([*table.index, *errors]).rename_axis("prior")
    return Comparison(table.assign(error=[errors.get(name, "") for name in table.index]), fits)


def _entry(space: Space, model: Prior | None, options: Options, rivals: int) -> tuple[Fit, dict[str, float]]:
    """One prior's fit and its row of the table, so that a worker does the folds too."""
    fit = Fit(Assessment.of(space, space.learn(model, options, alone=False), rivals))
    return fit, _row(fit)


def _row(fit: Fit) -> dict[str, float]:
    _ = fit._assessment.improvement
    return {
        "objective": fit._learned.evidence if fit._learned.evidence_of else fit.objective,
        "trust": fit.lam,
        "kl": fit.kl,
        "predictive": fit._learned.predictive,
        "value": np.nan if fit.value.reason else fit.value.mean,
        "belief": fit.evaluate().mean,
        "guarantee": np.nan if fit.guarantee.lower is None else fit.guarantee.lower,
    }


def _checked(priors: Any, options: dict[str, Any]) -> Options:
    if not isinstance(priors, Mapping) or not all(isinstance(name, str) for name in priors):
        raise PriorError("priors must map names to models, as in {'simulator': model}. Give each prior a name.")
    plain = priors.get(NO_PRIOR)
    if plain is not None and not (isinstance(plain, Fit) and plain._learned.prior_name is None):
        raise PriorError(f"The name {NO_PRIOR!r} is kept for the entry without a prior. Rename that prior.")
    known = [field.name for field in fields(Options)]
    for name in options.keys() - known:
        raise OptionError(f"compare has no option {name!r}.{suggestion(name, known)} It takes those of select.")
    first = next((fit._assessment.options for fit in priors.values() if isinstance(fit, Fit)), Options())
    return Options(**{name: getattr(first, name) for name in (*_SHARED, "bound", "baseline", "logger")} | options)


def _check_origin(name: str, fit: Fit, log: Any, settings: Options) -> None:
    assessment = fit._assessment
    if isinstance(fit, FitWithoutRows):
        raise PriorError(f"The fit {name!r} was saved without its rows, so it can't be compared. Pass its prior.")
    if not assessment.can_be_judged_again:
        raise PriorError(f"The fit {name!r} was saved by an earlier release, whose folds were others. Pass its prior.")
    if isinstance(log, Log) and assessment.provenance["SHA-256 of its transitions"] != log.digest():
        raise PriorError(
            f"The fit {name!r} was made from another log. Pass the log that it was made from, or its prior."
        )
    used = {option: (getattr(assessment.options, option), getattr(settings, option)) for option in _SHARED}
    used["bound"] = assessment.learned.bound_names(settings)
    for option, (own, shared) in used.items():
        if own != shared:
            raise OptionError(
                f"The fit {name!r} was made with {option}={own!r}, and this comparison has {shared!r}. "
                f"Give all entries one `{option}`, or pass the fit's prior in its place."
            )


def _check_task(name: str, own: Task, shared: Task) -> None:
    for field in fields(Task):
        ours = getattr(own, field.name)
        theirs = getattr(shared, field.name)
        arrays = isinstance(ours, np.ndarray) and isinstance(theirs, np.ndarray)
        if not (np.array_equal(ours, theirs, equal_nan=True) if arrays else np.all(ours == theirs)):
            raise PriorError(
                f"The fit {name!r} was made for a task that differs from this one in `{field.name}`. "
                "Pass the task that it was made for, or its prior."
            )


def _ranked(table: pd.DataFrame, fits: Mapping[str, Fit], by_evidence: bool) -> pd.DataFrame:
    """In order, with the columns that relate each entry to the best."""
    tested = table.loc[comparable({name: fit._assessment for name, fit in fits.items()}), "objective"]
    order = list(tested.sort_values(ascending=False, kind="stable").index)
    others = list(table["value"].drop(order).sort_values(ascending=False, kind="stable").index)
    leader = (order or others)[0]
    gaps = _value_gaps(fits, leader)
    ahead = [name for name in others if order and -gaps[name].mean > STANDARD_ERRORS * _error(gaps[name])]
    table = table.loc[[*ahead, *order, *(name for name in others if name not in ahead)]].copy()
    best = table.index[0]
    gaps = _value_gaps(fits, best) if ahead else gaps

    finite = bool(order) and np.isfinite(tested[leader])
    table.insert(1, "behind", tested[leader] - tested if finite else np.nan)
    table.insert(2, "weight", pd.Series(softmax(tested), tested.index) if finite and by_evidence else np.nan)
    decisions = fits[best]._learned.decisions
    table["agreement"] = [(fits[name]._learned.decisions == decisions)[decisions >= 0].mean() for name in table.index]
    errors = {name: fits[leader]._learned.evidence_error(fits[name]._learned) for name in order[1:] if by_evidence}
    table["behind_se"] = pd.Series(errors | {leader: 0.0}) if finite and by_evidence else np.nan
    table["value_behind"] = [np.nan if gaps[name].reason else gaps[name].mean for name in table.index]
    table["value_behind_se"] = [_error(gaps[name]) for name in table.index]
    return table


def _value_gaps(fits: Mapping[str, Fit], leader: str) -> dict[str, StudentT]:
    """The leader's held-out value less each entry's."""
    others = {name: fit._assessment for name, fit in fits.items() if name != leader}
    gaps = fits[leader]._assessment.value_differences(list(others.values()))
    return dict(zip(others, gaps, strict=True)) | {leader: StudentT(0.0, 0.0, np.inf, "")}


def _error(estimate: StudentT) -> float:
    return np.inf if estimate.reason else estimate.se
