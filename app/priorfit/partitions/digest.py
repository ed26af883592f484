"""The first pass over a table's parts: how each column is written, and a sketch of its values.

A few cells show what a column holds. Each column's are its own, in an order that only their
content decides and without their rows' numbers, so that no row can be put together from them.
"""

from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from typing import Any, NamedTuple
from zlib import crc32

import numpy as np
from numpy.typing import ArrayLike

from priorfit.core.arrays import NO_INDICES, Floats, Indices
from priorfit.core.likelihood.families import Family
from priorfit.core.likelihood.rows import sum_of
from priorfit.errors import MAX_FAULTS, InvalidInput
from priorfit.model.batch import Batch, Wanted, read_batch
from priorfit.model.spec import Target
from priorfit.partitions.sketch import Needs, Sketch
from priorfit.partitions.sources import Parts
from priorfit.tables.arrow_columns import joined_columns
from priorfit.tables.columns import NOT_FLAT, Column
from priorfit.tables.conventions import Conventions
from priorfit.tables.labels import Codes, Labels
from priorfit.tables.names import names_a_counter, names_an_id
from priorfit.tables.spelling import BadCells
from priorfit.tables.table import Table

SPELLINGS_SEEN = 100  # of a column of text or flags, before it is known what the column holds
NUMBERS_SEEN, NUMBERS_PROBED = 24, 250  # enough to tell measurements from codes


class Plan(NamedTuple):
    """How every part is read, as settled once for them all."""

    conventions: Conventions
    wanted: Wanted
    target: Target
    family: Family
    drop: bool
    columns: list[str]
    needs: Needs

    def checked(self) -> "Plan":
        return self._replace(wanted=replace(self.wanted, checked=True))

    def read(self, table: Table) -> Batch | None:
        table.read_as(self.conventions)
        try:
            return read_batch(table, self.wanted, self.target, self.family, self.drop)
        except InvalidInput as error:
            if error.code == "no_rows":
                return None
            raise


class Shown(NamedTuple):
    """Some cells of a column: a sample, and others that each show a spelling."""

    column: Column
    origins: Indices  # for each: its part, its place among that part's, and 1 if it is sampled

    def plus(self, later: "Shown") -> "Shown":
        if not (len(self.origins) and len(later.origins)):
            return later if len(later.origins) else self
        column = joined_columns([self.column, later.column])
        kept = (origins := np.vstack([self.origins, later.origins]))[:, 2] > 0
        with suppress(BadCells):
            kept[NO_INDICES if kept.all() else _one_of_each(column.spellings().codes)] = True
        return Shown(column.take(np.flatnonzero(kept)), origins[kept])


