"""Fard and Pineau, *PAC-Bayesian Model Selection for Reinforcement Learning* (2010), one function an equation.

``select(..., bound="paper")`` puts Theorems 2 and 3 to work. These are the parts, and the rest of the paper.
"""

from pbppl.paper.importance import effective_sample_size, importance_weights
from pbppl.paper.models import bellman, empirical_model, proven_c, proven_k
from pbppl.paper.policy_bound import log_ball_mass, margin, margin_bound, support_bound, support_mass
from pbppl.tabular.bounds.paper import theorem2, theorem3

__all__ = [
    "bellman",
    "effective_sample_size",
    "empirical_model",
    "importance_weights",
    "log_ball_mass",
    "margin",
    "margin_bound",
    "proven_c",
    "proven_k",
    "support_bound",
    "support_mass",
    "theorem2",
    "theorem3",
]
