"""Columns held by Arrow, whose plain numbers and ISO times are converted in bulk."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from priorfit.core.arrays import Mask
from priorfit.core.lazy import cached_property
from priorfit.tables.arrow_extensions import without_extension
from priorfit.tables.columns import NOT_FLAT, Column, Floats, Numbers, Spellings, Unusable
from priorfit.tables.dates import MICROSECONDS_A_DAY, UTC, Times
from priorfit.tables.labels import compact

_FEW_CELLS = 32  # are enough to probe a column, and quicker to read without a call to Arrow
_WORD = re.compile(r"(?!na|inf)[^\W\d]", re.IGNORECASE)  # what no number or ISO date starts with
_ISO_DAY = r"^\d{4}-\d\d-\d\d(?:$|[T ]\d\d:)"
_MAY_GROUP = r"^\s*[-+]?[1-9]\d{0,2}\.\d{3}\s*$"
_LEAST_OF_LENGTH = 10.0 ** np.arange(-1, 309)  # the least whole number with so many digits
_matches = partial(pc.match_substring_regex, ignore_case=True)
_STRINGS = (pa.string(), pa.large_string(), pa.string_view())


class ArrowText(Column):
    """Chunks of strings, or one dictionary array. Work is done on the strings that it stores."""

    def spellings(self) -> Spellings:
        """Keep the entries that occur. Nulls take a code past the dictionary's end."""
        entries, codes = self._encoded.dictionary, self._encoded.indices
        filled = codes.cast(pa.int64()).fill_null(len(entries)) if codes.null_count else codes
        present, places, counts = compact(np.asarray(filled))
        present = present[present < len(entries)]
        cells = (entries.take(present) if len(present) < len(entries) else entries).to_pylist()
        return Spellings(cells + [""] * bool(codes.null_count), places, counts)

    def cells(self) -> Any:
        if self.categorical or self._stored is self.values:
            return self.values
        cells, codes, _ = self.spellings()  # This dictionary only saved memory.
        return np.array(cells, object).take(codes)

    def blanks(self) -> Mask:
        if (numbers := self.plain()) is not None:
            return np.isnan(numbers)
        blank = blank_cells(self._stored)
        if not (blank.any() or self.values.null_count):
            return np.zeros(len(self.values), bool)
        return np.asarray(self._by_row(pa.array(blank)).fill_null(True))

    def shortlist(self, stems: Sequence[str]) -> list[str]:
        if self._numbers is not None or not _may_hold(self._stored, stems):
            return []
        entries = self._encoded.dictionary
        return list(entries.filter(_matches(entries, "|".join(stems))).to_pylist())

    def plain(self) -> Floats | None:
        if self._numbers is None or self._stored is self.values:
            return self._numbers
        return np.asarray(self._by_row(pa.array(self._numbers)))

    def may_be_codes(self) -> bool:
        if (numbers := self._numbers) is None or (np.modf(numbers[:_FEW_CELLS])[0] > 0).any():
            return False
        lengths = pc.binary_length(self._stored)
        lengths = np.asarray(lengths.fill_null(0) if lengths.null_count else lengths)
        padded = (numbers >= 1) & (numbers < _LEAST_OF_LENGTH.take(lengths, mode="clip"))
        return bool(padded.any()) and _any_match(self._stored.filter(padded), r"^\s*0")

    def times(self) -> Times | None:
        """Long columns in ISO 8601, with no zone or all in UTC."""
        if len(cells := self._stored) <= _FEW_CELLS or self._starts_with_a_word:
            return None
        if pc.all(pc.match_substring_regex(cells[:_FEW_CELLS], _ISO_DAY)).as_py():
            kind = pa.timestamp("us", "UTC" if pc.all(pc.ends_with(cells, "Z")).as_py() else None)
            with suppress(pa.ArrowInvalid):
                cells[:_FEW_CELLS].cast(kind)
                return ArrowTimes(self._by_row(cells.cast(kind))).times()
        return None

    @cached_property
    def _stored(self) -> pa.ChunkedArray:
        is_encoded = isinstance(self.values, pa.DictionaryArray)
        return pa.chunked_array([self.values.dictionary]) if is_encoded else self.values

    def _by_row(self, found: Any) -> Any:
        return found if self._stored is self.values else found.take(self.values.indices)

    @cached_property
    def _encoded(self) -> pa.DictionaryArray:
        is_encoded = self._stored is not self.values
        return self.values if is_encoded else pc.dictionary_encode(self.values).combine_chunks()

    @cached_property
    def _starts_with_a_word(self) -> bool:
        return bool(self._stored and _WORD.match(self._stored[0].as_py() or ""))

    @cached_property
    def _numbers(self) -> Floats | None:
        if self.categorical or self._starts_with_a_word:
            return None
        if self.mark != "." and _any_match(self._stored, _MAY_GROUP):
            return None
        attempts: list[Callable[[Any], Any]] = [lambda cells: cells, self._tidy]
        for prepare in attempts:
            with suppress(pa.ArrowInvalid):
                # A cast pays for every cell that fails, so the first rows are tried alone.
                prepare(self._stored[:_FEW_CELLS]).cast(pa.float64())
                return np.asarray(prepare(self._stored).cast(pa.float64()))
        return None

    def _tidy(self, cells: pa.ChunkedArray) -> pa.ChunkedArray:
        cells = pc.ascii_trim_whitespace(cells)
        if self.mark == ",":
            cells = pc.replace_substring(cells, ",", ".")
        return pc.if_else(pc.is_in(cells, pa.array(["", "NA"])), None, cells)


