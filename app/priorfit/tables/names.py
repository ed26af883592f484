"""What a column's name says about it, and which column a name means."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import lru_cache

_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_DATE_WORDS = frozenset(
    {"date", "day", "dt", "datum", "fecha", "month", "period", "time", "yyyymm", "yyyymmdd"}
)
_ID = re.compile(
    r"(?:.* )?(?:id|uuid|guid)|id .*|row ?(?:names?|num|number|no|nr)|unnamed|index level"
    r"|(?:row|user|customer|client|patient|subject|record|order|case|sample|product|item)id"
)
_COUNTER = re.compile(r"index|idx|row|obs|no|nr")
_TELLING = re.compile(
    "|".join([*_DATE_WORDS, "id", "row", "unnamed", "index", "obs", "no", "nr"]), re.IGNORECASE
)


@lru_cache(maxsize=1024)
def names_a_date(name: str) -> bool:
    words = _words(name)
    return not _DATE_WORDS.isdisjoint(words) or "".join(words).endswith("date")


@lru_cache(maxsize=1024)
def names_a_time(name: str) -> bool:
    return name == "t" or names_a_date(name) or bool({"week", "quarter", "year"} & {*_words(name)})


def names_an_id(name: str) -> bool:
    return bool(_ID.fullmatch(" ".join(_words(name))))


def names_a_counter(name: str) -> bool:
    """`index` may number the rows, or be an index of prices: its values must tell."""
    return bool(_COUNTER.fullmatch(" ".join(_words(name))))


@lru_cache(maxsize=8)
def telling(names: tuple[str, ...]) -> tuple[str, ...]:
    """Those that may be any of the above. A wide table has few."""
    return tuple(filter(_TELLING.search, names))


def in_other_case(asked: Iterable[str], columns: Sequence[str]) -> dict[str, str]:
    """For names that are no column, the only column that each is in another case.

    One column never answers to two of the names.
    """
    askers = {name: name.casefold() for name in asked}
    found = {name.casefold(): name for name in columns}
    uses = Counter(map(str.casefold, [*askers, *columns]))
    pairs = ((name, found.get(key, name)) for name, key in askers.items() if uses[key] == 2)
    return {name: column for name, column in pairs if column != name}


def _words(name: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(name)]
