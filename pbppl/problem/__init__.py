"""A task and a log, resolved into pairs, counts and rewards."""

from pbppl.problem.layout import Layout
from pbppl.problem.policies import action_indices, pair_probabilities
from pbppl.problem.problem import Problem, resolve
from pbppl.problem.rewards import Rewards

__all__ = ["Layout", "Problem", "Rewards", "action_indices", "pair_probabilities", "resolve"]
