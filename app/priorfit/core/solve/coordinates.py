"""The coordinates that priors apply in, chosen from the rows being fitted.

There are three sets. The user's coefficients are w. The matrix's columns are centred and its
powers shifted, which gives the well-conditioned θ. The solver works in v, where each coefficient
with a stated prior is exactly its w, and all that is free to be is made orthogonal.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack

from priorfit.core.arrays import Floats, Indices, Mask
from priorfit.core.linalg.basis import Basis
from priorfit.core.linalg.gram import DEPENDENT, picked
from priorfit.core.linalg.row_gram import Gram
from priorfit.core.priors.penalty import Priors

# Columns whose squared means are below this share of their variances gain nothing by centring.
NEARLY_CENTRED = 0.1


@dataclass(frozen=True)
class Structure:
    """How the matrix's columns relate to the user's."""

    to_user: Basis  # w = to_user θ
    from_user: Basis
    parents: list[Indices]  # for each coupled column, the places among them of its lower powers
    dense: int  # how many columns, after the ones, are not categorical
    extents: Floats  # each column's largest magnitude


@dataclass(frozen=True)
class Coordinates:
    basis: Basis  # θ = basis v
    units: Floats  # a strength applies to unit × v
    uninformed: Mask  # columns that the rows say nothing about
    unitless: Mask  # constant columns whose strength is per standard deviation
    orthogonal: Mask  # v is an orthogonal polynomial's coefficient, and not w


def choose_coordinates(moments: Gram, structure: Structure, priors: Priors) -> Coordinates:
    total = moments.first[0]
    means, squares = moments.first / total, moments.diagonal / total
    variances = squares - means**2
    centred = bool(priors.unstated[0])
    shift = means.copy() if centred else structure.to_user.lift.copy()
    shift[0] = 0
    if centred:
        shift[1 + structure.dense :] = 0  # centring a category would fill in its diagonal block
    if priors.flat[0] and centred and not np.count_nonzero(shift**2 > NEARLY_CENTRED * variances):
        shift[:] = 0
    powers = np.maximum(squares - shift * (2 * means - shift), 0)
    coupled, block = structure.to_user.coupled, structure.from_user.block
    lift, orthogonal = -shift, np.zeros(len(means), dtype=bool)
    rounding = DEPENDENT * squares
    if len(coupled):
        kept = np.concatenate([[0], coupled])
        products, metric = moments.block(kept) / total, Basis(lift[kept])
        root = _root(metric.adjoint(metric.adjoint(products).T)[1:, 1:])
        raw, gaps = block + np.eye(len(coupled)), (means - shift)[coupled]
        variances[coupled] = np.sum((root @ raw) ** 2, axis=0) - (gaps @ raw) ** 2
        columns = _orthogonalize(raw, root, structure.parents, priors.unstated[coupled])
        block = columns - np.eye(len(coupled))
        lift[coupled] -= shift[coupled] @ block
        powers[coupled] = np.sum((root @ columns) ** 2, axis=0)
        # What is left of a column is only as exact as the columns that were taken from it.
        rounding[coupled] = DEPENDENT * (np.sqrt(squares[coupled]) @ np.abs(columns)) ** 2
        for place, parents in enumerate(structure.parents):
            if len(absorbing := parents[priors.unstated[coupled[parents]]]):
                orthogonal[coupled[[place, *absorbing]]] = True
    uninformed = powers <= rounding
    basis, units = Basis(lift, coupled, block), np.ones(len(means))
    unitless, orthogonal = priors.standardized, orthogonal & priors.evidence
    if np.count_nonzero(priors.standardized):
        spreads = np.where(variances <= DEPENDENT * squares, powers, variances)
        if priors.by_evidence:
            # A term's levels share one unit, so that rare ones shrink most.
            pooled = priors.evidence & (priors.pool > 0)
            by_term = np.bincount(priors.pool, powers)[priors.pool]
            spreads = np.where(pooled, by_term, np.where(orthogonal, powers, spreads))
        unitless = unitless & ((spreads <= DEPENDENT * squares) | (uninformed & (priors.pool == 0)))
        np.sqrt(spreads, out=units, where=priors.standardized & ~unitless)
    return Coordinates(basis, units, uninformed, unitless, orthogonal)


def _root(products: Floats) -> Floats:
    """R with Rᵀ R = products, and only as many rows as their rank: a pivoted Cholesky factor."""
    norms = np.sqrt(np.where(products.diagonal() > 0, products.diagonal(), 1.0))
    upper, order, rank, _ = lapack.dpstrf(products / np.outer(norms, norms), DEPENDENT / 100)
    return np.asarray(np.triu(upper[:rank])[:, np.argsort(order)] * norms)


def _orthogonalize(raw: Floats, root: Floats, parents: list[Indices], unstated: Mask) -> Floats:
    """Take from each raw column all that its unstated parents explain."""
    if unstated.all() and [*map(len, parents)] == [*range(len(root))]:  # one variable's powers
        upper = np.triu(lapack.dgeqrf(root)[0])
        if (upper.diagonal() ** 2 > DEPENDENT * (root**2).sum(axis=0)).all():
            return np.asarray(lapack.dtrtri(upper)[0] * upper.diagonal())
    columns, absorbs, lines = raw.T.copy(), unstated.copy(), root.T.copy()
    images = np.zeros_like(lines)  # of the finished columns, under the root
    for place, lower in enumerate(parents):
        family = np.append(lower, place)
        # The shifted power differs from the raw one only by parents, and starts far nearer.
        column = (family == place) * 1.0 if unstated[lower].all() else raw[family, place]
        if len(absorbing := lower[absorbs[lower]]):
            norms = np.linalg.norm(others := images[absorbing], axis=1)
            system, room = others.T / norms, 64 * (len(norms) + 1)
            target = np.append(column @ lines[family], np.zeros(max(len(norms) - len(root), 0)))
            order = np.zeros(len(norms), np.int32)
            shares = lapack.dgelsy(system, target, order, DEPENDENT**0.5, room)[1]  # the shortest
            column -= (shares[: len(norms)] / norms) @ picked(columns, absorbing, family)
        columns[place, family], images[place] = column, column @ lines[family]
        absorbs[place] &= images[place] @ images[place] > DEPENDENT * lines[place] @ lines[place]
    return columns.T
