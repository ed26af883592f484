"""How people write dates and times, and the days since 1970-01-01 that they stand for."""

import datetime
import math
import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Literal, NamedTuple
from zoneinfo import ZoneInfo

import numpy as np
from numpy.typing import NDArray

from priorfit.tables.spelling import BadCells, excerpt

Order = Literal["dmy", "mdy"]

MICROSECONDS_A_DAY = 86_400_000_000
UTC = "+00:00"
SEVERAL_ZONES = "several"

_EPOCH = datetime.datetime(1970, 1, 1)
_MICROSECOND = datetime.timedelta(microseconds=1)
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
# Hours east of Greenwich. BST, CST and IST each name several zones.
_ABBREVIATIONS = (
    {"Z": 0, "UTC": 0, "GMT": 0, "JST": 9}
    | {"WET": 0, "WEST": 1, "CET": 1, "CEST": 2, "EET": 2, "EEST": 3}
    | {"EDT": -4, "EST": -5, "CDT": -5, "MDT": -6, "MST": -7, "PDT": -7, "PST": -8}
)

_NAME = (
    r"(?P<name>jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    r"|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)\.?"
)
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? +)?"
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th)?"
_MONTH = r"(?P<month>0?[1-9]|1[0-2])"
_ANY_YEAR = r"(?P<year>\d{4}|\d\d)"
_YEAR = r"(?P<year>(?:1[6-9]|2[01])\d\d)"  # where little else shows that this is a date
_CLOCK = (
    r"(?P<hour>\d\d?):(?P<minute>[0-5]\d)(?::(?P<second>[0-5]\d|60)(?:[.,](?P<fraction>\d+))?)?"
    r"\s?(?P<half>[ap]\.?m\.?)?"
)
_ZONE = (
    r"(?: ?(?:utc|gmt)?(?P<offset>[+-](?:[01]?\d)(?::?[0-5]\d)?))?"
    r"(?: ?[\[(]?(?P<zone>[a-z_]+(?:/[\w+-]+){1,2}|[a-z]{1,4})[\])]?)?"
)
_TIME = rf"(?:(?:T|,? +(?:at )?){_CLOCK}{_ZONE})?"
_SPELLINGS = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        rf"(?P<year>\d{{4}})(?P<by>[-/.])(?P<month>\d\d?)(?P=by)(?P<day>\d\d?){_TIME}",
        r"(?P<year>\d{4})-(?P<month>\d\d)-(?P<day>\d\d)/\d{4}-\d\d-\d\d",  # a span is its start
        # 1.2.10 is a version.
        rf"(?!\d\.\d\d?\.\d\d$|\d\d\.\d\.\d\d$){_WEEKDAY}"
        rf"(?P<day>\d\d?)(?P<between>[-/.]) ?(?P<month>\d\d?)(?P=between) ?{_ANY_YEAR}{_TIME}",
        rf"{_WEEKDAY}{_DAY}[-./ ]*{_NAME}[-,/ ]*{_ANY_YEAR}{_TIME}",
        rf"{_WEEKDAY}{_NAME}[-/ ]{_DAY}(?:, ?|[-/ ]){_ANY_YEAR}{_TIME}",
        rf"{_YEAR}[-/ ]{_NAME}(?:[-/ ]{_DAY}{_TIME})?",
        rf"{_YEAR}(?P<month>0[1-9]|1[0-2])(?:(?P<day>\d\d){_TIME})?",
        rf"{_YEAR}(?P<month>\d\d)(?P<day>\d\d)T(?P<hour>\d\d)(?P<minute>[0-5]\d)"
        rf"(?P<second>[0-5]\d)?{_ZONE}",
        rf"{_YEAR}(?:[-/]|[- ]?M){_MONTH}",
        rf"{_MONTH}[-/]{_YEAR}",
        rf"{_NAME}[-,/ ']*{_ANY_YEAR}",
        rf"{_YEAR}[-/ ]?Q(?P<quarter>[1-4])",
        rf"Q(?P<quarter>[1-4])[-/ ']+{_ANY_YEAR}",
        rf"{_YEAR}-?W(?P<week>\d\d)(?:-?(?P<day>[1-7]))?",
        rf"(?!\d:\d\d$){_CLOCK}",  # 1:20 is a ratio or a score
    )
]
_START = re.compile(rf"q?\d|mon|tue|wed|thu|fri|sat|sun|{_NAME}", re.IGNORECASE)  # of any of them
_MONTH_AND_NUMBER = re.compile(rf"{_NAME}[-/ ]*(?P<number>[0-2]\d|3[01])", re.IGNORECASE)
_TWO_YEARS = re.compile(r"\d\d(\d\d)[-/](\d\d)")


