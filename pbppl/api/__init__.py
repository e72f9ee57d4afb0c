"""The entry points that fit a log."""

from pbppl.api.certify import certify
from pbppl.api.compare import compare
from pbppl.api.select import select

__all__ = ["certify", "compare", "select"]
