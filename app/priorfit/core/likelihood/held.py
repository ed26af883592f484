"""The rows that a model holds, so that an update need not trust its summary's quadratic."""

from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
from scipy import sparse
from scipy.linalg import lapack

from priorfit.core.arrays import ROOT_TINY, Floats, Indices
from priorfit.core.likelihood.families.base import Family
from priorfit.core.likelihood.observations import Observations
from priorfit.core.likelihood.partitioned import TableRows
from priorfit.core.likelihood.rows import Summary
from priorfit.core.linalg.basis import Basis
from priorfit.core.linalg.gram import Runs, StoredGram
from priorfit.core.linalg.matrix import Matrix
from priorfit.core.linalg.quadratic import Quadratic
from priorfit.core.linalg.row_gram import RowGram

# A row with more cells than this counts as several, which bounds the size of a wide model.
CELLS_A_ROW = 250
# One sampled row can outweigh a thin level, so a column needs this many to be corrected.
FEWEST_IN_A_COLUMN = 15
ROWS_A_CORRECTED_COLUMN = 4
# The least share of its curvature that a correction may leave to any direction.
LEAST_CURVATURE = 0.05
LEAST_SEEN, FADED = 0.7, 1e-6
# A sample with no events cannot tell the slopes' scale from a move of the intercept. This share of
# all the rows' squared residuals is a ridge that then leaves the scale alone.
RESCALING_RIDGE = 1e-3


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

    def carried(
        self, change: sparse.csr_array, shift: Basis, runs: Runs, new_lines: Indices
    ) -> "HeldRows":
        """As `Summary.carried`. The `change` may only move coded columns about.

        An empty line goes in before each of the old lines that `new_lines` names.
        """
        old, size = self.rows.matrix, change.shape[1]
        codes = np.append(change.indices[change.indptr[:-1]], size).astype(np.int32)[old.codes]
        codes = np.insert(codes, new_lines, size, axis=0)
        values = None if old.values is None else np.insert(old.values, new_lines, 0, axis=0)
        mixing = change[: old.coded, 1 : old.coded]
        dense = np.column_stack([np.ones(old.rows), old.dense]) @ mixing
        matrix = _shifted(Matrix(dense, None, codes, values, size, runs), shift)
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
    matrices = [part.matrix for part in parts]
    dense = np.vstack([each.dense - each.origin for each in matrices])
    codes = np.hstack([each.codes for each in matrices])
    matrix = replace(matrices[-1], dense=dense, center=None, codes=codes)
    if any(each.values is not None for each in matrices):
        matrix.values = np.hstack([each.cells for each in matrices])
    lines = list(map(lines_of, parts))
    stacked: dict[str, Any] = {name: np.hstack([each[name] for each in lines]) for name in lines[0]}
    return replace(parts[-1], matrix=matrix, **stacked)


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


def can_speak_for(sample: Observations, older: Summary, whole: Summary) -> bool:
    """Whether the sample is large enough, and the older rows have not faded into rounding."""
    left = older.moments().first[0] > FADED * whole.moments().first[0]
    return bool(left and sample.count >= FEWEST_IN_A_COLUMN)


def reexpanded(older: Summary, sample: Observations, like: Summary, theta: Floats) -> Summary:
    """The older rows about θ, with the family and the null model of another summary.

    The quadratic is a control variate (Quiroz et al. 2019): the sample only has to say how far the
    true deviance departs from it. The result is again a convex quadratic, which the plain sum need
    not be.
    """
    weight = older.moments().first[0] / sample.weights.sum()
    before = replace(sample, weights=weight * sample.weights).under(older.family)
    family, level = like.family, like.null_quadratic.point
    scores = before.under(family).scores_on_grid(theta)
    return replace(
        older,
        family=family,
        quadratic=_moved(older.quadratic, before, family, theta),
        null_quadratic=_moved(older.null_quadratic, before.intercept_only(), family, level),
        shape_scores=older.shape_scores + scores - before.scores_on_grid(older.quadratic.point),
    )


