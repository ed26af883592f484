"""What a column of text means. Each distinct cell is read once."""

import math
import unicodedata
from collections.abc import Callable, Iterable
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

from priorfit.core.lazy import cached_property
from priorfit.tables import spelling
from priorfit.tables.columns import BadCells, Floats, Kind
from priorfit.tables.labels import Labels, canonical_label, clean_text, recode
from priorfit.tables.spelling import BOOLEANS, MISSING, Mark, excerpt, is_number, read_number

# What the rest of a file says about its decimal mark. "?": semicolons, and no decimal to go by.
FileMark = Literal[".", ",", "?"]

# With more distinct values than this, numbers are measurements rather than codes.
_FEW = 8


class Text:
    """The distinct cells of a column, all of which occur, and each row's place among them."""

    def __init__(
        self,
        cells: Iterable[str | None],
        codes: NDArray[np.integer[Any]],
        mark: FileMark = ".",
        counts: NDArray[np.intp] | None = None,
    ) -> None:
        self._cells = [clean_text(cell or "") for cell in cells]
        self._codes = codes
        self._file_mark = mark
        if counts is not None:
            self._counts = counts

    @classmethod
    def of(cls, cells: Iterable[str]) -> Self:
        places: dict[str, int] = {}
        codes = [places.setdefault(cell, len(places)) for cell in cells]
        return cls(places, np.array(codes, np.intp))

    def kind(self) -> Kind:
        if not self._words:
            return "number"
        if self._mostly(spelling.DATE.fullmatch):
            return "date"
        if self._meant_as_numbers():
            raise self._not_numbers(", or wrap the column in C() if it holds categories")
        filled = np.array([bool(cell) for cell in self._cells])
        if 1 < filled.sum() == self._counts[filled].sum() > len(self._codes) / 2:
            return "identifier"
        self._refuse_case_twins()
        return "label"

    def numbers(self) -> Floats:
        if self._words:
            raise self._not_numbers("")
        return np.array([self._value(cell) for cell in self._cells], np.float64).take(self._codes)

    def labels(self) -> Labels:
        cells = self._cells
        # Among numbers NA is missing. Among words, or alone, it may be North America.
        if len(self._filled) < len(cells) and self._filled and not self._words:
            cells = ["" if cell.lower() in MISSING else cell for cell in cells]
        if self._file_mark == ",":
            cells = [cell.replace(",", ".") if _has_decimal_comma(cell) else cell for cell in cells]
        return recode([canonical_label(cell) for cell in cells], self._codes)

    def cells(self) -> NDArray[np.object_]:
        return np.array(self._cells, object).take(self._codes)

    @cached_property
    def _counts(self) -> NDArray[np.intp]:
        return np.bincount(self._codes, minlength=len(self._cells))

    @cached_property
    def _filled(self) -> set[str]:
        return {cell for cell in self._cells if cell.lower() not in MISSING}

    @cached_property
    def _words(self) -> set[str]:
        """The cells that are no numbers. True and false are, unless among measurements."""
        words = {cell for cell in self._filled if not _is_numeric(cell)}
        booleans = {cell for cell in words if cell.lower() in BOOLEANS}
        return words - booleans if self._filled - words <= {"0", "1", "0.0", "1.0"} else words

    @cached_property
    def _proven_marks(self) -> set[Mark | None]:
        """Only a cell with a comma, or with several points, tells what a comma means."""
        telling = (cell for cell in self._filled if "," in cell or cell.count(".") > 1)
        return {spelling.proven_mark(cell) for cell in telling} - {None}

    @cached_property
    def _points_may_group(self) -> bool:
        if any(spelling.proven_mark(cell) == "." for cell in self._filled):
            return False
        beside_whole_numbers = any(cell.isdigit() for cell in self._filled)
        return self._file_mark == "," or (self._file_mark == "?" and beside_whole_numbers)

    def _value(self, cell: str) -> float:
        if cell not in self._filled:
            return math.nan
        point, comma = read_number(cell, "."), read_number(cell, ",")
        if point is None:
            if comma is not None:
                return comma
            return BOOLEANS[cell.lower()] if cell.lower() in BOOLEANS else float(cell)
        if comma is None or comma == point:
            return point
        return comma if self._mark_of(cell, point, comma) == "," else point

    def _mark_of(self, cell: str, point: float, comma: float) -> Mark:
        """Settle a cell such as 1,200 or 1.200 by its column and its file, or refuse it."""
        if self._proven_marks == {"."}:
            return "."
        if "," in cell:
            if self._proven_marks == {","} or (not self._proven_marks and self._file_mark == ","):
                return ","
        elif self._proven_marks == {","}:
            if self._grouped_by_points:
                return ","
        elif not self._points_may_group:
            return "."
        low, high = sorted((point, comma), key=abs)
        raise BadCells(
            "ambiguous_number",
            self._rows_of({cell}),
            f"{excerpt(cell)} could be {low:g} or {high:g}. "
            "Write the numbers without thousands separators, with a decimal point.",
        )

    @cached_property
    def _grouped_by_points(self) -> bool:
        return any("." in cell and spelling.proven_mark(cell) == "," for cell in self._filled)

    def _mostly(self, test: Callable[[str], object]) -> bool:
        counts = [
            (count, bool(test(cell)))
            for cell, count in zip(self._cells, self._counts.tolist(), strict=True)
            if cell in self._filled
        ]
        return sum(count if passed else -count for count, passed in counts) > 0

    def _meant_as_numbers(self) -> bool:
        numbers = {cell for cell in self._filled - self._words if cell.lower() not in BOOLEANS}
        if len(numbers) > max(_FEW, len(self._words)):
            return True
        if self._mostly(lambda cell: cell in numbers or spelling.MONEY_OR_SHARE.fullmatch(cell)):
            return True
        units = {found and found[1] for found in map(spelling.QUANTITY.fullmatch, self._words)}
        measured = len(self._words) > _FEW or any("." in cell for cell in self._words)
        return None not in units and len(units) == 1 and (bool(numbers) or measured)

    def _not_numbers(self, other_mend: str) -> BadCells:
        rows = self._rows_of(self._words)
        cell = self._cells[self._codes[rows[0]]]
        mend = "Write a plain number, without units, or leave the cell empty if it is missing"
        if spelling.DATE.fullmatch(cell):
            mend = "Turn the dates into numbers, such as days since the start"
        detail = f"{excerpt(cell)} is not a number. {mend}{other_mend}."
        return BadCells("not_a_number", rows, detail)

    def _refuse_case_twins(self) -> None:
        usual: dict[str, str] = {}
        for place in np.argsort(-self._counts, kind="stable").tolist():
            label = canonical_label(cell := self._cells[place])
            if (twin := usual.setdefault(_folded(label), label)) != label:
                raise BadCells(
                    "ambiguous_label",
                    self._rows_of({cell}),
                    f"{excerpt(label)} and {excerpt(twin)} differ only in case or form. Spell them "
                    "alike, or wrap the column in C() if they are different categories.",
                )

    def _rows_of(self, cells: set[str]) -> NDArray[np.intp]:
        return np.flatnonzero(np.array([cell in cells for cell in self._cells]).take(self._codes))


def _folded(label: str) -> str:
    return unicodedata.normalize("NFKC", label).casefold().rstrip(".") or label


def _is_numeric(cell: str) -> bool:
    return is_number(cell) or bool(spelling.INFINITE.fullmatch(cell))


def _has_decimal_comma(cell: str) -> bool:
    return "," in cell and "." not in cell and read_number(cell, ",") is not None
