"""A `Column` from Arrow arrays that arrive one after another."""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pbppl.core.labels import plain
from pbppl.data.column import Column, look_up, objects
from pbppl.data.numerals import arrow_text, matching
from pbppl.data.origin import Origin

_BYTES = ("binary", "large_binary", "binary_view")
TEXT = ("string", "large_string", "string_view", *_BYTES)


class Builder:
    """Copies numbers, and codes for text, into one narrow array, so that the Arrow arrays need not be kept.

    Args:
        kind: The type of the arrays.
        most: How many rows may come. Memory that is never filled costs nothing.
    """

    def __init__(self, kind: pa.DataType, most: int) -> None:
        self.kind = kind.value_type if pa.types.is_dictionary(kind) else kind
        self.text_kind = pa.large_binary() if str(self.kind) in _BYTES else pa.large_string()
        self.buffer: NDArray[Any] = np.empty(most, dtype=bool)
        self.length = 0
        #: The texts that codes index, by the row from which they apply.
        self.texts: dict[int, pa.Array] = {}
        #: The arrays from the first on that NumPy can't hold as they are, such as dates or integers with nulls.
        self.rest: list[pa.Array] = []

    def add(self, cells: pa.Array) -> None:
        encoded = pa.types.is_dictionary(cells.type)
        cells.validate(full=encoded)  # A damaged file's codes may point at no label.
        if str(self.kind) in TEXT:
            cells = cells if encoded else cells.cast(self.text_kind).dictionary_encode()
            texts = cells.dictionary.cast(self.text_kind)
            if not (self.texts and texts.equals(next(reversed(self.texts.values())))):
                self.texts[self.length] = texts
            self._append(cells.indices.cast(pa.int32()).fill_null(-1).to_numpy())
            return
        cells = cells.dictionary_decode() if encoded else cells
        whole = pa.types.is_signed_integer(self.kind) or pa.types.is_boolean(self.kind)
        if not self.rest and (pa.types.is_floating(self.kind) or (whole and not cells.null_count)):
            self._append(cells.to_numpy(zero_copy_only=False))
        else:
            self.rest.append(cells)

    def column(self, name: str, origin: Origin) -> Column:
        if self.length + sum(map(len, self.rest)) != len(origin.numbers):
            raise ValueError(f"column {name!r} has the wrong length")
        filled = self.buffer[: self.length]
        if self.texts:
            return Column(name, *self._encoded(filled), origin)
        if self.length and not self.rest:
            return Column(name, filled, None, origin)
        first = [pa.array(filled).cast(self.kind)] if self.length else []
        cells = pa.chunked_array(first + self.rest, self.kind)
        return Column.of(cells.to_pandas(integer_object_nulls=True, date_as_object=False).copy(), name, origin)

    def _append(self, values: NDArray[Any]) -> None:
        dtype = _narrowest(values) if values.dtype.kind == "i" else values.dtype
        if not np.can_cast(dtype, self.buffer.dtype):
            filled = self.buffer[: self.length]
            self.buffer = np.empty(len(self.buffer), dtype)
            self.buffer[: self.length] = filled
        self.buffer[self.length : self.length + len(values)] = values
        self.length += len(values)

    def _encoded(self, codes: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
        """The distinct texts of all arrays, with `None` for a blank, and each row's index into them."""
        blank = pa.array([""] * int(codes.min(initial=0) < 0), self.text_kind)
        united = pa.concat_arrays([*self.texts.values(), blank]).fill_null("").dictionary_encode()
        indices = united.indices.to_numpy()
        indices = indices.astype(_narrowest(indices))
        codes = codes.astype(np.promote_types(codes.dtype, indices.dtype), copy=False)
        tables = np.split(indices, np.cumsum([len(texts) for texts in self.texts.values()]))
        for run, table in zip(np.split(codes, list(self.texts)[1:]), tables[:-1], strict=True):
            look_up(np.append(table, tables[-1]), run, out=run)
        values = united.dictionary.to_numpy(zero_copy_only=False)
        texts = united.dictionary
        if str(self.kind) in _BYTES:
            values = objects(map(plain, values))
            texts = arrow_text(values)
        values[matching(texts, r"^[\s\pZ]*$")] = None
        return values, codes


def _narrowest(integers: NDArray[Any]) -> np.dtype[Any]:
    """The smallest signed type that holds them."""
    return np.min_scalar_type(min(integers.min(initial=0), ~integers.max(initial=0)))