def _moved(old: Quadratic, sample: Observations, family: Family, theta: Floats) -> Quadratic:
    weights, step, matrix = sample.weights, theta - old.point, sample.matrix
    eta, moves = sample.predictor(old.point), matrix.times(step)
    then, now = _derivatives(sample, eta), _derivatives(sample.under(family), eta + moves)
    deviances, slopes, informations, squares = then
    new_deviances, new_slopes, new_informations, new_squares = now
    growth = float(weights @ new_informations / (weights @ informations))
    # Regressed on the rows, the slopes' departures become a move that the whole Gram matrix turns
    # into a slope, so thin levels get their part. A new shape also rescales the old slopes.
    thick, roots = _thick_columns(sample), np.sqrt(weights * informations)
    regressors = np.vstack([matrix.columns(thick), slopes / informations]) * roots
    departures = (new_slopes - slopes) / informations + growth * moves
    ridge = np.append(np.zeros(len(thick)), np.sqrt(RESCALING_RIDGE * max(old.pearson, 0)))
    unseen = np.pad(_unseen(old.gram.stored().block(thick), regressors[:-1]), ((0, 0), (0, 1)))
    wanted = np.pad(roots * departures, (0, len(ridge)))
    fitted = np.linalg.lstsq(np.vstack([regressors.T, unseen, ridge]), wanted)[0]
    correction, rescaling = np.zeros(len(step)), 1 + fitted[-1]
    correction[thick] = fitted[:-1]
    gram = old.gram.stored().scaled(growth)
    slope = rescaling * old.slope + old.gram.times(correction) - gram.times(step)
    sampled = deviances - moves * (2 * rescaling * slopes - growth * informations * moves)
    value = old.value - step @ (2 * rescaling * old.slope - gram.times(step))
    value += weights @ (new_deviances - sampled)
    if not len(gram.tail) and len(thick) > 1:
        in_thick = np.isin(matrix.codes, [*thick, matrix.size]).all(axis=0)
        changes = in_thick * weights * (new_informations - growth * informations)
        gram = _while_convex(gram, RowGram(matrix, changes).stored())
    pearson = old.pearson * float(weights @ new_squares / (weights @ squares + ROOT_TINY))
    return Quadratic(theta, max(value, 0.0), slope, gram, pearson)


def _unseen(whole: Floats, sampled: Floats) -> Floats:
    """Rows to add to a sample, so that it has a share of the whole Gram matrix in every direction.

    One that it barely sees, as a rare flag or a curve's far end, would get a wild correction.
    """
    units = np.sqrt(np.abs(whole.diagonal())) + ROOT_TINY
    lacks, axes = np.linalg.eigh(
        (LEAST_SEEN * whole - sampled @ sampled.T) / units / units[:, None]
    )
    return np.asarray(np.sqrt(lacks.clip(0))[:, None] * axes.T * units)


def _derivatives(rows: Observations, eta: Floats) -> tuple[Floats, Floats, Floats, Floats]:
    """The deviance, the slope, the curvature that a summary keeps, and Pearson's square."""
    deviances, slopes, _, information = rows.derivatives(eta)
    kept = rows.family.kept_share * information + np.full(len(eta), ROOT_TINY)
    return deviances, slopes, kept, slopes**2 / (information + ROOT_TINY)


def _thick_columns(sample: Observations) -> Indices:
    """Those that the sample can speak for: at least the intercept."""
    matrix = sample.matrix
    counts = np.bincount(matrix.codes.ravel(), minlength=matrix.size + 1)[:-1]
    counts[: matrix.coded] = FEWEST_IN_A_COLUMN
    thick = np.flatnonzero(counts >= FEWEST_IN_A_COLUMN)
    return thick if len(thick) * ROWS_A_CORRECTED_COLUMN <= matrix.rows else thick[:1]


def _while_convex(gram: StoredGram, change: StoredGram) -> StoredGram:
    margin = gram.stiffened().scaled(1 - LEAST_CURVATURE).plus(change).square()
    failed = lapack.dpotrf(margin + ROOT_TINY * np.eye(len(margin)))[1]
    return gram if failed else gram.plus(change)
