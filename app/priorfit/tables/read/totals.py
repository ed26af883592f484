"""Rows that sum other rows. Fitted, each would be one more, enormous, observation."""

import re
from contextlib import suppress

import numpy as np
from numpy.typing import ArrayLike

from priorfit.core.arrays import Indices, Mask
from priorfit.errors import MAX_FAULTS, InvalidInput
from priorfit.tables.columns import Column, Floats
from priorfit.tables.spelling import excerpt
from priorfit.tables.table import Table

_TOTAL = re.compile(
    r"\b((sub|grand)?tota(l|ls|le|les|li|lt|al|ux)|sum|suma|(zwischen|gesamt)?summe"
    r"|(ins)?gesamt(ergebnis)?|razem|итого|всего|合计|合計)\b",
    re.IGNORECASE,
)
CAPTION = re.compile(rf"{_TOTAL.pattern}|^\W*(all|overall)\b", re.IGNORECASE)
# Every caption holds one of these.
_STEMS = ("tota", "sum", "gesamt", "razem", "итого", "всего", "合计", "合計", "all")
_CAPTION_COLUMNS = 3
_PROBED_COLUMNS = 8
_SUMMED_COLUMNS = 50
_ENDS = np.arange(-3, 3)
_FEW_SUSPECTS = 10
_MOST_LEVELS = 4
_ROUNDING = 1e-3


class _Rest(Table):
    """Some rows of a table. Errors go on counting rows as the whole does."""

    def __init__(self, whole: Table, rows: Indices) -> None:
        names = {name: name for name in whole.names}
        super().__init__(len(rows), names, lambda name: whole.column(name).take(rows))
        self.warnings, self.positional = whole.warnings, whole.positional
        self._whole, self._kept = whole, rows

    def bad_cells(self, code: str, name: str, indices: ArrayLike, detail: str) -> InvalidInput:
        return self._whole.bad_cells(code, name, self._kept[np.asarray(indices, np.intp)], detail)


def without_totals(table: Table) -> Table:
    """The table less its totals and subtotals, with a warning. One that may be data is refused."""
    if table.rows < 3:
        return table
    labels = _columns(table, _CAPTION_COLUMNS)
    captions = {row: text for column in labels for row, text in _captions(column).items()}
    blanks = _blanks(table, labels)
    if not captions and not any(_may_be_sums(table, rows) for rows in blanks):
        return table
    columns = [values for _, values in table.number_columns(table.names[:_SUMMED_COLUMNS])]
    named = np.zeros(table.rows, bool)
    named[list(captions)] = True
    found = [_sums(columns, suspects, named) for suspects in [named, *(named | b for b in blanks)]]
    rows, terms = max(found, key=lambda sums: len(sums[0]))
    texts = [captions.get(row, "") for row in rows.tolist()]
    if terms.max(initial=0) < (2 if any(texts) else 3):
        return table
    if sum([(terms > 1).sum() > 1, terms.max() > 2, any(map(_TOTAL.search, texts))]) < 2:
        doubt = "this row may hold the totals of the others. Remove it, or rename it if it is data."
        raise table.bad_cells("totals_row", table.names[0], rows, doubt)
    places = [
        f"{table.place(row)}, {excerpt(text) if text else 'without a label'}"
        for row, text in zip(rows[:MAX_FAULTS].tolist(), texts, strict=False)
    ]
    more = f"; and {len(texts) - len(places):,} more" if len(texts) > len(places) else ""
    rest = _Rest(table, np.delete(np.arange(table.rows), rows))
    rest.warn("totals_row", f"Left out as the totals of other rows: {'; '.join(places)}{more}.")
    return rest


def _columns(table: Table, most: int) -> list[Column]:
    columns = []
    for name in table.names[:most]:
        with suppress(InvalidInput):  # A damaged column is an error only if the model uses it.
            columns.append(table.column(name))
    return columns


def _captions(column: Column) -> dict[int, str]:
    """Each row that has a total's caption, with it."""
    if not (found := {cell for cell in column.shortlist(_STEMS) if CAPTION.search(cell[:100])}):
        return {}
    cells, codes, _ = column.spellings()
    rows = np.flatnonzero(np.array([cell in found for cell in cells]).take(codes))
    return {row: cells[codes[row]] for row in rows.tolist()}


def _blanks(table: Table, labels: list[Column]) -> list[Mask]:
    """The gaps of each column that has some. Of numbers, only a first column can be labels."""
    blanks = [column.blanks() for column in labels]
    if labels and blanks[0] is None and (values := labels[0].plain()) is not None:
        # A pass down one column of X would read all of it.
        is_whole = table.positional and not np.count_nonzero(np.isnan(values[_ENDS]))
        blanks[0] = None if is_whole else np.isnan(values)
    return [rows for rows in blanks if rows is not None and rows.any()]


def _may_be_sums(table: Table, rows: Mask) -> bool:
    """Gaps are common. Away from the ends, they count if they hold half the columns' maxima."""
    if rows[_ENDS].any():
        return True
    columns = [x for c in _columns(table, _PROBED_COLUMNS) if (x := c.plain()) is not None]
    return 0 < len(columns) <= 2 * sum(rows[np.fmax(np.abs(x), 0).argmax()] for x in columns)


@np.errstate(over="ignore", invalid="ignore")
def _sums(columns: list[Floats], suspects: Mask, named: Mask) -> tuple[Indices, Floats]:
    """The suspects that sum the rows above them or below them, or else all the others.

    With them comes the number of terms that each of their cells is the sum of, or 0.
    """
    rows = np.flatnonzero(suspects)
    if not columns or not len(rows):
        return rows[:0], np.zeros(0)
    own = np.column_stack([np.nan_to_num(column[rows]) for column in columns])

    # For the stretch before each suspect and the one after the last: its sums, and their terms.
    stretch = np.cumsum(suspects)[~suspects]
    data = (np.nan_to_num(column[~suspects]) for column in columns)
    stretches = np.array(
        [[np.bincount(stretch, each, len(rows) + 1) for each in (x, x != 0)] for x in data]
    ).T

    def terms(among: Indices, summed: Floats) -> Floats:
        """Without a caption, most of a row's cells must be sums."""
        filled = own[among] != 0
        equal = filled & np.isclose(own[among], summed[:, 0], rtol=_ROUNDING, atol=0)
        enough = named[rows[among]] | (2 * equal.sum(axis=1) > filled.sum(axis=1))
        return np.where(equal & enough[:, None], summed[:, 1], 0)

    options = []
    for side in slice(None, -1), slice(1, None):
        left, counts = np.arange(len(rows)), np.zeros_like(own)
        for _ in range(_MOST_LEVELS):
            # Once subtotals are found, their stretches join for the totals of the next level.
            counts[left] = terms(left, np.add.reduceat(stretches, np.append(0, left + 1))[side])
            left = np.flatnonzero(~counts.any(axis=1))
        # Where most suspects sum nothing they are data, and the rest match by chance.
        options.append(counts * (2 * len(left) <= len(rows)))
    each = np.stack([own, own != 0], axis=1)
    counts = terms(np.arange(len(rows)), stretches.sum(axis=0) + each.sum(axis=0) - each)
    # Sorting can put a grand total anywhere, but among many suspects one would match by chance.
    in_place = np.isin(rows, [0, len(suspects) - 1]) | (len(rows) <= _FEW_SUSPECTS)
    options.append(counts * in_place[:, None])
    best = max(options, key=lambda counts: np.count_nonzero(counts.any(axis=1)))
    return rows[best.any(axis=1)], best
