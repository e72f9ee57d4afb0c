"""A file's bytes, whatever its compression, and its text."""

import bz2
import codecs
import gzip
import io
import json
import lzma
import os
import re
import stat
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import IO, Any

from pbppl.core.errors import LogError, OptionError, reason

_COMPRESSED: dict[bytes, Any] = {rb"\x1f\x8b": gzip, rb"BZh[1-9]1AY": bz2, rb"\xfd7zXZ": lzma}
_MEND = "Save it as UTF-8, or give a log's encoding with encoding= (--encoding), as in 'cp1250'."


def identity(status: os.stat_result) -> str:
    """The same for two reads of one unchanged file."""
    return f"{status.st_dev}:{status.st_ino}:{status.st_size}:{status.st_mtime_ns}"


class File:
    """A file that can be read several times, even if it is a pipe.

    Attributes:
        head: Its first bytes, decompressed.
        warnings: Once its text has been read, a warning if that looks garbled.
    """

    def __init__(self, path: str, encoding: str | None = None) -> None:
        self.name = path
        self.path = os.path.expanduser(path)
        self.given_encoding = encoding
        self.warnings: tuple[str, ...] = ()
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
                raise LogError(f"{self.name} is not text in {self.encoding}, nor Parquet or Excel. {_MEND}") from cause

    @cached_property
    def encoding(self) -> str:
        """As given. Otherwise the kind of Unicode that the first bytes show, or Windows-1252 for what is not UTF-8."""
        if self.given_encoding is not None:
            try:
                "".encode(self.given_encoding)
            except (LookupError, TypeError, ValueError) as cause:
                raise OptionError(f"encoding={self.given_encoding!r} is unknown. Name one such as 'cp1250'.") from cause
            return codecs.lookup(self.given_encoding).name
        if (unicode := json.detect_encoding(self.head)) != "utf-8":
            return unicode.removesuffix("-sig")
        try:
            with self.open() as stream:
                for _ in codecs.iterdecode(iter(lambda: stream.read(1 << 16), b""), "utf-8"):
                    pass
        except UnicodeDecodeError as cause:
            # Western words have no long run of accents, nor a pair of bytes that spells a letter in UTF-8.
            if odd := re.search(rb"[\x80-\xff]{3,20}|[\xc2\xc3][\x80-\xbf]", self.head + cause.object):
                self.warnings = (
                    f"{self.name} is not UTF-8, and was read as Windows-1252, which gives text such as "
                    f"{odd[0].decode('cp1252', 'replace')!r}. That looks garbled. {_MEND}",
                )
            return "cp1252"
        return "utf-8"
