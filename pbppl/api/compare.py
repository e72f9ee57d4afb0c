"""`compare`: several priors on one log."""

from collections.abc import Callable, Mapping
from concurrent.futures import Executor
from dataclasses import fields, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import softmax

from pbppl.api import measured
from pbppl.api.select import study_for
from pbppl.data import Log
from pbppl.errors import InputError, OptionError, PriorError
from pbppl.evaluation.assessment import assess
from pbppl.evaluation.scores import cross_validated_value, predictive_score
from pbppl.labels import suggestion
from pbppl.learning import learn
from pbppl.options import Options
from pbppl.parallel import check_executor, submit
from pbppl.priors.base import Prior
from pbppl.priors.model import as_prior
from pbppl.problem.study import Study
from pbppl.results import Comparison, Fit
from pbppl.task import Task

NO_PRIOR = "no prior"


def compare(
    log: Log,
    task: Task,
    priors: Mapping[str, Callable[..., Any] | None],
    *,
    executor: Executor | None = None,
    **options: Any,
) -> Comparison:
    """Fit each prior, and none, to one log, and rank them.

    All share one task and one split. Each verdict and guarantee is at δ divided by the number of entries, so the
    winner's hold at δ. Evidence ranks them, unless one is on `Q` or the log has features: then cross-validated
    value does. A prior that fails is reported in the table, and the others go on.

    Args:
        priors: NumPyro models by name.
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
    space: Any = (measured.study_for, measured.entry) if measured.has_features(log) else (study_for, _entry)
    study_of, entry = space

    def each(jobs: Mapping[str, Callable[[], Any]], on: Executor | None) -> dict[str, Any]:
        results = {}
        for name, result in {name: submit(on, job) for name, job in jobs.items()}.items():
            try:
                results[name] = result()
            except Exception as error:
                if priors.get(name) is None:
                    raise  # With no prior to blame, the fault is in the log, the task or the options.
                errors[name] = str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
        return results

    def admitted(name: str) -> Prior | None:
        model = None if (given := priors.get(name)) is None else as_prior(given)
        if model is not None:
            study_of(log, task, [model], replace(settings, holdout=0.0, safe=False))
        return model

    models = each({name: partial(admitted, name) for name in (NO_PRIOR, *priors)}, None)
    study = study_of(log, task, [model for model in models.values() if model], settings)
    # Forcing a sampler is about the priors, and the entry without one stays exact.
    own = {name: settings if model else replace(settings, engine="auto") for name, model in models.items()}
    rivals = max(len({NO_PRIOR, *priors}), 2)
    entries = each({name: partial(entry, study, models[name], own[name], rivals) for name in models}, executor)
    fits = {name: fit for name, (fit, _) in entries.items()}
    table = pd.DataFrame.from_dict({name: row for name, (_, row) in entries.items()}, orient="index")
    rank = "cv_value" if "cv_value" in table else "objective"
    if entry is _entry and len({fit._assessment.belief.site for fit in fits.values()}) > 1:
        values = each({name: partial(cross_validated_value, study, models[name], own[name]) for name in fits}, executor)
        table = table.loc[list(values)].assign(cv_value=list(values.values()))
        rank = "cv_value"
    table = table.sort_values(rank, ascending=False, kind="stable")
    return Comparison(_completed(table, fits, errors, settings.bound), {name: fits[name] for name in table.index})


def _entry(study: Study, model: Prior | None, options: Options, rivals: int) -> tuple[Fit, dict[str, float]]:
    """A fit, and its row of the table."""
    fit = Fit(assess(study, model, options, learn(study.problem, model, options), rivals))
    _ = fit.improvement, fit.value  # A worker should do the folds too.
    return fit, {
        "objective": fit.objective,
        "trust": fit.lam,
        "kl": fit.kl,
        "predictive": predictive_score(study, fit._assessment.belief),
        "value": fit.evaluate().mean,
        "guarantee": np.nan if fit.guarantee.lower is None else fit.guarantee.lower,
    }


def _checked(priors: Any, options: dict[str, Any]) -> Options:
    if not isinstance(priors, Mapping) or not all(isinstance(name, str) for name in priors):
        raise PriorError("priors must map names to models, as in {'simulator': model}. Give each prior a name.")
    if priors.get(NO_PRIOR) is not None:
        raise PriorError(f"The name {NO_PRIOR!r} is kept for the entry without a prior. Rename that prior.")
    known = [field.name for field in fields(Options)]
    for name in options.keys() - known:
        raise OptionError(f"compare has no option {name!r}.{suggestion(name, known)} It takes those of select.")
    return Options(**options)


def _completed(table: pd.DataFrame, fits: Mapping[str, Fit], errors: Mapping[str, str], bound: str) -> pd.DataFrame:
    """Add the columns that relate each entry to the best, and a row for each failure."""
    objective = table["objective"].to_numpy()
    best = fits[table.index[0]]._decisions
    comparable = "cv_value" not in table and np.isfinite(objective[0])
    table.insert(1, "behind", objective[0] - objective if comparable else np.nan)
    table.insert(2, "weight", softmax(objective) if comparable and bound == "evidence" else np.nan)
    table["agreement"] = [(fits[name]._decisions == best)[best >= 0].mean() for name in table.index]
    table = table.reindex([*table.index, *errors]).rename_axis("prior")
    table["error"] = [errors.get(name, "") for name in table.index]
    return table
