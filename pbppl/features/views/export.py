"""The draws of a fit on measurements, as ArviZ's groups."""

from typing import Any

import numpy as np

from pbppl.core.arrays import Floats
from pbppl.features.beliefs import FeatureBeliefs
from pbppl.features.models.record import ModelRecord
from pbppl.modelling.base import exported_name, site_variables
from pbppl.modelling.export import Variables, as_dataset, as_draws, axis_labels, varying


def to_arviz(beliefs: FeatureBeliefs, groups: list[str]) -> dict[str, Any]:
    """A NumPyro model's groups are its own. Any other fit's are those of the learner's regression."""
    value = np.asarray(beliefs.believed_value.draws)
    record = beliefs.record
    variables, observed = _of_model(record) if record else _of_process(beliefs)
    variables["posterior"] = {"J": ([], value)} | variables.get("posterior", {})
    variables["sample_stats"] = {"diverging": ([], np.zeros(len(value), bool))} | variables.get("sample_stats", {})
    rng = np.random.default_rng(0)
    variables["log_likelihood"] = {
        name: (dims, varying(terms, rng)) for name, (dims, terms) in variables["log_likelihood"].items()
    }
    chains = record.chains if record else next(n for n in (4, 2, 1) if len(value) % n == 0)
    data = {group: as_draws(each, 1 if "prior" in group else chains) for group, each in variables.items() if each}
    if observed:
        data["observed_data"] = observed
    labels = _labels(record) if record else {}
    return {group: as_dataset(each, labels, beliefs.engine) for group, each in data.items() if group in groups}


def _of_process(beliefs: FeatureBeliefs) -> tuple[dict[str, Variables], dict[str, Any]]:
    """The observations are the Bellman targets. With one step, those are the rewards."""
    name = "reward" if beliefs.steps.task.horizon == 1 else "target"
    targets, log_likelihood, predictive = beliefs.predictions
    variables: dict[str, Variables] = {
        "log_likelihood": {name: (["observation"], log_likelihood)},
        "posterior_predictive": {name: (["observation"], predictive)},
    }
    return variables, {name: ("observation", targets)}


def _of_model(record: ModelRecord) -> tuple[dict[str, Variables], dict[str, Any]]:
    """A site whose column has gaps is given at the other rows, along a dimension of its own."""
    seen = {name: ~np.isnan(column) for name, column in record.observed.items()}
    dims = {name: "observation" if seen[name].all() else f"{exported_name(name)}_observation" for name in seen}

    def by_row(sites: dict[str, Floats]) -> Variables:
        return {exported_name(name): ([dims[name]], draws[:, seen[name]]) for name, draws in sites.items()}

    variables: dict[str, Variables] = {
        "posterior": _latent(record, record.sites.posterior),
        "prior": _latent(record, record.sites.prior),
        "sample_stats": {name: ([], stat) for name, stat in record.stats.items()},
        "log_likelihood": by_row(record.log_likelihood),
        "posterior_predictive": by_row(record.posterior_predictive),
        "prior_predictive": by_row(record.prior_predictive),
    }
    observed = {exported_name(name): (dims[name], column[seen[name]]) for name, column in record.observed.items()}
    return variables, observed


def _latent(record: ModelRecord, draws: dict[str, Floats]) -> Variables:
    actions = [
        len(labels) for (site, axis), labels in record.sites.labels.items() if record.plates[site][axis] == "action"
    ]
    return site_variables(draws, record.plates, {"action": actions[0]} if actions else {})


def _labels(record: ModelRecord) -> dict[str, Any]:
    variables = _latent(record, record.sites.posterior)
    return {
        variables[exported_name(site)][0][axis]: axis_labels(labels)
        for (site, axis), labels in record.sites.labels.items()
    }
