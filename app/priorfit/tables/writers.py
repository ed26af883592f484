"""Columns as CSV or Arrow."""

import csv
import io
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from priorfit.errors import InvalidInput
from priorfit.tables.columns import TWINS
from priorfit.tables.spelling import PLAIN
from priorfit.tables.table import Table

# In an Arrow schema's metadata: the columns are those of X.
BY_POSITION = b"priorfit.by_position"
# A spreadsheet runs a cell that starts with one of these, unless an apostrophe comes first.
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")


def write_csv(columns: Mapping[str, NDArray[Any]], *, with_header: bool = True) -> bytes:
    """CSV with a header. NaN is an empty cell, and no text can run as a formula."""
    import pyarrow as pa
    import pyarrow.csv

    arrays = {}
    for name, values in columns.items():
        for number, line in enumerate(np.atleast_2d(values.T), 1):
            cells = line if line.dtype.kind in "biuf" else list(map(_inert, line.tolist()))
            key = name if values.ndim == 1 else f"{name}_{number}"
            arrays[key] = pa.array(cells, from_pandas=True)
    header, sink = io.StringIO(), io.BytesIO()
    if with_header:
        csv.writer(header).writerow(map(_inert, arrays))
        sink.write(header.getvalue().removesuffix("\r\n").encode() + b"\n")
    pyarrow.csv.write_csv(pa.table(arrays), sink, pyarrow.csv.WriteOptions(include_header=False))
    return sink.getvalue()


def write_arrow(columns: Mapping[str, Any], metadata: Any = None, *, file: bool = False) -> bytes:
    """An Arrow stream, or with `file` an Arrow file. `metadata` goes in its schema."""
    return b"".join(arrow_pieces([columns], metadata, file=file))


def arrow_pieces(blocks: Iterable[Any], metadata: Any, *, file: bool) -> Iterator[bytes]:
    """`write_arrow`, a piece for each block of rows."""
    import pyarrow as pa

    def array(values: Any) -> Any:
        if getattr(values, "ndim", 1) == 1:
            return values
        return pa.FixedSizeListArray.from_arrays(values.ravel(), values.shape[1])

    tables = (pa.table({n: array(x) for n, x in one.items()}, metadata=metadata) for one in blocks)
    sink, first = io.BytesIO(), next(tables)
    with (pa.ipc.new_file if file else pa.ipc.new_stream)(sink, first.schema) as writer:
        for table in chain([first], tables):
            writer.write_table(table)
            yield sink.getvalue()
            sink.seek(sink.truncate(0))
    yield sink.getvalue()


def plain_cells(cells: Any) -> NDArray[Any]:
    """A table's `cells` as numbers, booleans, text and None, which every format can hold."""
    if isinstance(cells, np.ndarray) and cells.dtype.kind in "biuf":
        return cells
    found = cells.to_pylist() if hasattr(cells, "to_pylist") else np.asarray(cells).tolist()
    kinds = set(map(type, found)) - {type(None)}
    if len(kinds) > 1 or kinds - {str, int, float, bool}:
        found = [cell if cell is None else str(cell) for cell in found]
    return np.array(found, object)


def write_table(table: Table) -> bytes:
    """An Arrow stream that reads as `table` does: a faulty column stays so, and may go unused."""
    import pyarrow as pa

    columns: list[tuple[str, Any]] = []
    for name in table.names:
        try:
            columns.append((name, table.cells(name)))
        except InvalidInput as error:
            copies = 2 if error.code == TWINS.code else 1
            columns += [(name, pa.nulls(table.rows, pa.list_(pa.null())))] * copies
    metadata, sink = {BY_POSITION: b""} if table.positional else None, io.BytesIO()
    whole = pa.table([x for _, x in columns], [name for name, _ in columns], metadata=metadata)
    with pa.ipc.new_stream(sink, whole.schema) as writer:
        writer.write_table(whole)
    return sink.getvalue()


def _inert(text: object) -> object:
    if not isinstance(text, str) or (text.startswith("-") and PLAIN.fullmatch(text)):
        return text
    runs = text.startswith(_FORMULA_STARTS) or text.lstrip().startswith(_FORMULA_STARTS)
    return "'" + text if runs else text
