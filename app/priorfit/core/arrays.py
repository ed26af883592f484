"""Names for the array types, and small operations on them that NumPy lacks."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Indices = NDArray[np.intp]
Mask = NDArray[np.bool_]

NO_INDICES: Indices = np.empty(0, dtype=np.intp)
# They keep zero out of a denominator or a logarithm. The second can be squared.
TINY, ROOT_TINY = 1e-300, 1e-150


def scrambled(keys: NDArray[Any]) -> Floats:
    """A draw from 0 to 1 that each 64-bit key fixes, by SplitMix64's mixing function."""
    bits = keys.view(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB):
        bits = (bits ^ bits >> shift) * np.uint64(factor)
    return np.asarray((bits >> 11) / 2**53)


def in_proportion(shares: Floats, count: int) -> Indices:
    """A systematic sample: so many places among the shares, evenly spaced."""
    return np.asarray(shares.cumsum().searchsorted((np.arange(count) + 0.5) * shares.sum() / count))


def enlarged(table: Floats, rows: int, columns: int) -> Floats:
    """A larger table that starts with this one. The rest is not set."""
    larger = np.empty((rows, columns))
    larger[: table.shape[0], : table.shape[1]] = table
    return larger


def places_among(chosen: Indices, size: int) -> Indices:
    """For each number below `size`, where it stands among the chosen, or −1."""
    places = np.full(size, -1)
    places[chosen] = np.arange(len(chosen))
    return places
