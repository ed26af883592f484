"""Some rows and their priors, in the coordinates that the solver works in.

There are three sets. The user's coefficients are w. The matrix's columns are centred and its
powers shifted, which gives the well-conditioned θ. The solver works in v, where each coefficient
with a stated prior is exactly its w, and all that is free to be is made orthogonal.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import lapack

from priorfit.core.arrays import Floats, Indices, Mask
from priorfit.core.failures import Unidentified
from priorfit.core.lazy import cached_property
from priorfit.core.likelihood.links import IDENTITY
from priorfit.core.likelihood.observations import Observations
from priorfit.core.likelihood.rows import Rows
from priorfit.core.linalg.basis import Basis, square_of
from priorfit.core.linalg.cells import picked
from priorfit.core.linalg.factors import check_identified, factorize
from priorfit.core.linalg.gram import DEPENDENT, Runs, StoredGram
from priorfit.core.linalg.quadratic import LeastSquares, Quadratic, in_new_columns
from priorfit.core.linalg.row_gram import Gram, RowGram
from priorfit.core.priors.penalty import Priors

# A share of the target's variance. Below it the fit is exact, and priors still break ties.
LEAST_NOISE = 1e-20
# Only its prior tells a curve or a group from the rest, so that prior must outlast rounding.
LEAST_NOISE_WITH_JOINT_PRIORS = 1e-11
# Columns whose squared means are below this share of their variances gain nothing by centring.
NEARLY_CENTRED = 0.1
COSTLY_TO_TUNE = 20_000  # coefficients; an update tunes a smaller model afresh, as a refit would
MANY_POOLED = 400  # columns
MISLEADING = 2  # a start's Pearson statistic, over that of the intercept alone
PSEUDO_ZEROS = 5  # rows, as a small batch says little of the share of zeros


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


class StandIn(NamedTuple):
    """What quadrature made of the rows, where a pool's levels are thin."""

    quadratic: Quadratic  # under the priors, its minimum is the posterior's mean
    drift: Floats  # how θ moves with one sd of the doubt in the levels' scale
    rows: float  # those that were integrated, and not added since
    noise: float
    pool: int
    efficiency: float  # as in `Block`

    def carried(self, change: sparse.csr_array, shift: Basis, runs: Runs, fade: float) -> "StandIn":
        quadratic = self.quadratic.carried(change, shift, runs).scaled(fade)
        drift = shift.invert(in_new_columns(self.drift, change))
        return self._replace(quadratic=quadratic, drift=drift, rows=fade * self.rows)


class EarlierScales(NamedTuple):
    """Where tuning starts, if a fit of nearly the same rows is known."""

    noise: float
    covariances: dict[int, Floats]  # of a level's coefficients, by pool
    stand_in: StandIn | None = None


