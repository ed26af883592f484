"""Names for the array types."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Indices = NDArray[np.intp]
Mask = NDArray[np.bool_]

NO_INDICES: Indices = np.empty(0, dtype=np.intp)


def enlarged(table: Floats, rows: int, columns: int) -> Floats:
    """A larger table that starts with this one. The rest is not set."""
    larger = np.empty((rows, columns))
    larger[: table.shape[0], : table.shape[1]] = table
    return larger
