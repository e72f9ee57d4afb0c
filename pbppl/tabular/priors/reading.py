"""What the rest of pbppl asks of a prior for a table. JAX is imported only for one that must be traced."""

from abc import abstractmethod
from typing import Any

import numpy as np

from pbppl.core.labels import Labels
from pbppl.modelling.base import Prior, SiteDraws, UserModel
from pbppl.tabular.posterior import Posterior
from pbppl.tabular.problem import Problem
from pbppl.tabular.targets import TARGETS


class ReadyMade(Prior):
    """A prior for a table that carries its own parameters, so that it need not be traced."""

    @abstractmethod
    def read(self, problem: Problem) -> Any:
        """The prior on a problem's pairs, as `read_prior` gives it."""

    def shape(self) -> tuple[int, ...]:
        """The numbers of states and actions that its arrays have, or ()."""
        return ()


def read_prior(prior: Prior, problem: Problem) -> Any:
    """Any prior on a problem's pairs: a `ConjugatePrior` or a `LatentPrior`.

    Each has the name of its `target`, and `warnings` about what was assumed or left out.
    """
    if isinstance(prior, ReadyMade):
        return prior.read(problem)
    from pbppl.tabular.priors.traced import read_model

    return read_model(prior, problem)


def implied_shape(prior: Prior) -> tuple[int, ...]:
    """The numbers of states and actions that a prior implies, for a task that does not give them; or ()."""
    if isinstance(prior, ReadyMade):
        return prior.shape()
    if isinstance(prior, UserModel) and prior.task_parameter() is not None:
        return ()
    from pbppl.tabular.priors.traced import outline, targets_of

    site, *_ = targets_of(outline(prior, None), prior, None)[0].values()
    shape = np.shape(site["value"])
    return shape[:2] if len(shape) == TARGETS[site["name"]].ndim else ()


def site_draws(posterior: Posterior) -> SiteDraws:
    """The draws of the prior's other sites, with the task's labels along each plate of states or actions."""
    sampling = posterior.sampling
    if sampling is None:
        return SiteDraws()
    layout = posterior.problem.layout
    named = {"state": layout.states, "action": layout.actions, "next_state": layout.states}
    labels: dict[tuple[str, int], Labels] = {}
    for site, (dims, _) in zip(sampling.latents, posterior.latent_variables().values(), strict=True):
        labels |= {(site, axis): named[dim] for axis, dim in enumerate(dims) if dim in named}
    chains = sampling.chains if sampling.engine.endswith("nuts") else 0
    return SiteDraws(sampling.prior_latents, sampling.latents, chains, labels)