@dataclass(frozen=True)
class Problem:
    rows: Rows
    structure: Structure
    priors: Priors
    noise: float | None  # φ, or None to estimate it
    given: Quadratic | None = None  # the `opening`, where it is already known
    lenient: bool = False  # hold at zero what these rows cannot identify, as a fold must
    screened: bool = False  # only the columns that a lasso may leave in need their curvature
    earlier: EarlierScales | None = None

    @property
    def size(self) -> int:
        return len(self.priors.loc)

    @property
    def is_tuned(self) -> bool:
        """Whether the penalty depends on the fit."""
        priors = self.priors
        by_noise = priors.depends_on_noise and not self.noise
        return priors.by_evidence or priors.has_tails or by_noise

    @cached_property
    def has_costly_factor(self) -> bool:
        """Whether many curves or levels are left once the longest term of levels is eliminated."""
        longest = max((b.columns.size for b in self.priors.blocks if b.exchangeable), default=0)
        return bool(np.count_nonzero(self.priors.in_block) - longest > MANY_POOLED)

    @property
    def starts_whole(self) -> bool:
        """Whether the deviance is expanded once and for all."""
        return self.rows.is_linear and not self.screened

    @cached_property
    def null(self) -> Quadratic:
        """The deviance of the intercept alone."""
        if not self._null_is_free or self.opening.point[1:].any():
            return self.rows.null(self.has_intercept)
        whole = self.opening
        gram = StoredGram(whole.gram.first[:1, None].copy())
        null = Quadratic(whole.point[:1], whole.value, whole.slope[:1], gram, whole.value)
        return null.moved(null.point + null.slope / gram.first) if self.has_intercept else null

    @cached_property
    def constant(self) -> Quadratic:
        """The deviance of an intercept alone, even if the model has none."""
        return self.null if self.has_intercept else self.rows.null(intercept=True)

    @cached_property
    def informative_share(self) -> float:
        """Of the rows, those that tell φ from the pooled terms, erring low.

        Groups far apart pass for noise in the intercept's fit, so the rows above zero set a floor.
        """
        rows, pooled = self.rows, self.priors.blocks and not self.rows.is_linear
        if not pooled or (share := rows.family.informative_share(self.constant)) == 1:
            return 1.0
        above, seen = rows.ask("zeros", None, _above_zero)
        return max(share, float(above / (seen + PSEUDO_ZEROS)) ** 2)

    @property
    def _null_is_free(self) -> bool:
        return self.starts_whole and self.rows.earlier_fit is None

    @property
    def has_intercept(self) -> bool:
        return bool(self.priors.lower[0] < self.priors.upper[0])

    @cached_property
    def signal(self) -> float:
        """The variance that all the terms together might give to η."""
        plain = self.rows.family.link is IDENTITY
        return float((self.null.value or 1) / self.moments.first[0]) if plain else 1.0

    @cached_property
    def least_noise(self) -> float:
        share = LEAST_NOISE_WITH_JOINT_PRIORS if self.priors.in_joint.any() else LEAST_NOISE
        return share * (self.null.value or 1) / self.rows.count

    @cached_property
    def level(self) -> Floats:
        """The θ that gives all rows the same predictor, offsets aside, and about the best such."""
        theta = np.zeros(self.size)
        if self.has_intercept:
            theta[0] = self.rows.level() if self._null_is_free else self.null.point[0]
        return theta

    @cached_property
    def opening(self) -> Quadratic:
        """The deviance about a first guess."""
        if not (self.given or self.starts_whole or (theta := self.rows.earlier_fit) is None):
            # The last fit is the better start, unless the new rows lie far from the old.
            # One that it gets badly wrong has a slope but no curvature, which Pearson's sum shows.
            carried, null = self.rows.expand(theta), self.null
            if carried.value < null.value and carried.pearson < MISLEADING * null.pearson:
                return carried
        return self.given or self.rows.expand(self.level, expected=True)

    @cached_property
    def moments(self) -> Gram:
        return self.opening.gram if self.starts_whole else self.rows.moments()

    @cached_property
    def coordinates(self) -> Coordinates:
        return _choose_coordinates(self.moments, self.structure, self.priors)

    @cached_property
    def squares(self) -> LeastSquares:
        return LeastSquares(self.opening, self.coordinates.basis)

    @cached_property
    def held(self) -> Mask:
        """The coefficients that stay at their prior's peak. Raises if flat ones are collinear."""
        priors, held = self.priors, self.coordinates.uninformed & ~self.priors.in_joint
        flat = priors.flat & (priors.lower < priors.upper)
        if not self.lenient:
            free = flat.nonzero()[0]
            if np.count_nonzero(held[free]):
                raise Unidentified(free[held[free]])
            if len(free) > self.rows.count and isinstance(self.opening.gram, RowGram):
                raise Unidentified(free)
            if len(free) > 1:
                check_identified(self.squares, free)
        while self.lenient and len(free := np.flatnonzero(flat & ~held)) > 1:
            try:
                factorize(self.squares, np.zeros(len(held)), free)
                break
            except Unidentified as failure:
                held[failure.columns[-1]] = True
        return held

    @cached_property
    def extents(self) -> Floats:
        """How far a unit of each θ can move a row's predictor, earlier rows included."""
        typical: Floats = np.sqrt(self.moments.diagonal / self.moments.first[0])
        return np.maximum(self.structure.extents, typical)

    @cached_property
    def start(self) -> Floats:
        return self.coordinates.basis.invert(self.opening.point)


