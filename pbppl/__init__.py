"""A better policy from a log of past decisions and a NumPyro prior, by PAC-Bayesian model selection."""

from pbppl import domains, paper, priors
from pbppl.api import certify, compare, load, select
from pbppl.core.errors import InputError
from pbppl.data import Log, read_log
from pbppl.data.task import Task
from pbppl.modelling.divergence import kl_divergence
from pbppl.results import Comparison, Fit, Trial
from pbppl.study.budget import Budget
from pbppl.tabular.bounds import Bound, Candidate
from pbppl.tabular.planning import evaluate, solve
from pbppl.tabular.priors.tempering import temper

__version__ = "0.3.0"
__all__ = [
    "Bound",
    "Budget",
    "Candidate",
    "Comparison",
    "Fit",
    "InputError",
    "Log",
    "Task",
    "Trial",
    "certify",
    "compare",
    "domains",
    "evaluate",
    "kl_divergence",
    "load",
    "paper",
    "priors",
    "read_log",
    "select",
    "solve",
    "temper",
]
