"""The ways in: a file or a body, JSON, Python objects and a query string. Each gives a `Table`.

Arrow's library is loaded only by the readers that need it.
"""

import io
import mmap
import os
from collections.abc import Collection
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from priorfit.errors import InvalidInput, UnsupportedMedia
from priorfit.limits import DEFAULT_LIMITS, Limits
from priorfit.tables import objects
from priorfit.tables.columns import QueryText
from priorfit.tables.labels import clean_text
from priorfit.tables.read import json
from priorfit.tables.read.totals import without_totals
from priorfit.tables.read.unpacking import GZIP_MAGIC, as_utf8, gunzip
from priorfit.tables.table import Table, common_length

Body = bytes | memoryview | Path

CSV = "text/csv"
ARROW_STREAM = "application/vnd.apache.arrow.stream"
ARROW_FILE = "application/vnd.apache.arrow.file"
PARQUET = "application/vnd.apache.parquet"
TABLE_MEDIA_TYPES = (
    CSV,
    "text/tab-separated-values",
    ARROW_STREAM,
    ARROW_FILE,
    PARQUET,
    "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
    "application/x-ndjson",
    "application/gzip",
)

_OTHER_FILES = {
    b"\xd0\xcf\x11\xe0": "an old or locked Excel workbook. Save it as xlsx, without a password",
    b"%PDF-": "a PDF document. Export the table as CSV",
}


class Reading(NamedTuple):
    """What a caller says about how its table is to be read."""

    sheet: str | None = None
    header: bool | None = None
    encoding: str | None = None
    # A prediction must stay in step with the rows that were sent, totals and empty ones too.
    every_row: bool = False
    # The model's, which tell the one column `age group` from two that a space sets apart.
    columns: Collection[str] = ()
    row_groups: range | None = None  # of a Parquet file, if not all

    @classmethod
    def of(cls, options: Any, to_predict: Collection[str] | None = None) -> Self:
        """From a request's options; for a prediction, with the columns of its model."""
        stated = options.sheet, options.header, options.encoding
        return cls(*stated, to_predict is not None, to_predict or ())

    def tidied(self, table: Table) -> Table:
        return table if self.every_row else without_totals(table)


DEFAULT_READING = Reading()
EVERY_ROW = Reading(every_row=True)


def read_table(
    body: Body, media_type: str | None, limits: Limits, reading: Reading = DEFAULT_READING
) -> Table:
    """A table from a file of any format. Its first bytes say which: types are often mislabelled."""
    if media_type is not None and media_type not in TABLE_MEDIA_TYPES:
        known = ", ".join(TABLE_MEDIA_TYPES)
        raise UnsupportedMedia("unsupported_media_type", f"Send the table as one of {known}.")
    content = _content(body)
    if bytes(content[:2]) == GZIP_MAGIC:
        content = gunzip(content, limits)
    return reading.tidied(_read_file(content, media_type, limits, reading))


def read_json(
    body: Body, limits: Limits, reading: Reading = DEFAULT_READING
) -> tuple[Table, dict[str, Any]]:
    """The table in a JSON request, in any of its three shapes, and the options beside it."""
    table, options = json.read_request(_content(body), limits)
    return reading.tidied(table), options


def from_python(
    data: Any = None,
    X: Any = None,
    y: Any = None,
    limits: Limits = DEFAULT_LIMITS,
    reading: Reading = DEFAULT_READING,
) -> Table:
    """A table from a dict, a list of dicts, a data frame, a path or a file; or from X and y."""
    if X is None and isinstance(data, np.ndarray) and not data.dtype.names:
        data, X = None, data
    if (data is None) == (X is None) or (data is not None and y is not None):
        raise objects.bad_table("/data", "Give either data, or X with y.")
    if X is not None:
        return reading.tidied(objects.from_matrix(X, y, limits))
    if isinstance(data, str | os.PathLike):
        return read_table(Path(data), None, limits, reading)
    if isinstance(data, io.IOBase):
        if isinstance(content := data.read(), str):
            content, reading = content.encode(), reading._replace(encoding=None)
        return read_table(content, None, limits, reading)
    return reading.tidied(objects.from_data(data, limits))


def from_query(pairs: list[tuple[str, str]]) -> Table:
    """A table from a query string, in which a name is repeated for each row."""
    columns: dict[str, list[str]] = {}
    for name, cell in pairs:
        columns.setdefault(clean_text(name), []).append(cell)
    rows = 1 if columns else 0
    if len(columns) < len(pairs):
        rows = common_length([(name, len(cells)) for name, cells in columns.items()])
    return objects.ShortTable(rows, columns, QueryText)


def open_file(path: Path) -> io.BufferedReader:
    if path.is_dir():
        detail = f"{str(path)!r} is a folder. Name one file in it: only a local fit takes them all."
        raise InvalidInput("bad_file", detail)
    return path.open("rb")


def _content(body: Body) -> bytes | memoryview:
    if not isinstance(body, Path):
        return body
    with open_file(body) as file:
        if not os.fstat(file.fileno()).st_size:  # an empty file or a pipe cannot be mapped
            return file.read()
        return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))


def _read_file(
    content: bytes | memoryview, media_type: str | None, limits: Limits, reading: Reading
) -> Table:
    start = bytes(content[:8])
    for magic, what in _OTHER_FILES.items():
        if start.startswith(magic):
            raise InvalidInput("bad_file", f"The file is {what}, and send that.")
    if reading.encoding is None and json.START.match(content):
        return json.read_file(content, limits)
    from priorfit.tables.read import arrow, delimited, workbook

    if start.startswith(b"PK\x03\x04"):
        return workbook.read_workbook(content, limits, reading)
    if start.startswith((b"ARROW1\0", b"\xff\xff\xff\xff")):
        return arrow.read_arrow(content, limits)
    if start.startswith(b"PAR1\x15") or media_type == PARQUET:
        return arrow.read_parquet(content, limits, reading.row_groups)
    if media_type in (ARROW_STREAM, ARROW_FILE):
        return arrow.read_arrow(content, limits)
    text = as_utf8(content, reading.encoding)
    if json.START.match(text):
        return json.read_file(text, limits)
    return delimited.read_delimited(text, limits, reading)
