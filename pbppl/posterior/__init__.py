"""Posteriors as plain NumPy data: each can plan and draw models."""

from pbppl.posterior.base import Posterior, Transitions
from pbppl.posterior.cells import Cells
from pbppl.posterior.dirichlet import DirichletMixture, Ladder

__all__ = ["Cells", "DirichletMixture", "Ladder", "Posterior", "Transitions"]
