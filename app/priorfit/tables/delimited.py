"""CSV and TSV files, as people and spreadsheets save them."""

import csv
import io
import math
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

import charset_normalizer
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from numpy.typing import NDArray

from priorfit.errors import Fault, InvalidInput
from priorfit.limits import Limits
from priorfit.tables.arrow_columns import ArrowText
from priorfit.tables.csv_layout import Layout, Row, extent, find_layout
from priorfit.tables.spelling import excerpt
from priorfit.tables.table import Table, by_name, check_size

_HEAD_BYTES = 1 << 16
_LINE = re.compile(rb"[^\r\n]*+[\r\n]*+")
_TOTAL = re.compile(r"\s*(grand )?(total[es]?|sum|summe|gesamt|totaal):?\s*", re.IGNORECASE)
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]


def read_delimited(body: bytes, limits: Limits) -> Table:
    data = _utf8(body)
    layout = find_layout(_head(data, limits))
    lines = max(data.count(b"\n"), data.count(b"\r") if b"\r" in data else 0)
    lines += not data.endswith((b"\n", b"\r"))
    check_size(lines - layout.lines_above_data, len(layout.names), limits)
    cells = _parse_regular(data, layout, lines - layout.lines_above_data)
    if cells is None:
        cells = _parse(_regularised(data, layout), layout, len(layout.names), skip=0)
    kept = _filled_rows(cells)
    if len(kept) < cells.num_rows:
        cells = cells.slice(0, len(kept)) if kept[-1:].sum() < len(kept) else cells.take(kept)
    mark = layout.mark
    sources = by_name(_named(layout, cells))
    line_numbers = kept + layout.header_line + 1
    table = Table(len(kept), sources, lambda text: ArrowText(text, mark), line_numbers)
    _refuse_totals(table, layout, cells)
    return table


def _utf8(body: bytes) -> bytes:
    # The first encoding that fits wins: judged by its looks, UTF-8 can pass for cp1252.
    fits = charset_normalizer.from_bytes(
        body,
        steps=1,
        chunk_size=16,
        threshold=math.inf,
        cp_isolation=_ENCODINGS,
        preemptive_behaviour=False,
    )
    text = min(fits, key=lambda fit: _ENCODINGS.index(fit.encoding), default=None)
    if text is not None:
        data = body if text.encoding == "utf_8" and not text.bom else str(text).encode()
        if b"\0" not in data:
            return data
    raise InvalidInput("bad_file", "The file is not text, Arrow or Parquet. Save it as UTF-8 CSV.")


def _head(data: bytes, limits: Limits) -> str:
    """Enough whole lines to find the header by."""
    end = 0
    for line in islice(_LINE.finditer(data), 200):
        if line.end() - end > _HEAD_BYTES:
            check_size(0, max(data.count(mark, end, line.end()) for mark in b",;\t|"), limits)
        if end > _HEAD_BYTES and end > 8 * (line.end() - end):
            break
        end = line.end()
    return data[:end].decode()


def _parse_regular(data: bytes, layout: Layout, rows: int) -> pa.Table | None:
    """Read a file with one row a line, all of one length. None if it is not such a file."""
    width = len(layout.sample[0]) if layout.sample else 0
    if width < len(layout.names) or (b'"' in data and b' "' in data):
        return None
    with suppress(pa.ArrowInvalid):
        cells = _parse(data, layout, width, skip=layout.lines_above_data)
        spare = cells.columns[len(layout.names) :]
        if cells.num_rows == rows and all(column.null_count == rows for column in spare):
            return cells.select(range(len(layout.names)))
    return None


def _parse(data: bytes, layout: Layout, width: int, skip: int) -> pa.Table:
    names = [str(place) for place in range(width)]
    if not data:
        return pa.table({name: pa.array([], pa.string()) for name in names})
    block_size = min(max(1 << 22, 4096 * width), 1 << 30)
    return pyarrow.csv.read_csv(
        pa.BufferReader(data),
        pyarrow.csv.ReadOptions(column_names=names, skip_rows=skip, block_size=block_size),
        pyarrow.csv.ParseOptions(
            delimiter=layout.separator, ignore_empty_lines=False, newlines_in_values=b'"' in data
        ),
        pyarrow.csv.ConvertOptions(
            column_types=dict.fromkeys(names, pa.string()),
            null_values=[""],
            strings_can_be_null=True,
            check_utf8=False,
        ),
    )


