"""Named columns: what every format becomes, and all that the model sees of it."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from difflib import get_close_matches
from itertools import count, filterfalse, islice
from typing import Any, Self, TypeVar, cast

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import ArrayLike, NDArray

from priorfit.errors import MAX_FAULTS, Fault, InvalidInput, TooLarge
from priorfit.limits import Limits
from priorfit.tables.columns import TWINS, Column, Floats, Kind
from priorfit.tables.conventions import FRESH, Conventions
from priorfit.tables.dates import UTC, Times, spell_time
from priorfit.tables.interpretation import Interpretation, without_markers
from priorfit.tables.labels import Labels, clean_text
from priorfit.tables.names import in_other_case
from priorfit.tables.spelling import BadCells, excerpt, is_number, listed

T = TypeVar("T")

# Each column costs about a kilobyte of bookkeeping, however few its rows.
MAX_COLUMNS = 100_000
ROWS_WORTH_A_THREAD = 20_000
# How pandas and Dask name an index that has no name, when they write it to a file.
UNNAMED_INDEX = ("__index_level_", "__null_dask_index__")

Spread = Callable[[Callable[[str], Kind], list[str]], Iterable[Kind]]


class Table:
    """Columns are opened and typed on first use, so one that is not used cannot fail."""

    conventions = FRESH
    positional = False  # its columns came without names, as those of X do
    steps: Any = 1  # from each row's number to the next
    rows_before = 0  # in its file

    def __init__(
        self,
        rows: int,
        sources: Mapping[str, Any],
        open_column: Callable[[Any], Column],
        lines: NDArray[np.intp] | None = None,
    ) -> None:
        self.rows = rows
        self.names = tuple(sources)
        self.warnings: list[dict[str, str]] = []  # a `code` and a `detail` each, for the reply
        self._sources = sources
        self._open = open_column
        self._lines = lines
        self._columns: dict[str, Column] = {}
        self._interpreted: dict[str, Interpretation] = {}
        self._aliases: dict[str, str] = {}

    def add_column(self, name: str, column: Column) -> None:
        self._sources = {**self._sources, name: column}
        self.names = tuple(self._sources)

    def by_position(self) -> Self:
        self.positional = True
        return self

    def read_as(self, conventions: Conventions) -> None:
        """From here on, read the cells as a model's first table was read."""
        self.conventions, self._interpreted = conventions, {}
        width = conventions.width
        if self.positional and width and f"x{width}" in self._sources:
            detail = (
                f"X has {self._width():,} columns, but the model was fitted on {width:,}. "
                "Send the same columns, in the same order."
            )
            raise refusal("ragged_rows", detail, column=f"x{width}")

    def read_as_time(self, names: Iterable[str]) -> None:
        """From here on, the `numbers` of these columns are their instants."""
        if times := dict.fromkeys(names):
            self.conventions = replace(self.conventions, times=times | self.conventions.times)

    def learned(self) -> Conventions:
        """The conventions, with what the columns that were read have shown."""
        known, read = self.conventions, self._interpreted.items()
        times = {name: c.found_times for name, c in read if c.found_times and name in known.times}
        labels = {name: c.found_labels for name, c in read if c.found_labels and not known.legacy}
        versions = [name for name, c in read if c.found_versions]
        return replace(
            known,
            times=known.times | {name: each.order for name, each in times.items() if each.order},
            zones={name: each.zone or UTC for name, each in times.items()} | known.zones,
            marks=known.marks | {name: c.found_mark for name, c in read if c.found_mark},
            labels=known.labels | labels,
            versions=tuple(dict.fromkeys([*known.versions, *versions])),
            width=self._width() or None,
        )

    def warn(self, code: str, detail: str) -> None:
        if (warning := {"code": code, "detail": detail}) not in self.warnings:
            self.warnings.append(warning)

    def spelled(self, name: str) -> str:
        """A column's name as the table has it, which may be in another case."""
        return self._aliases.get(name, name)

    def present(self, names: Sequence[str]) -> list[str]:
        """Those that are columns, if only in another case."""
        found = {*self.names, *in_other_case(names, self.names)}
        return [name for name in names if name in found]

    def require(self, names: Sequence[str]) -> None:
        """Raise `missing_column` unless each name is a column, if only in another case."""
        if isinstance(names, tuple) and names == self.names[: len(names)]:
            return  # the usual case, and far quicker than looking up thousands of names
        if absent := list(filterfalse(self._sources.__contains__, names)):
            self._aliases |= (aliases := in_other_case(names, self.names))
            absent = [name for name in absent if name not in aliases]
        if not absent:
            return
        faults = [Fault(detail=self._absence(name), column=name) for name in absent[:3]]
        causes = " ".join(fault["detail"] for fault in faults)
        faults += [Fault(detail="No such column.", column=name) for name in absent[3:MAX_FAULTS]]
        raise InvalidInput("missing_column", f"{causes} {self._listing()}", faults)

    def kind(self, name: str) -> Kind:
        """What the column holds. Raises if that is unclear: stray text, or labels in two cases."""
        return self._ask(name, Interpretation.kind)

    def textual(self, names: Sequence[str], spread: Spread | None = None) -> dict[str, Kind]:
        """The kinds of those named columns that are not numbers. All must exist.

        `spread` is a `map` over threads, on which long columns are typed side by side.
        """
        self.require(names)
        untyped = list(self._untyped(tuple(names)))
        kinds = (spread if spread and self.rows > ROWS_WORTH_A_THREAD else map)(self.kind, untyped)
        return {name: kind for name, kind in zip(untyped, kinds, strict=True) if kind != "number"}

    def numbers(self, name: str) -> Floats:
        """The column as finite numbers, with NaN where a cell is missing. Do not write to it."""
        if np.count_nonzero(infinite := np.isinf(values := self._numbers(name))):
            detail = "the value is infinite or too large. Correct it, or leave the cell empty."
            raise self.bad_cells("not_finite", name, np.flatnonzero(infinite), detail)
        return values

    def matrix(self, names: Sequence[str]) -> Floats:
        """Rows × names, NaN where missing. It may hold infinity: `numbers` names that cell."""
        times = self.conventions.times
        others = [name for name in names if name not in times] if times else names
        ready: dict[str, Floats] = {}
        if (block := self._block(others)) is not None:
            block = without_markers(block, self.conventions)
            if len(others) == len(names):
                return block
            ready = dict(zip(others, block.T, strict=True))
        matrix = np.empty((self.rows, len(names)), order="F")
        for place, name in enumerate(names):
            matrix[:, place] = ready[name] if name in ready else self._numbers(name)
        return matrix

    def times(self, name: str) -> Times:
        """The column's instants and wall clocks, in days since 1970-01-01. NaN is missing."""
        return self._ask(name, Interpretation.times)

    def show(self, name: str, value: float) -> str:
        """One of a column's `numbers`, for a message."""
        return spell_time(value) if name in self.conventions.times else f"{value:.6g}"

    def number_columns(self, names: Iterable[str]) -> Iterator[tuple[str, Floats]]:
        """Those that hold numbers and nothing wrong."""
        for name in names:
            with suppress(InvalidInput):
                if self.kind(name) == "number":
                    yield name, self.numbers(name)

    def markers_in_use(self) -> set[str]:
        """What stands for a missing cell in the columns of numbers."""
        gapped = (name for name, x in self.number_columns(self.names) if np.isnan(x).any())
        return {marker for name in gapped for marker in self._ask(name, Interpretation.markers)}

    def labels(self, name: str) -> Labels:
        """The column as categories, whatever it holds."""
        return self._ask(name, lambda read: read.labels)

    def cells(self, name: str) -> Any:
        """The column as it came, for a writer to pass on."""
        return self._ask(name, lambda read: read.column.cells())

    def bad_cells(self, code: str, name: str, indices: ArrayLike, detail: str) -> InvalidInput:
        """The error for these 0-based rows. It counts rows from 1, and adds a file's line."""
        rows = np.ravel(indices)
        if not len(rows):
            return refusal(code, f"Column {excerpt(name)}: {detail}", column=name)
        first, *others = rows[:MAX_FAULTS].tolist()
        more = f" and {len(rows) - 1:,} more" if others else ""
        message = f"Column {excerpt(name)}, {self.place(first)}{more}: {detail}"
        details = {first: detail} | {row: f"The same fault in {self.place(row)}." for row in others}
        faults = (Fault(detail=details[row], row=self.number(row), column=name) for row in details)
        return InvalidInput(code, message, faults)

    def _block(self, names: Sequence[str]) -> Floats | None:
        """These columns at once, if they are plain numbers and there is a quick way to them."""
        if self.rows < ROWS_WORTH_A_THREAD or not names:
            return None
        # Columns of a pandas frame often lie side by side in one array, and then need no copy.
        first = self.column(names[0]).values
        for place, name in enumerate(names):
            line = self.column(name).values
            fits = getattr(line, "dtype", 0) == "f8" and line.flags.forc and line.base is first.base
            if not fits or line.ctypes.data != first.ctypes.data + place * first.nbytes:
                return None
        return as_strided(first, (self.rows, len(names)), (8, first.nbytes), writeable=False)

    def _width(self) -> int:
        # All but the last few of X's names are x0, x1, ..
        start = len(self.names) - 2 if self.positional and "x0" in self._sources else 0
        return next(place for place in count(max(start, 0)) if f"x{place}" not in self._sources)

    def _untyped(self, names: tuple[str, ...]) -> Iterable[str]:
        """Those that must be opened to learn their kind."""
        return names

    def _numbers(self, name: str) -> Floats:
        is_time = name in self.conventions.times
        return self.times(name).instant if is_time else self._ask(name, Interpretation.numbers)

    def _interpret(self, name: str) -> Interpretation:
        return Interpretation(self.column(name), name, self.conventions)

    def _ask(self, name: str, question: Callable[[Interpretation], T]) -> T:
        if (read := self._interpreted.get(name)) is None:
            read = self._interpreted[name] = self._interpret(name)
        try:
            return question(read)
        except BadCells as bad:
            rows = read.rows_of(bad.texts) if bad.texts else bad.rows
            raise self.bad_cells(bad.code, name, rows, bad.detail) from None

    def column(self, name: str) -> Column:
        if name not in self._sources:
            self.require([name])
            name = self._aliases[name]
        if name not in self._columns:
            source = self._sources[name]
            self._columns[name] = source if isinstance(source, Column) else self._open(source)
        return self._columns[name]

    def number(self, index: int) -> int:
        return self.rows_before + index + 1

    def place(self, index: int) -> str:
        line = "" if self._lines is None else f" (line {self._lines[index]} of the file)"
        return f"row {self.number(index)}{line}"

    def _absence(self, name: str) -> str:
        absent = f"The table has no column {excerpt(name)}."
        folded = {other.casefold()[:100]: other for other in self.names}
        if twin := folded.get(name.casefold()):
            return f"{absent} {excerpt(twin)} differs only in case: use one spelling."
        near = get_close_matches(name.casefold()[:100], list(islice(folded, 2000)), n=1)
        return f"{absent} Did you mean {excerpt(folded[near[0]])}?" if near else absent

    def _listing(self) -> str:
        if not self.names:
            return "It has no columns."
        if all(map(is_number, self.names)):
            return "Its first row holds numbers: add a header row that names the columns."
        return f"Its columns are {listed(self.names, MAX_FAULTS)}."


