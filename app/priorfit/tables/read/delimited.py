"""Text whose cells are set apart by commas, tabs, spaces or the like, as people save it."""

import csv
import io
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow.csv import ConvertOptions, ParseOptions, ReadOptions, read_csv

from priorfit.core.arrays import Indices
from priorfit.errors import InvalidInput, bad_option
from priorfit.limits import Limits
from priorfit.tables.arrow_columns import ArrowText, ParsedText, blank_cells
from priorfit.tables.columns import Column
from priorfit.tables.read import Reading
from priorfit.tables.read.dialect import Dialect, Row, extent, find_dialect, footnotes, records
from priorfit.tables.spelling import MISSING, excerpt, is_number
from priorfit.tables.table import Table, by_name, check_size, refusal

_HEAD_BYTES = 1 << 16
_PIECE_BYTES = 1 << 17
_LINE = re.compile(rb"[^\r\n]*+[\r\n]*+")
_COMMENT_LINE = re.compile(rb"#(?<=[\r\n]#)#*+(?: |[\r\n]|\Z)")
_LEADING_COMMENTS = re.compile(rb"(?:#[^\r\n]*+[\r\n]++)++(?=.)")
_QUOTED_NA = re.compile(rb'"NA"(?<!""NA")(?!")')
_UNEVEN_SPACING = (b"  ", b"\t", b"\n ", b" \n", b" \r")


def read_delimited(
    data: bytes, limits: Limits, reading: Reading, from_workbook: bool = False
) -> Table:
    dialect = find_dialect(_head(data, limits), reading, from_workbook)
    if reading.header is None and _are_numbers(dialect.names):
        detail = (
            f"The first row (line {dialect.header_line} of the file) holds only numbers. Add a "
            "header, or set header=false to name the columns x0, x1, ..; or header=true if "
            "these are the names."
        )
        raise bad_option("no_header", "/header", detail)
    data = data.removesuffix(notes := footnotes(data, dialect))
    cells, lines = _rows(data, dialect, limits, reading.every_row)

    @cache
    def with_quoted_na_marked() -> pa.Table:
        marked, count = _QUOTED_NA.subn(b'"NA "', data)
        return _rows(marked, dialect, limits, reading.every_row)[0] if count else cells

    def written(place: int) -> Column:
        if (column := cells[place]).type != pa.string():
            column = _take(_parse(data, dialect, only=[place])[0], lines - dialect.header_line - 1)
        return ArrowText(column, dialect.mark)

    def open_column(place: int) -> Column:
        if (column := cells[place]).type != pa.string():
            return ParsedText(column, dialect.mark, written=lambda: written(place))
        if place in dialect.quoted_columns and pc.index(column, "NA").as_py() >= 0:
            column = pc.if_else(pc.equal(with_quoted_na_marked()[place], "NA"), None, column)
        return ArrowText(column, dialect.mark, written=lambda: written(place))

    table = Table(len(lines), by_name(_named(dialect, cells)), open_column, lines)
    if notes:
        note = notes.decode().splitlines()[0].strip(dialect.separator + '"')
        detail = f"Left out as a note below the table: {excerpt(note)}, and any lines after it."
        table.warn("footnote", detail)
    if reading.every_row and table.rows and _ends_in_empty_cells(data, dialect.separator):
        last = table.place(table.rows - 1)
        table.warn("blank_rows", f"The reply ends at {last}: the rows after it are empty.")
    return table


def _ends_in_empty_cells(data: bytes, separator: str) -> bool:
    last_line = data[-_HEAD_BYTES:].rstrip(b" \r\n").splitlines()[-1:]
    return not b"".join(last_line).strip(b' "' + separator.encode())


def _are_numbers(row: Row) -> bool:
    return is_number(row[0]) and all(is_number(cell) or cell.lower() in MISSING for cell in row)


def _head(data: bytes, limits: Limits) -> str:
    """Enough whole lines to find the header by."""
    comments = _LEADING_COMMENTS.match(data, endpos=16 * _HEAD_BYTES)
    start = end = comments.end() if comments else 0
    for line in islice(_LINE.finditer(data, start), 200):
        if line.end() - end > _HEAD_BYTES:
            check_size(0, max(data.count(mark, end, line.end()) for mark in b",;\t|"), limits)
        if end - start > max(_HEAD_BYTES, 8 * (line.end() - end)):
            break
        end = line.end()
    return data[:end].decode()


def _rows(data: bytes, dialect: Dialect, limits: Limits, every_row: bool) -> tuple[Any, Indices]:
    """The rows that count, and the line of each. A file is mended only if it has to be."""
    line_ends = max(_count(data, b"\n"), _count(data, b"\r"))
    rows = line_ends + (not data.endswith((b"\n", b"\r"))) - dialect.lines_above_data
    check_size(rows, named := len(dialect.names), limits)
    attempts = dict.fromkeys([dialect.decimal_columns, frozenset()])
    for decimals in attempts if _is_plain(data, dialect) else ():
        with suppress(pa.ArrowInvalid):
            cells = _parse(data, dialect, decimals)
            if len(cells) == rows and all(c.null_count == rows for c in cells.columns[named:]):
                kept = _filled_rows(cells := cells.select(range(named)))
                # Arrow cannot tell an empty line from a row of empty cells.
                if not every_row or _is_unbroken(kept):
                    return _take(cells, kept), kept + (dialect.header_line + 1)
            break
    text, lines = _regularised(data, dialect)
    kept = _filled_rows(cells := _parse(text, replace(dialect, lines_above_data=0, sample=[])))
    kept = np.arange(kept[-1] + 1) if every_row and len(kept) else kept
    return _take(cells, kept), lines[kept]