def _above_zero(rows: Observations) -> Floats:
    """How many of the rows that count are, and of how many."""
    return np.array([rows.copies @ (rows.target * rows.weights > 0), rows.count])


def _choose_coordinates(moments: Gram, structure: Structure, priors: Priors) -> Coordinates:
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
        root = _root(moments, np.append(0, coupled), lift) / np.sqrt(total)
        gaps = (means - shift)[coupled]
        variances[coupled] = np.sum((root + root @ block) ** 2, axis=0) - (gaps + gaps @ block) ** 2
        block = _orthogonalize(block, root, structure.parents, priors.unstated[coupled])
        lift[coupled] -= shift[coupled] @ block
        powers[coupled] = np.sum((root + root @ block) ** 2, axis=0)
        # What is left of a column is only as exact as the columns that were taken from it.
        lengths = np.sqrt(np.abs(squares[coupled]))
        rounding[coupled] = DEPENDENT * (lengths + lengths @ abs(block)) ** 2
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


def _root(moments: Gram, kept: Indices, lift: Floats) -> Floats:
    """R with Rᵀ R the products of the lifted columns after the ones, in as few rows as is cheap.

    Those are the table's own, or else those of a pivoted Cholesky factor.
    """
    metric = Basis(lift[kept])
    if isinstance(moments, RowGram) and moments.matrix.rows < len(kept):
        return metric.adjoint(moments.rows(kept))[1:].T
    products = metric.adjoint(metric.adjoint(moments.block(kept)).T)[1:, 1:]
    norms = np.sqrt(np.maximum(products.diagonal(), 0))
    inverses = np.where(norms > 0, 1 / norms, 0)  # An empty column's products are all rounding.
    upper, order, rank, _ = lapack.dpstrf(products * np.outer(inverses, inverses), DEPENDENT / 100)
    return np.asarray(np.triu(upper[:rank])[:, np.argsort(order)] * norms)


def _orthogonalize(raw: Any, root: Floats, parents: list[Indices], unstated: Mask) -> Any:
    """Take from each raw column all that its unstated parents explain. Both are `Basis` blocks."""
    size, counts = len(parents), [*map(len, parents)]
    if unstated.all() and counts == [*range(len(root))]:  # one variable's powers
        upper = np.triu(lapack.dgeqrf(root)[0])
        if (upper.diagonal() ** 2 > DEPENDENT * (root**2).sum(axis=0)).all():
            return np.triu(lapack.dtrtri(upper)[0] * upper.diagonal(), 1)
    places = np.concatenate(parents), np.arange(size).repeat(counts)
    cells, absorbs, lines = np.asarray(raw[places], float), unstated.copy(), root.T.copy()
    columns, images = np.zeros((size, size)), np.zeros_like(lines)  # of those that absorb
    for place, column in enumerate(np.split(cells, np.cumsum(counts[:-1], dtype=int))):
        if unstated[lower := parents[place]].all():
            column[:] = 0  # The shifted power differs only by parents, and starts far nearer.
        if len(absorbing := lower[absorbs[lower]]):
            norms = np.sqrt(np.vecdot(others := images[absorbing], others))
            system, room = others.T / norms, 64 * (len(norms) + 1)
            target = np.zeros(max(system.shape))
            target[: len(root)] = lines[place] + column @ lines[lower]
            order = np.zeros(len(norms), np.int32)
            shares = lapack.dgelsy(system, target, order, DEPENDENT**0.5, room)[1]  # the shortest
            column -= (shares[: len(norms)] / norms) @ picked(columns, absorbing, lower)
        image = lines[place] + column @ lines[lower]
        absorbs[place] &= image @ image > DEPENDENT * lines[place] @ lines[place]
        if absorbs[place]:
            columns[place, lower], columns[place, place], images[place] = column, 1, image
    return square_of(size, *places, cells)
