"""Posteriors as plain NumPy data: each can plan and draw."""

from pbppl.posterior.base import Belief, Posterior, Sampling, Transitions
from pbppl.posterior.cells import Cells
from pbppl.posterior.dirichlet import DirichletMixture
from pbppl.posterior.ensemble import Ensemble
from pbppl.posterior.ladder import Ladder
from pbppl.posterior.values import QValues

__all__ = [
    "Belief",
    "Cells",
    "DirichletMixture",
    "Ensemble",
    "Ladder",
    "Posterior",
    "QValues",
    "Sampling",
    "Transitions",
]
