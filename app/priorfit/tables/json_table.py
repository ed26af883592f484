"""The three shapes of a table in JSON: columns, rows, and X with y."""

import codecs
import struct
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from typing import Any

import msgspec
import numpy as np
from msgspec import Raw

from priorfit.errors import InvalidInput, bad_option
from priorfit.limits import Limits
from priorfit.tables import json_chunks as chunks
from priorfit.tables import objects
from priorfit.tables.columns import Column, Floats, Unusable
from priorfit.tables.spelling import excerpt
from priorfit.tables.table import Table, by_name, check_size, common_length

_FLOATS = msgspec.json.Decoder(list[float])
_FLOAT_ROWS = msgspec.json.Decoder(list[list[float]])
_SHAPES = '{"data": {"x": [1, 2], "y": [3, 4]}}, {"data": [{"x": 1, "y": 3}, ..]} or X with y'


class _Parts:
    """A column that grows by a piece at a time."""

    def __init__(self, missing: int = 0) -> None:
        self.rows = 0
        self._parts: list[Any] = []
        self._fault: Unusable | None = None
        if missing:
            self.add(np.full(missing, np.nan))

    def __len__(self) -> int:
        return self.rows

    def add(self, values: Any) -> None:
        part = values if isinstance(values, np.ndarray) else objects.pack(values)
        if not isinstance(part, Unusable):
            self._parts.append(part)
        elif self._fault is None:
            self._fault = replace(part, indices=(self.rows + part.indices[0],))
        self.rows += len(values)

    def column(self) -> Column:
        parts, self._parts = self._parts, []
        return self._fault or objects.join(parts)


def read_json(body: bytes | memoryview, limits: Limits) -> tuple[Table, dict[str, Any]]:
    """The table in a JSON request, and the options beside it."""
    view = memoryview(body)
    view = view[3:] if bytes(view[:3]) == codecs.BOM_UTF8 else view
    try:
        try:
            return _read(view, limits)
        except msgspec.DecodeError:
            return _read(memoryview(chunks.with_bare_words_respelled(view)), limits)
    except (msgspec.DecodeError, RecursionError, UnicodeError) as error:
        raise chunks.malformed(error) from None


def _read(body: memoryview, limits: Limits) -> tuple[Table, dict[str, Any]]:
    if chunks.opener(body) != b"{":
        raise InvalidInput("bad_json", f"The body must be a JSON object: {_SHAPES}.")
    fields: dict[str, Raw] = {}
    for name, raw in chunks.members(body):
        if fields.setdefault(name, raw) is not raw:
            raise bad_option("bad_json", "", f"The key {excerpt(name)} is given twice. Keep one.")
    given = {name: fields.pop(name) for name in ("data", "X", "y") if name in fields}
    given = {name: raw for name, raw in given.items() if chunks.opener(raw) != b"n"}
    options = {name: chunks.decode(raw) for name, raw in fields.items()}
    if given.keys() == {"data"}:
        return _data(given["data"], limits), options
    if "X" in given and "data" not in given:
        return _matrix(given["X"], given.get("y"), limits), options
    problem = "Send data, or X with y, but not both" if "data" in given else "The table is missing"
    raise objects.bad_table("/data", f"{problem}. It takes one of three shapes: {_SHAPES}.")


def _data(data: Raw, limits: Limits) -> Table:
    if chunks.opener(data) == b"[":
        return _table(_records(data, limits).items())
    if chunks.opener(data) != b"{":
        raise objects.bad_table("/data", f"data must be an object or a list: {_SHAPES}.")
    fields = chunks.members(data)
    check_size(0, len(fields), limits)
    if not any(chunks.opener(raw) in b"[{" for _, raw in fields):
        return objects.from_columns([(name, chunks.decode(raw)) for name, raw in fields], limits)
    return _table([(name, _flat(name, raw, len(fields), limits)) for name, raw in fields])


def _table(columns: Iterable[tuple[str, _Parts]]) -> Table:
    rows = common_length({name: parts.rows for name, parts in columns})
    return Table(rows, by_name(columns), _Parts.column)


def _flat(name: str, array: Raw, width: int, limits: Limits) -> _Parts:
    if chunks.opener(array) != b"[":
        raise objects.not_a_column(name)
    parts = _Parts()
    for piece in chunks.pieces(array):
        numbers = None
        with suppress(msgspec.ValidationError):
            numbers = _exact(_FLOATS.decode(piece))
        parts.add(chunks.decode(piece) if numbers is None else numbers)
        check_size(parts.rows, width, limits)
    return parts


def _records(array: Raw, limits: Limits) -> dict[str, _Parts]:
    columns: dict[str, _Parts] = {}
    rows = 0
    for piece in chunks.pieces(array):
        records = chunks.decode(piece)
        new = [name for name in objects.record_names(records, rows) if name not in columns]
        check_size(rows + len(records), len(columns) + len(new), limits)
        columns |= {name: _Parts(missing=rows) for name in new}
        for name, parts in columns.items():
            parts.add([record.get(name) for record in records])
        rows += len(records)
    return columns


def _matrix(X: Raw, y: Raw | None, limits: Limits) -> Table:
    if chunks.opener(X) != b"[":
        raise objects.bad_table("/X", "X must be a list of rows, or one flat list of values.")
    target = [] if y is None else [("y", _flat("y", y, 2, limits))]
    if chunks.opener(memoryview(X)[1:]) != b"[":
        return _table([("x0", _flat("X", X, 1 + len(target), limits)), *target])
    columns: list[_Parts] = []
    rows = 0
    for piece in chunks.pieces(X):
        try:
            batch, typed = _FLOAT_ROWS.decode(piece), True
        except msgspec.ValidationError:
            batch, typed = chunks.decode(piece), False
        width = len(columns) if rows else len(batch[0])
        objects.check_widths(batch, width, rows)
        check_size(rows + len(batch), width + len(target), limits)
        columns = columns or [_Parts() for _ in range(width)]
        block = _exact(list(chain.from_iterable(batch))) if typed else None
        cells = (
            zip(*chunks.decode(piece), strict=True)
            if block is None
            else block.reshape(len(batch), width).T
        )
        for parts, values in zip(columns, cells, strict=True):
            parts.add(values)
        rows += len(batch)
    return _table([*zip(objects.feature_names(len(columns))[0], columns, strict=True), *target])


def _exact(floats: list[float]) -> Floats | None:
    """The numbers as an array, unless some are long integers that a float may have rounded."""
    values = np.frombuffer(struct.pack(f"{len(floats)}d", *floats))
    return values if np.abs(values).max(initial=0) < objects.EXACT_INTEGERS else None
