"""A few of a table's rows, from which a model learns the same columns as from all of them.

They are a sample, and a witness of each level, each end of a range and each value that places a
knot. The witnesses of two parts are among their digests' rows, so digests merge exactly.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from priorfit.core.arrays import NO_INDICES, Floats, Indices
from priorfit.core.likelihood.families import Family
from priorfit.core.likelihood.rows import sum_of
from priorfit.design.centring import Typical
from priorfit.design.syntax import Variable
from priorfit.design.terms.splines import telling
from priorfit.errors import MAX_FAULTS, InvalidInput
from priorfit.model.batch import Batch, Wanted, read_batch
from priorfit.model.spec import Target
from priorfit.partitions.sources import Part
from priorfit.tables.arrow_columns import joined_columns
from priorfit.tables.columns import NOT_FLAT, Column
from priorfit.tables.conventions import Conventions
from priorfit.tables.spelling import BadCells
from priorfit.tables.table import Table

SPELLINGS_SEEN = 100  # of a column of text, before it is known what the column holds


class Plan(NamedTuple):
    """How every part is read, as settled once for them all."""

    conventions: Conventions
    wanted: Wanted
    target: Target
    family: Family
    drop: bool
    columns: list[str]
    crossings: set[tuple[Variable, ...]]  # categories whose labels count together
    curves: set[Variable]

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


class Digest(NamedTuple):
    plan: Plan | None  # without one, it only shows what each column holds
    columns: dict[str, Column]
    origins: Indices  # for each row: its part, its place there, and 1 if it is of the sample
    tallies: Floats  # for each part: rows read, kept, dropped and counted, and the outcomes' sum
    typical: Typical | None
    warnings: list[dict[str, str]]

    @classmethod
    def of(cls, plan: Plan | None, quota: int, part: int, table: Table) -> "Digest":
        rows, typical = NO_INDICES if plan else np.arange(table.rows), None
        tally: list[Any] = [0, table.rows if plan and plan.drop else 0, 0, 0]
        if batch := plan and plan.read(table):
            inputs, weights = batch.inputs, batch.weights
            rows, typical = inputs.numbers, Typical.of(inputs, inputs.names, weights)
            counted = inputs.rows if batch.inputs.copies is None else batch.inputs.copies.sum()
            tally = [inputs.rows, batch.dropped, counted, weights @ batch.outcomes]
        sample = np.random.default_rng(part).choice(rows, min(quota, len(rows)), replace=False)
        rows = _kept(plan, table, batch, sample := np.append(rows[:1], sample))
        columns: dict[str, Column] = dict.fromkeys(table.names, NOT_FLAT)
        for name in plan.columns if plan else table.names:
            with suppress(InvalidInput, BadCells):  # A column is an error only if it is used.
                labelled = batch and name in map(table.spelled, batch.inputs.labels)
                columns[name] = joined_columns([table.column(name).take(rows)], bool(labelled))
        origins = np.column_stack([0 * rows + part, rows, np.isin(rows, sample)])
        tallies = np.array([[table.rows, *tally]])
        return cls(plan, columns, origins, tallies, typical, table.warnings)

    def plus(self, later: "Digest") -> "Digest":
        origins = np.vstack([self.origins, later.origins])
        filled = [each.columns for each in (self, later) if len(each.origins)] or [self.columns]
        columns = {n: joined_columns([each.get(n, NOT_FLAT) for each in filled]) for n in filled[0]}
        table = Table(len(origins), columns, lambda column: column)
        batch = self.plan and self.plan.read(table)
        rows = _kept(self.plan, table, batch, np.flatnonzero(origins[:, 2]))
        columns = {name: column.take(rows) for name, column in columns.items()}
        typical = sum_of(lambda old, new: new.after(old, 1), [self.typical, later.typical])
        tallies, warnings = np.vstack([self.tallies, later.tallies]), self.warnings + later.warnings
        return Digest(self.plan, columns, origins[rows], tallies, typical, warnings[:MAX_FAULTS])


class DigestTable(Table):
    """Its rows keep the numbers that they had."""

    def __init__(self, digest: Digest, parts: list[Part]) -> None:
        super().__init__(len(digest.origins), digest.columns, lambda column: column)
        self._parts, (self._owners, self._rows, _) = parts, digest.origins.T
        starts = np.append(0, digest.tallies[:, 0].cumsum())
        self.steps = np.diff(starts[self._owners] + self._rows)

    def number(self, index: int) -> int:
        return int(self._parts[self._owners[index]].rows_before + self._rows[index]) + 1

    def place(self, index: int) -> str:
        return f"{super().place(index)} of {self._parts[self._owners[index]].name}"


def _kept(plan: Plan | None, table: Table, batch: Batch | None, sample: Any) -> Indices:
    witnesses = _of_terms(plan, batch) if plan and batch else () if plan else _of_text(table)
    return np.unique(np.concatenate([sample, *witnesses])).astype(np.intp)


def _of_terms(plan: Plan, batch: Batch) -> Iterator[Indices]:
    inputs, numbers = batch.inputs, batch.inputs.numbers
    extras = ((values, values.min(), values.max()) for values in inputs.extras.values())
    found = np.empty(inputs.rows, bool)  # `argmin` would copy a frame's read-only columns
    for values, *ends in *zip(inputs.features.T, *inputs.scanned[:2], strict=True), *extras:
        yield numbers[[np.equal(values, end, out=found).argmax() for end in ends]]
    for variable in plan.curves:
        distinct, firsts = np.unique(inputs.values(variable), return_index=True)
        yield numbers[firsts[telling(distinct)]]
    for categories in plan.crossings | {(Variable(name),) for name in inputs.labels}:
        places = inputs.cells(categories)[1]
        firsts = np.full(int(places.max()) + 1, numbers[-1])
        np.minimum.at(firsts, places, numbers)
        yield firsts[np.bincount(places) > 0]


def _of_text(table: Table) -> Iterator[Indices]:
    for name in table.names:
        with suppress(InvalidInput, BadCells):
            if (column := table.column(name)).plain() is None:
                yield np.unique(column.spellings().codes, return_index=True)[1][:SPELLINGS_SEEN]