class Times(NamedTuple):
    """A column of times, in days since 1970-01-01 and with NaN where a cell is missing."""

    instant: NDArray[np.float64]  # in UTC
    clock: NDArray[np.float64]  # what the clock on the wall showed
    order: Order | None = None  # of day and month, if a cell needed one
    zone: str | None = None  # an offset, a zone's name or SEVERAL_ZONES, if a cell had one


class Stamp(NamedTuple):
    """One cell's wall clock, with the day first and with the month first, where that is a date."""

    dmy: datetime.datetime | None
    mdy: datetime.datetime | None
    zone: str | None
    dotted: bool


def read_stamp(text: str) -> Stamp | None:
    """What `text` says, if it is a date, a month, a quarter, a week or a time of day."""
    for spelling in _SPELLINGS if _START.match(text) else ():
        if found := spelling.fullmatch(text):
            parts = found.groupdict()
            dmy = mdy = _wall_clock(parts)
            if between := parts.get("between"):
                mdy = _wall_clock(parts | {"day": parts["month"], "month": parts["day"]})
            return Stamp(dmy, mdy, _zone_name(parts), between == ".") if dmy or mdy else None
    return None


def is_day(text: str) -> bool:
    """Whether `text` names a day. A month or a quarter is as likely to be a column's name."""
    matches = (spelling.fullmatch(text) for spelling in _SPELLINGS)
    return any(found and found.groupdict().get("day") for found in matches)


def read_times(
    cells: Sequence[str], stamps: dict[str, Stamp], order: Order | None, zone: str | None
) -> Times:
    """The times in these cells, of which the empty ones are missing.

    `order` and `zone` are for cells that leave them open. Without them the other cells decide.
    """
    order = order or _proven_order(stamps)
    zones = {stamp.zone for stamp in stamps.values()} - {None}
    own_zone = SEVERAL_ZONES if len(zones) > 1 else next(iter(zones), None)
    days = [_days(cell, stamps.get(cell), order, zone or own_zone or UTC) for cell in cells]
    both = np.array(days).reshape(-1, 2)
    return Times(both[:, 0], both[:, 1], order, own_zone)


def are_spans(cells: Sequence[str]) -> bool:
    """Whether these are seasons or tax years, as 2010-11 and 2011-12 are."""
    spans = map(_TWO_YEARS.fullmatch, cells)
    return all(span and (int(span[1]) + 1) % 100 == int(span[2]) for span in spans)


