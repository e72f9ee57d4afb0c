"""The `pbppl` command."""

import io
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout, suppress
from functools import partial
from typing import TextIO

from pbppl.cli.outputs import tell
from pbppl.cli.parser import build_parser
from pbppl.core.errors import InputError, OptionError, reason


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command. Bad input prints a message and gives 2."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # A file gets UTF-8 on any system. Not every console can show λ.
        sys.stdout.reconfigure(encoding=None if sys.stdout.isatty() else "utf-8", errors="backslashreplace")
    arguments = build_parser().parse_args(argv)
    show = partial(_show, sys.stdout)
    try:
        with redirect_stdout(sys.stderr):  # Whatever the user's own code prints must not get into the CSV or JSON.
            arguments.run(arguments, show)
    except InputError as error:
        tell(f"error: {error}")
        return 2
    except MemoryError:
        tell("error: Memory ran out. Use fewer states, rows or --draws, or a larger machine.")
        return 2
    except BrokenPipeError:
        return 141
    except KeyboardInterrupt:
        return 130
    return 0


def _show(stream: TextIO, printout: str) -> None:
    try:
        print(printout, file=stream, flush=True)
    except OSError as cause:
        with suppress(OSError):  # Or Python would try again as it exits.
            stream.close()
        if isinstance(cause, BrokenPipeError):
            raise
        raise OptionError(f"The output can't be written: {reason(cause)}") from cause
