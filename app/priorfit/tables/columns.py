"""A column as it arrived, before any cell is interpreted."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple, NoReturn

import numpy as np
from numpy.typing import NDArray

from priorfit.core.arrays import Indices, Mask
from priorfit.tables.dates import Times
from priorfit.tables.labels import Codes, canonical_label, compact
from priorfit.tables.spelling import BadCells, FileMark

Kind = Literal["number", "label", "date", "identifier"]
Floats = NDArray[np.float64]

# Whole numbers in a range this narrow are told apart by counting, which beats sorting.
_COUNTABLE_SPAN = 1 << 16


class Spellings(NamedTuple):
    """The distinct cells of a column, all of which occur, and each row's place among them."""

    cells: list[str]
    codes: Codes
    counts: Indices | None = None


@dataclass
class Column(ABC):
    """Any column can be read by its spellings. Most have a quicker way too."""

    values: Any
    mark: FileMark = "."
    categorical: bool = False  # its type says that it holds categories
    written: Callable[[], "Column"] | None = None  # its text, if its reader converted any cells

    @abstractmethod
    def spellings(self) -> Spellings: ...

    def cells(self) -> Any:
        """The column uninterpreted, in a form that Arrow can write."""
        return self.values

    def take(self, rows: Indices) -> "Column":
        written = self.written and (lambda: self.as_written().take(rows))
        return replace(self, values=self.values.take(rows), written=written)

    def as_written(self) -> "Column":
        return self.written() if self.written else self

    def blanks(self) -> Mask | None:
        """Its empty cells, unless its type is one of numbers."""
        return None

    def shortlist(self, stems: Sequence[str]) -> list[str]:
        """Some cells of text, among which are all that hold one of the stems, in any case."""
        return []

    def plain(self) -> Floats | None:
        """Its values, if all are plain numbers."""
        return None

    def may_be_codes(self) -> bool:
        """Whether plain numbers may be labels all the same, as 02134 is."""
        return False

    def times(self) -> Times | None:
        """Its values, if all are plainly times."""
        return None


class Strings(Column):
    """A few cells of text in a list, read without Arrow."""

    def spellings(self) -> Spellings:
        places: dict[str, int] = {}
        codes = [places.setdefault(cell, len(places)) for cell in self.values]
        return Spellings(list(places), np.array(codes, np.intp))

    def cells(self) -> NDArray[np.object_]:
        return np.array(self.values, object)

    def take(self, rows: Indices) -> Column:
        return Strings([self.values[row] for row in rows])

    def blanks(self) -> Mask:
        return np.array([not cell.strip() for cell in self.values])

    def shortlist(self, stems: Sequence[str]) -> list[str]:
        return list(self.values)


class QueryText(Strings):
    """In a URL, `x=1,5` is as likely a list as a decimal comma."""

    def plain(self) -> None:
        if listed := [row for row, cell in enumerate(self.values) if "," in cell]:
            detail = "a comma is unclear here. Write a decimal point, or repeat the name for a row."
            raise BadCells("ambiguous_number", detail, rows=listed)


class Numbers(Column):
    """Floats, integers or booleans in their own type, so that long IDs stay exact as labels."""

    def plain(self) -> Floats:
        return np.asarray(self.values, np.float64)

    def spellings(self) -> Spellings:
        distinct, codes = _factorize(self.values)
        if distinct.dtype.kind in "iu":
            return Spellings(list(map(str, distinct.tolist())), codes)
        return Spellings(["" if x != x else canonical_label(x) for x in distinct], codes)

    def cells(self) -> Any:
        writable = self.values.dtype.isnative and self.values.itemsize <= 8
        return self.values if writable else self.plain()


class Unusable(Column):
    """A column that is an error only if the model asks for it. Its values are the rows at fault."""

    def __init__(self, code: str, detail: str, rows: Sequence[int] = ()) -> None:
        self.code, self.detail, self.values = code, detail, rows

    def spellings(self) -> NoReturn:
        raise BadCells(self.code, self.detail, rows=self.values)

    cells = spellings

    def take(self, rows: Indices) -> Column:
        return Unusable(self.code, self.detail, np.flatnonzero(np.isin(rows, self.values)).tolist())


TWINS = Unusable("duplicate_column", "two columns have this name. Rename or remove one of them.")
NOT_FLAT = Unusable("bad_column", "its cells are not numbers or text. Send one value a cell.")


def _factorize(values: NDArray[Any]) -> tuple[NDArray[Any], Codes]:
    ones = values == 1
    if 0 < (count := np.count_nonzero(ones)) == np.count_nonzero(values != 0) and count < len(ones):
        return np.array([0, 1], values.dtype), ones.view(np.int8)
    low, high = (float(values.min()), float(values.max())) if len(values) else (np.nan, np.nan)
    if low > -(2**31) and high < min(low + _COUNTABLE_SPAN, 2**31):
        whole = values.astype(np.intp, copy=False)
        if values.dtype.kind != "f" or np.array_equal(whole, values):
            present, codes, _ = compact(whole - int(low) if low else whole)
            return (present + int(low)).astype(values.dtype), codes
    return np.unique(values, return_inverse=True)
