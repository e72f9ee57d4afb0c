"""The PAC-Bayesian bounds that choose λ."""

from pbppl.bounds.criterion import Criterion, Score
from pbppl.bounds.custom import Bound, Candidate, Custom
from pbppl.bounds.evidence import Evidence
from pbppl.bounds.theorem2 import Theorem2
from pbppl.bounds.theorem3 import Theorem3

__all__ = ["Bound", "Candidate", "Criterion", "Custom", "Evidence", "Score", "Theorem2", "Theorem3"]
