"""exp, expm1 and log1p, to within three units in the last place.

A call to the C library's would stop a compiled loop from working on several rows at once.
On arrays these are NumPy's own.
"""

from math import factorial

import numpy as np

from priorfit.core.kernels.compiled import stand_in, strict_helper

# log 2, with a first part whose multiples are exact (Cody and Waite 1980).
_LOG_2, _LOG_2_REST = 0.6931471803691238, 1.9082149292705877e-10
# Adding this rounds a number, and leaves the whole number in the lowest bits.
_ROUNDER = 1.5 * 2.0**52
_ONE, _ROOT_HALF = np.array([1.0, 0.5**0.5]).view(np.int64).tolist()
_UNDERFLOW = -708.0
_EXP_SERIES = tuple(1 / factorial(power) for power in range(2, 14))
_ATANH_SERIES = tuple(1 / power for power in range(3, 27, 2))


@strict_helper
def _series(x: float, terms: tuple[float, ...]) -> float:
    """Twelve terms, in three chains that need not wait for each other (Estrin 1960)."""
    square = x * x
    low = terms[0] + x * terms[1] + square * (terms[2] + x * terms[3])
    middle = terms[4] + x * terms[5] + square * (terms[6] + x * terms[7])
    high = terms[8] + x * terms[9] + square * (terms[10] + x * terms[11])
    return low + square * square * (middle + square * square * high)


@strict_helper
def _split(number: float) -> tuple[float, float]:
    """A power of two and an excess, with exp(number) = power × (1 + excess). Up to 709."""
    underflows = number < _UNDERFLOW
    number = 0.0 if underflows else number
    shifted = number * (1 / np.log(2)) + _ROUNDER
    halvings = shifted - _ROUNDER
    rest = number - halvings * _LOG_2 - halvings * _LOG_2_REST
    power = np.int64((np.float64(shifted).view(np.int64) << 52) + _ONE).view(np.float64)
    return 0.0 if underflows else power, rest + rest * rest * _series(rest, _EXP_SERIES)


@stand_in(np.exp)
def exp(number: float) -> float:
    power, excess = _split(number)
    return power + power * excess


@stand_in(np.expm1)
def expm1(number: float) -> float:
    power, excess = _split(number)
    return power - 1 + power * excess


@stand_in(np.log1p)
def log1p(number: float) -> float:
    """For a finite number above −1: the log of the nearest power of two, and an atanh."""
    halvings = (np.float64(1 + number).view(np.int64) - _ROOT_HALF) >> 52
    power = np.int64((halvings << 52) + _ONE).view(np.float64)
    ratio = (number - (power - 1)) / (number + (power + 1))
    series = ratio + ratio**3 * _series(ratio * ratio, _ATANH_SERIES)
    return float(np.int32(halvings) * np.log(2) + 2 * series)
