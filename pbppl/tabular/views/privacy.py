"""What a report on a table of states withholds, since it is made to be handed on."""

import re
from collections.abc import Iterable
from typing import Any

import numpy as np

from pbppl.core.arrays import Bools
from pbppl.core.formatting import printable
from pbppl.core.labels import Label, Labels, text
from pbppl.core.limits import FEWEST_SHOWN
from pbppl.tabular.beliefs import TableBeliefs
from pbppl.tabular.problem.infer import align

RARE = "(rare)"


def few(counts: Any) -> Any:
    """Whether a count of logged steps is so small that what is said of them tells of single rows."""
    return (counts > 0) & (counts < FEWEST_SHOWN)


def rare_states(beliefs: TableBeliefs) -> Bools:
    """(S,) the states whose names would give a few rows' values away. Consecutive numbers give nothing away."""
    layout = beliefs.problem.layout
    states: Any = layout.states
    if states.whole and max(states) - min(states) < len(states):
        return np.zeros(len(states), dtype=bool)
    log = beliefs.study.fitted_log
    left, _, entered = align(log, states, layout.actions)
    counts = [np.bincount(state + 1, log.weights, len(states) + 1)[1:] for state in (left, entered)]
    return few(np.maximum(*counts))


def shown_states(beliefs: TableBeliefs) -> Labels:
    """The states' names, with `RARE` in place of each rare one."""
    states = zip(beliefs.problem.layout.states, rare_states(beliefs), strict=True)
    return Labels(RARE if rare else state for state, rare in states)


def withheld(words: str, labels: Iterable[Label], *, quoted: bool = False) -> str:
    """With `RARE` in place of each of these labels, as it prints or as warnings quote it."""
    spellings = map(repr, labels) if quoted else (each for label in labels for each in (text(label), printable(label)))
    for spelling in sorted({each for each in spellings if each in words}, key=len, reverse=True):
        words = re.sub(rf"(?<![\w.]){re.escape(spelling)}(?![\w%]|\.\d)", RARE, words)
    return words
