"""The sources of rows, each behind one small interface. A file's format is told by its content."""

import os
import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from pbppl.core.errors import LogError, reason
from pbppl.data.sources.delimited import DelimitedTable
from pbppl.data.sources.excel import ExcelTable
from pbppl.data.sources.files import File
from pbppl.data.sources.folder import ParquetFolder
from pbppl.data.sources.frames import ArrowTable, FrameTable, ParquetTable, PolarsTable, arrow_errors
from pbppl.data.sources.jsonl import JsonTable
from pbppl.data.sources.minari import MinariTable, minari_folder
from pbppl.data.sources.partitioned import DaskFrame, PartitionedTable
from pbppl.data.sources.table import Table

__all__ = ["PartitionedTable", "Table", "open_table"]


def open_table(source: Any, expected: Collection[str], encoding: str | None = None) -> Table:
    """The table behind a path or an object. The `expected` column names help to find a file's header."""
    if isinstance(source, Table):
        return source
    if isinstance(source, str | os.PathLike):
        return _from_path(os.fsdecode(source), expected, encoding)
    if isinstance(source, pd.DataFrame):
        return FrameTable(source)
    # Told by name, so that no optional library is imported for a source that is not its own.
    kinds = {(kind.__module__.partition(".")[0], kind.__name__) for kind in type(source).__mro__}
    if ("dask", "DataFrame") in kinds:
        return DaskFrame(source)
    if ("minari", "MinariDataset") in kinds:
        return MinariTable(source)
    if kinds & {("polars", "DataFrame"), ("polars", "LazyFrame")}:
        return PolarsTable(source)
    if hasattr(source, "__arrow_c_stream__") and not isinstance(source, pd.Series):
        with arrow_errors(f"The {type(source).__name__}"):
            return ArrowTable(pa.table(source))
    raise LogError(
        f"Rows can't be read from a {type(source).__name__}. Pass a path; a pandas, Polars, Dask or Arrow table; "
        "or a Minari dataset. For arrays, use Log.from_arrays."
    )


def _from_path(path: str, expected: Collection[str], encoding: str | None) -> Table:
    if os.path.isdir(folder := os.path.expanduser(path)):
        try:
            dataset = minari_folder(Path(folder))
            return ParquetFolder(path) if dataset is None else MinariTable(dataset)
        except OSError as cause:
            raise LogError(f"{path} can't be opened: {reason(cause)}") from cause
    named = None if os.path.exists(folder) else re.fullmatch(r"(?i)(.*\.(?:xls[xmb]?|ods))#(.+)", path)
    file = File(named[1] if named else path, encoding)
    if file.head.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        return ExcelTable(file, expected, named[2] if named else None)
    if file.head.startswith(b"PAR1") and (b"\0" in file.head or path.lower().endswith(".parquet")):
        return ParquetTable(file)
    with file.text() as stream:
        start = stream.read(1 << 12).lstrip()
    if re.match(r'\{\s*["}]|\[\s*\{', start) or (start and re.search(r"(?i)\.(jsonl?|ndjson)(\.\w+)?$", path)):
        return JsonTable(file, array=start.startswith("["))
    return DelimitedTable(file, expected)
