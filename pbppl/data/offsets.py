"""`successors` from the moves that each action can make along the list of states."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from pbppl.core import checks, limits
from pbppl.core.arrays import Ints
from pbppl.core.errors import TaskError
from pbppl.core.labels import Labels, listing, suggestion

_KEYS = ("by", "from", "wrap")


def successors_by_offsets(offsets: Mapping[Any, Any], states: Labels, actions: Labels) -> Ints:
    """(S, A, K) state indices, padded with −1. `Task.from_offsets` describes `offsets`."""
    moves = {}
    for label, move in offsets.items():
        if (action := actions.find(label)) < 0:
            raise TaskError(f"offsets names an {actions.unknown(label, 'action')}")
        moves[action] = _move(move, f"offsets for {label!r}", states)
    if missing := [label for action, label in enumerate(actions) if action not in moves]:
        raise TaskError(f"offsets has no moves for action {listing(map(repr, missing))}. Give some for every action.")
    S = len(states)
    K = max(len(by) for by, _, _ in moves.values())
    limits.SPARSE_ENTRIES.check(S * len(actions) * K, "successors would have", "Use fewer offsets, or fewer states.")
    successors = np.full((S, len(actions), K), -1)
    for action, (by, origin, wrap) in moves.items():
        reached = (np.arange(S)[:, None] if origin is None else origin) + by
        successors[:, action, : len(by)] = reached % S if wrap else np.clip(reached, 0, S - 1)
    return successors


def _move(move: Any, name: str, states: Labels) -> tuple[Ints, int | None, bool]:
    """The offsets, the index of the state that they start from if that is fixed, and whether they wrap round."""
    move = move if isinstance(move, Mapping) else {"by": move}
    for key in move:
        if key not in _KEYS:
            raise TaskError(f"{name} has the unknown key {key!r}.{suggestion(str(key), _KEYS)} Use {listing(_KEYS)}.")
    by = np.atleast_1d(checks.integers(move.get("by", [0]), name, TaskError))
    if by.ndim != 1 or not by.size or len(set(by.tolist())) < by.size:
        raise TaskError(f"{name} is {move.get('by')!r}. Give a list of different whole numbers, as in [0, 1, 2].")
    origin = states.find(move["from"]) if "from" in move else None
    if origin is not None and origin < 0:
        raise TaskError(f"{name} starts from an {states.unknown(move['from'], 'state')}")
    if not isinstance(wrap := move.get("wrap", False), bool):
        raise TaskError(f"{name} has wrap = {wrap!r}. Make it true or false.")
    return by, origin, wrap
