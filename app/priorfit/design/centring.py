"""A layout together with where its rows lie: what turns a table into a centred matrix."""

from collections import Counter
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from priorfit.core.arrays import TINY, Floats
from priorfit.core.kernels.blocks import level_sums
from priorfit.core.kernels.scan import Scan, scan
from priorfit.core.lazy import cached_property
from priorfit.core.linalg.basis import Basis
from priorfit.core.linalg.matrix import Matrix
from priorfit.core.solve.problem import Structure
from priorfit.design.inputs import Inputs
from priorfit.design.layout import Layout, Unseen
from priorfit.design.shifts import choose_nodes
from priorfit.limits import Limits
from priorfit.tables.table import too_many_cells

# Squares of columns within this range, and products with priors' strengths, stay finite.
LARGEST, SMALLEST = 1e120, 1e-120
TOO_EXTREME = "its values are too large or too small to square. Change its unit."
NEARLY_CENTRED = 0.05  # a mean, as a share of its column's range
# A rarer label starts again from nothing in each batch, as in Misra and Gries's summary.
LABELS_COUNTED = 64


@dataclass(frozen=True)
class Typical:
    """Weighted means over the rows, for questions that leave a column out."""

    weight: float  # of them all
    features: Floats
    extras: dict[str, float]
    shares: dict[str, dict[str, float]]  # of each category's commonest labels, largest first

    @classmethod
    def of(cls, inputs: Inputs, features: tuple[str, ...], weights: Floats) -> "Typical":
        total, is_even = float(weights.sum()), not np.count_nonzero(weights != weights[0])
        scanned = inputs.features[0] + inputs.scanned.total / inputs.rows
        means = scanned if is_even else weights @ inputs.features / total
        shares = {}
        for name, (levels, codes) in inputs.labels.items():
            found = level_sums(codes.astype(np.int32)[None], None, weights, len(levels)) / total
            commonest = (-found).argsort(kind="stable")[:LABELS_COUNTED].tolist()
            shares[name] = {levels[at]: float(found[at]) for at in commonest}
        extras = {name: float(weights @ values) / total for name, values in inputs.extras.items()}
        return cls(total, means[inputs.places(features)], extras, shares)

    def after(self, earlier: "Typical", forget: float) -> "Typical":
        """Together with earlier rows, whose weight is multiplied by `forget`."""
        total = forget * earlier.weight + self.weight
        share = 1 - self.weight / total

        def mixed(old: dict[str, float], new: dict[str, float]) -> dict[str, float]:
            both = Counter({key: share * value for key, value in old.items()})
            both.update({key: (1 - share) * value for key, value in new.items()})
            return dict(both.most_common(LABELS_COUNTED))

        return Typical(
            total,
            self.features + share * (earlier.features - self.features),
            mixed(self.extras | earlier.extras, self.extras),
            {name: mixed(earlier.shares.get(name, {}), new) for name, new in self.shares.items()},
        )


@dataclass(frozen=True)
class Design:
    layout: Layout
    nodes: Floats  # a row for each shifted variable
    center: Floats  # of the dense columns
    lowest: Floats  # of the features
    highest: Floats
    typical: Typical

    @cached_property
    def _centring(self) -> Floats | None:
        return self.center if self.center.any() else None

    @cached_property
    def trusted(self) -> tuple[Floats, Floats]:
        """The features' ranges, within which a prediction is no extrapolation. Cycles have none."""
        variables = (variable for term in self.layout.terms for variable in term.bounded_by_data)
        ranged = set(self.layout.plain).union(*(variable.columns for variable in variables))
        ends = [name in ranged for name in self.layout.features]
        return np.where(ends, self.lowest, -LARGEST), np.where(ends, self.highest, LARGEST)

    def matrix(self, inputs: Inputs, precise: bool = False) -> tuple[Matrix, dict[int, Unseen]]:
        nodes = self.nodes.astype(np.longdouble) if precise else self.nodes
        matrix, unseen = self.layout.matrix(inputs, nodes)
        matrix.center = self.center.astype(np.longdouble) if precise else self._centring
        return matrix, unseen

    def to_user(self, dtype: DTypeLike = np.float64) -> Basis:
        nodes = self.nodes.astype(dtype)
        return self.layout.shifts.basis(0 * nodes, nodes, self.center.astype(dtype))

    def since(self, earlier: "Design") -> Basis:
        """This design's columns as mixes of an earlier one's."""
        return self.layout.shifts.basis(earlier.nodes, self.nodes, self.center - earlier.center)


class Earlier(NamedTuple):
    design: Design
    rows: float
    forget: float

    def share(self, inputs: Inputs) -> float:
        return 1 / (1 + inputs.rows / (self.forget * self.rows + TINY))


