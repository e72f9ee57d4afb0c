"""What a prior may add to a guarantee. It makes the bound tighter if it is right, and can't make it false."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from pbppl.arrays import Ints
from pbppl.guarantees.world import World
from pbppl.planning import Outcomes, optimal_plan
from pbppl.posterior.base import LONGEST
from pbppl.priors.data import DirichletPrior, GaussianPrior, NormalPrior
from pbppl.problem import Layout


def transition_hint(prior: Any, fitted: Layout, world: World) -> DirichletPrior | None:
    """A conjugate prior on `T` over the declared groups, without "ended", which depends on the log."""
    layout = world.layout
    if not (isinstance(prior, DirichletPrior) and world.known_rewards):
        return None
    if layout.task.tied is not None and layout.n_rows != fitted.n_rows:
        return None
    group = layout.group[layout.row_of[fitted.state, fitted.action][fitted.leader]]
    entries = prior.alpha[:, :-1].tocoo()
    alpha = csr_array((entries.data, (group[entries.row], entries.col)), shape=(layout.n_groups, layout.width))
    flat = np.ones(layout.n_groups)
    flat[group] = prior.flat
    return DirichletPrior(alpha, np.where(np.diff(alpha.indptr) > 0, flat, 1))


def policy_hint(prior: Any, fitted: Layout, world: World) -> Ints | None:
    """(S,) the rows that the prior alone would choose. `None` if the log had a say in which states are terminal."""
    layout = world.layout
    if layout.n_rows != fitted.n_rows:
        return None
    if isinstance(prior, NormalPrior | GaussianPrior):
        return layout.first_rows(prior.mean == layout.best(prior.mean)[layout.state])
    if (hint := transition_hint(prior, fitted, world)) is None:
        return None
    mdp = Outcomes.of(hint.alpha).scaled(1 / np.maximum(hint.alpha.sum(axis=1), 1e-300)).mdp(world.rewards)
    return optimal_plan(replace(mdp, gamma=min(mdp.gamma, LONGEST))).rows
