"""Cells that are read as they stand, but may have been meant as missing."""

from collections.abc import Mapping, Sequence

import numpy as np

from priorfit.core.arrays import Floats
from priorfit.tables.labels import Labels
from priorfit.tables.spelling import MARKERS, excerpt
from priorfit.tables.table import Table

_NINES = (99, 99.9, 99.99, 999, 999.9, 999.99, 9999, 9999.9, 99999, 999999, 9999999, 99999999)
SENTINELS = frozenset({*_NINES, *(-nines for nines in _NINES), -9, -888, -8888})
_MEND = "If it stands for a missing cell, list it in `missing_values`."
# Skewed data have long gaps at the top, and none below zero.
_FAR_ABOVE, _FAR_BELOW = 3, 1


def warn_of_sentinels(table: Table, name: str, values: Floats, seen: Sequence[float] = ()) -> None:
    """Warn if the column has a code such as -999 at either end, far from all its other values.

    `seen` is the range that the column had in earlier tables.
    """
    for end in sorted(SENTINELS.intersection((values.min(), values.max())) - set(seen)):
        others = np.append(values[values != end], seen)
        if not len(others):
            continue
        low, high = others.min(), others.max()
        if end - high > _FAR_ABOVE * (high - low) > 0 or (
            end < 0 and low - end > _FAR_BELOW * (high - low) * (low < 0)
        ):
            rows = np.count_nonzero(values == end)
            table.warn(
                "suspect_value",
                f"Column {excerpt(name)} holds {end:.8g} in {rows:,} of {len(values):,} rows, far "
                f"from its other values ({low:.6g} to {high:.6g}). {_MEND}",
            )


def warn_of_markers(table: Table, labels: Mapping[str, Labels]) -> None:
    """Warn of a label such as NA, if other columns of the table use it for a missing number."""
    suspects = [(n, x) for n, (levels, _) in labels.items() for x in levels if x.lower() in MARKERS]
    used = table.markers_in_use() if suspects else ()
    for name, label in suspects:
        if label in used:
            table.warn(
                "suspect_value",
                f"Column {excerpt(name)} has the label {excerpt(label)}, which other columns "
                f"use for a missing number. {_MEND}",
            )
