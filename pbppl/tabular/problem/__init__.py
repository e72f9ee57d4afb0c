"""A task and a log, resolved into pairs, counts and rewards."""

from pbppl.tabular.problem.layout import Layout
from pbppl.tabular.problem.policies import action_indices, pair_probabilities
from pbppl.tabular.problem.problem import Problem, resolve
from pbppl.tabular.problem.rewards import Rewards

__all__ = ["Layout", "Problem", "Rewards", "action_indices", "pair_probabilities", "resolve"]
