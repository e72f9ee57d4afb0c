"""A file's bytes, whatever its compression, and its text, whatever its encoding."""

import bz2
import codecs
import gzip
import io
import lzma
import os
import re
import stat
import zlib
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from typing import IO, Any

from pbppl.errors import LogError

#: Text is handed on in blocks of about this many bytes.
BLOCK = 1 << 22
#: No line, and no row of several lines, is waited for beyond this many bytes.
LONGEST = 1 << 25
_COMPRESSED: dict[bytes, Any] = {rb"\x1f\x8b": gzip, rb"BZh[1-9]1AY": bz2, rb"\xfd7zXZ": lzma}
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


def identity(status: os.stat_result) -> str:
    """The same for two reads of one unchanged file."""
    return f"{status.st_dev}:{status.st_ino}:{status.st_size}:{status.st_mtime_ns}"


class File:
    """A file that can be read several times, even if it is a pipe.

    Attributes:
        head: Its first bytes, decompressed.
        size: Its length, decompressed. That is an estimate if it is compressed.
        notes: A warning, if its encoding is in doubt.
    """

    def __init__(self, path: str) -> None:
        self.name, self.path = path, os.path.expanduser(path)
        self.notes: list[str] = []
        try:
            with open(self.path, "rb") as raw:
                status, start = os.fstat(raw.fileno()), raw.read(16)
                self.piped = start + raw.read() if stat.S_ISFIFO(status.st_mode) else None
        except (OSError, ValueError) as cause:
            raise LogError(f"{path} can't be opened: {getattr(cause, 'strerror', cause)}. Check the path.") from cause
        self.identity = identity(status) if self.piped is None else None
        self.codec = next((codec for magic, codec in _COMPRESSED.items() if re.match(magic, start)), None)
        with self.open() as stream:
            self.head = stream.read(1 << 16)
        self.size = status.st_size if self.piped is None else len(self.piped)
        if self.codec:
            self.size = self.size * len(self.head) // len(zlib.compress(self.head))

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        try:
            with open(self.path, "rb") if self.piped is None else io.BytesIO(self.piped) as raw:
                yield self.codec.open(raw) if self.codec else raw
        except (EOFError, OSError, lzma.LZMAError, zlib.error) as cause:
            raise LogError(f"{self.name} is truncated or damaged ({cause}). Copy or export it again.") from cause

    def content(self) -> str | io.BytesIO:
        """For a reader that needs to seek: the path, or else the bytes."""
        if self.piped is None and not self.codec:
            return self.path
        with self.open() as stream:
            return io.BytesIO(stream.read())

    def blocks(self, size: int | None = None) -> Generator[bytes, None, None]:
        """The text as UTF-8, in runs of whole lines."""
        wide = self._wide_encoding()
        # Lines that end in a bare carriage return also need the wrapper, through which Latin-1 passes any bytes.
        wrapped = wide or ("latin-1" if b"\r" in self.head and b"\n" not in self.head else None)
        with self.open() as raw:
            stream: IO[Any] = io.TextIOWrapper(raw, wrapped) if wrapped else raw
            try:
                while block := _whole_lines(stream, size or BLOCK):
                    block = block.encode("utf-8" if wide else wrapped) if wrapped else block
                    yield block if block.isascii() else self._as_utf8(block.removeprefix(codecs.BOM_UTF8))
            except UnicodeError as cause:
                raise LogError(
                    f"{self.name} is not text in UTF-8, UTF-16 or Windows-1252, nor Parquet or Excel. "
                    "Save it as one of those."
                ) from cause

    def _wide_encoding(self) -> str | None:
        for mark, encoding in _MARKS.items():
            if self.head.startswith(mark):
                return encoding
        even, odd = (self.head[start:400:2].count(0) for start in (0, 1))
        if abs(even - odd) > len(self.head[:400]) / 4:
            return "utf-16-le" if odd > even else "utf-16-be"
        return None

    def _as_utf8(self, block: bytes) -> bytes:
        """Line by line if need be, since files get appended to by different programs."""
        return block if _is_utf8(block) else b"".join(map(self._line_as_utf8, block.splitlines(keepends=True)))

    def _line_as_utf8(self, line: bytes) -> bytes:
        if _is_utf8(line):
            return line
        if not self.notes and (run := re.search(rb"[\x80-\xff]{3,20}", line)):  # Western words have no such runs.
            self.notes.append(
                f"{self.name} is not UTF-8, and was read as Windows-1252, which gives text such as "
                f"{run[0].decode('cp1252')!r}. If that is garbled, save the file as UTF-8."
            )
        return line.decode("cp1252").encode()


def _whole_lines(stream: IO[Any], size: int) -> Any:
    """At least `size` characters, up to a line's end. In a plain file that end is found first, which saves a copy."""
    if not isinstance(stream, io.BufferedReader):
        return stream.read(size) + stream.readline(LONGEST)
    start = stream.tell()
    stream.seek(start + size)
    size += len(stream.readline(LONGEST))
    stream.seek(start)
    return stream.read(size)


def _is_utf8(content: bytes) -> bool:
    try:
        content.decode()
    except UnicodeDecodeError:
        return False
    return True