def refuse_days_without_years(cells: Sequence[str]) -> None:
    """Jan-24 is a month, unless the column runs more evenly as days: Jan-24, Jan-25, Jan-26."""
    days, months = [], []
    for cell in cells:
        if not (found := _MONTH_AND_NUMBER.fullmatch(cell)):
            return
        month, number = _MONTHS.index(found["name"][:3].lower()), int(found["number"])
        days.append(31 * month + number)
        months.append(12 * number + month)
    is_sparse = np.ptp(months) > 3 * len(months)  # less than one a quarter
    if is_sparse or np.ptp(days) < np.ptp(months) or len({month // 12 for month in months}) > 30:
        detail = f"{excerpt(cells[0])} could be a month or a day. Write the year with four digits."
        raise BadCells("ambiguous_date", detail, cells[:1])


def spell_time(days: float) -> str:
    """An instant as a message shows it."""
    return str(np.datetime64(round(days * 86_400), "s")).removesuffix("T00:00:00")


def _wall_clock(parts: dict[str, str | None]) -> datetime.datetime | None:
    part = parts.get
    year, day = int(digits := part("year") or "1970"), int(part("day") or 1)
    if len(digits) == 2:
        year += 2000 if year < 69 else 1900
    if name := part("name"):
        month = _MONTHS.index(name[:3].lower()) + 1
    else:
        month = int(part("month") or 3 * int(part("quarter") or 1) - 2)
    hour = int(part("hour") or 0)
    if half := part("half"):
        hour = hour % 12 + 12 * (half[0] in "pP" or hour > 12)
    try:
        if week := part("week"):
            return datetime.datetime.fromisocalendar(year, int(week), day)
        midnight = datetime.datetime(year, month, day)
        if not part("hour"):
            return midnight
        seconds = 3600 * hour + 60 * int(part("minute") or 0) + int(part("second") or 0)
        microseconds = int((part("fraction") or "")[:6].ljust(6, "0"))
        return midnight + datetime.timedelta(0, seconds, microseconds) if seconds <= 86400 else None
    except (ValueError, OverflowError):
        return None


def _zone_name(parts: dict[str, str | None]) -> str | None:
    """An offset, as +01:00, if the cell gives one. It is surer than a name beside it."""
    if offset := parts.get("offset"):
        digits = offset[1:].replace(":", "")
        hours, minutes = (digits[:-2], digits[-2:]) if len(digits) > 2 else (digits, "00")
        return f"{offset[0]}{hours:0>2}:{minutes}"
    name = parts.get("zone")
    east = _ABBREVIATIONS.get(name.upper()) if name else None
    return name if east is None else f"{east:+03}:00"


@lru_cache(maxsize=256)
def _zone(name: str) -> datetime.tzinfo | None:
    try:
        if name[0] in "+-":
            return datetime.datetime.strptime(name, "%z").tzinfo
        return ZoneInfo(name)
    except (LookupError, ValueError, OSError):
        return None


def _proven_order(stamps: dict[str, Stamp]) -> Order | None:
    undecided = {cell: stamp for cell, stamp in stamps.items() if stamp.dmy != stamp.mdy}
    for stamp in undecided.values():
        if not (stamp.dmy and stamp.mdy):
            return "dmy" if stamp.dmy else "mdy"
    for cell, stamp in undecided.items():
        if not stamp.dotted:  # Those who write dates with dots put the day first.
            detail = (
                f"{excerpt(cell)} could have the day or the month first. "
                'Set `date_order` to "dmy" or "mdy", or write dates as 2024-01-31.'
            )
            raise BadCells("ambiguous_date", detail, [cell])
    return "dmy" if undecided else None


def _days(cell: str, stamp: Stamp | None, order: Order | None, zone: str) -> tuple[float, float]:
    if not cell:
        return math.nan, math.nan
    if stamp is None:
        detail = (
            f"{excerpt(cell)} is not a date. Write it as 2024-01-31 or 2024-01-31 09:30, "
            "or leave the cell empty if it is missing."
        )
        raise BadCells("not_a_date", detail, [cell])
    if (clock := stamp.mdy if order == "mdy" else stamp.dmy) is None:
        detail = (
            f"{excerpt(cell)} is no date in the order {order}, which this column has. "
            "Write all dates one way, or set `date_order` for this table."
        )
        raise BadCells("ambiguous_date", detail, [cell])
    wall = instant = (clock - _EPOCH) // _MICROSECOND
    if (name := stamp.zone or zone) != UTC:
        rules = None if name == SEVERAL_ZONES else _zone(name)
        if rules is None:
            cause = "names an unclear zone" if stamp.zone else "has no zone, and others differ"
            detail = f"{excerpt(cell)} {cause}. Give its offset, as in 2024-01-31 09:30+01:00."
            raise BadCells("ambiguous_date", detail, [cell])
        instant -= (rules.utcoffset(clock) or datetime.timedelta()) // _MICROSECOND
    return instant / MICROSECONDS_A_DAY, wall / MICROSECONDS_A_DAY