def refusal(code: str, detail: str, **place: Any) -> InvalidInput:
    """An error with one fault, at a `row` or a `column`."""
    return InvalidInput(code, detail, [cast(Fault, {"detail": detail, **place})])


def by_name(columns: Iterable[tuple[object, Any]]) -> dict[str, Any]:
    """A table's sources under their cleaned names. A name given twice is an error once used."""
    sources: dict[str, Any] = {}
    for raw_name, source in columns:
        name = clean_text(str(raw_name))
        sources[name] = TWINS if name in sources else source
    return sources


def common_length(lengths: Sequence[tuple[str, int]]) -> int:
    """The number of rows, on which all columns must agree."""
    first, rows = lengths[0] if lengths else ("", 0)
    for name, length in lengths:
        if length != rows:
            detail = (
                f"Column {excerpt(name)} has {length:,} values but {excerpt(first)} has {rows:,}. "
                "Give every column one value a row, with null where it is missing."
            )
            raise refusal("ragged_rows", detail, row=min(length, rows) + 1, column=name)
    return rows


def check_size(rows: int, columns: int, limits: Limits) -> None:
    """Refuse a table of at least this size if it is past the limits."""
    if columns > (most := max(MAX_COLUMNS, 2 * limits.max_coefficients)):
        detail = f"The table has more than {most:,} columns. Send only those that the model uses."
        raise TooLarge("too_many_columns", detail)
    if rows * max(columns, 1) > limits.max_cells:
        raise too_many_cells(limits)


def too_many_cells(limits: Limits) -> TooLarge:
    return TooLarge(
        "too_many_cells",
        f"The table is larger than the limit of {limits.max_cells:,} cells. Send fewer columns, "
        "send the rows in batches with update, or raise max_cells.",
    )
