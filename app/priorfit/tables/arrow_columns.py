"""Columns held by Arrow. Plain numbers in text are converted in bulk; `Text` reads the rest."""

from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from priorfit.tables.columns import Column, Floats, Kind, Numbers, Unusable, compact
from priorfit.tables.labels import Labels
from priorfit.tables.text import FileMark, Text

_PROBE_ROWS = 32
_NOTHING = pa.array(["", "NA", "na"])
_NULL = pa.scalar(None, pa.string())
_MAY_GROUP = r"^\s*[-+]?[1-9]\d{0,2}\.\d{3}\s*$"


class ArrowText:
    """Strings, which may well be numbers."""

    def __init__(self, cells: pa.ChunkedArray, mark: FileMark = ".") -> None:
        self._cells = cells
        self._mark = mark

    def kind(self) -> Kind:
        return self._text.kind() if self._plain is None else "number"

    def numbers(self) -> Floats:
        return self._text.numbers() if self._plain is None else self._plain

    def labels(self) -> Labels:
        return self._text.labels()

    @cached_property
    def _text(self) -> Text:
        return _decode(pc.dictionary_encode(self._cells), self._mark)

    @cached_property
    def _plain(self) -> Floats | None:
        # A cast pays for every cell that fails, so the first rows are tried alone.
        if self._mark != "." and pc.any(pc.match_substring_regex(self._cells, _MAY_GROUP)).as_py():
            return None
        for prepare in (lambda cells: cells, self._tidy):
            with suppress(pa.ArrowInvalid):
                prepare(self._cells[:_PROBE_ROWS]).cast(pa.float64())
                return _to_numpy(prepare(self._cells).cast(pa.float64()))
        return None

    def _tidy(self, cells: pa.ChunkedArray) -> pa.ChunkedArray:
        cells = pc.ascii_trim_whitespace(cells)
        if self._mark == ",":
            cells = pc.replace_substring(cells, ",", ".")
        return pc.if_else(pc.is_in(cells, _NOTHING), _NULL, cells)


def arrow_column(cells: pa.Array | pa.ChunkedArray) -> Column:
    """The column for any Arrow array."""
    cells = pa.chunked_array([cells]) if isinstance(cells, pa.Array) else cells
    kind = cells.type
    if pa.types.is_dictionary(kind) and _is_text(kind.value_type):
        return _decode(cells, ".")
    if pa.types.is_dictionary(kind):
        return arrow_column(cells.cast(kind.value_type))
    if pa.types.is_floating(kind):
        return Numbers(_to_numpy(cells))
    if (pa.types.is_integer(kind) or pa.types.is_boolean(kind)) and not cells.null_count:
        return Numbers(_to_numpy(cells))
    if pa.types.is_duration(kind):
        return Unusable("bad_column", "it holds durations. Turn them into seconds or days.")
    try:
        return ArrowText(cells if kind == pa.string() else cells.cast(pa.large_string()))
    except pa.ArrowException:
        return Unusable("bad_column", "its cells are not numbers or text. Send one value a cell.")


def text_array(cells: Any) -> pa.Array:
    """Strings from a list of them, or from an array in which NaN is missing."""
    if isinstance(cells, list):
        return pa.array(cells, pa.large_string())
    return pa.array(cells, from_pandas=True).cast(pa.large_string())


def _is_text(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def _to_numpy(cells: pa.ChunkedArray) -> NDArray[Any]:
    values: NDArray[Any] = cells.to_numpy()
    return values


def _decode(encoded: pa.ChunkedArray, mark: FileMark) -> Text:
    """Keep the dictionary entries that occur. Nulls take a code past its end."""
    if encoded.num_chunks > 1 and encoded.type.value_type == pa.string_view():
        encoded = encoded.cast(pa.dictionary(pa.int32(), pa.large_string()))
    whole = encoded.combine_chunks()
    codes = whole.indices
    if codes.null_count:
        codes = codes.cast(pa.int64()).fill_null(len(whole.dictionary))
    present, places = compact(np.asarray(codes))
    entries = [*whole.dictionary.to_pylist(), None]
    return Text([entries[code] for code in present.tolist()], places, mark)


def exported_column(series: Any) -> Column | None:
    """The column for a series that speaks Arrow, unless it holds mixed Python objects."""
    if str(getattr(series, "dtype", "")).lower() == "object":
        return None
    try:
        return arrow_column(series if isinstance(series, pa.Array) else pa.chunked_array(series))
    except pa.ArrowException:
        return None


def joined_text(parts: list[Any]) -> Column:
    """One column of text from parts of which some may be NumPy arrays of numbers."""
    texts = [text_array(part) if isinstance(part, np.ndarray) else part for part in parts]
    return ArrowText(pa.chunked_array(texts, pa.large_string()))
