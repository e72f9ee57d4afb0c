"""The PAC-Bayesian bounds that choose λ."""

from pbppl.bounds.base import Bound, Score
from pbppl.bounds.evidence import Evidence
from pbppl.bounds.theorem2 import Theorem2
from pbppl.bounds.theorem3 import Theorem3

__all__ = ["Bound", "Evidence", "Score", "Theorem2", "Theorem3"]
