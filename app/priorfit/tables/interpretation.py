"""What a column means: in bulk where its format allows, and else by each distinct cell, once."""

import math
import re
import unicodedata
from collections.abc import Collection
from contextlib import suppress
from itertools import filterfalse
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from priorfit.core.arrays import Indices
from priorfit.core.lazy import cached_property
from priorfit.tables import dates, spelling
from priorfit.tables.columns import Column, Floats, Kind, Numbers, Spellings
from priorfit.tables.conventions import Conventions, LabelStyle
from priorfit.tables.labels import Labels, canonical_label, clean_text, recode
from priorfit.tables.names import names_a_date
from priorfit.tables.spelling import BOOLEANS, MARKERS, MISSING, PLAIN, BadCells, Mark, excerpt

# With more distinct values than this, numbers are measurements rather than codes.
_FEW = 8
_PROBE_CELLS = 100
_PADDED = re.compile(r"0[0-9]+")
_VERSION = re.compile(r"[0-9]+\.0*[1-9][0-9]*")


class Interpretation:
    """Its attributes say how the column was written, as far as the questions so far have shown."""

    found_times: dates.Times | None = None
    found_labels: LabelStyle | None = None
    found_versions = False
    found_mark: Mark | None = None

    def __init__(self, column: Column, name: str, conventions: Conventions) -> None:
        self.column, self._name, self._conventions = column, name, conventions

    def kind(self) -> Kind:
        is_plain = self.column.plain() is not None
        if not is_plain and (self._bulk_times is not None or self._holds_dates):
            return "date"
        is_numeric = is_plain or not self._words
        if is_numeric and self._holds_dates_as_digits():
            return "date"
        may_be_codes = not is_plain or self.column.may_be_codes()
        if is_numeric and not (may_be_codes and self._holds_codes()):
            return "number"
        if self._words and not self.column.categorical and self._meant_as_numbers():
            raise self._not_numbers(", or wrap the column in C() if it holds categories")
        filled = np.array([bool(cell) for cell in self._cells])
        if 1 < filled.sum() == self._counts[filled].sum() > self._counts.sum() / 2:
            return "identifier"
        self._refuse_case_twins()
        return "label"

    def numbers(self) -> Floats:
        values = self.column.plain()
        values = self._read_numbers() if values is None else values
        return without_markers(values, self._conventions)

    @cached_property
    def labels(self) -> Labels:
        conventions = self._conventions
        self.found_labels = conventions.labels.get(self._name)
        if isinstance(self.column, Numbers):
            self.found_labels = self.found_labels or "numbers"
            (labels, codes, _), stated = self.column.spellings(), conventions.missing_values
            return recode(["" if label in stated else label for label in labels], codes)
        cells = self._cells
        if conventions.legacy:
            filled = {cell for cell in cells if cell.lower() not in MISSING}
            cells = _emptied(cells, MISSING) if filled and not _words_among(filled) else cells
        else:
            # Among numbers NA is missing. Among words, or alone, it may be North America.
            self.found_labels = self.found_labels or self._label_style()
            cells = _emptied(cells, MARKERS) if self.found_labels == "numbers" else cells
        self.found_versions = exact = self._holds_versions()
        labels = [c if exact and _VERSION.fullmatch(c) else self._label(c) for c in cells]
        return recode(labels, self._spellings.codes)

    def times(self) -> dates.Times:
        if self.found_times is None:
            times, zone = self._bulk_times, self._conventions.zones.get(self._name)
            if times is None or (times.zone is None and zone not in (None, dates.UTC)):
                times = self._read_times(zone)
            elif self._conventions.missing_values:
                gaps = self._by_row([0 if cell else np.nan for cell in self._cells])
                times = times._replace(instant=times.instant + gaps, clock=times.clock + gaps)
            self.found_times = times
        return self.found_times

    def markers(self) -> set[str]:
        """The cells that stand for a missing number."""
        return set(self._cells) - self._filled - {""} if self._filled and not self._words else set()

    def rows_of(self, cells: Collection[str]) -> Indices:
        return np.flatnonzero(self._by_row([cell in cells for cell in self._cells]))

    def _by_row(self, by_cell: ArrayLike) -> NDArray[Any]:
        return np.asarray(by_cell).take(self._spellings.codes)

    @cached_property
    def _bulk_times(self) -> dates.Times | None:
        return self.column.times()

    @cached_property
    def _spellings(self) -> Spellings:
        return (self.column.as_written() if self._conventions.legacy else self.column).spellings()

    @cached_property
    def _cells(self) -> list[str]:
        """The distinct cells, empty where the conventions call them missing."""
        cells, stated = map(clean_text, self._spellings.cells), self._conventions.missing_values
        return ["" if stated and self._label(cell) in stated else cell for cell in cells]

    @cached_property
    def _counts(self) -> Indices:
        _, codes, counts = self._spellings
        return np.bincount(codes) if counts is None else counts

    @cached_property
    def _filled(self) -> set[str]:
        return {cell for cell in self._cells if cell.lower() not in MARKERS}

    @cached_property
    def _not_plain(self) -> dict[str, spelling.Amount | None]:
        return {cell: spelling.read_amount(cell) for cell in _words_among(self._filled)}

    @cached_property
    def _words(self) -> set[str]:
        return {cell for cell, amount in self._not_plain.items() if not amount}

    @cached_property
    def _stamps(self) -> dict[str, dates.Stamp]:
        return {cell: stamp for cell in self._cells if (stamp := dates.read_stamp(cell))}

    @cached_property
    def _holds_dates(self) -> bool:
        first = [cell for cell in self._cells[:_PROBE_CELLS] if cell in self._words]
        if not any(map(dates.read_stamp, first)) or (len(first) > 1 and dates.are_spans(first)):
            return False
        return self._mostly(self._stamps)

    def _holds_dates_as_digits(self) -> bool:
        """20240129 or 202401, under a name such as `date`."""
        if self.column.categorical or not names_a_date(self._name):
            return False
        with suppress(BadCells):
            if np.fmin.reduce(self.numbers(), initial=np.inf) >= 160001:
                return not np.isnan(self.times().instant).all()
        return False

    def _holds_codes(self) -> bool:
        """Whether cells that can all be read as numbers, or as missing, are labels."""
        if not self._filled:
            return any(cell.lower() not in MISSING for cell in self._cells)
        if self.column.categorical:
            return not all(cell.lower() in BOOLEANS for cell in self._filled)
        if all(cell[0] == "(" and cell[1:-1].isdigit() for cell in self._filled):
            return True
        return all(map(str.isdigit, self._filled)) and any(map(_PADDED.fullmatch, self._filled))

    def _holds_versions(self) -> bool:
        """Whether trailing zeros count, as they must where there are both 1.1 and 1.10."""
        versions = set(filter(_VERSION.fullmatch, self._cells))
        twins = len({cell.rstrip("0") for cell in versions}) < len(versions)
        return self._name in self._conventions.versions or (twins and not self._conventions.legacy)

    def _label_style(self) -> LabelStyle:
        return "numbers" if self._filled and (not self._words or self._holds_dates) else "words"

    def _label(self, cell: str) -> str:
        has_commas = self.column.mark == ","
        return canonical_label(spelling.with_decimal_point(cell) if has_commas else cell)

    def _read_numbers(self) -> Floats:
        if self._words:
            raise self._not_numbers("")
        amounts = {cell: self._not_plain.get(cell) or (cell, "") for cell in self._filled}
        known = self._conventions.marks.get(self._name)
        notation = spelling.Notation({n for n, _ in amounts.values()}, self.column.mark, known)
        values = [notation.value(c, *amounts[c]) if c in amounts else math.nan for c in self._cells]
        if self._not_plain:
            pairs = zip(self._cells, values, strict=True)
            self._refuse_mixed_units({cell: amounts[cell][1] for cell, x in pairs if abs(x) > 0})
        self.found_mark = notation.proven
        return self._by_row(values)

    def _read_times(self, zone: str | None) -> dates.Times:
        order = self._conventions.times.get(self._name) or self._conventions.date_order
        cells = _emptied(self._cells, MARKERS)
        if zone is None and self._filled:
            dates.refuse_days_without_years(list(filter(None, cells)))
        instant, clock, order, zone = dates.read_times(cells, self._stamps, order, zone)
        return dates.Times(self._by_row(instant), self._by_row(clock), order, zone)

    def _mostly(self, cells: Collection[str]) -> bool:
        pairs = zip(self._cells, self._counts.tolist(), strict=True)
        return sum(n if cell in cells else -n for cell, n in pairs if cell in self._filled) > 0

    def _meant_as_numbers(self) -> bool:
        numbers = {cell for cell in self._filled - self._words if cell.lower() not in BOOLEANS}
        if len(numbers) > max(_FEW, len(self._words)) or self._mostly(numbers):
            return True
        units = {found and found[1] for found in map(spelling.QUANTITY.fullmatch, self._words)}
        measured = len(self._words) > _FEW or any("." in cell for cell in self._words)
        return None not in units and len(units) == 1 and (bool(numbers) or measured)

    def _first_of(self, cells: Collection[str]) -> str:
        return self._cells[int(self._spellings.codes[self.rows_of(cells)[0]])]

    def _not_numbers(self, other_mend: str) -> BadCells:
        mend = "Write a plain number, or list this in `missing_values` if it means missing"
        if dates.read_stamp(cell := self._first_of(self._words)):
            mend = "A date can be a feature, but not where the model needs a number"
        detail = f"{excerpt(cell)} is not a number. {mend}{other_mend}."
        return BadCells("not_a_number", detail, self._words)

    def _refuse_mixed_units(self, units: dict[str, str]) -> None:
        """An amount may go without its currency, but 5 among percentages is unclear."""
        usual = next(filter(None, units.values()), "")
        allowed = (usual,) if usual == "%" else (usual, "")
        if strays := {cell for cell, unit in units.items() if unit not in allowed}:
            stray = excerpt(self._first_of(strays))
            detail = f"{stray} is among amounts in {usual}. Write them all in one unit."
            raise BadCells("not_a_number", detail, strays)

    def _refuse_case_twins(self) -> None:
        usual: dict[str, str] = {}
        for place in np.argsort(-self._counts, kind="stable").tolist():
            label = canonical_label(cell := self._cells[place])
            folded = unicodedata.normalize("NFKC", label).casefold().rstrip(".") or label
            if (twin := usual.setdefault(folded, label)) != label:
                detail = (
                    f"{excerpt(label)} and {excerpt(twin)} differ only in case or form. Spell them "
                    "alike, or wrap the column in C() if they are different categories."
                )
                raise BadCells("ambiguous_label", detail, [cell])


def without_markers(values: Floats, conventions: Conventions) -> Floats:
    """With NaN for the numbers that `missing_values` lists."""
    if not conventions.missing_values:
        return values
    markers = [float(marker) for marker in conventions.missing_values if PLAIN.fullmatch(marker)]
    # A column of single precision holds -999.9 as another number.
    markers += [float(np.float32(marker)) for marker in markers if marker % 1 > 0]
    return np.where(np.isin(values, markers), np.nan, values)


def _emptied(cells: list[str], markers: Collection[str]) -> list[str]:
    return ["" if cell.lower() in markers else cell for cell in cells]


def _words_among(cells: set[str]) -> set[str]:
    """The cells that are no numbers. True and false are, unless among measurements."""
    words = set(filterfalse(spelling.INFINITE.fullmatch, filterfalse(spelling.is_number, cells)))
    booleans = {cell for cell in words if cell.lower() in BOOLEANS}
    return words - booleans if cells - words <= {"0", "1", "0.0", "1.0"} else words
