"""What a prior may add to a guarantee. It makes the bound tighter if it is right, and can't make it false."""

from typing import Any

import numpy as np
from scipy.sparse import csr_array

from pbppl.core.arrays import Ints
from pbppl.tabular.guarantees.declared import DeclaredTask
from pbppl.tabular.inference.data import DirichletPrior, GaussianPrior, NormalPrior
from pbppl.tabular.planning import Outcomes, optimal_plan
from pbppl.tabular.problem import Layout


def transition_hint(prior: Any, fitted: Layout, declared: DeclaredTask) -> DirichletPrior | None:
    """A conjugate prior on `T` over the declared groups, without "ended", which depends on the log."""
    layout = declared.layout
    if not (isinstance(prior, DirichletPrior) and declared.known_rewards):
        return None
    if layout.task.tied is not None and layout.n_pairs != fitted.n_pairs:
        return None
    group = layout.group[layout.pair_of[fitted.state, fitted.action][fitted.leader]]
    entries = prior.alpha[:, :-1].tocoo()
    alpha = csr_array((entries.data, (group[entries.row], entries.col)), shape=(layout.n_groups, layout.width))
    flat = np.ones(layout.n_groups)
    flat[group] = prior.flat
    return DirichletPrior(alpha, np.where(np.diff(alpha.indptr) > 0, flat, 1))


def policy_hint(prior: Any, fitted: Layout, declared: DeclaredTask) -> Ints | None:
    """(S,) the pairs that the prior alone would choose.

    `None` with a horizon, or if the log had a say in which states are terminal.
    """
    layout = declared.layout
    if layout.horizon or layout.n_pairs != fitted.n_pairs:
        return None
    if isinstance(prior, NormalPrior | GaussianPrior):
        return layout.greedy(prior.mean)
    if (hint := transition_hint(prior, fitted, declared)) is None:
        return None
    mdp = Outcomes.frequencies(hint.alpha).mdp(declared.rewards)
    return optimal_plan(mdp.finite()).pairs
