"""The three shapes of a table in JSON: columns, rows, and X with y. NDJSON is rows."""

import re
import struct
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import reduce
from operator import iadd
from typing import Any

import msgspec
import numpy as np
from msgspec import Raw

from priorfit.errors import InvalidInput
from priorfit.limits import Limits
from priorfit.tables import objects
from priorfit.tables.columns import Column, Floats, Numbers
from priorfit.tables.read import json_chunks as chunks
from priorfit.tables.read.unpacking import as_utf8
from priorfit.tables.spelling import excerpt
from priorfit.tables.table import Table, by_name, check_size, common_length

START = re.compile(rb'(?:\s++|(?:#|//|```)[^\r\n]*+)*+(?:\{\s*"|\[\s*\{)')

_REQUEST = re.compile(rb'"data"\s*:\s*[\[{]|"X"\s*:\s*\[\s*\[')
# No one JSON value holds this, as a string cannot hold a line break.
_BETWEEN_LINES = re.compile(rb"\}[ \t]*+[\r\n]\s*+\{")
# One pattern for each mark, as a search for a fixed start is several times quicker.
_COMMENT_LINES = [re.compile(rb"%b(?<![^\r\n]%b)[^\r\n]*+" % (m, m)) for m in (b"#", b"//", b"```")]
_OBJECT = msgspec.json.Decoder(dict[str, Any])
_FLOATS = msgspec.json.Decoder(list[float])
_FLOAT_ROWS = msgspec.json.Decoder(list[list[float]])
_MAX_KEYS = 100
_SMALL_BYTES = 2048
_SHAPES = '{"data": {"x": [1, 2], "y": [3, 4]}}, {"data": [{"x": 1, "y": 3}, ..]} or X with y'


class _Growing:
    """A column that grows by a piece at a time."""

    def __init__(self, missing: int = 0) -> None:
        self.rows = missing
        self.parts: list[Column] = [Numbers(np.full(missing, np.nan))] if missing else []

    def add(self, values: Any) -> None:
        is_packed = isinstance(values, np.ndarray)
        self.parts.append(Numbers(values) if is_packed else objects.packed(values, self.rows))
        self.rows += len(values)

    def joined(self) -> Column:
        if len(self.parts) < 2:
            return self.parts[0] if self.parts else objects.packed([])
        from priorfit.tables.arrow_columns import joined_columns

        return joined_columns(self.parts)


def read_file(text: bytes | memoryview, limits: Limits) -> Table:
    """A file holds a row on each line, a request's body without options, or just its `data`."""
    for comment in _COMMENT_LINES:
        if comment.search(text):
            text = comment.sub(b"", text)
    if _BETWEEN_LINES.search(text):
        text = b'{"data":[%b]}' % _BETWEEN_LINES.sub(b"},{", text)
    elif not _REQUEST.search(text):
        text = b'{"data":%b}' % bytes(text)
    table, options = read_request(text, limits)
    if options:
        detail = (
            f"The file holds the option {excerpt(next(iter(options)))} beside its table. "
            "Send it as the body with the type application/json, or remove the options."
        )
        raise InvalidInput("bad_file", detail)
    return table


def read_request(body: bytes | memoryview, limits: Limits) -> tuple[Table, dict[str, Any]]:
    """The table in a JSON request, and the options beside it."""
    if len(body) <= _SMALL_BYTES and (small := _read_small(bytes(body), limits)):
        return small
    view = memoryview(body)
    if chunks.opener(view) != b"{":
        with suppress(InvalidInput):  # What is not text is refused below, as no JSON object.
            view = memoryview(as_utf8(view))
    try:
        try:
            return _read(view, limits)
        except msgspec.DecodeError:
            return _read(memoryview(chunks.with_bare_words_respelled(view)), limits)
    except (msgspec.DecodeError, RecursionError, UnicodeError) as error:
        raise chunks.malformed(error) from None


def _read_small(body: bytes, limits: Limits) -> tuple[Table, dict[str, Any]] | None:
    """A body that is small and plainly right, decoded whole. All faults are left to `_read`."""
    with suppress(msgspec.DecodeError, InvalidInput, RecursionError, TypeError, UnicodeError):
        options = _OBJECT.decode(body)
        # Each key has a colon, so one too many may mean a key that is given twice.
        spare_colons = body.count(b":") - len(options)
        data, X, y = options.pop("data", None), options.pop("X", None), options.pop("y", None)
        if data is None and isinstance(X, list) and not spare_colons:
            return objects.from_matrix(X, y, limits), options
        rows = [data] if isinstance(data, dict) else data
        if X is None and y is None and spare_colons == sum(map(len, rows)):
            return objects.from_data(data, limits), options
    return None


