"""The draws of a fit on measurements, as ArviZ's groups."""

from typing import Any

import numpy as np

from pbppl.features.beliefs import FeatureBeliefs
from pbppl.modelling.base import SiteDraws, site_variables
from pbppl.modelling.export import Variables, as_dataset, as_draws


def to_arviz(beliefs: FeatureBeliefs, groups: list[str]) -> dict[str, Any]:
    """The observations are the Bellman targets of up to 1,000 steps. With one step, those are the rewards."""
    from scipy.stats import norm  # It is slow to import.

    draws = beliefs.draws
    count = len(draws.J)
    chains = next(n for n in (4, 2, 1) if count % n == 0)
    noise = beliefs.plan.policy.posteriors[0].noise
    model = beliefs.prior.model if beliefs.prior else None
    sites = model.site_draws(draws.beta) if model else SiteDraws()
    rng = np.random.default_rng([beliefs.options.seed, 11])
    name = "reward" if beliefs.steps.task.horizon == 1 else "target"

    variables: dict[str, Variables] = {
        "posterior": {"J": ([], draws.J)} | site_variables(sites.posterior, {}, {}),
        "prior": site_variables(sites.prior, {}, {}),
        "sample_stats": {"diverging": ([], np.zeros(count, dtype=bool))},
        "log_likelihood": {name: (["observation"], norm.logpdf(draws.targets, draws.means, noise))},
        "posterior_predictive": {name: (["observation"], rng.normal(draws.means, noise))},
    }
    data = {group: as_draws(each, 1 if group == "prior" else chains) for group, each in variables.items() if each}
    data["observed_data"] = {name: ("observation", draws.targets)}
    return {group: as_dataset(each, {}, "gaussian process") for group, each in data.items() if group in groups}
