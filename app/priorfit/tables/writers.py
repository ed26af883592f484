"""Columns as CSV or Arrow."""

import csv
import io
from collections.abc import Mapping
from typing import Any

from numpy.typing import NDArray

# A spreadsheet runs a cell that starts with one of these, unless an apostrophe comes first.
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")


def write_csv(columns: Mapping[str, NDArray[Any]]) -> bytes:
    """CSV with a header. NaN is an empty cell, and no text can run as a formula."""
    import pyarrow as pa
    import pyarrow.csv

    header = io.StringIO()
    csv.writer(header, lineterminator="\r\n").writerow(map(_inert, columns))
    safe = {
        name: values if values.dtype.kind in "biuf" else [_inert(cell) for cell in values.tolist()]
        for name, values in columns.items()
    }
    table = pa.table({name: pa.array(cells, from_pandas=True) for name, cells in safe.items()})
    sink = io.BytesIO()
    sink.write(header.getvalue().removesuffix("\r\n").encode() + b"\n")
    pyarrow.csv.write_csv(table, sink, pyarrow.csv.WriteOptions(include_header=False))
    return sink.getvalue()


def write_arrow(
    columns: Mapping[str, Any], metadata: Mapping[str, str] | None = None, *, file: bool = False
) -> bytes:
    """An Arrow stream, or with `file` an Arrow file. `metadata` goes in its schema."""
    import pyarrow as pa

    table = pa.table(dict(columns), metadata=metadata and dict(metadata))
    sink = pa.BufferOutputStream()
    with (pa.ipc.new_file if file else pa.ipc.new_stream)(sink, table.schema) as writer:
        writer.write_table(table)
    return bytes(sink.getvalue())


def _inert(cell: object) -> str | None:
    if cell is None:
        return None
    text = str(cell)
    runs = text.startswith(_FORMULA_STARTS) or text.lstrip().startswith(_FORMULA_STARTS)
    return "'" + text if runs else text
