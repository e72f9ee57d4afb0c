"""Solving and evaluating MDPs, one or a batch. Nothing here knows of priors."""

from pbppl.tabular.planning.adversary import Adversary
from pbppl.tabular.planning.api import Solution, evaluate, solve
from pbppl.tabular.planning.iteration import Plan, optimal_plan
from pbppl.tabular.planning.mdp import MDP, Outcomes, empirical_mdp

__all__ = ["MDP", "Adversary", "Outcomes", "Plan", "Solution", "empirical_mdp", "evaluate", "optimal_plan", "solve"]
