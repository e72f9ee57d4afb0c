"""Posteriors as plain NumPy data: each can plan and draw."""

from pbppl.posterior.base import Belief, Posterior, Sampling
from pbppl.posterior.cells import Cells
from pbppl.posterior.dirichlet import DirichletMixture, Ensemble
from pbppl.posterior.rewards import WithRewards
from pbppl.posterior.tempering import Tempering
from pbppl.posterior.transitions import Transitions
from pbppl.posterior.values import QValues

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
