"""Parquet files. Sizes are checked first, and a column is unpacked only when it is used."""

from contextlib import suppress

import pyarrow as pa
import pyarrow.parquet as pq

from priorfit.limits import Limits
from priorfit.tables.arrow_columns import arrow_column
from priorfit.tables.arrow_extensions import without_extension
from priorfit.tables.columns import NOT_FLAT, Column
from priorfit.tables.read.arrow import FOREIGN_NOTES, column_sources, refusing_damage
from priorfit.tables.read.unpacking import Allowance
from priorfit.tables.table import Table, check_size


def read_parquet(body: memoryview, limits: Limits, row_groups: range | None) -> Table:
    with refusing_damage("Parquet"):
        file = _File(body, limits, row_groups)
        table = Table(file.rows, column_sources(file.schema, file.rows), file.column)
        table.rows_before = file.rows_before
        return table


class _File:
    def __init__(self, body: memoryview, limits: Limits, row_groups: range | None) -> None:
        self._buffer = pa.py_buffer(body)
        self._allowance = Allowance(len(body), limits)
        self._plain = self._reader()
        metadata = self._plain.metadata
        # Only the groups' totals are read: Arrow aborts on a damaged column's own metadata.
        self._groups = row_groups or range(metadata.num_row_groups)
        groups = list(map(metadata.row_group, self._groups))
        self.rows_before = sum(metadata.row_group(at).num_rows for at in range(self._groups.start))
        self._sizes = [max(group.total_byte_size, 1) for group in groups]
        self.rows: int = sum(max(group.num_rows, 0) for group in groups)
        check_size(self.rows, metadata.num_columns, limits)
        self._allowance.spend(sum(self._sizes))
        # Read as a dictionary, a long string that repeats is held once.
        self._encoded = self._reader(metadata=metadata, read_dictionary=range(metadata.num_columns))
        self.schema = self._plain.schema_arrow
        self._categorical = _categorical_names(self.schema)
        self._places: dict[str, list[int]] = {}  # An interval is stored as two columns.
        for place, path in enumerate(self._plain.column_paths):
            self._places.setdefault(path[0], []).append(place)

    def column(self, place: int) -> Column:
        field = self.schema.field(place)
        categorical = field.name in self._categorical
        if not (places := self._places.get(field.name)):
            return NOT_FLAT
        with refusing_damage("Parquet"):
            try:
                cells = self._read(self._encoded, places, max(self.rows, 1))
            except OSError:
                # Delta-encoded text has no dictionary, and each cell may be as long as its group.
                step = self._allowance.left // max(self._sizes, default=1) // 2
                cells = self._read(self._plain, places, min(max(step, 1), 1 << 16))
            if len(cells) != self.rows:
                raise ValueError(places)
            cells.validate(full=True)
            cells = without_extension(field, cells)
            return arrow_column(cells.dictionary_encode() if categorical else cells, categorical)

    def _read(self, reader: pq.ParquetReader, places: list[int], step: int) -> pa.ChunkedArray:
        chunks = []
        for batch in reader.iter_batches(step, self._groups, places, False):
            self._allowance.spend(batch.nbytes if reader is self._plain else 0)
            chunks.append(batch.column(0))
        return pa.chunked_array(chunks, None if chunks else pa.null())

    def _reader(self, **options: object) -> pq.ParquetReader:
        reader = pq.ParquetReader()
        reader.open(pa.BufferReader(self._buffer), page_checksum_verification=True, **options)
        return reader


def _categorical_names(schema: pa.Schema) -> set[str]:
    """Parquet keeps the type of categories that are text. Only pandas's notes name the others."""
    names = {field.name for field in schema if pa.types.is_dictionary(field.type)}
    with suppress(*FOREIGN_NOTES):
        columns = schema.pandas_metadata["columns"]
        names |= {each["field_name"] for each in columns if each["pandas_type"] == "categorical"}
    return names
