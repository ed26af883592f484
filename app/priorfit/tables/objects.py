"""Tables from Python objects: dicts, records, NumPy arrays and data frames."""

import datetime
import sys
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from decimal import Decimal
from functools import lru_cache
from itertools import chain
from numbers import Real
from types import NoneType
from typing import Any
from uuid import UUID

import msgspec
import numpy as np
from numpy.typing import NDArray

from priorfit.errors import InvalidInput, bad_option
from priorfit.limits import Limits
from priorfit.tables.columns import Column, Floats, Numbers, Strings, Unusable
from priorfit.tables.conventions import Conventions
from priorfit.tables.dates import Times
from priorfit.tables.interpretation import Interpretation
from priorfit.tables.labels import Labels, recode
from priorfit.tables.names import telling
from priorfit.tables.table import UNNAMED_INDEX, Table, by_name, check_size, common_length, refusal

EXACT_INTEGERS = 2.0**53
_FEW_ROWS, _SMALL_CELL_BYTES = 16, 200
_NUMBERS = list[float]
_SCALARS = (str, float, int, Real, Decimal, np.bool_, np.datetime64, datetime.date, datetime.time)
_DATES = (datetime.date, datetime.datetime)
_SHAPES = 'Send columns, {"a": [1, 2], "y": [3, 4]}, or rows, [{"a": 1, "y": 3}, ..].'


class MatrixTable(Table):
    """Columns that lie side by side in one array, which a fit can then use without a copy.

    A source is a place in the array, in order, or for the `others` a column.
    """

    def __init__(self, X: NDArray[Any], sources: Mapping[str, Any], others: Iterable[str]) -> None:
        super().__init__(len(X), sources, lambda place: Numbers(X[:, place]))
        self._X, self._others = X, frozenset(others)

    def _block(self, names: Sequence[str]) -> Floats | None:
        start = self._sources.get(names[0]) if names else None
        if not isinstance(start, int) or not self._others.isdisjoint(names):
            return None
        first, stop = self.names.index(names[0]), start + len(names)
        in_order = self.names[first : first + len(names)] == tuple(names)
        # A column that was named twice leaves a gap among the places.
        if not in_order or self._sources[names[-1]] != stop - 1:
            return None
        X = self._X[:, start:stop]
        return np.asarray(X, np.float64, order="K" if X.flags.forc else "C")

    def _untyped(self, names: tuple[str, ...]) -> Iterable[str]:
        unsure = self._others.union(self._aliases, telling(names))
        return () if unsure.isdisjoint(names) else filter(unsure.__contains__, names)


class ShortTable(Table):
    """A few rows in lists. Plain numbers skip the columns: one prediction has no time for them."""

    def _block(self, names: Sequence[str]) -> Floats | None:
        try:
            cells = [*chain.from_iterable(self._lists(names))]
            numbers = msgspec.convert(cells, _NUMBERS, strict=False)
            return np.array(numbers).reshape(len(names), self.rows).T
        except (KeyError, TypeError, ValueError):
            return None

    def _lists(self, names: Sequence[str]) -> Iterable[Any]:
        return map(self._sources.__getitem__, names)

    def _interpret(self, name: str) -> Interpretation:
        match self._sources.get(name):
            case [int() as cell] | [str() as cell] if sys.getsizeof(cell) < _SMALL_CELL_BYTES:
                return _lone_cell(cell, self._open, name, self.conventions)
        return super()._interpret(name)


class StackedRows(ShortTable):
    """Tables of one row and the same names. None has a say in how another's cells are read."""

    def __init__(self, rows: Sequence[ShortTable]) -> None:
        super().__init__(len(rows), rows[0]._sources, column)
        self._rows = rows

    def read_as(self, conventions: Conventions) -> None:
        self.conventions = conventions
        for row in self._rows:
            row.read_as(conventions)

    def times(self, name: str) -> Times:
        return Times(*np.concatenate([row.times(name)[:2] for row in self._rows], axis=1))

    def labels(self, name: str) -> Labels:
        return recode(["".join(row.labels(name)[0]) for row in self._rows], np.arange(self.rows))

    def _numbers(self, name: str) -> Floats:
        return np.concatenate([row._numbers(name) for row in self._rows])

    def _lists(self, names: Sequence[str]) -> Iterable[Any]:
        return [row._sources[name] for name in names for row in self._rows]


