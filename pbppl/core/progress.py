"""A progress bar that shows only on a terminal, and only once the work has proved slow."""

import sys
from typing import Any

from tqdm import tqdm


def progress(description: str, total: int, unit: str = "draw") -> Any:
    """A context manager with ``update(n)``, drawn on standard error and cleared at the end."""
    hidden = sys.stderr is None or not sys.stderr.isatty()
    return tqdm(desc=description, total=total, unit=unit, disable=hidden, delay=0.5, leave=False)
