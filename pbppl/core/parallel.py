"""Running long work, on a `concurrent.futures` executor and under a progress bar."""

import os
import sys
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, ProcessPoolExecutor
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, TypeVar

import cloudpickle
from tqdm import tqdm

from pbppl.core.errors import OptionError

T = TypeVar("T")

#: A fork keeps its parent's value, and any other worker has its own.
_IMPORTING_PROCESS = os.getpid()
#: One entry for each job under way, and what they have made.
_JOBS: list[None] = []
_SHARED: dict[Any, Any] = {}
_SHARING = threading.Lock()


class HoldsUserCode:
    """Lets pickle take an object that holds a closure, or a function or class from a notebook."""

    def __getstate__(self) -> bytes:
        return cloudpickle.dumps(vars(self))

    def __setstate__(self, state: bytes) -> None:
        vars(self).update(cloudpickle.loads(state))


def check_executor(executor: Any) -> None:
    if executor is not None and (isinstance(executor, type) or not callable(getattr(executor, "submit", None))):
        raise OptionError(
            f"executor must be a concurrent.futures executor, but is {executor!r}. "
            "Pass one such as ProcessPoolExecutor(mp_context=get_context('spawn')), or a Dask client's get_executor()."
        )


def submit(executor: Executor | None, work: Callable[[], T]) -> Callable[[], T]:
    """Start the work, and return a function that waits for its result. With no executor, that function does it."""
    if executor is None or (isinstance(executor, ProcessPoolExecutor) and _would_hang(executor)):
        return work
    return executor.submit(work).result


@lru_cache(maxsize=1)
def _would_hang(pool: ProcessPoolExecutor) -> bool:
    """Whether a pool's workers are forks of this process with a library whose threads do not survive a fork."""
    library = pool.submit(_inherited_library, os.getpid()).result()
    if library:
        warnings.warn(
            f"The executor's workers are forks of a process that has imported {library}, and could hang, so the work "
            "runs in this process. Make the pool with mp_context=multiprocessing.get_context('spawn').",
            stacklevel=1,
        )
    return library is not None


def _inherited_library(parent: int) -> str | None:
    return next((name for name in ("jax", "sklearn") if name in sys.modules and parent == _IMPORTING_PROCESS), None)


def run_folds(executor: Executor | None, jobs: Sequence[Callable[[], T]]) -> list[T]:
    """The result of each fold's job, in order, under a progress bar."""
    waiting = [submit(executor, job) for job in jobs]
    results = []
    with progress("Cross-fitting", len(jobs), "fold") as bar:
        for result in waiting:
            results.append(result())
            bar.update(1)
    return results


def progress(description: str, total: int, unit: str = "draw") -> Any:
    """A progress bar with ``update(n)``, to use in `with`. It shows only on a terminal, once the work proves slow."""
    hidden = sys.stderr is None or not sys.stderr.isatty()
    return tqdm(desc=description, total=total, unit=unit, disable=hidden, delay=0.5, leave=False)


@contextmanager
def one_job() -> Iterator[None]:
    """Keep what `for_job` makes until the outermost job ends."""
    _JOBS.append(None)
    try:
        yield
    finally:
        with _SHARING:
            _JOBS.pop()
            if not _JOBS:
                _SHARED.clear()


def for_job(key: Any, make: Callable[[], T]) -> T:
    """What `make` gave when this key was first asked for in the outermost job."""
    with _SHARING:
        if key not in _SHARED:
            _SHARED[key] = make()
        return _SHARED[key]
