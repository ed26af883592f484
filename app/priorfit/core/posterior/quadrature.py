"""Each level's posterior, by adaptive Gauss–Hermite quadrature (Pinheiro and Bates 1995)."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial, reduce
from typing import NamedTuple

import numpy as np
from scipy import special

from priorfit.core.arrays import TINY, Floats, Indices
from priorfit.core.likelihood.families import Family
from priorfit.core.likelihood.links import LOG
from priorfit.core.likelihood.observations import Observations
from priorfit.core.likelihood.rows import Rows, Summary
from priorfit.core.linalg.quadratic import Quadratic
from priorfit.core.linalg.row_gram import RowGram

NODES, WEIGHTS = np.polynomial.hermite_e.hermegauss(9)
NEGLIGIBLE = 1e-6  # a share of a curvature
SHAPE_STEP = 0.01  # in its logarithm


class Averages(NamedTuple):
    """Over the levels' posteriors: the expansion, and any shape's score here and a step on."""

    quadratic: Quadratic
    scores: Floats

    def plus(self, other: "Averages") -> "Averages":
        return Averages(self.quadratic.plus(other.quadratic), self.scores + other.scores)


class Nodes(NamedTuple):
    """A θ, and a line of moves of some of its levels for each node."""

    family: Family
    theta: Floats
    columns: Indices
    moves: Floats

    def over(self, rows: Rows, others: Floats, noise: float) -> tuple[Floats, Averages]:
        """Each node's share of each level, to whose deviance `others` add; and the averages."""
        parts = [
            self._of_summary(part)
            if isinstance(part, Summary)
            else (part.total(self._deviances), partial(self._averages, part))
            for part in rows.leaves
        ]
        logs = -(others + (deviances := sum(own for own, _ in parts))) / (2 * noise)
        shares = special.softmax(logs + (np.log(WEIGHTS) + NODES**2 / 2)[:, None], axis=0)
        mean, scores = reduce(Averages.plus, (averages(shares) for _, averages in parts))
        return shares, Averages(replace(mean, value=(shares * deviances).sum()), scores)

    def _placed(self, piece: Observations) -> tuple[Indices, Iterator[Floats]]:
        """Each row's level, which is one past the last if it has none, and its η at each node."""
        places = np.full(len(self.theta) + 1, len(self.columns))
        places[self.columns] = np.arange(len(self.columns))
        levels, eta = places[piece.matrix.codes].min(axis=0), piece.predictor(self.theta)
        return levels, (eta + np.append(move, 0)[levels] for move in self.moves)

    def _deviances(self, piece: Observations) -> Floats:
        levels, etas = self._placed(piece)
        each = (piece.weights * piece.derivatives(eta)[0] for eta in etas)
        return np.array([np.bincount(levels, one, len(self.columns) + 1)[:-1] for one in each])

    def _scores(self, score: Callable[[], Callable[[float], float]]) -> Floats:
        if not self.family.fits_shape:
            return np.empty(0)
        return np.array(list(map(score(), np.log(self.family.shape) + np.array([0, SHAPE_STEP]))))

    def _averages(self, rows: Rows, shares: Floats) -> Averages:
        """φ is by Bartlett's identity, as Pearson's own sum would follow a falling φ down."""

        def of_piece(piece: Observations) -> Averages:
            (levels, etas), scores = self._placed(piece), []
            slopes, squares, informations = sums = np.zeros((3, piece.length))
            for eta, share in zip(etas, shares, strict=True):
                share = np.append(share, 1 / len(shares))[levels]
                _, slope, _, information = piece.derivatives(eta)
                for total, line in zip(sums, (slope, slope**2, information), strict=True):
                    total += share * line
                some = replace(piece, weights=piece.weights * share)
                scores.append(self._scores(partial(self.family.shape_score, some, eta)))
            weights, gram = piece.weights, RowGram(piece.matrix, piece.weights * informations)
            slope, informed = piece.matrix.sums(weights * slopes), (weights > 0) * piece.copies
            value, pearson = float(informed @ informations), float(weights @ squares)
            mean = Quadratic(self.theta, value, slope, gram.stored(), pearson)
            return Averages(mean, np.sum(scores, axis=0))

        mean, scores = rows.total(of_piece, Averages.plus)
        return Averages(
            replace(mean, pearson=mean.pearson * rows.count / (mean.value + TINY)), scores
        )

    def _of_summary(self, rows: Summary) -> tuple[Floats, Callable[[Floats], Averages]]:
        """Two rows stand for each level's, with their slope, curvature and typical spread of η."""
        old, family, few, columns = rows.quadratic, self.family, rows.sample, self.columns
        gram, step = old.gram, old.gram.times(self.theta - old.point)
        own = np.maximum(gram.diagonal[columns], 0)
        inverse = (own > NEGLIGIBLE * own.mean()) / (own + TINY)
        centers, within = gram.times(old.point)[columns] * inverse, old.point.copy()
        within[columns] -= centers
        scatter = max(within @ gram.times(within), NEGLIGIBLE * own.sum()) + TINY
        sides = np.sqrt(scatter / (own.sum() + TINY)) * np.array([[1], [-1]])
        eta, shifts = centers + sides, step[columns] * inverse + sides * (within @ step) / scatter
        if isinstance(few, Observations) and few.offset is not None:
            eta += np.average(few.offset, weights=few.weights)
        target = family.link.mean(eta) + family.link.slope(eta) * old.slope[columns] * inverse
        target = np.maximum(target, TINY) if family.link is LOG else target
        at = partial(family.derivatives, target, np.array(list(map(family.anchor, target))))
        least, first, _, information = at(eta, family.shape)
        deviances, slopes, _, _ = at(eta + shifts + self.moves[:, None], family.shape)
        weights = own / 2 / (information + TINY)
        unmatched = old.slope[columns] - (weights * first).sum(axis=0)

        def averages(shares: Floats) -> Averages:
            gains = (shares[:, None] * slopes).sum(axis=0) - first + information * shifts
            push = within * np.sum(sides * weights * gains) / scatter
            push[columns] += (weights * gains).sum(axis=0) * inverse
            pearson, scores = old.pearson, self._scores(partial(rows.shape_score, old.point))
            if few:  # It says how far the averages are from what the summary has.
                still = self._replace(theta=old.point, moves=0 * self.moves[:1])
                now, then = self._averages(few, shares), still._averages(few, 1 + still.moves)
                pearson *= now.quadratic.pearson / (then.quadratic.pearson + TINY)
                scores += now.scores - then.scores
            slope = old.slope - step + gram.times(push)
            return Averages(Quadratic(self.theta, pearson, slope, gram, pearson), scores)

        rises = (weights * (deviances - least)).sum(axis=1) - 2 * self.moves * unmatched
        return rises + old.value / len(columns), averages
