"""Checking `select`'s options, and filling in their defaults."""

from typing import Any

from pbppl import checks
from pbppl.bounds import Bound, Evidence, Theorem2, Theorem3
from pbppl.errors import OptionError


def choose_bound(bound: str, target: str, k: float | None, c: float | None) -> Bound:
    """The bound that `select`'s options name, for a prior on the `target` "T" or "Q"."""
    paper = checks.choice(bound, "bound", ("evidence", "paper")) == "paper"
    for name, value, site, theorem in (("k", k, "T", Theorem2), ("c", c, "Q", Theorem3)):
        if value is not None and not (paper and target == site):
            raise OptionError(
                f"{name} is the constant of {theorem.name}. "
                f"Pass it with bound='paper' and a prior on {site}, or leave it out."
            )
    if not paper:
        return Evidence()
    name, value = ("k", k) if target == "T" else ("c", c)
    constant = None if value is None else checks.number(value, name, "a positive number", lambda x: x > 0)
    return Theorem2(constant) if target == "T" else Theorem3(constant)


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
