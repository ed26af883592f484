"""Periods, intervals and UUIDs, which Arrow stores as something else, in its own types.

Only a field's metadata names them where pandas is not loaded, so that is all that is used here.
"""

import json
import re
import uuid
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_MONTHS = "JAN FEB MAR APR MAY JUN JUL AUG SEP OCT NOV DEC".split()  # noqa: SIM905
_WEEKDAYS = "SUN MON TUE WED THU FRI SAT".split()  # noqa: SIM905
_UNITS = {"D": "D", "h": "h", "H": "h", "min": "m", "T": "m", "s": "s", "ms": "ms", "us": "us"}
_FREQUENCY = re.compile(r"\d*([A-Za-z]+)(?:-([A-Z]{3}))?")
_BRACKETS = {"right": "(]", "left": "[)", "both": "[]", "neither": "()"}


def is_extension(field: pa.Field) -> bool:
    return _described(field)[0] in _CONVERSIONS


def without_extension(field: pa.Field, cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """The cells as text or timestamps. Raises ValueError if they are not what the field says."""
    name, settings = _described(field)
    if name not in _CONVERSIONS:
        return cells
    try:
        stored = cells.cast(getattr(cells.type, "storage_type", cells.type))
        return pa.chunked_array([_CONVERSIONS[name](stored, json.loads(settings or "{}"))])
    except (LookupError, TypeError, AttributeError, pa.ArrowException) as error:
        raise ValueError(field.name) from error


def _described(field: pa.Field) -> tuple[str, bytes | None]:
    """The name of its extension, and the settings."""
    if isinstance(kind := field.type, pa.BaseExtensionType):
        return kind.extension_name, getattr(kind, "__arrow_ext_serialize__", bytes)()
    note = (field.metadata or {}).get
    name = note(b"ARROW:extension:name", b"").decode(errors="replace")
    return name, note(b"ARROW:extension:metadata")


def _periods(cells: pa.ChunkedArray, settings: Any) -> pa.Array:
    """Months and calendar quarters as pandas writes them, and other periods as their start."""
    counts = np.asarray(pc.fill_null(cells, 0), np.int64)  # of periods since 1970
    gaps = np.asarray(cells.is_null())
    unit, end = _FREQUENCY.findall(settings["freq"])[0]
    if unit == "M":
        return pa.array(np.datetime_as_string(counts.astype("M8[M]")), mask=gaps)
    if (unit, end) == ("Q", "DEC"):
        return pa.array([f"{1970 + n // 4}Q{n % 4 + 1}" for n in counts.tolist()], mask=gaps)
    if unit in ("Q", "Y", "A"):
        starts = ((3 if unit == "Q" else 12) * counts + _MONTHS.index(end) - 11).astype("M8[M]")
    elif unit == "W":
        starts = (7 * counts + _WEEKDAYS.index(end) - 10).astype("M8[D]")
    elif unit == "B":
        starts = np.busday_offset(np.zeros(1, "M8[D]"), counts)
    else:
        starts = counts.astype(f"M8[{_UNITS[unit]}]")
    return pa.array(starts.astype("M8[us]"), mask=gaps)


def _intervals(cells: pa.ChunkedArray, settings: Any) -> pa.Array:
    if any(not pa.types.is_primitive(end.type) for end in cells.type):
        raise TypeError(cells.type)
    spell = "{left}, {right}".join(_BRACKETS[settings["closed"]]).format_map
    return pa.array([cell and spell(cell) for cell in cells.to_pylist()], pa.large_string())


def _uuids(cells: pa.ChunkedArray, _: Any) -> pa.Array:
    texts = [cell and str(uuid.UUID(bytes=cell)) for cell in cells.to_pylist()]
    return pa.array(texts, pa.large_string())


_CONVERSIONS = {"pandas.period": _periods, "pandas.interval": _intervals, "arrow.uuid": _uuids}
