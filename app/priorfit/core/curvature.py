"""Ways to spend less on the curvature, which costs far more than the slope on a large table."""

from dataclasses import replace

import numpy as np
from scipy.linalg import blas

from priorfit.core.arrays import Floats, Mask
from priorfit.core.convex import Minimum
from priorfit.core.gram import StoredGram
from priorfit.core.matrix import Matrix
from priorfit.core.quadratic import Quadratic

# Multiplications in a curvature matrix, from which it pays to reuse one.
COSTLY_CURVATURE = 2e7
# A coefficient on its corner is in play once its force is this share of what would move it.
WITHIN_REACH = 0.8


def has_costly_curvature(matrix: Matrix) -> bool:
    """Whether a pass that forms the curvature costs far more than one for the slope alone."""
    products = matrix.width**2 + 20 * len(matrix.codes) ** 2
    return products > 150 and matrix.rows * products > COSTLY_CURVATURE


def secant_update(here: Quadratic, there: Quadratic) -> Quadratic:
    """BFGS: make the curvature that was carried there agree with the change of slope."""
    gram, step, change = there.gram.stored(), there.point - here.point, here.slope - there.slope
    predicted = gram.times(step)
    seen, expected = step @ change, step @ predicted
    if len(gram.tail) or not 0.1 * expected < seen < 10 * expected:
        return there
    pair = np.array([change, predicted])
    panel = blas.dgemm(1, pair.T / [seen, -expected], pair, 1, gram.panel.T).T
    return replace(there, gram=StoredGram(panel, gram.tail))


def in_play(minimum: Minimum, margins: Floats | None = None) -> Mask:
    """The coefficients that a lasso does not hold at `loc` with force to spare."""
    bowl, penalty = minimum.bowl, minimum.penalty
    force, weights = np.abs(bowl.basis.pull(bowl.at(minimum.point)[1])), penalty.lasso / 2
    limits = WITHIN_REACH * weights if margins is None else weights - margins
    playing: Mask = (minimum.point != penalty.loc) | ((force >= limits) & penalty.movable)
    playing[0] = True
    return playing


def suffices(crossed: Mask, minimum: Minimum, step: Floats, extents: Floats) -> bool:
    """Whether a step that saw only the curvature among `crossed` leaves all others at rest.

    What it does to their forces is bounded by the Cauchy–Schwarz inequality.
    """
    gram, move = minimum.bowl.quadratic.gram, minimum.bowl.basis.apply(step)
    margins = extents * np.sqrt(abs(move @ gram.times(move)) * gram.first[0])
    return not ((in_play(minimum, margins) | (step != 0)) & ~crossed).any()
