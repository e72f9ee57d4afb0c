"""`ModelRecord`: all that results show of a model's posterior, as plain data that a saved fit can hold."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.special import logsumexp, softmax

from pbppl.core.arrays import Floats
from pbppl.core.labels import Labels
from pbppl.modelling.base import SiteDraws

#: How many draws are kept, unless the options say.
DRAWS = 400
#: An equation predicts worse than a flexible fit if that saves this share of its squared error, by this many errors.
_LEAST_SAVING = 0.01
_STANDARD_ERRORS = 2.5
#: The members of a record that map the names of sites to arrays.
_BY_SITE = ("plates", "stats", "observed", "log_likelihood", "posterior_predictive", "prior_predictive")


class Equation(NamedTuple):
    """How well one site predicts rows that were left out, beside a flexible fit.

    Attributes:
        error, flexible_error: Root mean squared errors.
        saving_se: The standard error of `saving`.
        coverage: The share of rows within the site's central 90% predictive interval; NaN unless it is continuous.
    """

    site: str
    error: float
    flexible_error: float
    saving_se: float
    coverage: float

    @property
    def saving(self) -> float:
        """The share of the site's squared error that the flexible fit avoids."""
        return 1 - (self.flexible_error / self.error) ** 2 if self.error else 0.0

    @property
    def is_worse(self) -> bool:
        return self.saving > max(_LEAST_SAVING, _STANDARD_ERRORS * self.saving_se)


@dataclass(frozen=True, eq=False)
class ModelRecord:
    """D draws, chain by chain, and what they say of n of the logged steps.

    Attributes:
        plates: The name of each axis of a site that a plate gives.
        stats: (D,) the sampler's statistics.
        observed: (n,) each observed site's column, with NaN where it is missing.
        log_likelihood, posterior_predictive, prior_predictive: (D, n) for each of those.
        kl, kl_se: Of the latent sites' posterior from their prior, by Monte Carlo.
        stand_ins: The sites that the model left out, and that were fitted to the log.
    """

    engine: str
    chains: int
    n_draws: int
    sites: SiteDraws
    plates: dict[str, list[str | None]]
    stats: dict[str, Any]
    observed: dict[str, Floats]
    log_likelihood: dict[str, Floats]
    posterior_predictive: dict[str, Floats]
    prior_predictive: dict[str, Floats]
    kl: float
    kl_se: float
    stand_ins: list[str]
    equations: list[Equation]

    @property
    def left_out_scores(self) -> Floats:
        """(n,) the log density of each step under the posterior without it."""
        return left_out_scores(np.sum(list(self.log_likelihood.values()), axis=0, dtype=float))

    def tree(self) -> dict[str, Any]:
        """What is keyed by a user's names becomes a list of pairs."""
        sites = self.sites
        labels = [[*place, labels] for place, labels in sites.labels.items()]
        draws = [list(sites.prior.items()), list(sites.posterior.items()), sites.chains, labels, sites.private]
        return vars(self) | {name: list(getattr(self, name).items()) for name in _BY_SITE} | {"sites": draws}

    @classmethod
    def from_tree(cls, tree: dict[str, Any]) -> "ModelRecord":
        prior, posterior, chains, labels, private = tree["sites"]
        labels = {(site, axis): Labels.of(each) for site, axis, each in labels}
        own: dict[str, Any] = {
            "sites": SiteDraws(dict(prior), dict(posterior), chains, labels, tuple(private)),
            "equations": [Equation(*each) for each in tree["equations"]],
        }
        own |= {name: dict(tree[name]) for name in _BY_SITE}
        return cls(**tree | own)


def left_out_scores(log_likelihood: Floats) -> Floats:
    """(n,) each row's log density under the posterior without it, from (D, n) under the posterior with it."""
    return logsumexp(log_likelihood, b=left_out_weights(log_likelihood), axis=0)


def left_out_weights(log_likelihood: Floats) -> Floats:
    """(D, n) for each row, the weights that turn D draws into those of the posterior without that row.

    They are truncated at √D times their mean, which bounds their variance (Ionides, 2008).
    """
    weights = np.minimum(softmax(-log_likelihood, axis=0), len(log_likelihood) ** -0.5)
    return weights / weights.sum(axis=0)
