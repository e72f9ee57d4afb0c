"""Writing files, so that afterwards all are new or all are as they were, and nothing else is left behind."""

import errno
import glob
import os
import secrets
import shutil
import signal
import stat
import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from pbppl.core.errors import OptionError, reason

_STOP_SIGNALS = {number for number in signal.Signals if number.name in ("SIGINT", "SIGTERM", "SIGHUP")}


def write_atomically(path: str | os.PathLike[str], content: bytes) -> None:
    """Whatever was at `path` stays until the new content is whole. It keeps its permissions, and a link stays one."""
    with _uninterrupted(), ExitStack() as cleanup, _writing(path):
        target = _real(path)
        _staged(target, content, cleanup).replace(target)


def write_folder(folder: Path, files: Mapping[str, bytes]) -> None:
    """Write files by name into a folder, which is made if need be. Its other files stay.

    Every old file is moved aside before any new one comes in, and the first file is the last to go and the first to
    come. So even a process that is killed outright leaves no new file beside an old one, and none without the first.
    """
    with _uninterrupted():
        with ExitStack() as undo:
            with _writing(folder):
                for missing in [path for path in (*reversed(folder.parents), folder) if not path.is_dir()]:
                    missing.mkdir(exist_ok=True)
                    undo.callback(_remove_if_empty, missing)
            targets = [_real(folder / name) for name in files]
            staged = {}
            for target, content in zip(targets, files.values(), strict=True):
                with _writing(target):
                    staged[target] = _staged(target, content, undo)
            for target in filter(Path.exists, reversed(targets)):
                with _writing(target):
                    undo.callback(target.replace(_spare(target)).replace, target)
            for target in targets:
                with _writing(target):
                    undo.callback(staged[target].replace(target).unlink)
            undo.pop_all()
        for target in targets:  # The old files, and whatever a killed process left.
            for spare in target.parent.glob(f"{glob.escape(_prefix(target))}*.part"):
                spare.unlink(missing_ok=True)


def _real(path: str | os.PathLike[str]) -> Path:
    return Path(os.path.realpath(path))


def _prefix(target: Path) -> str:
    return f".pbppl-{target.name[:40]}-"


def _spare(target: Path) -> Path:
    """A name beside the target that no other thread or process has."""
    return target.parent / f"{_prefix(target)}{secrets.token_hex(8)}.part"


def _staged(target: Path, content: bytes, cleanup: ExitStack) -> Path:
    """A whole file that is ready to take the target's place, and that was never easier to read than the target."""
    old = target.stat() if target.exists() else None
    if old and not stat.S_ISREG(old.st_mode):
        raise OSError(errno.EISDIR, "It is a folder" if target.is_dir() else "It is a device or a pipe")
    spare = _spare(target)
    with open(spare, "xb", opener=lambda path, flags: os.open(path, flags, 0o600 if old else 0o666)) as file:
        cleanup.callback(spare.unlink, missing_ok=True)
        if old:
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


@contextmanager
def _uninterrupted() -> Iterator[None]:
    """Hold back Ctrl-C and requests to stop until the block has ended. Python gives them only to the main thread."""
    in_main_thread = threading.current_thread() is threading.main_thread()
    received: list[int] = []
    try:
        with ExitStack() as handlers:
            for number in _STOP_SIGNALS if in_main_thread else ():
                if (handler := signal.getsignal(number)) is not None:
                    handlers.callback(signal.signal, number, handler)
                    signal.signal(number, lambda number, frame: received.append(number))
            yield
    finally:
        if received:
            signal.raise_signal(received[0])
