"""Writing files, so that afterwards all are new or all are as they were, and nothing else is left behind.

A *private* file holds rows of a log. It is made for its owner alone, and never left open to everyone.
"""

import errno
import glob
import os
import secrets
import shutil
import stat
import sys
from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from pbppl.core.errors import OptionError, reason


def write_atomically(path: str | os.PathLike[str], content: bytes, *, private: bool = False) -> None:
    """Whatever was at `path` stays until the new content is whole. It keeps its permissions, and a link stays one."""
    with ExitStack() as cleanup, _writing(path):
        target = Path(os.path.realpath(path))
        _staged(target, content, private, cleanup).replace(target)


@contextmanager
def holding(folder: Path) -> Iterator[None]:
    """Make a folder if need be, and wait until no other run holds it. If the block fails, a new folder goes again."""
    with ExitStack() as stack:
        with _writing(folder):
            for missing in [path for path in (*reversed(folder.parents), folder) if not path.is_dir()]:
                missing.mkdir(exist_ok=True)
                stack.callback(_remove_if_empty, missing)
        if sys.platform != "win32":
            import fcntl

            with suppress(OSError):  # Not every disk has locks.
                descriptor = os.open(folder, os.O_RDONLY)
                stack.callback(os.close, descriptor)
                fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield


def write_folder(folder: Path, files: Mapping[str, bytes], private: Collection[str] = ()) -> None:
    """Write files by name into a folder that the caller is `holding`. Its other files stay.

    Every old file is moved aside before any new one comes in, and the first file is the last to go and the first to
    come. So even a process that is killed outright leaves no new file beside an old one, and none without the first.
    """
    targets = {name: Path(os.path.realpath(folder / name)) for name in files}
    with ExitStack() as undo:
        staged = {}
        for name, target in targets.items():
            with _writing(target):
                staged[target] = _staged(target, files[name], name in private, undo)
        moves = [(target, _spare(target)) for target in reversed(staged) if target.exists()]
        moves += [(spare, target) for target, spare in staged.items()]
        for source, destination in moves:
            undo.callback(_move_back, source, destination)  # First, as Ctrl-C may come just after the move.
            with _writing(folder):
                source.replace(destination)
        undo.pop_all()
    for target in staged:  # The old files, and whatever a killed process left.
        for spare in target.parent.glob(f"{glob.escape(_prefix(target))}*.part"):
            spare.unlink(missing_ok=True)


def _move_back(source: Path, destination: Path) -> None:
    if not source.exists():
        destination.replace(source)


def _prefix(target: Path) -> str:
    return f".pbppl-{target.name[:40]}-"


def _spare(target: Path) -> Path:
    """A name beside the target that no other thread or process has."""
    return target.parent / f"{_prefix(target)}{secrets.token_hex(8)}.part"


def _staged(target: Path, content: bytes, private: bool, cleanup: ExitStack) -> Path:
    """A whole file that is ready to take the target's place, and that was never easier to read than the target."""
    old = target.stat() if target.exists() else None
    if old and not stat.S_ISREG(old.st_mode):
        raise OSError(errno.EISDIR, "It is a folder" if target.is_dir() else "It is a device or a pipe")
    spare = _spare(target)
    mode = 0o600 if old or private else 0o666
    with open(spare, "xb", opener=lambda path, flags: os.open(path, flags, mode)) as file:
        cleanup.callback(spare.unlink, missing_ok=True)
        if old and not (private and old.st_mode & stat.S_IROTH):
            if hasattr(os, "chown"):
                with suppress(OSError):  # Only root may give a file away, but its owner may choose its group.
                    os.chown(spare, -1, old.st_gid)
                    os.chown(spare, old.st_uid, -1)
            with suppress(OSError):  # Not every disk has permissions.
                shutil.copystat(target, spare)
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    return spare


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()


@contextmanager
def _writing(path: str | os.PathLike[str]) -> Iterator[None]:
    try:
        yield
    except OSError as cause:
        raise OptionError(f"{path} can't be written: {reason(cause)}") from cause
