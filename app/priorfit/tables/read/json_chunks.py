"""JSON taken apart piece by piece, so that a large array never exists as Python objects."""

import json
import math
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import msgspec
from msgspec import Raw

from priorfit.errors import InvalidInput, TooLarge, bad_option
from priorfit.tables.spelling import excerpt

T = TypeVar("T")

CHUNK_BYTES = 1 << 18
MAX_VALUE_BYTES = 1 << 23
_BATCH_ROWS = 64

# Python writes NaN and Infinity bare, which is not JSON. They are respelled as numbers that
# only the lenient decoder takes, so that the error can name their cell.
_NAN = "0.1e9999"
_RESPELLED = {b"NaN": _NAN.encode(), b"Infinity": b"1e999"}
_UP_TO_BARE_WORD = re.compile(rb'((?:[^"NI]++|"(?:[^"\\]++|\\.)*+")*+)(NaN|Infinity|.*)', re.S)
_START = re.compile(rb"\s*(.?)", re.S)
_COMMA = re.compile(rb",")
_AFTER = {opener: re.compile(closer + rb"\s*,") for opener, closer in [(b"{", b"}"), (b"[", b"]")]}
_AFTER_STRING = re.compile(rb'"\s*,')


class _Key:
    """Stands for an object's key and equals no other, so that a repeated key is not lost."""


_WHOLE = msgspec.json.Decoder(Raw)
_STRICT = msgspec.json.Decoder()
_LENIENT = msgspec.json.Decoder(float_hook=lambda text: math.nan if text == _NAN else float(text))


def opener(raw: Raw | bytes | memoryview) -> bytes:
    """The first character of a value, which tells its type."""
    found = _START.match(memoryview(raw))
    return bytes(found[1]) if found else b""


def with_bare_words_respelled(body: memoryview) -> bytes:
    return _UP_TO_BARE_WORD.sub(lambda found: found[1] + _RESPELLED.get(found[2], found[2]), body)


def members(raw: Raw | memoryview, check_count: Callable[[int], None]) -> list[tuple[str, Raw]]:
    """An object's keys, each with its value still unread. They are counted as they come."""
    keys: list[str] = []

    def note(_: type, key: str) -> _Key:
        keys.append(key)
        check_count(len(keys))
        return _Key()

    fields = msgspec.json.decode(raw, type=dict[_Key, Raw], dec_hook=note)
    return list(zip(keys, fields.values(), strict=True))


def decode(raw: Raw | bytes) -> Any:
    """A value. An object in it that has one key twice is refused."""
    try:
        value = _STRICT.decode(raw)
    except msgspec.ValidationError:
        value = _LENIENT.decode(raw)
    if b"{" in (text := bytes(raw)) and _may_have_lost_a_key(text, value):
        json.loads(text, object_pairs_hook=as_object, parse_int=str)
    return value


def as_object(pairs: list[tuple[str, T]]) -> dict[str, T]:
    if len(found := dict(pairs)) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise bad_option("bad_json", "", f"The key {excerpt(key)} is given twice. Keep one.")
    return found


def _may_have_lost_a_key(text: bytes, value: Any) -> bool:
    """Each key has a colon, so the value then has fewer colons than its text."""
    colons = text.count(b":")
    if type(value) is list and set(map(type, value)) == {dict} and colons == sum(map(len, value)):
        return False
    return colons != msgspec.json.encode(value).count(b":") or b"\\u003" in text


def decode_all(fields: Sequence[tuple[str, Raw]]) -> list[tuple[str, Any]]:
    """Values that are not cut into pieces, and so must be small together."""
    if sum(len(raw) for _, raw in fields) > MAX_VALUE_BYTES:
        raise _too_large()
    return [(name, decode(raw)) for name, raw in fields]


def pieces(array: Raw, read: Callable[[bytes], T]) -> Iterator[T]:
    """A well-formed array, read as shorter arrays of whole elements.

    It is cut at a likely comma. The cut is between elements exactly if what it leaves is JSON.
    """
    inside, size = memoryview(array)[1:-1], CHUNK_BYTES
    while first := opener(inside):
        likely = _AFTER.get(first, _AFTER_STRING)
        reach = size + (CHUNK_BYTES // 64 if likely is _AFTER_STRING else MAX_VALUE_BYTES)
        found = likely.search(inside, size, reach)
        if not found and (likely is _AFTER_STRING or reach < len(inside)):
            found = _COMMA.search(inside, size)
        if (end := found.end() - 1 if found else len(inside)) > MAX_VALUE_BYTES:
            raise _too_large()
        piece = b"".join((b"[", inside[:end], b"]"))
        try:
            if size > CHUNK_BYTES:
                _WHOLE.decode(piece)  # builds nothing, so that growing retries stay cheap
            yield read(piece)
            inside, size = inside[end + 1 :], CHUNK_BYTES
        except msgspec.DecodeError:
            if not found:
                raise
            size = end + end // 4 + 1


def batches(array: Raw) -> Iterator[list[Any]]:
    """The rows of an array, enough at a time that work for each column pays, however wide."""
    batch, size = [], 0
    for rows, length in pieces(array, lambda piece: (decode(piece), len(piece))):
        batch += rows
        size += length
        if len(batch) >= _BATCH_ROWS or size >= MAX_VALUE_BYTES // 2:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _too_large() -> TooLarge:
    detail = f"A row, a cell or the options take over {MAX_VALUE_BYTES >> 20} MiB. Shorten them."
    return TooLarge("value_too_large", detail)


def malformed(error: Exception) -> InvalidInput:
    if isinstance(error, RecursionError):
        return InvalidInput("bad_json", "The JSON is nested too deeply. Send one value a cell.")
    cause = "it is not UTF-8" if isinstance(error, UnicodeError) else str(error)[:200]
    return InvalidInput("bad_json", f"The body is not valid JSON ({cause}). Correct it there.")
