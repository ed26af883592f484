"""Arrow and Parquet files. Their sizes are held to the limits before any unpacking."""

import struct
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from priorfit.errors import InvalidInput
from priorfit.limits import Limits
from priorfit.tables.arrow_columns import arrow_column, is_flat
from priorfit.tables.arrow_extensions import is_extension, without_extension
from priorfit.tables.columns import NOT_FLAT, Column, Numbers
from priorfit.tables.read.unpacking import Allowance
from priorfit.tables.table import UNNAMED_INDEX, Table, by_name, check_size
from priorfit.tables.writers import BY_POSITION

_FILE_MAGIC = b"ARROW1"

# Field numbers in Arrow's Message.fbs and File.fbs.
_MESSAGE_HEADER = 2
_DICTIONARY_DATA = 1
_BATCH_LENGTH, _BATCH_BUFFERS, _BATCH_COMPRESSION = 0, 2, 3
_FOOTER_BLOCKS = (2, 3)

# What reading a file's own notes raises, where they are absent, damaged or another program's.
_BAD_NOTES = (TypeError, LookupError, ValueError, OverflowError, RecursionError)


def read_arrow(body: bytes | memoryview, limits: Limits) -> Table:
    buffer, allowance = pa.py_buffer(body), Allowance(len(body), limits)
    is_file = bytes(body[:6]) == _FILE_MAGIC
    with _refusing_damage("Arrow"):
        reader = pa.ipc.open_file(buffer) if is_file else pa.ipc.open_stream(buffer)
        check_size(rows := 0, width := len(reader.schema), limits)
        for message in _messages(buffer, is_file):
            rows += _admit(message, allowance)
            check_size(rows, width, limits)
        whole = reader.read_all()
        sources = _sources(whole.schema, whole.num_rows)

    def open_column(place: int) -> Column:
        field, cells = whole.field(place), whole.column(place)
        with _refusing_damage("Arrow"):
            cells.validate()
            allowance.spend(sum(map(_viewed_bytes, cells.chunks)))
            cells.validate(full=True)
            return arrow_column(without_extension(field, cells))

    table = Table(whole.num_rows, sources, open_column)
    return table.by_position() if BY_POSITION in (whole.schema.metadata or ()) else table


def read_parquet(body: bytes | memoryview, limits: Limits, wanted: range | None) -> Table:
    """The `wanted` row groups, or all. A column is unpacked only when it is used."""
    buffer, allowance = pa.py_buffer(body), Allowance(len(body), limits)
    plain, encoded = pq.ParquetReader(), pq.ParquetReader()
    checked = {"source": buffer, "page_checksum_verification": True}
    with _refusing_damage("Parquet"):
        plain.open(**checked)
        schema, width = plain.schema_arrow, plain.metadata.num_columns
        # Only the groups' totals are read: Arrow aborts on a damaged column's own metadata.
        wanted = wanted or range(plain.num_row_groups)
        groups = list(map(plain.metadata.row_group, wanted))
        sizes = [max(group.total_byte_size, 1) for group in groups]
        check_size(rows := sum(max(group.num_rows, 0) for group in groups), width, limits)
        allowance.spend(sum(sizes))
        # Read as a dictionary, a long string that repeats is held once.
        encoded.open(**checked, metadata=plain.metadata, read_dictionary=range(width))
        categorical, sources = _categorical_names(schema), _sources(schema, rows)
        stored: dict[str, list[int]] = {}  # An interval is stored as two columns.
        for place, path in enumerate(plain.column_paths):
            stored.setdefault(path[0], []).append(place)

    def read(reader: pq.ParquetReader, name: str, step: int) -> pa.ChunkedArray:
        chunks = []
        for batch in reader.iter_batches(max(step, 1), wanted, stored[name], False):
            allowance.spend(batch.nbytes if reader is plain else 0)
            chunks.append(batch.column(0))
        return pa.chunked_array(chunks, None if chunks else pa.null())

    def open_column(place: int) -> Column:
        field = schema.field(place)
        with _refusing_damage("Parquet"):
            try:
                cells = read(encoded, field.name, rows)
            except OSError:
                # Delta-encoded text has no dictionary, and each cell may be as long as its group.
                step = allowance.left // max(sizes, default=1) // 2
                cells = read(plain, field.name, min(step, 1 << 16))
            if len(cells) != rows:
                raise ValueError(field.name)
            cells.validate(full=True)
            cells, is_typed = without_extension(field, cells), field.name in categorical
            return arrow_column(cells.dictionary_encode() if is_typed else cells, is_typed)

    table = Table(rows, sources, open_column)
    table.rows_before = sum(plain.metadata.row_group(at).num_rows for at in range(wanted.start))
    return table


