"""A fit's record, and the tables, printouts and exports made from it."""

from pbppl.results.fit import Fit

__all__ = ["Fit"]
