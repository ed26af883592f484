"""What makes two cells the same label, in any format or batch, and which of two says yes."""

import math
import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from priorfit.core.arrays import Indices
from priorfit.tables.spelling import BOOLEANS, PLAIN

_WHOLE = re.compile(r"(-?[1-9][0-9]*)(?:\.0*)?")
# A leading zero or plus sign marks a code, such as 01 or +44, which keeps its spelling.
_FRACTION = re.compile(r"-?(?:(?:0|[1-9][0-9]*)(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]{1,3})?")
_MOMENT = re.compile(r"(\d{4}-\d\d-\d\d)[T ](\d\d:\d\d)(:\d\d)?(\.\d+)?(Z|\+00:?00)?")
_PIECE = 1 << 15
_WORD = re.compile(r"[A-Z][a-z]+|[^\W_]+")
_NEGATIONS = frozenset(
    {"no", "not", "non", "never", "without", "false", "nein", "nicht", "kein", "keine", "nee"}
    | {"nej", "nei", "nie", "não", "nao", "falsch", "faux", "falso", "нет"}
)
_PREFIXES = ("no", "not", "non", "un", "in", "im", "ir", "il", "dis")
_OPPOSITES = (
    *(("0", "1"), ("false", "true"), ("no", "yes"), ("n", "y"), ("f", "t"), ("n", "j")),
    *(("n", "yes"), ("nein", "ja"), ("non", "oui"), ("off", "on"), ("-", "+")),
    *(("negative", "positive"), ("neg", "pos"), ("absent", "present")),
    *(("failure", "success"), ("fail", "success"), ("fail", "pass"), ("failed", "passed")),
)

Codes = NDArray[np.integer[Any]]


class Labels(NamedTuple):
    """A categorical column: the sorted labels that occur, and each row's place among them."""

    levels: tuple[str, ...]
    codes: NDArray[np.signedinteger[Any]]  # -1 is missing; the type may be just wide enough


def clean_text(text: str) -> str:
    """A name or a cell without its padding, and with accents composed one way."""
    return unicodedata.normalize("NFC", text.strip())


def canonical_label(value: object) -> str:
    """The one spelling of a label: 1, 1.0 and "1" are all "1", but "01" is "01"."""
    text = clean_text(str(value))
    if text[:1].isalpha():
        return text.lower() if text.lower() in BOOLEANS else text
    if whole := _WHOLE.fullmatch(text):
        return whole[1]
    if _FRACTION.fullmatch(text) and math.isfinite(number := float(text)):
        return str(int(number)) if number.is_integer() and abs(number) < 1e21 else repr(number)
    if moment := _MOMENT.fullmatch(text):
        day, minute, second, fraction, utc = moment.groups("")
        time = f" {minute}{second or ':00'}{fraction.rstrip('0').rstrip('.')}{utc and 'Z'}"
        return day + time.removesuffix(" 00:00:00")
    return text


def sort_labels(labels: Iterable[str]) -> tuple[str, ...]:
    """Distinct labels in order: by value when all are numbers, otherwise as text."""
    ordered = sorted(set(labels))
    if all(map(PLAIN.fullmatch, ordered)):
        ordered.sort(key=float)
    return tuple(ordered)


def recode(labels: Sequence[str], codes: Codes) -> Labels:
    """Merge and sort the labels that `codes` point to. The empty label is missing."""
    levels = sort_labels(filter(None, labels))
    places = {label: place for place, label in enumerate(levels)}
    narrowest = np.min_scalar_type(-len(levels) - 1)
    if levels == tuple(labels):
        return Labels(levels, codes.astype(narrowest, copy=False))
    moves = np.array([places.get(label, -1) for label in labels], narrowest)
    return Labels(levels, moves.take(codes))


def compact(codes: Codes) -> tuple[Indices, Codes, Indices]:
    """The small non-negative integers that occur, each row's place among them, and their counts."""
    counts = np.zeros(int(codes.max(initial=0)) + 1, np.intp)
    # In pieces, as `bincount` widens all that it is given.
    for start in range(0, len(codes), step := max(_PIECE, len(counts))):
        counts += np.bincount(codes[start : start + step].astype(np.intp), minlength=len(counts))
    present = np.flatnonzero(counts)
    if len(present) < len(counts):
        codes = (np.cumsum(counts > 0) - 1).astype(codes.dtype).take(codes)
    return present, codes, counts[present]


def no_then_yes(first: str, second: str) -> tuple[str, str]:
    """The labels of failure and of success. Where neither denies the other, in sorted order."""
    first, second = sort_labels((first, second))
    denied = _denies(second, first) and not _denies(first, second)
    return (second, first) if denied else (first, second)


def with_opposite(label: str) -> tuple[str, str] | None:
    """The labels of failure and of success, if one of them is enough to tell both."""
    for pair in _OPPOSITES:
        for spell in (str.lower, str.capitalize, str.upper):
            no, yes = map(spell, pair)
            if label in (no, yes):
                return no, yes
    return None


def _denies(label: str, other: str) -> bool:
    if (label.casefold(), other.casefold()) in _OPPOSITES:
        return True
    words, others = ([word.casefold() for word in _WORD.findall(text)] for text in (label, other))
    if _NEGATIONS.intersection(words) - set(others):
        return True
    return any("".join(words) == prefix + "".join(others) for prefix in _PREFIXES)
