"""Replies as JSON, and tables as CSV or Arrow too.

A large reply is encoded as its client reads it. Text takes over twice the space of the numbers, and
a few unread replies on their way to disk would hold up the store's commits.
"""

import io
import json
import math
import os
import pickle
import weakref
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import chain
from tempfile import TemporaryFile
from typing import Any

import msgspec
import numpy as np

from priorfit.core.arrays import Floats
from priorfit.server.workers.messages import JSON, EncodedReply, Upload, no_disk_space
from priorfit.tables.read import ARROW_FILE, ARROW_STREAM, CSV
from priorfit.tables.writers import arrow_pieces, write_csv

REPLY_TYPES = (JSON, CSV, ARROW_STREAM, ARROW_FILE)

_CELLS_AT_ONCE = 2**15
_SENT_AT_ONCE = 2**19  # bytes

Piece = bytes | Callable[[], bytes]


class SpooledColumn:
    """Numbers in an unnamed file, written and read by slices."""

    def __init__(self, rows: int) -> None:
        self.shape = (rows,)
        self._file = TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def __setitem__(self, rows: slice, values: Floats) -> None:
        try:
            self._file.seek(rows.start * values.itemsize)
            self._file.write(values.data)
            self._file.flush()
        except OSError:
            raise no_disk_space() from None

    def __getitem__(self, rows: slice) -> Floats:
        values = np.empty(rows.stop - rows.start)
        self._file.seek(rows.start * values.itemsize)
        self._file.readinto(values.data)
        return values


_COLUMN = (np.ndarray, SpooledColumn)


def _from_numpy(value: np.ndarray[Any, Any] | np.generic) -> Any:
    return value.tolist()


encode_json = msgspec.json.Encoder(enc_hook=_from_numpy).encode


def reply_of(pieces: Iterable[Piece], headers: dict[str, str] | None = None) -> EncodedReply:
    start = _encode_some(rest := _cut(pieces))
    if (following := next(rest, None)) is None:
        return EncodedReply(start, headers)
    try:
        with TemporaryFile() as file:
            for piece in chain([following], rest):
                pickle.dump(piece, file, protocol=5)
            file.seek(0)
            return EncodedReply(start, headers, io.FileIO(os.dup(file.fileno())))
    except OSError:
        raise no_disk_space() from None


def read_on(rest: Upload) -> bytes:
    """More of a large reply, or nothing at its end. Its file's position is shared by all."""

    def pieces() -> Iterator[Piece]:
        assert isinstance(rest.content, int)
        with suppress(EOFError):
            while True:
                yield pickle.load(io.FileIO(rest.content, closefd=False))

    return _encode_some(pieces())


def _cut(pieces: Iterable[Piece]) -> Iterator[Piece]:
    for piece in pieces:
        if callable(piece):
            yield piece
        else:
            yield from (
                piece[at : at + _SENT_AT_ONCE] for at in range(0, len(piece), _SENT_AT_ONCE)
            )


def _encode_some(pieces: Iterator[Piece]) -> bytes:
    encoded, size = [], 0
    while size < _SENT_AT_ONCE and (piece := next(pieces, None)):
        encoded.append(piece() if callable(piece) else piece)
        size += len(encoded[-1])
    return b"".join(encoded)


def json_reply(content: dict[str, Any]) -> EncodedReply:
    return reply_of(_json_pieces(content))


def _json_pieces(content: dict[str, Any]) -> Iterator[Piece]:
    for place, (name, value) in enumerate(content.items()):
        yield (b"," if place else b"{") + encode_json(name) + b":"
        if isinstance(value, _COLUMN):
            for rows in _slices([value]):
                yield partial(_json_items, b"," if rows.start else b"[", value[rows])
            yield b"]"
        else:
            yield encode_json(value)
    yield b"}"


def _json_items(before: bytes, values: Floats) -> bytes:
    return before + encode_json(values)[1:-1]


def _slices(columns: Collection[Any]) -> list[slice]:
    """Blocks of rows to encode at once: one, if there are no rows."""
    rows = max((column.shape[0] for column in columns), default=0)
    width = sum(math.prod(column.shape[1:]) for column in columns)
    step = _CELLS_AT_ONCE // (width or 1) + 1
    return [slice(start, min(start + step, rows)) for start in range(0, rows or 1, step)]


def encode_answer(reply: dict[str, Any], kind: str) -> EncodedReply:
    if kind == JSON:
        return json_reply(reply)
    columns = {name: values for name, values in reply.items() if isinstance(values, _COLUMN)}
    about = {name: value for name, value in reply.items() if name not in columns}
    headers = {"Priorfit-Version": str(about["version"])} if "version" in about else {}
    if codes := dict.fromkeys(warning["code"] for warning in reply["warnings"]):
        headers["Priorfit-Warnings"] = ", ".join(codes)
    slices = _slices(columns.values())
    if kind == CSV:
        pieces: Iterator[Piece] = (
            partial(write_csv, _block(columns, rows), with_header=not rows.start) for rows in slices
        )
    else:
        typed = {name: _with_one_type(values) for name, values in columns.items()}
        blocks = (_block(typed, rows) for rows in slices)
        pieces = arrow_pieces(blocks, {"priorfit": json.dumps(about)}, file=kind == ARROW_FILE)
    return reply_of(pieces, headers)


def _block(columns: dict[str, Any], rows: slice) -> dict[str, Any]:
    return {name: values[rows] for name, values in columns.items()}


def _with_one_type(column: Any) -> Any:
    """Arrow would find another type for a block of objects that are all None."""
    import pyarrow as pa

    return pa.array(column) if getattr(column, "dtype", None) == np.dtype(object) else column
