"""The `pbppl` command."""

import io
import os
import sys
from collections.abc import Sequence

from pbppl.cli.parser import build_parser
from pbppl.core.errors import InputError


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command. Bad input prints a message and gives 2."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # Not every console can show λ.
            stream.reconfigure(errors="backslashreplace")
    arguments = build_parser().parse_args(argv)
    try:
        arguments.run(arguments)
        sys.stdout.flush()
    except InputError as error:
        print(f"pbppl: error: {error}", file=sys.stderr)
        return 2
    except MemoryError:
        print("pbppl: error: Memory ran out. Use fewer states, rows or --draws, or a larger machine.", file=sys.stderr)
        return 2
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except KeyboardInterrupt:
        return 130
    return 0
