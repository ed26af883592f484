"""The rows that a model holds, so that an update need not trust its summary's quadratic."""

from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
from scipy import sparse

from priorfit.core.arrays import Floats, Indices
from priorfit.core.likelihood.observations import Observations
from priorfit.core.likelihood.partitioned import TableRows
from priorfit.core.linalg.basis import Basis
from priorfit.core.linalg.gram import Runs
from priorfit.core.linalg.matrix import Matrix

# A row with more cells than this counts as several, which bounds the size of a wide model.
CELLS_A_ROW = 250


@dataclass(frozen=True)
class HeldRows:
    """A sample of the older rows, and then the latest ones in order of arrival.

    The sample is by priority (Duffield, Lund and Thorup 2007): a row's fade over a uniform draw.
    So it is uniform until rows are forgotten, and then it follows those that still count.
    """

    rows: Observations  # centred, at the weights that they came with
    fades: Floats  # what forgetting has left of each
    priorities: Floats  # of the sample
    seen: int  # all the rows so far, which also seeds the draws

    @property
    def is_complete(self) -> bool:
        return self.seen == len(self.fades)

    def latest(self) -> Observations:
        return self._weighed(slice(len(self.priorities), None), 0.0)

    def sample(self) -> Observations | None:
        """Weighed to stand for all the older rows."""
        count = len(self.priorities)
        return self._weighed(slice(count), self.priorities.min()) if count else None

    def _weighed(self, part: slice, least_fade: float) -> Observations:
        rows = self.rows.take(part)
        return replace(rows, weights=rows.weights * np.maximum(self.fades[part], least_fade))

    def faded(self, weight: float) -> "HeldRows":
        return replace(self, fades=weight * self.fades, priorities=weight * self.priorities)

    def carried(self, change: sparse.csr_array, shift: Basis, runs: Runs) -> "HeldRows":
        """As `Summary.carried`. The `change` may only move coded columns about."""
        old, size = self.rows.matrix, change.shape[1]
        codes = np.append(change.indices[change.indptr[:-1]], size).astype(np.int32)[old.codes]
        mixing = change[: old.coded, 1 : old.coded]
        dense = np.column_stack([np.ones(old.rows), old.dense]) @ mixing
        matrix = _shifted(Matrix(dense, None, codes, old.values, size, runs), shift)
        return replace(self, rows=replace(self.rows, matrix=matrix))


def hold(
    batch: TableRows, most: int, before: HeldRows | None = None, missed: int = 0
) -> HeldRows | None:
    """What to hold after a batch. Without rows from `before`, some may have been `missed`."""
    room = most * CELLS_A_ROW // max(batch.preview.matrix.width, CELLS_A_ROW)
    if batch.is_linear or not room:
        return None
    arrivals = batch.length
    seen, none = (before.seen if before else missed) + arrivals, np.empty(0)
    fades, priorities = (before.fades, before.priorities) if before else (none, none)
    if len(fades) + arrivals <= room:
        rows = joined([*([before.rows] if before else []), *batch.pieces_at(np.arange(arrivals))])
        return HeldRows(rows, np.append(fades, np.ones(arrivals)), priorities, seen)
    # Rows are numbered through the held ones and on through the batch.
    random, sampled, end = np.random.default_rng(seen), room // 2, len(fades) + arrivals
    first_latest = end - (room - sampled)
    aged = fades[len(priorities) : first_latest]
    places, draws = _smallest_draws(random, max(first_latest - len(fades), 0), sampled)
    priorities = np.concatenate([priorities, aged / (1 - random.random(len(aged))), 1 / draws])
    older = np.append(np.arange(min(first_latest, len(fades))), len(fades) + places)
    best = np.sort(np.argsort(-priorities, kind="stable")[:sampled])
    kept = np.append(older[best], np.arange(first_latest, end))
    old, new = kept[kept < len(fades)], kept[kept >= len(fades)] - len(fades)
    fades = np.append(fades[old], np.ones(len(new)))
    rows = joined([*([before.rows.take(old)] if before else []), *batch.pieces_at(new)])
    return HeldRows(rows, fades, priorities[best], seen)


def _smallest_draws(random: np.random.Generator, among: int, most: int) -> tuple[Indices, Floats]:
    """The places and values of the smallest of many uniform draws, by their spacings."""
    count = min(among, most)
    sums = random.exponential(size=count).cumsum()
    total = sums.max(initial=0) + random.gamma(among - count + 1)
    return random.choice(among, count, replace=False), sums / total


def joined(parts: list[Observations]) -> Observations:
    """A centred copy of some rows, one after another."""
    matrices = [_padded(part.matrix, len(parts[-1].matrix.codes)) for part in parts]
    dense = np.vstack([each.dense - each.origin for each in matrices])
    codes = np.hstack([each.codes for each in matrices])
    matrix = replace(matrices[-1], dense=dense, center=None, codes=codes)
    if any(each.values is not None for each in matrices):
        matrix.values = np.hstack([each.cells for each in matrices])
    lines = list(map(lines_of, parts))
    stacked: dict[str, Any] = {name: np.hstack([each[name] for each in lines]) for name in lines[0]}
    return replace(parts[-1], matrix=matrix, **stacked)


def _padded(matrix: Matrix, lines: int) -> Matrix:
    """A term may have gained lines. The empty ones go first, as the tail's must be last."""
    if not (missing := lines - len(matrix.codes)):
        return matrix
    codes = np.pad(matrix.codes, ((missing, 0), (0, 0)), constant_values=matrix.size)
    return replace(matrix, codes=codes, values=np.pad(matrix.cells, ((missing, 0), (0, 0))))


def lines_of(rows: Observations) -> dict[str, Floats]:
    """The fields that have a number for each row."""
    found = {field.name: getattr(rows, field.name) for field in fields(rows)}
    return {name: line for name, line in found.items() if isinstance(line, np.ndarray)}


def _shifted(matrix: Matrix, shift: Basis) -> Matrix:
    """Z B. A shift changes the cells that a row has, and gives it no others."""
    dense = matrix.dense + shift.lift[1 : matrix.coded]
    if not len(shift.coupled):
        return replace(matrix, dense=dense)
    lower_powers = sparse.csr_array(shift.block.T) @ matrix.columns(shift.coupled)
    is_dense = shift.coupled < matrix.coded
    dense[:, shift.coupled[is_dense] - 1] += lower_powers[is_dense].T
    if is_dense.all():
        return replace(matrix, dense=dense)
    place_of = np.full(matrix.size + 1, -1)
    place_of[shift.coupled] = np.arange(len(shift.coupled))
    added = np.pad(lower_powers, ((0, 1), (0, 0)))[place_of[matrix.codes], np.arange(matrix.rows)]
    values = matrix.cells + np.append(shift.lift, 0)[matrix.codes] + added
    return replace(matrix, dense=dense, values=values)
