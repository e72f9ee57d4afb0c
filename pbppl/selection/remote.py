"""Running work on a `concurrent.futures` executor, and bringing a fit back from it."""

from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any, TypeVar

import cloudpickle

from pbppl.arrays import Floats
from pbppl.errors import OptionError
from pbppl.results import Fit
from pbppl.results.analysis import Analysis
from pbppl.results.record import Record

T = TypeVar("T")


def check_executor(executor: Any) -> None:
    if executor is not None and (isinstance(executor, type) or not callable(getattr(executor, "submit", None))):
        raise OptionError(
            f"executor must be a concurrent.futures executor, but is {executor!r}. "
            "Pass one such as ProcessPoolExecutor(), or a Dask client's get_executor()."
        )


def submit(executor: Executor | None, work: Callable[[], T]) -> Callable[[], T]:
    """Start the work, and return a function that waits for its result. With no executor, that function does it."""
    if executor is None:
        return work
    return executor.submit(_run, _Parcel(work)).result


@dataclass(frozen=True)
class _Parcel:
    """Work that is serialised only if it has to leave the process."""

    work: Callable[[], Any]

    def __call__(self) -> Any:
        return self.work()

    def __reduce__(self) -> tuple[Any, ...]:
        # Unlike pickle, this can send a model that is a closure or lives in a notebook.
        return cloudpickle.loads, (cloudpickle.dumps(self.work),)


def _run(work: Callable[[], T]) -> T:
    return work()


def _same(value: T) -> T:
    return value


@dataclass(frozen=True, eq=False)
class Travelling:
    """A fit as plain data, with all that a printout needs. Its curve and prior draws are left behind."""

    record: Record
    paired: Floats

    @classmethod
    def of(cls, fit: Fit) -> "Travelling":
        record, costly = fit._record, ("guarantee", "gain", "checks", "provenance")
        known: dict[str, Any] = {name: partial(_same, getattr(record, name)()) for name in costly}
        return cls(replace(record, curve=dict, prior_draws=dict, **known), fit._analysis.paired)

    def arrived(self, refit: Callable[[], Fit]) -> Fit:
        """The fit. If what was left behind is asked for, it comes from `refit`, which gives the same fit again."""
        again = cache(lambda: refit()._record)
        analysis = Analysis(
            replace(self.record, curve=lambda: again().curve(), prior_draws=lambda: again().prior_draws())
        )
        analysis.paired = self.paired
        return Fit(analysis)
