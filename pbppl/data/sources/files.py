"""A file's bytes, whatever its compression, and its text."""

import bz2
import codecs
import gzip
import io
import lzma
import os
import re
import stat
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy
from typing import IO, Any

from pbppl.core.errors import LogError, OptionError, reason

_COMPRESSED: dict[bytes, Any] = {rb"\x1f\x8b": gzip, rb"BZh[1-9]1AY": bz2, rb"\xfd7zXZ": lzma}
ENCODING_MEND = (
    "Save it as UTF-8, or give its encoding with encoding= (--encoding). Excel on Windows writes 'cp1252' in the "
    "Americas and western Europe, and 'utf-16' as Unicode text."
)


def identity(status: os.stat_result) -> str:
    """The same for two reads of one unchanged file."""
    return f"{status.st_dev}:{status.st_ino}:{status.st_size}:{status.st_mtime_ns}"


class File:
    """A file that can be read several times, even if it is a pipe.

    Attributes:
        head: Its first bytes, decompressed.
        encoding: As given, or UTF-8.
    """

    def __init__(self, path: str, encoding: str | None = None) -> None:
        self.name = path
        self.path = os.path.expanduser(path)
        try:
            self.encoding = codecs.lookup(encoding or "utf-8").name
            "".encode(self.encoding)
        except (LookupError, TypeError, ValueError) as cause:
            raise OptionError(f"encoding={encoding!r} is unknown. Name one such as 'cp1252'.") from cause
        try:
            with open(self.path, "rb") as raw:
                status = os.fstat(raw.fileno())
                start = raw.read(16)
                self.piped = start + raw.read() if stat.S_ISFIFO(status.st_mode) else None
        except OSError as cause:
            raise LogError(f"{path} can't be opened: {reason(cause)}") from cause
        except ValueError as cause:
            raise LogError(f"{path} can't be opened: {cause}. Check the path.") from cause
        self.identity = identity(status) if self.piped is None else None
        self.compression = next((module for magic, module in _COMPRESSED.items() if re.match(magic, start)), None)
        with self.open() as stream:
            self.head = stream.read(1 << 16)

    def holding(self, text: str) -> "File":
        """A file of the same name, with only this text."""
        part = copy(self)
        vars(part).update(piped=text.encode(), compression=None, encoding="utf-8")
        return part

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        try:
            with open(self.path, "rb") if self.piped is None else io.BytesIO(self.piped) as raw:
                yield self.compression.open(raw) if self.compression else raw
        except (EOFError, OSError, lzma.LZMAError, zlib.error) as cause:
            raise LogError(f"{self.name} is truncated or damaged ({cause}). Copy or export it again.") from cause

    @contextmanager
    def text(self) -> Iterator[IO[str]]:
        """With no byte order mark, and with every line ending in a newline."""
        encoding = "utf-8-sig" if self.encoding == "utf-8" else self.encoding
        with self.open() as stream:
            try:
                yield io.TextIOWrapper(stream, encoding)
            except UnicodeError as cause:
                start = getattr(cause, "start", 0)
                near = getattr(cause, "object", self.head)[max(start - 20, 0) : start + 20]
                raise LogError(f"{self.name} is not {self.encoding} text: it has {near!r}. {ENCODING_MEND}") from cause