class ParsedText(Column):
    """Numbers that were converted while parsing. Labels need their spelling, so are read again."""

    def spellings(self) -> Spellings:
        return self.as_written().spellings()

    def cells(self) -> Any:
        return self.as_written().cells()

    def plain(self) -> Floats:
        return np.asarray(self.values)


class ArrowTimes(Column):
    """Dates and timestamps in their own type, which knows their zone."""

    def spellings(self) -> Spellings:
        return ArrowText(_texts(self.values)).spellings()

    def blanks(self) -> Mask:
        return blank_cells(self.values)

    def times(self) -> Times | None:
        zone = getattr(self.values.type, "tz", None)
        with suppress(pa.ArrowException):  # A zone that is not known here is read as UTC.
            instant = _days(cells := self.values.cast(pa.timestamp("us", zone), safe=False))
            if zone in (None, "UTC"):
                return Times(instant, instant, zone=zone and UTC)
            return Times(instant, _days(pc.local_timestamp(cells)), zone=zone)
        return None


def blank_cells(cells: Any) -> Mask:
    if cells.type not in _STRINGS:
        return np.asarray(cells.is_null())
    if len(cells) <= _FEW_CELLS:
        return np.array([not (cell and cell.strip()) for cell in cells.to_pylist()], bool)
    empty = pc.equal(pc.binary_length(cells), 0)
    return np.asarray(pc.or_(empty, pc.utf8_is_space(cells)).fill_null(True))


def is_flat(kind: pa.DataType) -> bool:
    """Whether each cell of this type is one number or one text."""
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    is_opaque = isinstance(kind, (pa.BaseExtensionType, pa.DictionaryType))
    return not (kind.num_fields or is_opaque or pa.types.is_fixed_size_binary(kind))


def arrow_column(cells: pa.ChunkedArray, categorical: bool = True) -> Column:
    """The column for any Arrow array. A dictionary holds categories, unless told otherwise."""
    if not is_flat(kind := cells.type):
        return NOT_FLAT
    is_whole = pa.types.is_integer(kind) or pa.types.is_boolean(kind)
    if pa.types.is_floating(kind) or (is_whole and not cells.null_count):
        return Numbers(np.asarray(cells))
    if pa.types.is_duration(kind):
        return Unusable("bad_column", "it holds durations. Turn them into seconds or days.")
    if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
        return ArrowTimes(cells)
    with suppress(pa.ArrowException):
        if pa.types.is_dictionary(kind):
            return ArrowText(_one_dictionary(cells), categorical=categorical)
        return ArrowText(_texts(cells))
    return NOT_FLAT


def exported_column(series: Any) -> Column | None:
    """For NumPy's strings and times, or a series that speaks Arrow, but not for mixed objects."""
    dtype = str(getattr(series, "dtype", ""))
    with suppress(pa.ArrowException, ValueError):
        if isinstance(series, np.ndarray) and series.dtype.kind == "U":
            return ArrowText(_fixed_width_strings(series))
        if dtype == "category":
            # pandas takes longer to export its codes than a fit takes to use them.
            codes, entries = series.array.codes, _native(pa.array(series.array.categories)).chunk(0)
            places = pa.array(codes, mask=codes < 0 if codes.min(initial=0) < 0 else None)
            series = pa.DictionaryArray.from_arrays(places, entries, safe=False)
        return None if dtype.lower() == "object" else arrow_column(_native(series))
    return None


