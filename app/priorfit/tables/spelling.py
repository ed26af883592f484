"""How people write numbers and dates."""

import re
from typing import Literal

Mark = Literal[".", ","]

MISSING = frozenset({"", "na", "nan"})
BOOLEANS = {"false": 0.0, "true": 1.0}

_EXPONENT = r"(?:[eE][+-]?[0-9]+)?"
_SPACERS = " '’\u00a0\u2009\u202f"
PLAIN = re.compile(rf"[+-]?(?:[0-9]++\.?[0-9]*+|\.[0-9]+){_EXPONENT}")
INFINITE = re.compile(r"[+-]?inf(?:inity)?", re.IGNORECASE)

_AMOUNT = r"[-+−]?\d[\d.,' \u00a0\u202f]*+"
_CURRENCY = r"(?:[A-Z]{0,2}[$€£¥₹]|USD|EUR|GBP|CHF)"
MONEY_OR_SHARE = re.compile(
    rf"[-−(]?{_CURRENCY}\s?{_AMOUNT}\)?|{_AMOUNT}(?:%|{_CURRENCY})|\({_AMOUNT}\)"
)
QUANTITY = re.compile(rf"[<>~']?{_AMOUNT}(\D{{1,12}}[23]?|)")

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_TIME = r"\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?\s?(?:[ap]m)?\s?(?:z|utc|[+-]\d\d:?(?:\d\d)?)?"
_DAY = (
    r"\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](?:\d{4}|\d\d)"
    rf"|\d\d?[-. ]+{_MONTH}[-, ]+\d{{2,4}}|{_MONTH} \d\d?,? \d{{4}}"
)
DATE = re.compile(rf"(?:{_DAY})(?:[T, ]+{_TIME})?", re.IGNORECASE)


def _grammar(mark: str, grouper: str) -> tuple[re.Pattern[str], dict[int, int | None]]:
    grouped = rf"[1-9][0-9]{{0,2}}(?:[{grouper}{_SPACERS}][0-9]{{3}})+"
    pattern = rf"[-+−]?(?=[{mark}]?[0-9])(?:{grouped}|[0-9]*+)(?:[{mark}][0-9]*+)?{_EXPONENT}"
    return re.compile(pattern), str.maketrans(mark + "−", ".-", grouper + _SPACERS)


_GRAMMARS = {".": _grammar(".", ","), ",": _grammar(",", ".")}
_EITHER = re.compile("|".join(pattern.pattern for pattern, _ in _GRAMMARS.values()))


def read_number(text: str, mark: Mark) -> float | None:
    """The value of `text` if its decimal mark is `mark`; the other mark may group thousands."""
    pattern, to_plain = _GRAMMARS[mark]
    return float(text.translate(to_plain)) if pattern.fullmatch(text) else None


def is_number(text: str) -> bool:
    """Whether `text` is a number with either decimal mark."""
    return _EITHER.fullmatch(text) is not None


def proven_mark(text: str) -> Mark | None:
    """The decimal mark that `text` proves: 1,5 and 1.200,5 prove a comma, 1,200 proves nothing."""
    point, comma = read_number(text, "."), read_number(text, ",")
    if (point is None) == (comma is None):
        return None
    return "." if comma is None else ","


def excerpt(text: str, length: int = 40) -> str:
    """A user's text as a message may quote it: short, on one line."""
    return repr(text if len(text) <= length else text[:length] + "…")
