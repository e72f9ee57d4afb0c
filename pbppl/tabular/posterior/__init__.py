"""Posteriors as plain NumPy data: each can plan and draw."""

from pbppl.tabular.posterior.base import Belief, Posterior, Sampling, Tempering
from pbppl.tabular.posterior.cells import Cells
from pbppl.tabular.posterior.dirichlet import DirichletMixture, Ensemble
from pbppl.tabular.posterior.rewards import WithRewards
from pbppl.tabular.posterior.transitions import Transitions
from pbppl.tabular.posterior.values import QValues

__all__ = [
    "Belief",
    "Cells",
    "DirichletMixture",
    "Ensemble",
    "Posterior",
    "QValues",
    "Sampling",
    "Tempering",
    "Transitions",
    "WithRewards",
]
