"""Arrow and Parquet files."""

from collections.abc import Iterator
from contextlib import contextmanager

import pyarrow as pa
import pyarrow.parquet as pq

from priorfit.errors import InvalidInput
from priorfit.limits import Limits
from priorfit.tables.arrow_columns import arrow_column
from priorfit.tables.table import Table, by_name, check_size


def read_arrow(body: bytes | memoryview, limits: Limits) -> Table:
    with _refusing_damage("Arrow"):
        buffer = pa.py_buffer(body)
        is_file = bytes(body[:6]) == b"ARROW1"
        return _table(
            (pa.ipc.open_file if is_file else pa.ipc.open_stream)(buffer).read_all(), limits
        )


def read_parquet(body: bytes | memoryview, limits: Limits) -> Table:
    with _refusing_damage("Parquet"):
        return _table(pq.ParquetFile(pa.BufferReader(body)).read(), limits)


def _table(cells: pa.Table, limits: Limits) -> Table:
    check_size(cells.num_rows, cells.num_columns, limits)
    cells.validate(full=True)
    return Table(
        cells.num_rows, by_name(zip(cells.column_names, cells.columns, strict=True)), arrow_column
    )


@contextmanager
def _refusing_damage(form: str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, ValueError):
        detail = f"The body is not a whole {form} file. Write it again, and send it as binary."
        raise InvalidInput("bad_file", detail) from None
