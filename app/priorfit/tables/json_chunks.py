"""JSON taken apart piece by piece, so that a large array never exists as Python objects."""

import math
import re
from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import Raw

from priorfit.errors import InvalidInput, TooLarge

CHUNK_BYTES = 1 << 18
MAX_VALUE_BYTES = 1 << 23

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
    """An object's key that equals no other, so that a repeated key is kept and can be refused."""

    def __init__(self, _: type, text: str) -> None:
        self.text = text


_MEMBERS = msgspec.json.Decoder(dict[_Key, Raw], dec_hook=_Key)
_WHOLE = msgspec.json.Decoder(Raw)
_STRICT = msgspec.json.Decoder()
_LENIENT = msgspec.json.Decoder(float_hook=lambda text: math.nan if text == _NAN else float(text))


def opener(raw: Raw | bytes | memoryview) -> bytes:
    """The first character of a value, which tells its type."""
    found = _START.match(memoryview(raw))
    return bytes(found[1]) if found else b""


def with_bare_words_respelled(body: memoryview) -> bytes:
    return _UP_TO_BARE_WORD.sub(lambda found: found[1] + _RESPELLED.get(found[2], found[2]), body)


def members(raw: Raw | memoryview) -> list[tuple[str, Raw]]:
    """An object's keys, each with its value still unread."""
    return [(key.text, value) for key, value in _MEMBERS.decode(raw).items()]


def decode(raw: Raw | bytes) -> Any:
    if len(raw) > MAX_VALUE_BYTES:
        raise _too_large()
    try:
        return _STRICT.decode(raw)
    except msgspec.ValidationError:
        return _LENIENT.decode(raw)


def pieces(array: Raw | memoryview) -> Iterator[bytes]:
    """A well-formed array as shorter arrays, each of whole elements."""
    inside = memoryview(array)[1:-1]
    while len(inside) > 2 * CHUNK_BYTES:
        piece = _first_piece(inside)
        yield piece
        inside = inside[len(piece) - 1 :]
    if opener(inside):
        yield b"".join((b"[", inside, b"]"))


def _first_piece(inside: memoryview) -> bytes:
    """Cut at a likely comma. The cut is between elements exactly if what it leaves is JSON."""
    likely = _AFTER.get(opener(inside), _AFTER_STRING)
    size = CHUNK_BYTES
    while size < MAX_VALUE_BYTES:
        found = likely.search(inside, size, size + CHUNK_BYTES) or _COMMA.search(inside, size)
        end = found.end() - 1 if found else len(inside)
        if end > MAX_VALUE_BYTES:
            break
        piece = b"".join((b"[", inside[:end], b"]"))
        try:
            _WHOLE.decode(piece)
        except msgspec.DecodeError:
            size = end + end // 4
        else:
            return piece
    raise _too_large()


def _too_large() -> TooLarge:
    detail = f"One row, cell or option is larger than {MAX_VALUE_BYTES >> 20} MiB. Shorten it."
    return TooLarge("value_too_large", detail)


def malformed(error: Exception) -> InvalidInput:
    if isinstance(error, RecursionError):
        return InvalidInput("bad_json", "The JSON is nested too deeply. Send one value a cell.")
    cause = "it is not UTF-8" if isinstance(error, UnicodeError) else str(error)[:200]
    return InvalidInput("bad_json", f"The body is not valid JSON ({cause}). Correct it there.")