def _regularised(data: bytes, layout: Layout) -> bytes:
    """The rows below the header, rewritten to one length. Raises where that would be a guess."""
    width = len(layout.names)
    out = io.BytesIO()
    with io.TextIOWrapper(out, "utf-8", newline="") as text:
        writer = csv.writer(text, delimiter=layout.separator)
        number = 0
        for line, row in _records(data, layout):
            filled = extent(row)
            number += bool(filled)
            if filled > width or (filled and len(row) < width):
                raise _ragged(layout, number, line, row)
            writer.writerow(row[:width] if filled else ())
        text.flush()
        return out.getvalue()


def _records(data: bytes, layout: Layout) -> Iterator[tuple[int, Row]]:
    separator = re.escape(layout.separator.encode())
    data = re.sub(rb'" ++(?=' + separator + rb"|[\r\n]|\Z)", b'"', data)
    line = 0
    with io.TextIOWrapper(io.BytesIO(data), "utf-8", newline="") as text:
        reader = csv.reader(text, delimiter=layout.separator, skipinitialspace=True, strict=True)
        try:
            for line, row in enumerate(reader, 1):
                if line > layout.header_line:
                    yield line, row
        except csv.Error:
            detail = (
                f"Line {line + 1} of the file has a quote that is not closed where its cell ends, "
                'or a cell of over 128 kB. Put quotes around whole cells, and write a quote as "".'
            )
            fault = Fault(detail=detail, row=max(line + 1 - layout.header_line, 0))
            raise InvalidInput("bad_file", detail, [fault]) from None


def _ragged(layout: Layout, number: int, line: int, row: Row) -> InvalidInput:
    width = len(layout.names)
    mend = (
        "Add the cells that it lacks, empty if they are missing, or remove it if it is a note."
        if len(row) < width
        else f"Put quotes around a cell that holds {layout.separator!r}, or name every column."
    )
    fault, found = ("stops before", len(row)) if len(row) < width else ("runs past", extent(row))
    column = layout.names[min(len(row), width - 1)]
    detail = (
        f"Row {number} (line {line} of the file) {fault} column {excerpt(column)}: "
        f"the header has {width} cells and it has {found}. {mend}"
    )
    return InvalidInput("ragged_rows", detail, [Fault(detail=detail, row=number, column=column)])


def _filled_rows(cells: pa.Table) -> NDArray[np.intp]:
    """The rows that are not blank. In a single column, a gap between rows is a missing cell."""
    blank = np.ones(cells.num_rows, bool)
    for column in cells.columns:
        blank &= _is_blank(column)
        if not blank.any():
            break
    filled = np.flatnonzero(~blank)
    if cells.num_columns == 1 and len(filled):
        return np.arange(filled[0], filled[-1] + 1)
    return filled


def _is_blank(column: pa.ChunkedArray) -> NDArray[np.bool_]:
    return np.asarray(pc.utf8_is_space(column).fill_null(True))


def _refuse_totals(table: Table, layout: Layout, cells: pa.Table) -> None:
    """A spreadsheet's last row of sums would be fitted as one more, enormous, observation."""
    if table.rows < 3:
        return
    last = zip(layout.names[:3], cells.columns, strict=False)
    caption = next((name for name, text in last if _TOTAL.fullmatch(text[-1].as_py() or "")), None)
    if caption is not None and any(_ends_in_its_sum(table, name) for name in table.names):
        detail = "this row holds the totals of those above it. Remove it."
        raise table.bad_cells("totals_row", caption, [table.rows - 1], detail)


def _ends_in_its_sum(table: Table, name: str) -> bool:
    try:
        values = table.numbers(name)
    except InvalidInput:
        return False
    return bool(values[-1]) and math.isclose(values[-1], np.nansum(values[:-1]), rel_tol=1e-3)


def _named(layout: Layout, cells: pa.Table) -> Iterator[tuple[str, pa.ChunkedArray]]:
    """Columns without a name are left out if they are empty, or hold R's or pandas's row names."""
    for place, (name, column) in enumerate(zip(layout.names, cells.columns, strict=True)):
        if name:
            yield name, column
        elif not _is_blank(column).all() and (place or len(column.unique()) < len(column)):
            detail = (
                f"Column {place + 1} has values but no name in the header "
                f"(line {layout.header_line} of the file). Name it or remove it."
            )
            raise InvalidInput("unnamed_column", detail, [Fault(detail=detail)])
