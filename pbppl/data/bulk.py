"""Work on long arrays without long temporary ones, whose fresh memory costs more than the work."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from pbppl.arrays import Bools, Ints

T = TypeVar("T")

#: This many entries stay in a core's cache.
_STRIDE = 1 << 16


def strides(n: int) -> Iterator[slice]:
    """Consecutive slices that cover n entries."""
    return (slice(start, start + _STRIDE) for start in range(0, n, _STRIDE))


def look_up(table: NDArray[Any], codes: Ints) -> NDArray[Any]:
    """``table[codes]``, without first widening all the codes to 64 bits."""
    found = np.empty(len(codes), dtype=table.dtype)
    for part in strides(len(codes)):
        table.take(codes[part], out=found[part], mode="wrap")
    return found


def present(codes: Ints, n: int) -> Bools:
    """(n,) which codes occur."""
    seen = np.zeros(n, dtype=bool)
    for part in strides(len(codes)):
        seen[codes[part].astype(np.intp)] = True
        if n <= _STRIDE and seen.all():
            break
    return seen


def by_appearance(values: NDArray[Any], same: Ints | None = None) -> tuple[Ints, NDArray[Any]]:
    """Codes from 0 in order of first appearance, and the distinct values. `same` maps the values first."""
    starts = np.flatnonzero(np.concatenate([[True], values[1:] != values[:-1]])[: len(values)])
    codes, distinct = pd.factorize(values[starts] if same is None else same[values[starts]])
    return np.repeat(codes.astype(np.int32), np.diff(starts, append=len(values))), distinct


def in_threads(work: Callable[[Any], T], items: Iterable[Any]) -> Iterator[T]:
    """``map``, on up to eight cores. Only a few items are held at a time."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    workers, waiting = min(cores, 8), deque[Future[T]]()
    with ThreadPoolExecutor(workers) as pool:
        for item in items:
            waiting.append(pool.submit(work, item))
            if len(waiting) > 2 * workers:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