@lru_cache(maxsize=2048, typed=True)
def _lone_cell(cell: Any, open_column: Any, name: str, conventions: Conventions) -> Interpretation:
    """Labels and dates recur from one prediction to the next, and take as long as all the rest."""
    return Interpretation(open_column([cell]), name, conventions)


@lru_cache(maxsize=4)
def feature_places(width: int) -> dict[str, Any]:
    """The names of X's columns, with the place of each."""
    return {f"x{place}": place for place in range(width)}


def from_data(data: Any, limits: Limits) -> Table:
    """A dict of columns, a list of rows, a structured array, or a data frame."""
    if isinstance(data, Mapping):
        return from_columns(list(data.items()), limits)
    if _is_frame(data):
        return from_columns(_frame_columns(data) + _named_index(data), limits)
    if isinstance(data, np.ndarray) and data.dtype.names:
        return from_columns([(name, data[name]) for name in data.dtype.names], limits)
    if isinstance(data, list | tuple):
        return from_columns(record_columns(data, limits), limits)
    raise bad_table("/data", f"A {type(data).__name__} is not a table. {_SHAPES}")


def from_matrix(X: Any, y: Any, limits: Limits) -> Table:
    """Features by position, named x0, x1, ..; a data frame keeps its own names."""
    if y is None and type(X) is list and len(X) == 1 and type(X[0]) is list and X[0]:
        check_size(1, width := len(X[0]), limits)  # One prediction has no time for the rest.
        cells = dict(zip(feature_places(width), zip(X[0]), strict=True))
        return ShortTable(1, cells, column).by_position()
    if getattr(y, "shape", ())[1:] == (1,):
        y = _frame_columns(y)[0][1] if _is_frame(y) else y.reshape(-1)
    target = [] if y is None else [("y", y)]
    if _is_frame(X):
        return from_columns(_frame_columns(X) + target, limits)
    if isinstance(X, list | tuple):
        columns = matrix_columns(X, limits) if X and _is_sequence(X[0]) else [("x0", X)]
        return from_columns(columns + target, limits).by_position()
    return _from_array(X, dict(target), limits).by_position()


def _from_array(X: Any, target: dict[str, Any], limits: Limits) -> Table:
    if hasattr(X, "toarray"):
        check_size(X.shape[0], X.shape[-1], limits)
        X = X.toarray()
    X = X if isinstance(X, np.ma.MaskedArray) else np.asarray(X)
    if X.ndim not in (1, 2):
        raise bad_table("/X", "X must be an array of rows by columns, or one flat column.")
    X = X[:, None] if X.ndim == 1 else X
    check_size(len(X), X.shape[1] + len(target), limits)
    places = feature_places(X.shape[1])
    if X.dtype.kind not in "biuf" or isinstance(X, np.ma.MaskedArray):
        return from_columns([*zip(places, X.T, strict=True), *target.items()], limits)
    common_length([("X", len(X)), *((name, _length(name, y)) for name, y in target.items())])
    return MatrixTable(X, places | {name: column(y) for name, y in target.items()}, target)


def from_columns(columns: Sequence[tuple[Any, Any]], limits: Limits) -> Table:
    if columns and all(value is None or isinstance(value, _SCALARS) for _, value in columns):
        columns = [(name, [value]) for name, value in columns]
    rows = common_length([(str(name), _length(name, values)) for name, values in columns])
    check_size(rows, len(columns), limits)
    short = rows <= _FEW_ROWS and {type(values) for _, values in columns} <= {list, tuple}
    return (ShortTable if short else Table)(rows, by_name(columns), column)


def column(values: Any) -> Column:
    """The column for a list, an array or a series."""
    if _is_short_text(values):
        return Strings(list(map(str, values)))
    if isinstance(values, np.ma.MaskedArray):
        values = values.tolist()
    dtype = getattr(values, "dtype", None)
    kind = dtype.kind if isinstance(dtype, np.dtype) else "?"
    if kind in "biuf":
        return Numbers(np.asarray(values))
    speaks_arrow = hasattr(values, "__arrow_c_stream__") or hasattr(values, "__arrow_c_array__")
    if speaks_arrow or (kind in "UM" and len(values)):
        from priorfit.tables.arrow_columns import exported_column

        if exported := exported_column(values if speaks_arrow else np.asarray(values)):
            return exported
    return packed(values.tolist() if kind == "O" else list(values))


