"""Keeping any policy to the actions that are eligible."""

from collections.abc import Callable

import numpy as np

from pbppl.core.arrays import Bools, Floats, Ints
from pbppl.core.errors import PolicyError


def among_eligible(chances: Floats, eligible: Bools) -> Floats:
    """(..., n, A) chances, in proportion among the (n, A) eligible actions; or if those have none, evenly."""
    kept = chances * eligible
    kept = np.where(kept.any(axis=-1, keepdims=True), kept, eligible)
    return (kept / np.maximum(kept.sum(axis=-1, keepdims=True), 1e-30)).astype(chances.dtype)


def kept_eligible(chances: Floats, eligible: Bools, name: str, place: Callable[[int], str]) -> Floats:
    """The same for a policy that a user gave, which must leave no doubt. A row with no action keeps none."""
    acts = np.asarray(chances.any(axis=-1))
    in_doubt = acts & ~(chances * eligible).any(axis=-1) & (eligible.sum(axis=-1) > 1)
    if in_doubt.any():
        raise PolicyError(
            f"The {name} takes no eligible action at {place(int(np.nonzero(in_doubt)[-1][0]))}, where several are. "
            "Give a function of the rows, which hold the flags too, that says what to do there."
        )
    return among_eligible(chances, eligible) * acts[..., None]


def first_eligible(order: Ints, eligible: Bools) -> Ints:
    """(n,) each row's first action in this order that is eligible."""
    return order[eligible[:, order].argmax(axis=1)]
