"""The slow way through a text file, for rows that are uneven, padded or several lines long."""

import csv
import io
import re
from collections.abc import Iterator

from priorfit.errors import Fault, InvalidInput
from priorfit.tables.csv_layout import Layout, Row, extent
from priorfit.tables.spelling import excerpt


def regularised(data: bytes, layout: Layout) -> bytes:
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
