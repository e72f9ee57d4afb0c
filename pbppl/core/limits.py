"""The sizes past which pbppl refuses at once, before it allocates anything.

Most need about 4 to 6 GB, and what is within one is refused too if this process can't have the memory.
An environment variable raises one, as in ``PBPPL_MAX_STATES=5e6``.
"""

import math
import os
import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from pbppl.core.arrays import Floats
from pbppl.core.errors import LimitError, OptionError

#: The gigabytes that a size at its limit needs, and below which no size is refused for want of memory.
_AT_LIMIT = 5
_TRIFLE = 0.1


@dataclass(frozen=True)
class Limit:
    """The most of something that is accepted, unless `variable` is set; and whether memory is the reason."""

    things: str
    default: int
    variable: str
    for_memory: bool = True

    @property
    def most(self) -> float:
        setting = os.environ.get(self.variable) or self.default
        try:
            if (most := float(setting)) >= 1:
                return most
        except ValueError:
            pass
        raise OptionError(f"{self.variable} is {setting!r}. Set it to a number, such as {2 * self.default}, or to inf.")

    def check(self, size: int, subject: str, mend: str, weight: float = 1) -> None:
        """Refuse a size past the limit. `subject` reads on into the size, as "The task has" does.

        Each of these things takes `weight` times the usual memory.
        """
        if size > self.most:
            gigabytes = math.ceil(weight) * _AT_LIMIT * size // self.default + 1
            otherwise = f"With enough memory, about {gigabytes:,} GB," if self.for_memory else "Or else"
            raise LimitError(
                f"{subject} {size:,} {self.things}, past the limit of {self.most:,.0f}. {mend} {otherwise} "
                f"raise the limit in the environment variable {self.variable}."
            )
        if not self.for_memory or os.environ.get(self.variable):
            return
        needed = weight * _AT_LIMIT * size / self.default
        if needed > _TRIFLE and needed > (room := _gigabytes_left()):
            raise LimitError(
                f"{subject} {size:,} {self.things}, which need about {needed:.1f} GB. That is past the limit of "
                f"{room:.1f} GB that this process can have. {mend} Or give it more memory. To try anyway, set the "
                f"environment variable {self.variable} to inf."
            )


def _gigabytes_left() -> float:
    """What the machine, a container and ``ulimit -v`` allow, less what a fit of any size takes. Only Linux says."""
    if sys.platform != "linux":
        return math.inf
    import resource

    cap = resource.getrlimit(resource.RLIMIT_AS)[0]
    mapped = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    left = min(_installed_bytes(), math.inf if cap == resource.RLIM_INFINITY else cap - mapped)
    return max(left / 1e9 - 0.5, _TRIFLE)


@cache
def _installed_bytes() -> float:
    container = Path("/sys/fs/cgroup/memory.max")
    share = container.read_text().strip() if os.access(container, os.R_OK) else ""
    return min(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), int(share) if share.isdigit() else math.inf)


DENSE_ENTRIES = Limit("entries", 50_000_000, "PBPPL_MAX_DENSE_ENTRIES")
SPARSE_ENTRIES = Limit("entries", 40_000_000, "PBPPL_MAX_SPARSE_ENTRIES")
STATES = Limit("states", 1_000_000, "PBPPL_MAX_STATES")
PAIRS = Limit("(state, action) pairs", 4_000_000, "PBPPL_MAX_ROWS")
HORIZON = Limit("steps", 100_000, "PBPPL_MAX_HORIZON")
TRANSITIONS = Limit("transitions", 50_000_000, "PBPPL_MAX_TRANSITIONS")
FEATURES = Limit("columns", 1_000, "PBPPL_MAX_FEATURES", for_memory=False)
FEATURE_CELLS = Limit("cells", 150_000_000, "PBPPL_MAX_FEATURE_CELLS")
CATEGORIES = Limit("categories", 250, "PBPPL_MAX_CATEGORIES", for_memory=False)
LEVELS = Limit("categories", 100_000, "PBPPL_MAX_ADJUST_CATEGORIES", for_memory=False)
DRAWS = Limit("draws", 1_000_000, "PBPPL_MAX_DRAWS", for_memory=False)
#: A fit takes about 33 bytes for each cell of features, and 3.2 kB for each row besides, which is this many cells.
ROW_CELLS = 100
#: A fit takes this many times the memory for rows that must find their next state in another row.
PAIRING = 3
#: The most transitions that counts may stand for. Floats hold every whole number up to about nine times this.
MOST_COUNTED = 10**15
#: A report is made to be handed on, so it describes no group of fewer logged rows than this.
FEWEST_SHOWN = 5
#: Past this, the powers of a reward that a fit takes would overflow.
_LARGEST_REWARD = 1e30

#: The mends that several checks share.
SPARSER = "Declare the task's `successors`, so that arrays end in K slots in place of S states."
COARSER = "Bin or merge the states, or build them from fewer columns."
AS_COUNTS = "Save it as a folder of Parquet files with a next state in each row, which is reduced to counts."


def check_features(rows: int, columns: int, name: str) -> None:
    """Refuse a log of features that is too large to fit."""
    subject = f"With {ROW_CELLS} for the fitting of each row, the {rows:,} rows of {name} make"
    FEATURE_CELLS.check(rows * (columns + ROW_CELLS), subject, "Read fewer rows or features.")


def check_rewards(rewards: Floats) -> None:
    """Refuse rewards that are too large to fit."""
    if (largest := max(rewards.max(initial=0), -rewards.min(initial=0))) > _LARGEST_REWARD:
        raise LimitError(
            f"A reward of size {largest:g} is past the limit of {_LARGEST_REWARD:g}. Give rewards in a larger unit. "
            "To rule an action out, use the task's `allowed`."
        )
