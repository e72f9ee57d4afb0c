"""The PAC-Bayesian bounds that choose λ."""

from pbppl.tabular.bounds.criterion import Criterion, Evidence
from pbppl.tabular.bounds.custom import Bound, Candidate, Custom
from pbppl.tabular.bounds.paper import Theorem2, Theorem3

__all__ = ["Bound", "Candidate", "Criterion", "Custom", "Evidence", "Theorem2", "Theorem3"]
