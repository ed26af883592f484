"""The sandwich under priors: A⁻¹ (J + P) A⁻¹, which is C + C (J − H) C for the model's own C.

H is the rows' curvature, P the priors', A their sum, and J the outer product of the rows' scores.
Rows that stand alone take HC3 (MacKinnon and White 1985). Degrees of freedom are Satterthwaite's,
under the model, in the manner of Bell and McCaffrey (2002).
"""

import operator
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import linalg, sparse

from priorfit.core.arrays import ROOT_TINY, TINY, Floats, Indices, Mask
from priorfit.core.kernels.blocks import level_sums
from priorfit.core.lazy import cached_property
from priorfit.core.likelihood.observations import Observations
from priorfit.core.likelihood.rows import Rows, each_by
from priorfit.core.linalg.basis import Basis
from priorfit.core.linalg.covariance import Covariance
from priorfit.core.linalg.gram import Runs, StoredGram
from priorfit.core.linalg.matrix import Matrix, adding
from priorfit.core.linalg.row_gram import Gram, RowGram

# A row of more leverage than this says too little of its own noise: under flat priors, and others.
MOST_LEVERAGE, MOST_SHRUNK_LEVERAGE = 1 - 1e-8, 0.6
# Many shrunk columns give every row leverage, so HC3's excess over an unbiased square is limited.
MOST_EXCESS = 1.25
# A term with more coefficients than this is only scaled: each level by its own rows' noise, pooled
# with some rows of the table's.
MOST_CORRECTED_LEVELS, POOLED_ROWS = 100, 5
# Limits to the allowances for a variance's bias, and for long tails.
LEAST_SEEN, LEAST_KEPT, MOST_DOUBT = 0.2, 1e-3, 6
VANISHED = 1e-100  # keeps zero out of a denominator, and the quotient finite
LEAST_INFORMATION = 0.005  # as a share of the posterior's
CELLS_AT_ONCE = 200_000


@dataclass(frozen=True)
class RowScores:
    """J for rows that stand alone, in a form that an update can add to."""

    products: StoredGram

    def __add__(self, later: Self) -> "RowScores":
        return RowScores(self.products.plus(later.products))

    def carried(self, change: sparse.csr_array, shift: Basis, runs: Runs, fade: float) -> Self:
        """Into an update's design, at this weight."""
        return type(self)(self.products.carried(change, runs).through(shift).scaled(fade))

    def along(self, root: Floats) -> Floats:
        """Rᵀ J R."""
        return root.T @ self.products.times(root)


@dataclass(frozen=True)
class GroupSums:
    """Each group's sums are kept, since a later batch may hold more of its rows."""

    sums: sparse.csr_array  # of the design's rows, under some weights
    # Each group's rows, their sum's variance were they independent, their residuals' sum, and more.
    tallies: Floats
    labels: tuple[str, ...] = ()

    @classmethod
    def of_rows(
        cls, matrix: Matrix, weights: Floats, codes: Indices, lines: Sequence[Floats]
    ) -> Self:
        tallies = np.array([np.bincount(codes, line) for line in lines], float).T
        return cls(matrix.sums_by(adding(weights, codes)), tallies)

    def __add__(self, later: Self) -> Self:
        sums, tallies = (self.sums, later.sums), (self.tallies, later.tallies)
        both = type(self)(sparse.vstack(sums, "csr"), np.vstack(tallies))
        if not (labels := self.labels + later.labels):
            return both
        places = {label: place for place, label in enumerate(dict.fromkeys(labels))}
        codes = np.array([places[label] for label in labels])
        return replace(both.joined(adding(np.ones(len(labels)), codes)), labels=tuple(places))

    def joined(self, adder: sparse.csc_array) -> Self:
        return type(self)(adder.tocsr() @ self.sums, adder @ self.tallies)

    def carried(self, change: sparse.csr_array, shift: Basis, runs: Runs, fade: float) -> Self:
        sums, end = self.sums @ change, 1 + max([0, *shift.coupled, *np.flatnonzero(shift.lift)])
        shifted = sparse.csr_array(shift.adjoint(sums[:, :end].toarray().T).T)
        sums, tallies = sparse.hstack([shifted, sums[:, end:]], "csr"), self.tallies * fade**0.5
        tallies[:, 1] *= fade**0.5
        return replace(self, sums=sums * fade**0.5, tallies=tallies)


class ClusterScores(GroupSums):
    def nested(self) -> Mask:
        """The columns within one cluster; and the intercept, as a baseline, if all others are."""
        nested: Mask = np.bincount(self.sums.indices, minlength=self.sums.shape[1]) <= 1
        nested[0] = nested[1:].sum() >= len(self.labels) - 1
        return nested

    def along(self, root: Floats) -> Floats:
        parts = (self.sums[some] @ root for some in _slices(len(self.labels), root.shape[1]))
        return np.asarray(sum(part.T @ part for part in parts))