def text_column(cells: Sequence[str | bytes | None]) -> Column:
    return ArrowText(pa.chunked_array([cells], pa.large_string()))


def joined_columns(columns: Sequence[Column], labelled: bool = False) -> Column:
    """One after another, and free of their files. `labelled` numbers keep their spelling."""
    if unusable := [column for column in columns if isinstance(column, Unusable)]:
        return unusable[0]
    first = columns[0].values
    # Among floats, true would be the label 1 and a long ID would be rounded.
    if all(isinstance(c, Numbers) and c.values.dtype.kind == first.dtype.kind for c in columns):
        return Numbers(np.concatenate([column.values for column in columns]))
    if all(isinstance(c, ArrowTimes) and c.values.type == first.type for c in columns):
        return ArrowTimes(pa.chunked_array([part for c in columns for part in c.values.chunks]))
    if not labelled and len(columns) == 1 and isinstance(columns[0], ParsedText):
        return Numbers(columns[0].plain())
    parts = [_texts(_native(column.cells())).cast(pa.large_string()) for column in columns]
    text = pa.chunked_array([chunk for part in parts for chunk in part.chunks], pa.large_string())
    if all(column.categorical for column in columns):
        return arrow_column(text.dictionary_encode())
    return ArrowText(text, max((column.mark for column in columns), key=".?,".index))


def _may_hold(cells: pa.ChunkedArray, stems: Sequence[str]) -> bool:
    """The strings are searched as one text, and not at all if they lack a letter of each stem."""
    data = b"".join(map(_bytes, filter(len, cells.chunks)))
    occurs = cache(lambda letter: letter.encode()[0] in data or letter.upper().encode()[0] in data)
    possible = [stem for stem in stems if all(map(occurs, stem))]
    return bool(possible) and _any_match(pa.array([data], pa.large_string()), "|".join(possible))


def _bytes(cells: pa.Array) -> memoryview:
    _, offsets, data = cells.buffers()
    kind, end = "i4" if cells.type == pa.string() else "i8", cells.offset + len(cells)
    first, last = np.frombuffer(offsets, kind, end + 1)[[cells.offset, end]]
    return memoryview(data or b"")[first:last]


def _any_match(cells: pa.ChunkedArray, pattern: str) -> bool:
    return bool(pc.any(_matches(cells, pattern)).as_py())


def _native(series: Any) -> pa.ChunkedArray:
    """Any array or series in Arrow's own types. Among NumPy's numbers, NaN is missing."""
    series = pa.array(series, from_pandas=True) if isinstance(series, np.ndarray) else series
    cells = pa.chunked_array([series] if isinstance(series, pa.Array) else series)
    return without_extension(pa.field("", cells.type), cells)


def _fixed_width_strings(values: NDArray[np.str_]) -> pa.DictionaryArray:
    """They are told apart by their bytes, and only the distinct ones are decoded."""
    buffers = [None, pa.py_buffer(np.ascontiguousarray(values).view(np.uint8))]
    cells = pa.Array.from_buffers(pa.binary(values.itemsize), len(values), buffers)
    cells = cells.dictionary_encode()
    distinct = np.frombuffer(cells.dictionary.buffers()[1], values.dtype, len(cells.dictionary))
    return pa.DictionaryArray.from_arrays(cells.indices, distinct.tolist(), safe=False)


def _texts(cells: Any) -> Any:
    if pa.types.is_timestamp(cells.type) and cells.type.tz:
        cells = cells.cast(pa.timestamp(cells.type.unit, "UTC"))
    return cells if cells.type == pa.string() else cells.cast(pa.large_string())


def _days(timestamps: pa.ChunkedArray) -> Floats:
    return np.asarray(timestamps.cast(pa.int64()), np.float64) / MICROSECONDS_A_DAY


def _one_dictionary(cells: pa.ChunkedArray) -> pa.DictionaryArray:
    """The chunks as one array of text. A dictionary that they share is converted once."""
    chunks: list[pa.Array] = []
    dictionary = entries = None
    for chunk in cells.chunks:
        if dictionary is None or not chunk.dictionary.equals(dictionary):
            dictionary = chunk.dictionary
            entries = _texts(dictionary).cast(pa.large_string()).fill_null("")
        chunks.append(pa.DictionaryArray.from_arrays(chunk.indices, entries, safe=False))
    if len(chunks) == 1:
        return chunks[0]
    kind = pa.dictionary(pa.int32(), pa.large_string())
    return pa.chunked_array([chunk.cast(kind) for chunk in chunks], kind).combine_chunks()