def _parse(
    data: bytes, dialect: Dialect, decimals: Collection[int] = (), only: Collection[int] = ()
) -> pa.Table:
    """Text whose rows are all as long as the first."""
    width = len(dialect.sample[0] if dialect.sample else dialect.names)
    types = {str(at): pa.float64() if at in decimals else pa.string() for at in range(width)}
    if not data:
        return pa.schema(types).empty_table()
    block = min(max(1 << 22, 4096 * width), 1 << 30)
    return read_csv(
        pa.BufferReader(data),
        ReadOptions(column_names=list(types), skip_rows=dialect.lines_above_data, block_size=block),
        ParseOptions(
            delimiter=dialect.separator, ignore_empty_lines=False, newlines_in_values=b'"' in data
        ),
        ConvertOptions(
            column_types=types,
            include_columns=list(map(str, only)),
            decimal_point="," if dialect.mark == "," else ".",
            null_values=[""],
            strings_can_be_null=True,
            check_utf8=False,
        ),
    )


def _count(data: bytes, byte: bytes) -> int:
    """As `bytes.count`, in a fifth of the time."""
    cells = np.frombuffer(data if byte in data else b"", np.uint8)
    pieces = (cells[start : start + _PIECE_BYTES] for start in range(0, len(cells), _PIECE_BYTES))
    return int(sum(np.count_nonzero(piece == ord(byte)) for piece in pieces))


def _is_plain(data: bytes, dialect: Dialect) -> bool:
    """Whether Arrow's parser would cut the rows as ours does."""
    if not dialect.sample or len(dialect.sample[0]) < len(dialect.names):
        return False
    if dialect.separator == " " and any(map(data.__contains__, _UNEVEN_SPACING)):
        return False
    if b"#" in data and not dialect.from_workbook:
        above = islice(re.finditer(rb"\r\n?|\n", data), dialect.lines_above_data)
        if _COMMENT_LINE.search(data, max((end.end() for end in above), default=0)):
            return False
    return not (b'"' in data and b' "' in data and dialect.separator != " ")


def _is_unbroken(rows: Indices) -> bool:
    return not len(rows) or bool(rows[-1] == len(rows) - 1)


def _take(cells: Any, rows: Indices) -> Any:
    return cells[: len(rows)] if _is_unbroken(rows) else cells.take(rows)


def _filled_rows(cells: pa.Table) -> Indices:
    """The rows that are not blank. In a single column, a gap between rows is a missing cell."""
    blank = np.ones(cells.num_rows, bool)
    for column in cells.columns:
        blank &= blank_cells(column)
        if not blank.any():
            break
    rows = np.flatnonzero(~blank)
    return np.arange(rows[0], rows[-1] + 1) if cells.num_columns == 1 and len(rows) else rows


def _named(dialect: Dialect, cells: pa.Table) -> Iterator[tuple[str, int]]:
    """Columns without a name are left out if they are empty, or hold R's or pandas's row names."""
    for place, name in enumerate(dialect.names):
        if name:
            yield name, place
        elif not blank_cells(cells[place]).all() and (place or len(cells[0].unique()) < len(cells)):
            detail = (
                f"Column {place + 1} has values but no name in the header "
                f"(line {dialect.header_line} of the file). Name it or remove it."
            )
            raise refusal("unnamed_column", detail)


def _regularised(data: bytes, dialect: Dialect) -> tuple[bytes, Indices]:
    """The rows below the header, rewritten to one length, and the line of each."""
    separator, width = dialect.separator, len(dialect.names)
    if separator != " ":
        data = re.sub(rb'" ++(?=%b|[\r\n]|\Z)' % re.escape(separator.encode()), b'"', data)
    text, out = (io.TextIOWrapper(io.BytesIO(each), "utf-8", newline="") for each in (data, b""))
    writer, lines, number, line = csv.writer(out, delimiter=separator), [], 0, 0
    try:
        for line, _, row in records(text, separator, not dialect.from_workbook, strict=True):
            if line <= dialect.header_line or row is None:
                continue
            number += bool(filled := extent(row))
            if filled > width or (filled and len(row) < width):
                raise _ragged(dialect, number, line, row)
            if filled or len(row) > 1 or width == 1:  # An empty line is no row.
                writer.writerow(row[:width] if filled else ())
                lines.append(line)
    except csv.Error:
        detail = (
            f"Line {line + 1} of the file has a quote that is not closed where its cell ends, "
            'or a cell of over 128 kB. Put quotes around whole cells, and write a quote as "".'
        )
        raise refusal("bad_file", detail, row=max(line + 1 - dialect.header_line, 0)) from None
    return out.detach().getvalue(), np.array(lines, np.intp)


def _ragged(dialect: Dialect, number: int, line: int, row: Row) -> InvalidInput:
    width = len(dialect.names)
    fault, found = "stops before", len(row)
    mend = "Add the cells that it lacks, empty if they are missing, or remove it if it is a note."
    if len(row) >= width:
        fault, found = "runs past", extent(row)
        mend = f"Put quotes around a cell that holds {dialect.separator!r}, or name every column."
    column = dialect.names[min(len(row), width - 1)]
    detail = (
        f"Row {number} (line {line} of the file) {fault} column {excerpt(column)}: "
        f"the header has {width} cells and it has {found}. {mend}"
    )
    return refusal("ragged_rows", detail, row=number, column=column)
