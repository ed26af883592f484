"""A layout together with where its rows lie: what turns a table into a centred matrix."""

from dataclasses import dataclass, replace

import numpy as np

from priorfit.core.arrays import Floats
from priorfit.core.basis import Basis
from priorfit.core.coordinates import Structure
from priorfit.core.lazy import cached_property
from priorfit.core.matrix import Matrix
from priorfit.core.passes import scan
from priorfit.errors import TooLarge
from priorfit.limits import Limits
from priorfit.tables.design.inputs import Inputs
from priorfit.tables.design.layout import Layout, Unseen
from priorfit.tables.table import too_many_cells

# Squares of columns within this range, and products with priors' strengths, stay finite.
LARGEST, SMALLEST = 1e120, 1e-120


@dataclass(frozen=True)
class Design:
    layout: Layout
    origins: Floats  # of the shifted variables
    center: Floats  # of the dense columns
    lowest: Floats  # of the features
    highest: Floats

    @cached_property
    def _centring(self) -> Floats | None:
        return self.center if self.center.any() else None

    def matrix(self, inputs: Inputs, precise: bool = False) -> tuple[Matrix, list[Unseen]]:
        origins = self.origins.astype(np.longdouble) if precise else self.origins
        matrix, unseen = self.layout.matrix(inputs, origins)
        matrix.center = self.center.astype(np.longdouble) if precise else self._centring
        return matrix, unseen

    def to_user(self, dtype: np.dtype) -> Basis:
        return self.layout.shift(self.origins.astype(dtype), self.center.astype(dtype))


def place_rows(
    layout: Layout, inputs: Inputs, limits: Limits, earlier: tuple[Design, float] | None = None
) -> tuple[Design, Matrix, Structure]:
    """Centre a design on these rows, and on an `earlier` design's given number of rows."""
    _check_size(layout, inputs, limits)
    before, share = (earlier[0], earlier[1] / (earlier[1] + inputs.rows)) if earlier else (None, 0)
    origins = np.array([_mean(inputs.values(variable)) for variable in layout.shifted])
    origins = origins + share * (before.origins - origins) if before else origins
    matrix, _ = layout.matrix(inputs, origins)
    lowest, highest, total, squares = _survey(layout, inputs, matrix)
    center = matrix.dense[0] + total / inputs.rows
    center[layout.tangled[layout.tangled <= layout.dense] - 1] = 0
    if before:
        center += share * (before.center - center)
    elif (np.abs(center) <= 0.05 * (highest - lowest)).all():
        center[:] = 0  # near enough already, and that saves a pass
    extents = np.ones(layout.size)
    extents[1 : 1 + layout.dense] = np.maximum(highest - center, center - lowest)
    for at, (_, values) in enumerate(matrix.coded, len(layout.parts) - len(matrix.coded)):
        if values is not None:
            extents[layout.starts[at] : layout.starts[at + 1]] = np.abs(values).max()
    if (extreme := ~(extents < LARGEST) | ((extents > 0) & (extents < SMALLEST))).any():
        detail = "its values are too large or too small to square. Change its unit."
        raise inputs.table.bad_cells("out_of_range", layout.names[extreme.argmax()], [], detail)
    features = inputs.places(layout.features)
    lowest, highest = inputs.scanned.lowest[features], inputs.scanned.highest[features]
    if before:
        lowest, highest = np.minimum(lowest, before.lowest), np.maximum(highest, before.highest)
    design = Design(layout, origins, center, lowest, highest)
    to_user, from_user = layout.shift(origins, center), layout.shift(-origins, -center)
    structure = Structure(to_user, from_user, layout.lower_powers(), layout.dense, extents)
    gap = matrix.dense[0] - center
    surveyed = total + inputs.rows * gap, squares + gap * (2 * total + inputs.rows * gap)
    matrix = replace(matrix, center=center if center.any() else None, surveyed=surveyed)
    return design, matrix, structure


def _mean(values: Floats) -> float:
    """Exact for a constant."""
    return float(values[0] + (values - values[0]).mean())


def _survey(layout: Layout, inputs: Inputs, matrix: Matrix) -> Floats:
    """The dense columns' scan about the first row. The plain ones' was made when they were read."""
    plain, derived = inputs.places(layout.plain), matrix.dense[:, len(layout.plain) :]
    found = np.array(inputs.scanned)[:, plain]
    if derived.size:
        found = np.hstack([found, scan(derived, np.ones(inputs.rows), derived[0].copy())])
    return found


def _check_size(layout: Layout, inputs: Inputs, limits: Limits) -> None:
    if layout.size - 1 > limits.max_coefficients:
        largest = max(layout.parts, key=lambda part: len(part.cells), default=None)
        cause = f" `{largest.term[0][:80]}` has {len(largest.cells):,}." if largest else ""
        detail = (
            f"The model has {layout.size - 1:,} coefficients, over the limit of "
            f"{limits.max_coefficients:,}.{cause} Leave terms out, or raise max_coefficients."
        )
        raise TooLarge("too_many_coefficients", detail)
    # The products of the columns are stored too, unless the rows are fewer.
    products = layout.size * min(layout.size - layout.tail, inputs.rows)
    table = inputs.rows * (len(layout.plain) + len(layout.parts))
    if max(table, products, len(layout.tangled) ** 2) > limits.max_cells:
        raise too_many_cells(limits)
