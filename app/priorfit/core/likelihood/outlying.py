"""Rows far out in a column, which can hold a fit that is not convex in a mode of their own."""

from dataclasses import replace

import numpy as np
from scipy.linalg import lapack

from priorfit.core.arrays import TINY, Floats
from priorfit.core.likelihood.observations import Observations
from priorfit.core.likelihood.partitioned import TableRows
from priorfit.core.likelihood.rows import Rows
from priorfit.core.linalg.gram import DEPENDENT
from priorfit.core.linalg.matrix import Matrix
from priorfit.core.linalg.row_gram import RowGram

FAR_OUT = 3.5  # interquartile ranges from the middle: Tukey's outer fence
HARMLESS_SHARE = 0.15  # of the curvature in any direction, that outlying rows may give


def central(rows: Rows, now: bool = True) -> Rows | None:
    """Without them, if they could. Rows in parts may wait for their next pass to say."""
    if rows.family.convex or not isinstance(rows, TableRows) or not _without_far(rows.preview):
        return None
    margins = np.zeros((1, 1)) if rows.preview.wide else rows.ask("central", None, _margin, now=now)
    if margins is None or not lapack.dpotrf(margins)[1]:
        return None
    return rows.mapped(lambda piece: _without_far(piece) or piece)


def _without_far(rows: Observations) -> Observations | None:
    """If there are a few such."""
    dense, far = rows.matrix.dense, np.zeros(rows.length, dtype=bool)
    low, high = np.quantile(dense[:: 1 + len(dense) // 1000], [0.25, 0.75], axis=0)
    for at in np.flatnonzero(high > low):
        far |= np.abs(dense[:, at] - (low[at] + high[at]) / 2) > FAR_OUT * (high[at] - low[at])
    return replace(rows, weights=rows.weights * ~far) if 0 < far.mean() < 0.5 else None


def _margin(rows: Observations) -> Floats:
    """It is positive definite if they are harmless."""
    dense = replace(Matrix.of(rows.matrix.dense), center=rows.matrix.center)
    both = _without_far(rows) or rows, rows
    own, whole = (RowGram(dense, each.weights).stored().square() for each in both)
    rounding = np.diag(DEPENDENT * whole.diagonal() + TINY)
    return np.asarray(own - (1 - HARMLESS_SHARE) * whole + rounding)