def packed(values: Sequence[Any], rows_before: int = 0) -> Column:
    """The column for Python values of any types."""
    types = set(map(type, values))
    if types == {bool}:
        return Numbers(np.array(values, bool))
    if types <= {float, int, NoneType, np.float64}:
        with suppress(OverflowError):
            numbers = np.array(values, np.float64)
            if int not in types or not (np.abs(numbers) >= EXACT_INTEGERS).any():
                return Numbers(numbers)
    from priorfit.tables.arrow_columns import text_column

    if types <= {str, NoneType}:
        with suppress(UnicodeError):
            return text_column(values)
    texts: list[bytes | None] = []
    try:
        texts.extend(map(_as_text, values))  # which keeps those before a fault
    except (TypeError, ValueError):
        detail = "this is not a number or text. Send one value a cell."
        return Unusable("bad_cell", detail, [rows_before + len(texts)])
    return text_column(texts)


def record_columns(
    rows: Sequence[Any], limits: Limits, known: Collection[str] = (), rows_before: int = 0
) -> list[tuple[Any, Any]]:
    """The columns of rows that name their cells. Those before them had the `known` names."""
    if not all(issubclass(kind, Mapping) for kind in set(map(type, rows)) - {dict}):
        number = rows_before + 1 + [isinstance(row, Mapping) for row in rows].index(False)
        detail = f"Row {number} has no column names. {_SHAPES} Unnamed rows go in X."
        raise refusal("bad_table", detail, row=number)
    names = dict.fromkeys(chain(known, chain.from_iterable(rows)))
    check_size(rows_before + len(rows), len(names), limits)
    return [(name, [row.get(name) for row in rows]) for name in names]


def matrix_columns(
    rows: Sequence[Any], limits: Limits, known: Collection[str] = (), rows_before: int = 0
) -> list[tuple[Any, Any]]:
    """The columns of rows of X, which must all be as long as the first."""
    width = len(known if rows_before else rows[0])
    for number, row in enumerate(rows, rows_before + 1):
        if not _is_sequence(row) or len(row) != width:
            found = len(row) if _is_sequence(row) else 0
            detail = (
                f"Row {number} of X is not a list of {width} values, as the first is. "
                "Give every row the same length, with null where a value is missing."
            )
            raise refusal("ragged_rows", detail, row=number, column=f"x{min(found, width)}")
    check_size(rows_before + len(rows), width, limits)
    return list(zip(feature_places(width), zip(*rows, strict=True), strict=True))


def bad_table(pointer: str, detail: str) -> InvalidInput:
    return bad_option("bad_table", pointer, detail)


def _is_short_text(values: Any) -> bool:
    few = isinstance(values, list | tuple) and len(values) <= _FEW_ROWS
    return few and all(
        value.isprintable() if type(value) is str else type(value) in _DATES for value in values
    )


def _is_frame(data: Any) -> bool:
    return hasattr(type(data), "columns")


def _frame_columns(frame: Any) -> list[tuple[Any, Any]]:
    if hasattr(frame, "collect"):
        frame = frame.collect()
    if hasattr(frame, "items"):
        return list(frame.items())
    names = getattr(frame, "column_names", None) or frame.columns
    return [(name, frame[name]) for name in names]


def _named_index(frame: Any) -> list[tuple[Any, Any]]:
    """The levels of a pandas index that have a name, which a file would hold as columns."""
    names = getattr(getattr(frame, "index", None), "names", ())
    return [
        (name, frame.index.get_level_values(level).to_series())
        for level, name in enumerate(names)
        if name not in (None, *UNNAMED_INDEX) and name not in frame.columns
    ]


def _is_sequence(values: Any) -> bool:
    if isinstance(values, (list, tuple)):
        return True
    unordered = isinstance(values, str | bytes | Mapping | set | frozenset)
    return not unordered and hasattr(values, "__len__") and getattr(values, "ndim", 1) == 1


def _length(name: Any, values: Collection[Any]) -> int:
    if not _is_sequence(values):
        raise not_a_column(str(name))
    return len(values)


def not_a_column(name: str) -> InvalidInput:
    detail = f"Column {name[:40]!r} must be a flat list of values. {_SHAPES}"
    return refusal("bad_table", detail, column=name[:100])


def _as_text(value: Any) -> bytes | None:
    if value is None or (kind := type(value).__name__) in ("NAType", "NaTType"):
        return None
    is_cell = isinstance(value, (*_SCALARS, UUID)) or kind in ("Period", "Interval")
    if not is_cell or kind == "timedelta64":
        raise TypeError
    return None if value != value else str(value).encode()