@contextmanager
def _refusing_damage(form: str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, struct.error, OSError, EOFError, *_BAD_NOTES):
        detail = f"This is not a whole, sound {form} file. Write it again, and send it as binary."
        raise InvalidInput("bad_file", detail) from None


def _sources(schema: pa.Schema, rows: int) -> dict[str, Any]:
    """Each field's place, if it can be read. Of pandas's index, only named levels are columns."""
    sources: list[tuple[str, int | Column]] = [
        (field.name, place if is_flat(field.type) or is_extension(field) else NOT_FLAT)
        for place, field in enumerate(schema)
    ]
    with suppress(*_BAD_NOTES):
        for index in schema.pandas_metadata["index_columns"]:
            # An index that counts is stored as just its ends.
            if isinstance(index, dict) and index["name"] not in (None, *schema.names):
                ends = index["start"], index["stop"], index["step"]
                if len(range(*ends)) == rows:
                    sources.append((index["name"], Numbers(np.arange(*ends))))
    return by_name(source for source in sources if not str(source[0]).startswith(UNNAMED_INDEX))


def _categorical_names(schema: pa.Schema) -> set[str]:
    """Parquet keeps the type of categories that are text. Only pandas's notes name the others."""
    names = {field.name for field in schema if pa.types.is_dictionary(field.type)}
    with suppress(*_BAD_NOTES):
        columns = schema.pandas_metadata["columns"]
        names |= {each["field_name"] for each in columns if each["pandas_type"] == "categorical"}
    return names


def _messages(buffer: pa.Buffer, is_file: bool) -> Iterator[pa.Message]:
    """Those after a stream's schema, or that a file's footer points to, as often as it does."""
    if not is_file:
        return islice(pa.ipc.MessageReader.open_stream(buffer), 1, None)
    end = buffer.size - len(_FILE_MAGIC) - 4
    footer = _Flatbuffer(buffer[end - _integer(buffer, end, "i") : end])
    blocks = (block for field in _FOOTER_BLOCKS for block in footer.structs(field, "<3q"))
    return (pa.ipc.read_message(buffer.slice(offset)) for offset, _, _ in blocks)


def _admit(message: pa.Message, allowance: Allowance) -> int:
    """Pay for a message's buffers at their unpacked size, and return its rows."""
    if message.type not in ("dictionary", "record batch"):
        raise ValueError(message.type)
    is_dictionary = message.type == "dictionary"
    batch = _Flatbuffer(message.metadata).child(_MESSAGE_HEADER)
    batch = batch.child(_DICTIONARY_DATA) if is_dictionary else batch
    allowance.spend(message.metadata.size)
    body, compressed = message.body or b"", batch.field(_BATCH_COMPRESSION)
    for offset, size in batch.structs(_BATCH_BUFFERS, "<2q"):
        # A compressed buffer starts with its unpacked length.
        allowance.spend(max(size, _integer(body, offset, "q")) if compressed and size else size)
    place = batch.field(_BATCH_LENGTH)
    return max(_integer(batch.data, place, "q"), 0) if place and not is_dictionary else 0


def _viewed_bytes(cells: pa.Array) -> int:
    """String views may all point at one long string, which takes its full size once copied."""
    if pa.types.is_dictionary(cells.type):
        cells = cells.dictionary
    if cells.type not in (pa.string_view(), pa.binary_view()) or not len(cells):
        return 0
    lengths = np.frombuffer(cells.buffers()[1], np.uint32, 4 * len(cells))[::4]
    return int(lengths.sum(dtype=np.int64))


def _integer(data: pa.Buffer, start: int, kind: str) -> int:
    return int(struct.unpack_from(f"<{kind}", data, start)[0])


class _Flatbuffer:
    """Just enough of a FlatBuffers table to read sizes, which Arrow checks but does not expose."""

    def __init__(self, data: pa.Buffer, pointer: int = 0) -> None:
        self.data, self._start = data, pointer + _integer(data, pointer, "I")

    def field(self, number: int) -> int:
        """Where a field is stored, or 0 if it is not."""
        index, entry = self._start - _integer(self.data, self._start, "i"), 4 + 2 * number
        offset = entry < _integer(self.data, index, "H") and _integer(self.data, index + entry, "H")
        return offset and self._start + offset

    def child(self, number: int) -> "_Flatbuffer":
        return _Flatbuffer(self.data, self.field(number))

    def structs(self, number: int, layout: str) -> Iterable[tuple[int, ...]]:
        if not self.field(number):
            return ()
        start = self.child(number)._start
        size = _integer(self.data, start, "I") * struct.calcsize(layout)
        return struct.iter_unpack(layout, self.data.slice(start + 4, size))
