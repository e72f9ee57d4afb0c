"""Writing a file so that it is never half written."""

import os
from pathlib import Path

from pbppl.errors import OptionError


def write_atomically(path: str | os.PathLike[str], content: bytes) -> None:
    """Whatever was at `path` stays until the new content is whole."""
    target = Path(path)
    partial = target.parent / f".pbppl-{os.getpid()}.part"
    try:
        with open(partial, "wb") as file:
            file.write(content)
            os.fsync(file.fileno())
        partial.replace(target)
    except OSError as cause:
        raise OptionError(
            f"{target} can't be written: {cause.strerror}. Name a file in a folder that exists."
        ) from cause
    finally:
        if partial.is_file():
            partial.unlink()