class Placement(NamedTuple):
    design: Design
    matrix: Matrix
    structure: Structure


def place_rows(
    layout: Layout, inputs: Inputs, weights: Floats, limits: Limits, earlier: Earlier | None = None
) -> Placement:
    """Centre a design on these rows and the earlier ones."""
    # The products of the dense columns are stored too, unless the rows are fewer.
    products = max(layout.size * min(layout.head, inputs.rows), len(layout.shifts.coupled) ** 2)
    if max(inputs.rows * (layout.dense + layout.lines), products) > limits.max_cells:
        raise too_many_cells(limits)
    nodes = _nodes(layout, inputs, weights, earlier)
    matrix, _ = layout.matrix(inputs, nodes)
    if not matrix.dense.flags.forc:
        matrix.dense = matrix.dense.copy()
    lowest, highest, total, squares = _survey(layout, inputs, matrix)
    center = matrix.dense[0] + total / inputs.rows
    if len(coupled := layout.shifts.coupled):
        center[coupled[coupled <= layout.dense] - 1] = 0
    if earlier:
        center += earlier.share(inputs) * (earlier.design.center - center)
    elif not np.count_nonzero(np.abs(center) > NEARLY_CENTRED * (highest - lowest)):
        center[:] = 0  # near enough already, and that saves a pass
    gap = matrix.dense[0] - center
    squares = squares + gap * (2 * total + inputs.rows * gap)
    matrix.surveyed = Scan(lowest, highest, total + inputs.rows * gap, squares)
    matrix.center = center if np.count_nonzero(center) else None
    extents = _extents(layout, inputs, matrix, np.maximum(highest - center, center - lowest))
    typical = Typical.of(inputs, layout.features, weights)
    lowest, highest = (ends[inputs.places(layout.features)] for ends in inputs.scanned[:2])
    if earlier:
        before = earlier.design
        typical = typical.after(before.typical, earlier.forget)
        lowest, highest = np.minimum(lowest, before.lowest), np.maximum(highest, before.highest)
    design = Design(layout, nodes, center, lowest, highest, typical)
    bases = design.to_user(), layout.shifts.basis(nodes, 0 * nodes, -center)
    structure = Structure(*bases, layout.shifts.lower_powers(), layout.dense, extents)
    return Placement(design, matrix, structure)


def _nodes(layout: Layout, inputs: Inputs, weights: Floats, earlier: Earlier | None) -> Floats:
    nodes = np.empty((len(layout.shifts.variables), layout.shifts.degree))
    with_old = np.pad(weights, (0, nodes.shape[1]), "mean") if earlier and nodes.size else weights
    for at, variable in enumerate(layout.shifts.variables):
        values = inputs.values(variable)
        mean = values[0] + weights @ (values - values[0]) / weights.sum()  # exact for a constant
        if earlier:
            old = earlier.design.nodes[at]
            mean += earlier.share(inputs) * (old[0] - mean)
            # Nodes follow the rows that still count, as the old ones are forgotten.
            values = np.append(values, mean + (old - mean) * earlier.forget ** (0.5 / len(old)))
        nodes[at] = choose_nodes(values, with_old, mean, layout.shifts.degree)
    return nodes


def _extents(layout: Layout, inputs: Inputs, matrix: Matrix, of_dense: Floats) -> Floats:
    """Each column's largest magnitude, which must be one that can be squared."""
    extents = np.ones(layout.size)
    extents[1 : 1 + layout.dense] = of_dense
    if matrix.values is not None:
        lines = iter(np.abs(matrix.values).max(axis=1))
        for term, span in zip(layout.terms, layout.spans, strict=True):
            if term.lines:
                own = list(islice(lines, term.lines))
                extents[span] = np.tile(own, term.levels) if term.effects else max(own)
    extreme = ~(extents < LARGEST) | ((extents > 0) & (extents < SMALLEST))
    if np.count_nonzero(extreme):
        name = layout.names_of(np.flatnonzero(extreme)[:1])[0]
        raise inputs.table.bad_cells("out_of_range", name, [], TOO_EXTREME)
    return extents


def _survey(layout: Layout, inputs: Inputs, matrix: Matrix) -> Scan:
    """The dense columns' scan about the first row. The plain ones' was made when they were read."""
    plain, derived = inputs.places(layout.plain), matrix.dense[:, len(layout.plain) :]
    found = Scan(*(line[plain] for line in inputs.scanned))
    if not derived.size:
        return found
    return Scan(*np.hstack([found, scan(derived, np.ones(inputs.rows), derived[0].copy())]))
