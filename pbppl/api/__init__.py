"""The entry points, which choose the state space and set the pipeline going."""

from pbppl.api.certify import certify
from pbppl.api.compare import compare
from pbppl.api.load import load
from pbppl.api.select import select

__all__ = ["certify", "compare", "load", "select"]