def _read(body: memoryview, limits: Limits) -> tuple[Table, dict[str, Any]]:
    if chunks.opener(body) != b"{":
        raise InvalidInput("bad_json", f"The body must be a JSON object: {_SHAPES}.")
    fields = chunks.as_object(chunks.members(body, _check_option_count))
    given = {name: fields.pop(name) for name in ("data", "X", "y") if name in fields}
    given = {name: raw for name, raw in given.items() if chunks.opener(raw) != b"n"}
    options = dict(chunks.decode_all(list(fields.items())))
    if given.keys() == {"data"}:
        return _data(given["data"], limits), options
    if "X" in given and "data" not in given:
        return _matrix(given["X"], given.get("y"), limits).by_position(), options
    problem = "Send data, or X with y, but not both" if "data" in given else "The table is missing"
    raise objects.bad_table("/data", f"{problem}. It takes one of three shapes: {_SHAPES}.")


def _check_option_count(count: int) -> None:
    if count > _MAX_KEYS:
        raise objects.bad_table("/data", f"The body has over {_MAX_KEYS} keys. Send {_SHAPES}.")


def _data(data: Raw, limits: Limits) -> Table:
    if chunks.opener(data) == b"[":
        return _table(_rows(data, objects.record_columns, limits), limits)
    if chunks.opener(data) != b"{":
        raise objects.bad_table("/data", f"data must be an object or a list: {_SHAPES}.")
    fields = chunks.members(data, lambda count: check_size(0, count, limits))
    if not any(chunks.opener(raw) in b"[{" for _, raw in fields):
        return objects.from_columns(chunks.decode_all(fields), limits)
    return _table(((name, _flat(name, raw, len(fields), limits)) for name, raw in fields), limits)


def _matrix(X: Raw, y: Raw | None, limits: Limits) -> Table:
    if chunks.opener(X) != b"[":
        raise objects.bad_table("/X", "X must be a list of rows, or one flat list of values.")
    target = [] if y is None else [("y", _flat("y", y, 2, limits))]
    if chunks.opener(memoryview(X)[1:]) != b"[":
        return _table([("x0", _flat("X", X, 1, limits)), *target], limits)
    if (block := _block(X, len(target), limits)) is None:
        return _table([*_rows(X, objects.matrix_columns, limits), *target], limits)
    common_length([("X", len(block)), *((name, column.rows) for name, column in target)])
    others = {name: column.joined() for name, column in target}
    return objects.MatrixTable(block, objects.feature_places(block.shape[1]) | others, others)


def _table(columns: Iterable[tuple[str, _Growing]], limits: Limits) -> Table:
    """Columns of floats move into one array as they come, so that they are not held twice."""
    cells, width = bytearray(), 0
    sources: list[tuple[str, int | Column]] = []
    lengths: list[tuple[str, int]] = []
    for name, column in columns:
        lengths.append((name, column.rows))
        if all(isinstance(part, Numbers) and part.values.dtype == float for part in column.parts):
            for part in column.parts:
                cells += part.values.data
            sources.append((name, width))
            width += 1
        else:
            sources.append((name, column.joined()))
        column.parts.clear()
    check_size(rows := common_length(lengths), len(lengths), limits)
    named = by_name(sources)
    others = [name for name, source in named.items() if isinstance(source, Column)]
    return objects.MatrixTable(np.frombuffer(cells).reshape(width, rows).T, named, others)


def _flat(name: str, array: Raw, width: int, limits: Limits) -> _Growing:
    if chunks.opener(array) != b"[":
        raise objects.not_a_column(name)
    column = _Growing()
    for values in chunks.pieces(array, _read_values):
        column.add(values)
        check_size(column.rows, width, limits)
    return column


def _rows(array: Raw, split: Callable[..., Any], limits: Limits) -> Iterable[tuple[str, _Growing]]:
    columns: dict[str, _Growing] = {}
    rows = 0
    for batch in chunks.batches(array):
        for name, values in split(batch, limits, columns, rows):
            if name not in columns:
                columns[name] = _Growing(missing=rows)
            columns[name].add(values)
        rows += len(batch)
    return columns.items()


def _block(X: Raw, other_columns: int, limits: Limits) -> Floats | None:
    """X as one array, if it holds nothing but numbers."""
    cells = bytearray()
    rows = width = 0
    for batch in chunks.pieces(X, _read_rows):
        if batch is None or (rows and batch.shape[1] != width):
            return None
        rows, width = rows + len(batch), batch.shape[1]
        check_size(rows, width + other_columns, limits)
        cells += batch.data
    return np.frombuffer(cells).reshape(rows, width)


def _read_values(piece: bytes) -> Any:
    with suppress(msgspec.ValidationError):
        return _exact(_FLOATS.decode(piece))
    return chunks.decode(piece)


def _read_rows(piece: bytes) -> Floats | None:
    with suppress(msgspec.ValidationError):
        rows = _FLOAT_ROWS.decode(piece)
        if len(set(map(len, rows))) == 1 and rows[0]:
            return _exact(reduce(iadd, rows, [])).reshape(len(rows), len(rows[0]))
    return None


def _exact(floats: list[float]) -> Floats:
    """The numbers as an array, unless some are long integers that a float may have rounded."""
    values = np.frombuffer(struct.pack(f"{len(floats)}d", *floats))
    if np.abs(values).max(initial=0) >= objects.EXACT_INTEGERS:
        raise msgspec.ValidationError
    return values
