"""The columns that a model reads, with the rows that it counts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np

from priorfit.core.arrays import Floats, Indices, Mask
from priorfit.core.kernels.scan import Scan, scan
from priorfit.core.lazy import cached_property
from priorfit.design.expressions import FUNCTIONS, OPERATORS
from priorfit.design.syntax import CALENDAR, Operand, Variable
from priorfit.errors import InvalidInput
from priorfit.tables.labels import Codes, Labels
from priorfit.tables.spelling import excerpt
from priorfit.tables.suspects import SENTINELS, warn_of_markers, warn_of_sentinels
from priorfit.tables.table import Table

EMPTY = 'the cell is empty. Fill it in, or set "missing": "drop" to leave such rows out.'
# A time in days is rounded, and 07:00 must not fall in the hour before. This is 0.09 ms.
ROUNDING = 1e-9
_FIRST = np.zeros(1, np.intp)
_SENTINELS = np.array(sorted(SENTINELS))
_DOMAINS = {
    "log": "takes the log of a value that is not above zero",
    "log1p": "takes the log of a value that is not above zero",
    "sqrt": "takes the root of a negative value",
    "/": "divides by zero, or overflows",
    "^": "has a power that is not a real number, or overflows",
}


@dataclass
class Inputs:
    table: Table
    names: tuple[str, ...]  # of the columns of `features`
    features: Floats
    extras: Mapping[str, Floats]  # numeric columns that are not features
    labels: Mapping[str, Labels]
    kept: Indices | None = None  # the table's rows that these are, if not all
    copies: Floats | None = None  # how many rows each stands for

    @property
    def rows(self) -> int:
        return len(self.features)

    @property
    def numbers(self) -> Indices:
        return np.arange(self.rows) if self.kept is None else self.kept

    @cached_property
    def scanned(self) -> Scan:
        """The features' ranges, and their sums about the first row."""
        return scan(self.features, np.ones(self.rows), self.features[0].copy())

    @cached_property
    def place_of(self) -> dict[str, int]:
        return {name: place for place, name in enumerate(self.names)}

    def places(self, names: tuple[str, ...]) -> slice | list[int]:
        if names == self.names[: len(names)]:
            return slice(len(names))
        return [self.place_of[name] for name in names]

    def values(self, variable: Variable) -> Floats:
        name, operands = variable
        if operands:
            with np.errstate(all="ignore"):
                return self._computed(variable, variable)
        return self.extras[name] if name in self.extras else self.features[:, self.place_of[name]]

    def _computed(self, part: Operand, whole: Variable) -> Floats:
        if isinstance(part, float):
            return np.array([part])
        if not part.operands:
            return self.values(part)
        function = FUNCTIONS.get(part.head) or OPERATORS[part.head]
        values = np.asarray(function(*(self._computed(one, whole) for one in part.operands)), float)
        if np.count_nonzero(np.isfinite(values)) < values.size:
            suspects = part.operands[-1] if part.head == "/" else part, part, whole
            name = next(one.column for one in suspects if isinstance(one, Variable) and one.columns)
            code = "not_positive" if part.head in ("log", "log1p") else "out_of_range"
            fault = _DOMAINS.get(part.head, "overflows")
            detail = f"{excerpt(str(whole))} {fault}. Correct the cell, or change the formula."
            self.refuse(np.broadcast_to(~np.isfinite(values), self.rows), code, name, detail)
        return values

    def clock(self, name: str) -> Floats:
        """A column of times as they were written, whatever their zones."""
        clock = self.table.times(name).clock
        return clock if self.kept is None else clock[self.kept]

    def category(self, variable: Variable) -> Labels:
        if not variable.calendar:
            return self.labels[variable.head]
        (labels, steps), clock = CALENDAR[variable.head], self.clock(variable.column)
        if self.rows == 1:
            return Labels((labels[steps(clock[0] + ROUNDING).astype(int) % len(labels)],), _FIRST)
        return _occurring(labels, steps(clock + ROUNDING).astype(int) % len(labels))

    def cells(self, categories: Sequence[Variable]) -> tuple[list[tuple[str, ...]], Codes]:
        """The combinations of their labels that occur, and each row's place among them."""
        (levels, places), *others = map(self.category, categories)
        cells: list[tuple[str, ...]] = [*zip(levels)]
        for levels, codes in others:
            pairs = places.astype(np.intp) * len(levels) + codes
            if self.rows > 1:
                pairs, places = np.unique(pairs, return_inverse=True)
            parts = (divmod(pair, len(levels)) for pair in pairs.tolist())
            cells = [(*cells[first], levels[last]) for first, last in parts]
        return cells, places

    def refuse(self, bad: Mask, code: str, name: str, detail: str) -> None:
        """Raise the error that names these cells, if there are any."""
        if np.count_nonzero(bad):
            raise self.table.bad_cells(code, name, self.numbers[bad], detail)

    def take(self, wanted: Mask) -> "Inputs":
        if wanted.all():
            return self
        if not wanted.any():
            cause = "No row is left to fit: each is incomplete or has no weight."
            raise InvalidInput("no_rows", f"{cause} Send some that count.")
        return self.at(np.flatnonzero(wanted))

    def at(self, rows: Indices) -> "Inputs":
        extras = {name: values[rows] for name, values in self.extras.items()}
        labels = {name: _occurring(own, codes[rows]) for name, (own, codes) in self.labels.items()}
        features, kept = self.features[rows], self.numbers[rows]
        copies = None if self.copies is None else self.copies[rows]
        return Inputs(self.table, self.names, features, extras, labels, kept, copies)

    def gaps(self, suspects: Sequence[int]) -> dict[str, Mask]:
        """The missing cells by column. Of the features, only the suspects are looked at."""
        columns = {self.names[place]: self.features[:, place] for place in suspects}
        gaps = {name: ~np.isfinite(own) for name, own in (*columns.items(), *self.extras.items())}
        # With as many labels as rows, no row is without one.
        gaps |= {name: at < 0 for name, (own, at) in self.labels.items() if len(own) < self.rows}
        gaps = {name: gap for name, gap in gaps.items() if np.count_nonzero(gap)}
        for name in filter(columns.__contains__, gaps):
            self.table.numbers(name)  # names any infinite cell
        return gaps

    def complete(self, drop: bool) -> "Inputs":
        """Without its incomplete rows, or the error that names them."""
        gaps = self.gaps((~np.isfinite(self.scanned.total)).nonzero()[0].tolist())
        for name, gap in gaps.items():
            self.refuse(gap & (not drop), "missing_value", name, EMPTY)
        return self.take(~np.any(list(gaps.values()), axis=0)) if gaps else self

    def warn_of_suspects(self, seen: Mapping[str, Sequence[float]]) -> None:
        """Of cells that may be meant as missing. `seen` has the features' earlier ranges."""
        ends = np.array(self.scanned[:2])
        nearest = _SENTINELS.take(_SENTINELS.searchsorted(ends), mode="clip")
        for at in (nearest == ends).any(axis=0).nonzero()[0].tolist():
            name = self.names[at]
            warn_of_sentinels(self.table, name, self.features[:, at], seen.get(name, ()))
        for name, values in self.extras.items():
            if values.min() in SENTINELS or values.max() in SENTINELS:
                warn_of_sentinels(self.table, name, values)
        warn_of_markers(self.table, self.labels)


def read_inputs(
    table: Table, features: tuple[str, ...], extras: Sequence[str], categories: Sequence[str]
) -> Inputs:
    table.require((*features, *extras, *categories))
    if not table.rows:
        raise InvalidInput("no_rows", "The table has no rows. Send at least one.")
    matrix, numbers = table.matrix(features), {name: table.numbers(name) for name in extras}
    labels = {name: table.labels(name) for name in categories}
    return Inputs(table, features, matrix, numbers, labels)


def _occurring(levels: tuple[str, ...], codes: Indices) -> Labels:
    """Without the levels that do not occur."""
    occurs = np.zeros(len(levels) + 1, bool)  # the last is for a missing one
    occurs[codes] = True
    places = occurs.cumsum() - 1
    places[-1] = -1
    return Labels(tuple(compress(levels, occurs.tolist())), places.astype(codes.dtype)[codes])
