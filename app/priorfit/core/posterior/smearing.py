"""The mean of exp(noise), which turns a median of a logged target into a mean.

It is the log-normal law's until the residuals clearly refute that, and then follows their own mean
of exp(residual): Duan's smearing estimate (1983).
"""

from typing import NamedTuple, Self

import numpy as np

from priorfit.core.arrays import Floats
from priorfit.core.likelihood.links import LOG
from priorfit.core.likelihood.observations import Observations

CLEAR = 2.5  # standard deviations of the gap, were the noise log-normal
LEAST_GAP = 1e-4  # A smaller one is of no account, and may be rounding.


def residual_moments(theta: Floats, rows: Observations) -> Floats:
    residuals = rows.target - rows.predictor(theta)
    ratios = LOG.mean(residuals)
    lines = np.ones(rows.length), residuals, residuals**2, ratios, ratios**2
    return np.array([rows.copies @ line for line in lines])


class Smearing(NamedTuple):
    """How exp(noise) departs from a log-normal law."""

    shift: float = 0.0  # of the log of its mean
    doubt: float = 0.0  # the variance of that log, beyond the log-normal's
    spread: float = 0.0  # added to log(1 + its squared coefficient of variation)

    @classmethod
    def of(cls, moments: Floats, heeded: bool) -> Self:
        """A gap that is not followed still counts as doubt."""
        count, (mean, square, ratio, ratio_square) = moments[0], moments[1:] / moments[0]
        variance, spread = square - mean**2, np.log(ratio_square / ratio**2)
        gap = float(np.log(ratio) - mean - variance / 2)
        chance = (LOG.mean(variance) - 1 - variance - variance**2 / 2) / count
        if not (heeded and gap**2 > CLEAR**2 * chance + LEAST_GAP**2):
            return cls(doubt=gap**2)
        doubt = (np.expm1(spread) - variance - variance**2 / 2) / count
        return cls(gap, float(doubt), float(spread - variance))


LOG_NORMAL = Smearing()
