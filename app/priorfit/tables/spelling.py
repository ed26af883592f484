"""How people write numbers, amounts and missing cells."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Literal, NamedTuple

Mark = Literal[".", ","]
# What the rest of a file says about its decimal mark. "?": semicolons, and no decimal to go by.
FileMark = Literal[".", ",", "?"]

MISSING = frozenset({"", "na", "nan"})
# What else stands for a missing cell among numbers or dates. Among words, any of them is a label.
MARKERS = MISSING | {
    *("?", ".", "..", "...", "-", "--", "---", "–", "—", "\\n", "<na>", "nat"),
    *("n/a", "n.a.", "null", "(null)", "none", "nil", "missing"),
    *("#n/a", "#na", "#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!"),
}
BOOLEANS = {"false": 0.0, "true": 1.0}

_EXPONENT = r"(?:[eE][+-]?[0-9]+)?"
_SPACERS = " '’\u00a0\u2009\u202f"
PLAIN = re.compile(rf"[+-]?(?:[0-9]++\.?[0-9]*+|\.[0-9]+){_EXPONENT}")
INFINITE = re.compile(r"[+-]?inf(?:inity)?", re.IGNORECASE)

_DIGITS = r"[.,]?\d(?:[\d.,'’]|\s(?=\d))*+"
_CURRENCY = r"[A-Z]{0,2}[$€£¥₹₩₽₺₪]|USD|EUR|GBP|CHF|JPY|CAD|AUD|INR|CNY|SEK|NOK|DKK|PLN|kr\.?|zł"
# Those who put these before an amount write a decimal point.
_POINT_CURRENCIES = frozenset({"$", "US$", "£", "¥", "₹", "USD", "GBP"})
_AMOUNT = re.compile(
    rf"(?P<bracket>\()?(?P<sign>[-+−])?(?:(?P<before>{_CURRENCY})\s*)?(?P<inner>[-−(])?"
    rf"(?P<digits>{_DIGITS})(?(before)|\s?(?P<after>%|{_CURRENCY})?)(?P<closed>\))?"
)
# These only look like a number with its unit: "1. Male", "2) No", 1.2.10.
_LABEL = r"\d+\s*[-–=:.)]\s*[^\W\d]|\d+(?:\.\d+){2,}$"
QUANTITY = re.compile(rf"(?!{_LABEL})[<>~']?[-+−]?{_DIGITS}(\D{{1,12}}[23]?|)")


@dataclass(eq=False)
class BadCells(Exception):
    """About some cells, by their texts or their rows. The table adds their column's name."""

    code: str
    detail: str
    texts: Collection[str] = ()
    rows: Sequence[int] = ()


class Amount(NamedTuple):
    number: str  # with its sign
    unit: str  # a currency, % or nothing


def _grammar(mark: str, grouper: str) -> re.Pattern[str]:
    grouped = rf"[1-9][0-9]{{0,2}}(?:[{grouper}{_SPACERS}][0-9]{{3}})+"
    whole = rf"(?=[{mark}]?[0-9])(?:{grouped}|[0-9]*+)"
    return re.compile(rf"[-+−]?{whole}(?:[{mark}][0-9]*+)?{_EXPONENT}")


_GRAMMARS: dict[Mark, re.Pattern[str]] = {".": _grammar(".", ","), ",": _grammar(",", ".")}
_EITHER = re.compile("|".join(pattern.pattern for pattern in _GRAMMARS.values()))
_TO_PLAIN = {a: str.maketrans(a + "−", ".-", b + _SPACERS) for a, b in [(".", ","), (",", ".")]}


