"""Running work on a `concurrent.futures` executor."""

from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from typing import Any, TypeVar

import cloudpickle

from pbppl.core.errors import OptionError
from pbppl.core.progress import progress

T = TypeVar("T")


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
            "Pass one such as ProcessPoolExecutor(), or a Dask client's get_executor()."
        )


def submit(executor: Executor | None, work: Callable[[], T]) -> Callable[[], T]:
    """Start the work, and return a function that waits for its result. With no executor, that function does it."""
    return work if executor is None else executor.submit(work).result


def run_folds(executor: Executor | None, jobs: Sequence[Callable[[], T]]) -> list[T]:
    """The result of each fold's job, in order, under a progress bar."""
    waiting = [submit(executor, job) for job in jobs]
    results = []
    with progress("Cross-fitting", len(jobs), "fold") as bar:
        for result in waiting:
            results.append(result())
            bar.update(1)
    return results