Scores = RowScores | ClusterScores


class Residuals(NamedTuple):
    """Of one copy of each row."""

    eta: Floats
    scores: Floats
    curvatures: Floats
    leverage: Floats  # NaN for a row that is given the table's noise, as the model would give it
    squares: Floats  # Pearson's, made up for the leverage


class Doubt(NamedTuple):
    """What some rows can say of the variance in each of some directions."""

    variance: Floats  # that the rows make, under the model
    doubt: Floats  # half the variance of its estimate
    seen: Floats | float  # the estimate's expectation, as a share of the truth


@dataclass(frozen=True)
class Sandwich:
    """At a point whose posterior has this covariance at this φ."""

    theta: Floats
    covariance: Covariance
    curvature: Gram
    noise: float
    dispersion: float  # Pearson's
    flat: bool
    only_widens: bool  # few events leave residuals near zero, which prove nothing

    def opened(self) -> "Sandwich":
        """With the levels of a short term among the shared directions, which are corrected."""
        short = np.count_nonzero(self.covariance.own.any(axis=1)) <= MOST_CORRECTED_LEVELS
        return replace(self, covariance=Covariance.of(self.covariance.root())) if short else self

    @cached_property
    def information(self) -> Floats:
        """Rᵀ H R / φ, for the shared root R."""
        root = self.covariance.shared
        return root.T @ self.curvature.stored().times(root) / self.noise

    def residuals_of(self, rows: Observations) -> Residuals:
        family, eta = rows.family, rows.predictor(self.theta)
        weights = rows.weights if rows.frequency is None else rows.weights / rows.frequency
        _, slope, bend, information = rows.derivatives(eta)
        scores, curvatures = weights * slope, weights * (bend if family.canonical else information)
        leverage = curvatures * self.covariance.row_variances(rows.matrix) / self.noise
        squares = scores * slope / ((information + VANISHED) * (1 - leverage))
        if leverage.max() > (most := MOST_LEVERAGE if self.flat else MOST_SHRUNK_LEVERAGE):
            alone = leverage > most
            squares[alone], leverage[alone] = self.dispersion, np.nan
        return Residuals(eta, scores, curvatures, leverage, squares)

    def scores(
        self, rows: Rows, directions: Floats, cluster: str | None
    ) -> tuple[Scores, Doubt, Floats]:
        """J, its doubt, and the φ of each column of a long term, all in one pass.

        A direction is a column of covariances with θ.
        """
        sums = partial(self._sums, directions=directions, cluster=cluster)
        scores, shares, (counts, totals), excess = rows.total(sums, each_by([operator.add] * 4))
        noises = (totals + POOLED_ROWS * self.dispersion) / (counts + POOLED_ROWS)
        if cluster is not None:
            return scores, self._cluster_doubt(directions, shares), noises
        # Overdispersed counts and amounts have long tails, and a sample shows about half of them.
        tails = 1 if rows.is_linear else np.clip(excess / rows.count - 1, 1, MOST_DOUBT)
        return scores, Doubt(shares[0], tails * shares[1], 1.0), noises

    def _sums(self, rows: Observations, directions: Floats, cluster: str | None) -> list[Any]:
        matrix, copies = rows.matrix, rows.copies
        parts = _slices(rows.length, self.covariance.shared.shape[1])
        found = Residuals(*np.hstack([self.residuals_of(rows.take(some)) for some in parts]))
        lines = copies, copies * found.squares
        levels = np.array([level_sums(matrix.codes, None, line, matrix.size) for line in lines])
        excess = copies @ (found.squares / self.dispersion - 1) ** 2
        weights, kept = found.curvatures / self.noise, 1 - found.leverage
        if cluster is not None:
            labels, codes = rows.inputs.labels[cluster]
            adder = adding(copies * weights, codes)
            own = sum(adder[:, some] @ matrix.take(some).times(directions) ** 2 for some in parts)
            pearson = np.copysign(np.sqrt(found.squares), found.scores)
            tallied = copies, copies, copies * pearson
            scores = ClusterScores.of_rows(matrix, copies * found.scores, codes, tallied)
            summed = matrix.sums_by(adding(copies * weights**0.5, codes))
            shares = GroupSums(summed, np.column_stack([scores.tallies[:, 0], own]), labels)
            return [replace(scores, labels=labels), shares, levels, excess]
        most = np.inf if self.flat else MOST_EXCESS
        squares = found.scores**2 / kept * np.minimum(1 / kept, most)
        squares = np.where(np.isnan(kept), self.dispersion * found.curvatures, squares)
        sums, doubts = np.zeros((2, directions.shape[1])), np.nan_to_num(copies * weights**2 / kept)
        for some in parts:
            moves = np.square(matrix.take(some).times(directions))
            sums += copies[some] * weights[some] @ moves, doubts[some] @ np.square(moves, out=moves)
        return [RowScores(RowGram(matrix, copies * squares).stored()), sums, levels, excess]

    def corrected(self, scores: Floats, noises: Floats | float) -> Covariance:
        """Given Rᵀ J R for the shared root R, and the φ of each column of a long term."""
        root, own, noise = self.covariance.shared, self.covariance.own, self.noise
        values, vectors = np.linalg.eigh(np.eye(len(scores)) + scores / noise**2 - self.information)
        # Only the part of a level's variance that its rows set, and not its prior, is scaled.
        of_rows = np.minimum(self.curvature.diagonal * np.vecdot(own, own) / noise, 1)
        ratios = np.maximum(noises / noise, self.only_widens)
        own = own * np.sqrt(1 + of_rows * (ratios - 1))[:, None]
        shared = root @ (vectors * np.sqrt(np.maximum(values, self.only_widens)) @ vectors.T)
        return replace(self.covariance, shared=shared, own=own)

    def noise_slopes(self, scores: RowScores) -> Floats:
        """The regression on the design of each squared residual's excess, as a share of φ.

        It is shrunk by as much as chance would give it (James and Stein 1961).
        """
        excess = scores.products.first / self.dispersion - self.curvature.first
        root, chance = self.covariance.shared, 2 * np.trace(self.information)
        slopes: Floats = root @ (excess @ root) / self.noise
        return slopes * float(1 - chance / max(slopes @ excess, chance + TINY))

    def of_tuning(self, scores: Floats, loadings: Floats, freedom: Floats) -> Floats:
        """What adds to Rᵀ J R for coefficients, with these loadings, whose rows tuned their priors.

        They were shrunk by the model's standard error, so the variance that it missed counts whole.
        """
        information, noise = self.information, self.noise
        variances = np.vecdot(loadings, loadings) + ROOT_TINY
        of_rows = np.vecdot(loadings @ information, loadings)
        # The loadings that each would have with next to no prior.
        free = np.linalg.solve(information + LEAST_INFORMATION * np.eye(len(scores)), loadings.T).T
        unshrunk = np.vecdot(free @ information, free) + TINY
        missed = np.maximum(np.vecdot(free @ scores, free) / noise**2 / unshrunk - 1, 0)
        # A small miss must not undo all the shrinkage, which in a wide table has no end.
        unshrunk = np.minimum(unshrunk, (1 + missed) ** 2 * variances)
        unshrunk = np.minimum(unshrunk, of_rows / (freedom**2 + VANISHED))  # not groups' shrinkage
        precisions = missed * np.maximum(unshrunk - of_rows, 0) / variances**2
        return np.asarray(noise**2 * loadings.T * precisions @ loadings)

    def of_nested(self, nested: Mask) -> Floats:
        """What adds to Rᵀ J R for columns that lie within one cluster, given the rest.

        They fit their cluster's score away, so the model's variance stands in for what they took.
        """
        root = self.covariance.shared
        rest = root[~nested] / (np.linalg.norm(root[~nested], axis=1, keepdims=True) + TINY)
        taken = self.information @ linalg.null_space(rest)
        return np.asarray(self.dispersion * self.noise * taken @ taken.T)

    def _cluster_doubt(self, directions: Floats, clusters: GroupSums) -> Doubt:
        """A cluster's rows are taken to have as much noise in common as each has of its own."""
        sums, sizes, own = clusters.sums, clusters.tallies[:, 0], clusters.tallies[:, 1:]
        common, loadings = np.square(sums @ directions), sums @ self.covariance.shared
        variance, whole = own.sum(axis=0), (own + common).sum(axis=0) + TINY
        kept = np.clip(1 - (shares := (own + common) / whole), LEAST_KEPT, 1)
        # The fit takes from the noise in common the leverage of the cluster's mean.
        left = np.clip(1 - (np.vecdot(loadings, loadings) / sizes)[:, None], 0, kept)
        seen = (own * kept + common * left).sum(axis=0) / whole / (1 - 1 / len(sizes) + TINY)
        doubt = variance**2 * (shares**2 / kept).sum(axis=0)
        return Doubt(variance, doubt, seen.clip(LEAST_SEEN, 1))


def _slices(rows: int, columns: int) -> list[slice]:
    """Of a table that is too large to hold whole."""
    step = CELLS_AT_ONCE // (columns + 1) + 256
    return [slice(start, start + step) for start in range(0, rows, step)]
