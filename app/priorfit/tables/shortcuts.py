"""Tables that can give a matrix without going column by column."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from priorfit.tables.columns import BadCells, Column, Floats, Numbers
from priorfit.tables.table import Table
from priorfit.tables.text import Text


class MatrixTable(Table):
    """Columns that lie side by side in one array, which a fit can then use without a copy.

    A source is a place in the array, in order, or for the `others` what `open_other` takes.
    """

    def __init__(
        self,
        X: NDArray[Any],
        sources: Mapping[str, Any],
        others: Iterable[str],
        open_other: Callable[[Any], Column],
    ) -> None:
        def open_column(source: Any) -> Column:
            return Numbers(X[:, source]) if isinstance(source, int) else open_other(source)

        self._X = X
        self._others = frozenset(others)
        super().__init__(len(X), sources, open_column)

    def matrix(self, names: Sequence[str]) -> Floats:
        start = self._sources.get(names[0]) if names else None
        if not isinstance(start, int) or not self._others.isdisjoint(names):
            return super().matrix(names)
        first = self.names.index(names[0])
        stop = start + len(names)
        # A column that was named twice leaves a gap among the places.
        if (
            self.names[first : first + len(names)] != tuple(names)
            or self._sources[names[-1]] != stop - 1
        ):
            return super().matrix(names)
        X = self._X[:, start:stop]
        return np.asarray(X, np.float64, order="K" if X.flags.forc else "C")

    def _untyped(self, names: Sequence[str]) -> Iterable[str]:
        return () if self._others.isdisjoint(names) else filter(self._others.__contains__, names)


class ShortTable(Table):
    """A few rows in lists. Plain numbers skip the columns: one prediction has no time for them."""

    def matrix(self, names: Sequence[str]) -> Floats:
        with suppress(KeyError, TypeError, ValueError, OverflowError):
            cells = [cell for name in names for cell in self._sources[name]]
            if set(map(type, cells)) <= {float, int} or _is_plain("".join(cells)):
                return np.array(list(map(float, cells))).reshape(len(names), self.rows).T
        return super().matrix(names)


class QueryText(Text):
    """In a URL, `x=1,5` is as likely a list as a decimal comma."""

    def numbers(self) -> Floats:
        if listed := [row for row, cell in enumerate(self.cells()) if "," in cell]:
            detail = "a comma is unclear here. Write a decimal point, or repeat the name for a row."
            raise BadCells("ambiguous_number", listed, detail)
        return super().numbers()


def _is_plain(text: str) -> bool:
    """Python's float also takes 1_000 and other scripts' digits, which a file may not hold."""
    return text.isascii() and "_" not in text