class Notation:
    """What points and commas mean in one column, as all of its numbers together show."""

    def __init__(self, numbers: set[str], file_mark: FileMark, known: Mark | None) -> None:
        self._file_mark, self._known = file_mark, known
        self._by_point, self._by_comma = (_read_all(numbers, mark) for mark in _GRAMMARS)
        only_point = self._by_point.keys() - self._by_comma.keys()
        only_comma = self._by_comma.keys() - self._by_point.keys()
        self._shows_a_point, self._shows_a_comma = bool(only_point), bool(only_comma)
        self._commas_group = any("," in number for number in only_point)
        self._points_group = any("." in number for number in only_comma)
        suggests_groups = file_mark == "," or (file_mark == "?" and any(map(str.isdigit, numbers)))
        self._points_may_group = suggests_groups and not only_point

    @property
    def proven(self) -> Mark | None:
        """The decimal mark. 1.5 does not prove it, as that leaves open what a comma means."""
        if self._commas_group == self._shows_a_comma:
            return None
        return "." if self._commas_group else ","

    def value(self, cell: str, number: str, unit: str) -> float:
        point, comma = self._by_point.get(number), self._by_comma.get(number)
        if point is None and comma is None:
            return BOOLEANS[cell.lower()] if cell.lower() in BOOLEANS else float(cell)
        if point is not None and comma is not None and point != comma:
            if (mark := self._mark_of(number, unit)) is None:
                low, high = sorted((point, comma), key=abs)
                mend = "Write the numbers without thousands separators, with a decimal point."
                detail = f"{excerpt(cell)} could be {low:g} or {high:g}. {mend}"
                raise BadCells("ambiguous_number", detail, [cell])
            point = point if mark == "." else None
        value = (comma or 0.0) if point is None else point
        return float(Decimal(repr(value)).scaleb(-2)) if unit == "%" else value

    def _mark_of(self, number: str, unit: str) -> Mark | None:
        """Settle 1,200 or 1.200 by its column, its file, or how the model's column was written."""
        has_comma, is_money = "," in number, unit not in ("", "%")
        if self._commas_group:
            return None if has_comma and self._shows_a_comma else "."
        if self._shows_a_comma:
            return "," if has_comma or self._points_group else self._known
        if has_comma and self._file_mark == ",":
            return ","
        if not has_comma and (self._shows_a_point or not (self._points_may_group or is_money)):
            return "."
        is_pointed = is_money and (unit in _POINT_CURRENCIES or self._shows_a_point)
        return self._known or ("." if is_pointed and self._file_mark != "," else None)


def _read_all(texts: set[str], mark: Mark) -> dict[str, float]:
    """The values of those that are numbers with this decimal mark. The other groups thousands."""
    numbers = filter(_GRAMMARS[mark].fullmatch, texts)
    return {text: float(text.translate(_TO_PLAIN[mark])) for text in numbers}


def with_decimal_point(text: str) -> str:
    """1,5 as 1.5, and anything else as it is."""
    has_comma = "," in text and "." not in text and _GRAMMARS[","].fullmatch(text)
    return text.replace(",", ".") if has_comma else text


def is_number(text: str) -> bool:
    """Whether `text` is a number with either decimal mark."""
    return _EITHER.fullmatch(text) is not None


def read_amount(text: str) -> Amount | None:
    """The number in $3.75, 1.200,50 € or 5%. An accountant's brackets are a minus."""
    if not (found := _AMOUNT.fullmatch(text)) or not is_number(found["digits"]):
        return None
    signs = [sign for sign in found.group("bracket", "sign", "inner") if sign]
    if len(signs) > 1 or (signs == ["("]) != bool(found["closed"]):
        return None
    sign = "" if signs in ([], ["+"]) else "-"
    return Amount(sign + found["digits"], found["before"] or found["after"] or "")


def proven_mark(text: str) -> Mark | None:
    """The decimal mark that `text` proves: 1,5 and 1.200,5 prove a comma, 1,200 proves nothing."""
    if "." not in text and "," not in text:
        return None
    marks = [mark for mark, pattern in _GRAMMARS.items() if pattern.fullmatch(text)]
    return marks[0] if len(marks) == 1 else None


def excerpt(text: str, length: int = 40) -> str:
    """A user's text as a message may quote it: short, on one line."""
    return repr(text if len(text) <= length else text[:length] + "…")


def listed(names: Sequence[str], most: int = 10) -> str:
    shown = ", ".join(map(excerpt, names[:most]))
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"
