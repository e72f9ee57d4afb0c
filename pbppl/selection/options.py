"""Checking `select`'s options, and filling in their defaults."""

from typing import Any

from pbppl import checks
from pbppl.bounds import Bound, Evidence, Theorem2
from pbppl.errors import OptionError


def choose_bound(bound: str, k: float | None) -> Bound:
    """The bound that `select`'s options name."""
    if checks.choice(bound, "bound", ("evidence", "paper")) == "paper":
        return Theorem2(None if k is None else checks.number(k, "k", "a positive number", lambda x: x > 0))
    if k is not None:
        raise OptionError("k is the constant of Theorem 2. Pass bound='paper' with it, or leave it out.")
    return Evidence()


def choose_lam(lam: Any, bound: Bound) -> str | float:
    """One of "local", "global" and a number."""
    if lam is None:
        return "local" if bound.local else "global"
    if not (isinstance(lam, str) and lam in ("local", "global")):
        return checks.number(lam, "lam (λ)", "'local', 'global' or a number from 0 to 1", lambda x: 0 <= x <= 1)
    if lam == "local" and not bound.local:
        raise OptionError(f"{bound.name} has one λ for all rows. Use lam='global', or bound='evidence'.")
    return lam


def choose_caution(caution: Any, bound: Bound) -> float:
    if caution is None:
        return bound.caution
    return checks.number(caution, "caution", "a number of at least 0", lambda x: x >= 0)


def check_delta(delta: Any) -> float:
    return checks.number(delta, "delta (δ)", "a number strictly between 0 and 1", lambda x: 0 < x < 1)