class Survey(NamedTuple):
    """What the first pass asks of each part."""

    plan: Plan | None  # without one, it only shows what each column holds
    quota: int | None  # the size of its sample. Without one, it shows the whole table, row by row

    def digest(self, part: int, table: Table) -> "Digest":
        (batch, sample), sketch = self._sample(part, table), None
        tally: list[Any] = [0, table.rows if self.plan and self.plan.drop else 0, 0, 0]
        if self.plan and batch:
            inputs, sketch = batch.inputs, Sketch.of(batch, self.plan.needs, sample)
            counted = inputs.rows if inputs.copies is None else inputs.copies.sum()
            tally = [inputs.rows, batch.dropped, counted, batch.weights @ batch.outcomes]
        shown = dict.fromkeys(table.names, Shown(NOT_FLAT, np.empty((0, 3), int)))
        for name in self.plan.columns if self.plan else table.names:
            with suppress(InvalidInput, BadCells):  # A column is an error only if it is used.
                rows, sampled = self._rows(table, name, batch, sample)
                spelt = not self.quota or name in _labels(table, batch)
                marks = part, np.arange(len(rows)), rows is sampled or np.isin(rows, sampled)
                column = joined_columns([table.column(name).take(rows)], spelt)
                shown[name] = Shown(column, np.column_stack(np.broadcast_arrays(*marks)))
        return Digest(self, shown, sketch, np.array([[table.rows, *tally]]), table.warnings)

    def rows_shown(self, name: str, part: int, _: int, table: Table) -> Indices:
        return self._rows(table, name, *self._sample(part, table))[0]

    def _sample(self, part: int, table: Table) -> tuple[Batch | None, Indices]:
        batch = self.plan and self.plan.read(table)
        among = batch.inputs.rows if batch else 0 if self.plan else table.rows
        if self.quota is None:
            return batch, np.arange(among)
        return batch, np.random.default_rng(part).choice(among, min(self.quota, among), False)

    def _rows(
        self, table: Table, name: str, batch: Batch | None, places: Indices
    ) -> tuple[Indices, Indices]:
        """Those whose cells a column shows, and the sample among them."""
        column, labels = table.column(name), _labels(table, batch).get(name)
        kept = batch.inputs.kept if batch else None
        sample, witnesses = places if kept is None else kept[places], NO_INDICES
        if self.quota is None or not len(sample):
            return sample, sample
        values = None if labels or column.may_be_codes() or names_an_id(name) else column.plain()
        if values is not None and names_a_counter(name):
            return (ends := np.array([values.argmin(), values.argmax()])), ends
        if values is not None:
            firsts = np.unique(values[sample[:NUMBERS_PROBED]], return_index=True)[1]
            sample = sample[firsts[:: 1 + len(firsts) // NUMBERS_SEEN]]
            # Two values may be all but a few, which matter if they are the target's.
            if len(firsts) > 2 or (batch and name != table.spelled(batch.target.response.column)):
                return sample, sample
        with suppress(BadCells):
            if labels and len(np.unique(labels.codes[places])) < len(labels.levels):
                witnesses = _one_of_each(labels.codes)
                witnesses = witnesses if kept is None else kept[witnesses]
            elif values is not None or not (batch or column.plain() is not None):
                witnesses = _one_of_each(column.spellings().codes)[:SPELLINGS_SEEN]
            cells, codes, _ = column.take(rows := np.union1d(sample, witnesses)).spellings()
            return rows[np.array([crc32(cell.encode()) for cell in cells])[codes].argsort()], sample
        return sample, sample


class Digest(NamedTuple):
    survey: Survey
    shown: dict[str, Shown]
    sketch: Sketch | None
    tallies: Floats  # for each part: rows read, kept, dropped and counted, and the outcomes' sum
    warnings: list[dict[str, str]]

    def plus(self, later: "Digest") -> "Digest":
        names = (self if self.tallies[:, 0].any() else later).shown
        shown = {n: sum_of(Shown.plus, [self.shown.get(n), later.shown.get(n)]) for n in names}
        sketch = sum_of(Sketch.plus, [self.sketch, later.sketch])
        warnings = (self.warnings + later.warnings)[:MAX_FAULTS]
        return Digest(
            self.survey, shown, sketch, np.vstack([self.tallies, later.tallies]), warnings
        )


class DigestTable(Table):
    """Its columns differ in length. An error asks a cell's part for its row."""

    def __init__(self, digest: Digest, source: Parts) -> None:
        lengths, columns = digest.tallies[:, 0], {n: own.column for n, own in digest.shown.items()}
        super().__init__(int(lengths.sum()), columns, lambda column: column)
        self._digest, self._source, self.warnings = digest, source, list(digest.warnings)
        if digest.survey.quota:  # A counter shows each part's first and last.
            self.steps = np.ravel([(length - 1, 1) for length in lengths if length])[:-1]

    def bad_cells(self, code: str, name: str, indices: ArrayLike, detail: str) -> InvalidInput:
        @cache
        def rows_of(at: int) -> Indices:
            alone = self._source._replace(parts=[part := self._source.parts[at]])
            work = partial(self._digest.survey.rows_shown, self.spelled(name), at)
            return np.asarray(part.rows_before + alone.total(work, np.append))

        self._faulty, self._rows_of = self.spelled(name), rows_of
        return super().bad_cells(code, name, indices, detail)

    def number(self, index: int) -> int:
        part, place, _ = self._digest.shown[self._faulty].origins[index].tolist()
        return int(self._rows_of(part)[place]) + 1

    def place(self, index: int) -> str:
        part = self._source.parts[self._digest.shown[self._faulty].origins[index, 0]]
        return f"{super().place(index)} of {part.name}"


def _labels(table: Table, batch: Batch | None) -> dict[str, Labels]:
    return {table.spelled(name): own for name, own in batch.inputs.labels.items()} if batch else {}


def _one_of_each(codes: Codes) -> Indices:
    places = np.empty(int(codes.max()) + 1, np.intp)
    places[codes] = np.arange(len(codes))
    return places
