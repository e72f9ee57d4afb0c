"""The entry points that fit a log."""

from pbppl.selection.certify import certify
from pbppl.selection.compare import compare
from pbppl.selection.select import select

__all__ = ["certify", "compare", "select"]
