"""The coordinates that priors apply in, chosen from the rows being fitted.

There are three sets. The user's coefficients are w. The matrix's columns are centred and its
powers shifted, which gives the well-conditioned θ. The solver works in v, where each coefficient
with a stated prior is exactly its w, and all that is free to be is made orthogonal.
"""

from dataclasses import dataclass

import numpy as np

from priorfit.core.arrays import Floats, Indices, Mask
from priorfit.core.basis import Basis
from priorfit.core.factors import DEPENDENT
from priorfit.core.penalty import Stack
from priorfit.core.row_gram import Gram

# Columns whose squared means are below this share of their variances gain nothing by centring.
NEARLY_CENTRED = 0.1


@dataclass(frozen=True)
class Structure:
    """How the matrix's columns relate to the user's."""

    to_user: Basis  # w = to_user θ
    from_user: Basis
    parents: list[Indices]  # for each tangled column, the places among them of its lower powers
    dense: int  # how many columns, after the ones, are not categorical
    extents: Floats  # each column's largest magnitude

    def among(self, columns: Indices) -> "Structure":
        """For some of a matrix's columns, where all are dense and none is tangled."""
        bases = self.to_user.among(columns), self.from_user.among(columns)
        return Structure(*bases, [], len(columns) - 1, self.extents[columns])


@dataclass(frozen=True)
class Coordinates:
    basis: Basis  # θ = basis v
    units: Floats  # a strength applies to unit × v
    vacant: Mask  # columns that the rows say nothing about
    unitless: Mask  # constant columns whose strength is per standard deviation
    mixed: Mask  # v is an orthogonal polynomial's coefficient, and not w


def choose_coordinates(moments: Gram, structure: Structure, stack: Stack) -> Coordinates:
    total = moments.first[0]
    means, squares = moments.first / total, moments.diagonal / total
    variances = squares - means**2
    centred = bool(stack.loose[0])
    shift = means.copy() if centred else structure.to_user.lift.copy()
    shift[0] = 0
    if centred:
        shift[1 + structure.dense :] = 0  # centring a category would fill in its diagonal block
    if stack.flat[0] and centred and not np.count_nonzero(shift**2 > NEARLY_CENTRED * variances):
        shift[:] = 0
    powers = np.maximum(squares - shift * (2 * means - shift), 0)
    tangled, block = structure.to_user.tangled, structure.from_user.block
    lift, mixed = -shift, np.zeros(len(means), dtype=bool)
    rounding = DEPENDENT * squares
    if len(tangled):
        kept = np.concatenate([[0], tangled])
        products, metric = moments.block(kept) / total, Basis(lift[kept])
        raw = block + np.eye(len(tangled))
        covariance = products[1:, 1:] - np.outer(means[tangled], means[tangled])
        variances[tangled] = (raw * (covariance @ raw)).sum(axis=0)
        products = metric.pull(metric.pull(products).T)[1:, 1:]
        columns = _orthogonalize(raw, products, structure.parents, stack.loose[tangled])
        block = columns - np.eye(len(tangled))
        lift[tangled] -= shift[tangled] @ block
        powers[tangled] = np.maximum((columns * (products @ columns)).sum(axis=0), 0)
        # What is left of a column is only as exact as the columns that were taken from it.
        rounding[tangled] = DEPENDENT * (np.sqrt(squares[tangled]) @ np.abs(columns)) ** 2
        for place, parents in enumerate(structure.parents):
            if len(absorbing := parents[stack.loose[tangled[parents]]]):
                mixed[tangled[[place, *absorbing]]] = True
    vacant = powers <= rounding
    basis, units = Basis(lift, tangled, block), np.ones(len(means))
    if not np.count_nonzero(stack.standardized):
        return Coordinates(basis, units, vacant, stack.standardized, mixed & stack.evidence)
    spreads = np.where(variances <= DEPENDENT * squares, powers, variances)
    if stack.by_evidence:
        spreads = np.where(stack.evidence, _pooled(spreads, powers, mixed, stack.pool), spreads)
    unitless = stack.standardized & (
        (spreads <= DEPENDENT * squares) | (vacant & (stack.pool == 0))
    )
    np.sqrt(spreads, out=units, where=stack.standardized & ~unitless)
    return Coordinates(basis, units, vacant, unitless, mixed & stack.evidence)


def _orthogonalize(raw: Floats, products: Floats, parents: list[Indices], loose: Mask) -> Floats:
    """Take from each raw column all that its loose parents explain."""
    columns = raw.copy()
    for place, lower in enumerate(parents):
        if not len(absorbing := lower[loose[lower]]):
            continue
        family = np.append(lower, place)
        local, others = products[np.ix_(family, family)], columns[np.ix_(family, absorbing)]
        # The shifted power differs from the raw one only by parents, and starts far nearer.
        column = (family == place) * 1.0 if len(absorbing) == len(lower) else raw[family, place]
        normal = others.T @ local @ others
        alive = normal.diagonal() > DEPENDENT * products.diagonal()[absorbing]
        norms = np.where(alive, np.sqrt(normal.diagonal()), np.inf)
        overlap = others.T @ local @ column / norms
        shares = np.linalg.lstsq(normal / np.outer(norms, norms), overlap, rcond=DEPENDENT)[0]
        columns[family, place] = column - others @ (shares / norms)
    return columns


def _pooled(spreads: Floats, powers: Floats, mixed: Mask, pool: Indices) -> Floats:
    """Squared units under the evidence. A term's levels share one, so rare ones shrink most."""
    by_term = np.bincount(pool, powers)[pool]
    return np.where(pool > 0, by_term, np.where(mixed, powers, spreads))
