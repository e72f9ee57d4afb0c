"""The entry points that fit a log."""

from pbppl.selection.select import select

__all__ = ["select"]
