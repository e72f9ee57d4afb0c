"""A `Column` from Arrow arrays that arrive one after another."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from pbppl.data.bulk import strides
from pbppl.data.column import Column, objects
from pbppl.data.numerals import matching
from pbppl.data.origin import Origin

_TEXT = ("string", "large_string", "string_view", "binary", "large_binary", "binary_view")


def is_text(kind: pa.DataType) -> bool:
    return str(kind) in _TEXT


class Builder:
    """Copies each array into one buffer, so that none need be kept. Numbers stay numbers, and text is encoded.

    Args:
        expected: About how many records will come. Memory that is never filled costs nothing.
    """

    def __init__(self, expected: int) -> None:
        self.expected, self.length = expected, 0
        self.buffer: NDArray[Any] | None = None
        self.dictionaries: list[tuple[int, int, pa.Array]] = []
        self.nulls: list[NDArray[Any]] = []
        self.others: list[Any] = []

    def add(self, array: pa.Array) -> None:
        if not len(array):
            return
        if pa.types.is_dictionary(array.type) and not is_text(array.type.value_type):
            array = array.dictionary.take(array.indices)
        if is_text(array.type):
            array = array.cast(pa.large_string()).dictionary_encode()
        if pa.types.is_dictionary(array.type):
            self.dictionaries.append((self.length, self.length + len(array), array.dictionary.cast(pa.large_string())))
            array = array.indices.cast(pa.int8() if len(array.dictionary) < 128 else pa.int32(), safe=False)
        if not pa.types.is_primitive(array.type) or pa.types.is_null(array.type) or pa.types.is_time(array.type):
            self.others += array.to_pylist()
            return
        if array.null_count and (pa.types.is_integer(array.type) or pa.types.is_boolean(array.type)):
            self.nulls.append(self.length + np.flatnonzero(array.is_null().to_numpy(zero_copy_only=False)))
            array = array.fill_null(pa.scalar(0).cast(array.type))
        self._append(array.to_numpy(zero_copy_only=False))

    def _append(self, values: NDArray[Any]) -> None:
        dtype, end = values.dtype, self.length + len(values)
        if dtype == np.int64 and values.min() >= -(2**31) and values.max() < 2**31:
            dtype = np.dtype(np.int32)
        if self.buffer is None:
            self.buffer = np.empty(self.expected, dtype)
        if end > len(self.buffer) or np.promote_types(dtype, self.buffer.dtype) != self.buffer.dtype:
            filled = self.buffer[: self.length]
            self.buffer = np.empty(max(2 * end, self.expected), np.promote_types(dtype, filled.dtype))
            self.buffer[: self.length] = filled
        self.buffer[self.length : end], self.length = values, end

    def column(self, name: str, origin: Origin, *, trim: bool = False) -> Column:
        """With `trim`, spaces around text don't count."""
        if self.buffer is None:
            return Column.of(self.others, name, origin)
        filled = self.buffer[: self.length]
        values, codes = self._unified(filled, trim) if self.dictionaries else (filled, None)
        column = Column(name, values, codes, origin)
        if not self.nulls:
            return column
        missing = np.zeros(self.length, dtype=bool)
        missing[np.concatenate(self.nulls)] = True
        return column.blank(missing)

    def _unified(self, codes: NDArray[Any], trim: bool) -> tuple[NDArray[Any], NDArray[Any]]:
        """One dictionary for all the arrays, and their codes into it."""
        texts = pa.concat_arrays([dictionary for _, _, dictionary in self.dictionaries]).fill_null("")
        unified, offset = (pc.utf8_trim(texts, " ") if trim else texts).dictionary_encode(), 0
        codes = codes if len(unified.dictionary) < 128 else codes.astype(np.int32, copy=False)
        indices = unified.indices.to_numpy().astype(codes.dtype, copy=False)
        for start, end, dictionary in self.dictionaries:
            own, offset = indices[offset : offset + len(dictionary)], offset + len(dictionary)
            if not np.array_equal(own, np.arange(len(own))):
                for part in strides(end - start):
                    codes[start:end][part] = own.take(codes[start:end][part])
        if not len(unified.dictionary):
            return objects([None]), codes
        values = unified.dictionary.to_numpy(zero_copy_only=False)
        values[matching(unified.dictionary, r"^[\s\pZ]*$")] = None
        return values, codes
