"""`recorded`: from a model's posterior to its draws, its predictions and the checks of its equations."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from pbppl.core.arrays import Floats, Ints
from pbppl.core.labels import Labels
from pbppl.core.limits import FEWEST_SHOWN
from pbppl.data.features import is_category
from pbppl.features.models.density import Density
from pbppl.features.models.forwards import Forwards
from pbppl.features.models.posterior import Posterior, Sample
from pbppl.features.models.record import Equation, ModelRecord, left_out_weights
from pbppl.features.models.rows import NEXT
from pbppl.features.models.stand_ins import regression
from pbppl.features.steps import FeatureSteps
from pbppl.modelling.base import SiteDraws
from pbppl.modelling.diagnostics import chain_size
from pbppl.modelling.precision import own_settings

#: An equation is checked only on at least this many rows.
_FEWEST_CHECKED = 20


@own_settings()
def recorded(posterior: Posterior, steps: FeatureSteps) -> ModelRecord:
    sample = posterior.sample
    density = sample.density
    evidence = density.evidence
    sites = density.sites
    run = posterior.run
    rows = np.flatnonzero(np.isin(evidence.record, steps.shown))
    totals = []
    terms = []
    means = []
    for each in sample.evaluations():
        totals.append(sum(own.sum() for own in each.log_likelihood.values()))
        terms.append(_at(each.log_likelihood, rows))
        means.append(_at(each.means, rows))
    log_likelihood = _stacked(terms, np.float32)
    prior, normaliser = posterior.prior()
    prior_values, prior_predictive = _replicated(prior, rows, posterior.seed)
    values, predictive = _replicated(sample, rows, posterior.seed)

    chains = len(run.u)
    spread = np.var(totals) and np.var(totals) / np.nan_to_num(chain_size(np.reshape(totals, (chains, -1))), nan=1)
    weights = left_out_weights(sum(log_likelihood.values(), np.zeros((len(sample), len(rows)))))
    # A distribution that does not give its mean is averaged over its draws.
    expected = {
        name: np.where(np.isnan(each), predictive.get(name, each), each) for name, each in _stacked(means).items()
    }
    left_out = {name: (weights * each).sum(axis=0) for name, each in expected.items()}
    checks = (_equation(name, left_out[name], predictive.get(name), density, rows, steps) for name in sites.of_step)
    labels = _labels(density, steps)
    is_nuts = posterior.settings.engine == "nuts" and density.dim > 0
    return ModelRecord(
        engine=posterior.settings.engine if density.dim else "exact",
        chains=chains,
        n_draws=len(sample),
        sites=SiteDraws(prior_values, values, chains * is_nuts, labels, _private(density)),
        plates=sites.reported,
        stats={name: stat.ravel() for name, stat in run.stats.items()},
        observed={name: evidence.columns[name][rows] for name in sites.observed},
        log_likelihood=log_likelihood,
        posterior_predictive=predictive,
        prior_predictive=prior_predictive,
        kl=max(float(np.mean(totals) - run.bound + normaliser.bound), 0.0),
        kl_se=float(np.sqrt(spread + run.bound_se**2 + normaliser.bound_se**2)),
        stand_ins=Forwards(sample, steps, posterior.seed).stand_ins.names,
        equations=[equation for equation in checks if equation],
    )


def _at(arrays: Mapping[str, Any], rows: Ints) -> dict[str, Any]:
    return {name: array[rows] for name, array in arrays.items()}


def _stacked(draws: Iterable[Mapping[str, Any]], dtype: Any = None) -> dict[str, Any]:
    draws = list(draws)
    with np.errstate(over="ignore"):  # A prior's far tail may pass what single precision holds.
        return {name: np.array([draw[name] for draw in draws], dtype) for name in draws[0]}


def _replicated(sample: Sample, rows: Ints, seed: int) -> tuple[dict[str, Any], dict[str, Floats]]:
    """The draws of the reported sites, and with each a draw of the observed ones at some rows."""
    density = sample.density
    replicate = density.compiled(density.replicated)
    seeds = np.random.default_rng([seed, 22]).integers(2**31, size=len(sample))
    values = []
    drawn = []
    for own, observed in map(replicate, sample.points, sample.discrete, seeds):
        values.append({name: own[name] for name in density.sites.reported})
        drawn.append(_at(observed, rows))
    return _stacked(values), _stacked(drawn, np.float32)


def _labels(density: Density, steps: FeatureSteps) -> dict[tuple[str, int], Labels]:
    """A plate that is named "action", or after a category, has those labels if it has their number."""
    frame = steps.frame
    named = {name: Labels.of(frame[name].cat.categories) for name in frame if is_category(frame[name])}
    named["action"] = steps.task.actions or Labels()
    return {
        (site, axis): named[plate]
        for site, plates in density.sites.reported.items()
        for axis, plate in enumerate(plates)
        if plate in named and density.sites.shapes[site][axis] == len(named[plate])
    }


def _private(density: Density) -> tuple[str, ...]:
    """The sites with an entry for each row or episode, or for each label of a category of which one is rare."""
    frame = density.evidence.model.frame
    counts = (frame[name].value_counts() for name in frame if is_category(frame[name]))
    sizes = {len(count) for count in counts if count.between(1, FEWEST_SHOWN - 1).any()}
    sites = density.sites
    return tuple(name for name in sites.reported if name in sites.local or sizes & set(sites.shapes[name]))


def _equation(
    name: str, expected: Floats, drawn: Floats | None, density: Density, rows: Ints, steps: FeatureSteps
) -> Equation | None:
    """The flexible fit adds the learner's regression to what the site expects. Each row is left out of both."""
    evidence = density.evidence
    columns = _at(evidence.columns, rows)
    column = columns[name]
    feature = steps.frame.get(name.removeprefix(NEXT)) if name.startswith(NEXT) else None
    residual = (1.0 * (column == 0) if feature is not None and is_category(feature) else column) - expected
    needed = [columns[other] for other in density.sites.sources[name] if other in columns]
    checked = np.isfinite([residual, column, *needed]).all(axis=0)
    if checked.sum() < _FEWEST_CHECKED:
        return None
    residual = residual[checked]
    column = column[checked]
    if np.abs(residual).max() <= 1e-6 * np.abs(column).max():
        return Equation(name, 0.0, 0.0, 0.0, np.nan)
    own = steps.take(evidence.record[rows[checked]]).pruned()
    fit = regression(own, residual, 0)
    features = fit.kernel.features(fit.encoding.inputs(own.frame))
    leverage = features.deviations(fit.covariances[0])[own.state, own.action] ** 2 + 1 / len(own)
    fitted = fit.scores(own.frame, own.prior, 0)[own.state, own.action]
    flexible = (residual - fitted) / np.maximum(1 - leverage, 0.05)
    coverage = np.nan
    if drawn is not None and (drawn[0] % 1).any():
        low, high = np.quantile(drawn[:, checked], [0.05, 0.95], axis=0)
        coverage = float(np.mean((low <= column) & (column <= high)))
    squares = np.mean(residual**2)
    se = np.std(residual**2 - flexible**2) / np.sqrt(len(residual)) / squares
    return Equation(name, float(np.sqrt(squares)), float(np.sqrt(np.mean(flexible**2))), float(se), coverage)
