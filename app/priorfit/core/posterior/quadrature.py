"""Each level's posterior, by adaptive Gauss–Hermite quadrature (Pinheiro and Bates 1995)."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from priorfit.core.arrays import TINY, Floats, Indices
from priorfit.core.kernels.blocks import BLOCK
from priorfit.core.kernels.compiled import Lines, Out, Places, Vector, call_back, kernel
from priorfit.core.likelihood.families import Family
from priorfit.core.likelihood.links import LOG
from priorfit.core.likelihood.observations import Observations
from priorfit.core.likelihood.rows import Rows, Summary
from priorfit.core.linalg import passes
from priorfit.core.linalg.quadratic import Quadratic
from priorfit.core.linalg.row_gram import RowGram
from priorfit.core.threads import in_parallel, spans

NODES, WEIGHTS = np.polynomial.hermite_e.hermegauss(9)
POWERS = np.vander(NODES, 3, increasing=True)  # a quadratic in a level's move is a mix of these
NEGLIGIBLE = 1e-6  # a share of a curvature
SHAPE_STEP = 0.01  # in its logarithm


class Averages(NamedTuple):
    """Over the levels' posteriors: the expansion, and any shape's score here and a step on."""

    quadratic: Quadratic
    scores: Floats

    def plus(self, other: "Averages") -> "Averages":
        return Averages(self.quadratic.plus(other.quadratic), self.scores + other.scores)


class Nodes(NamedTuple):
    """A θ, about which some levels move by their `sds` times each node.

    Lines by level have a last place for the rows that are in none.
    """

    family: Family
    theta: Floats
    columns: Indices
    sds: Floats

    def over(self, rows: Rows, others: Floats, noise: float) -> tuple[Floats, Averages]:
        """Each level's mean node and squared node, and the averages.

        `others` add to the levels' deviances, as multiples of the `POWERS`.
        """
        parts = [
            self._of_summary(part)
            if isinstance(part, Summary)
            else (part.total(self._deviances), partial(self._averages, part))
            for part in rows.leaves
        ]
        deviances = reduce(np.add, (own for own, _ in parts))
        shares = POWERS @ np.pad(others, ((0, 0), (0, 1)))
        shares += deviances
        shares -= shares.min(axis=0)
        np.exp(np.multiply(shares, -0.5 / noise, out=shares), out=shares)
        shares *= (WEIGHTS * np.exp(NODES**2 / 2))[:, None]
        shares /= shares.sum(axis=0)
        mean, scores = reduce(Averages.plus, (averages(shares) for _, averages in parts))
        mean = replace(mean, value=float(np.vdot(shares, deviances)))
        return (POWERS.T[1:] @ shares)[:, :-1], Averages(mean, scores)

    def _placed(self, piece: Observations) -> "_AtNodes":
        places = np.full(len(self.theta) + 1, len(self.columns))
        places[self.columns] = np.arange(len(self.columns))
        lines = piece.target, piece.anchor, piece.predictor(self.theta), piece.weights
        codes, values = piece.matrix.codes, piece.matrix.values
        codes = codes if values is None else np.where(values, codes, -1)  # A flag skips some rows.
        return _AtNodes(self, lines, places[codes].min(axis=0))

    def _deviances(self, piece: Observations) -> Floats:
        return self._placed(piece).deviances()

    def _scores(self, rows: Rows, shares: Floats) -> Floats:
        if not self.family.fits_shape:
            return np.empty(0)
        logs = np.log(self.family.shape) + np.array([0, SHAPE_STEP])
        if isinstance(rows, Summary):
            return rows.scores_at(rows.quadratic.point, logs)
        assert isinstance(rows, Observations)
        _, (_, _, eta, weights), levels = self._placed(rows)
        sds = np.append(self.sds, 0)[levels]

        def at_node(at: int) -> list[float]:
            some = replace(rows, weights=weights * shares[at, levels])
            return list(map(self.family.shape_score(some, eta + NODES[at] * sds), logs))

        return np.asarray(np.sum(in_parallel(at_node, range(len(NODES))), axis=0))

    def _averages(self, rows: Rows, shares: Floats) -> Averages:
        """φ is by Bartlett's identity, as Pearson's own sum would follow a falling φ down."""

        def of_piece(piece: Observations) -> Averages:
            slopes, squares, informations = self._placed(piece).means(shares)
            weights, matrix = piece.weights, piece.matrix
            slope, gram = matrix.sums(weights * slopes), RowGram(matrix, weights * informations)
            value = float((weights > 0) * piece.copies @ informations)
            mean = Quadratic(self.theta, value, slope, gram.stored(), float(weights @ squares))
            return Averages(mean, self._scores(piece, shares))

        mean, scores = rows.total(of_piece, Averages.plus)
        pearson = mean.pearson * rows.count / (mean.value + TINY)
        return Averages(replace(mean, pearson=pearson), scores)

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
        anchor = np.array(list(map(family.anchor, target)))
        least, first, _, information = family.derivatives(target, anchor, eta, family.shape)
        weights = np.broadcast_to(own / 2 / (information + TINY), eta.shape)
        unmatched = old.slope[columns] - (weights * first).sum(axis=0)
        lines = target.ravel(), anchor.ravel(), np.ravel(eta + shifts), weights.ravel()
        pairs = _AtNodes(self, lines, np.tile(np.arange(len(columns)), 2))

        def averages(shares: Floats) -> Averages:
            gains = pairs.means(shares)[0].reshape(2, -1) - first + information * shifts
            push = within * np.sum(sides * weights * gains) / scatter
            push[columns] += (weights * gains).sum(axis=0) * inverse
            pearson, scores = old.pearson, self._scores(rows, shares)
            if few:  # It says how far the averages are from what the summary has.
                still = self._replace(theta=old.point, sds=0 * self.sds)
                now, then = self._averages(few, shares), still._averages(few, shares)
                pearson *= now.quadratic.pearson / (then.quadratic.pearson + TINY)
                scores += now.scores - then.scores
            slope = old.slope - step + gram.times(push)
            return Averages(Quadratic(self.theta, pearson, slope, gram, pearson), scores)

        level = old.value / len(columns) - (weights * least).sum(axis=0)
        deviances = pairs.deviances()
        deviances[:, :-1] += POWERS[:, :2] @ [level, -2 * self.sds * unmatched]
        return deviances, averages


class _AtNodes(NamedTuple):
    """Some rows' targets, anchors, η and weights, and each one's level."""

    nodes: Nodes
    lines: tuple[Floats, Floats, Floats, Floats]
    levels: Indices

    def deviances(self) -> Floats:
        """Of each level, with a line for each node."""
        sums = np.zeros((len(NODES), len(self.nodes.columns) + 1))
        parts = spans(len(NODES), 100 * len(self.levels))
        in_parallel(lambda at: self._add(slice(None), NODES[at], sums[:0], sums[at]), parts)
        return sums

    def means(self, shares: Floats) -> Floats:
        """Each row's slope, squared slope and information, under these shares of the nodes."""
        parts = spans(len(self.levels), 100 * len(self.levels))
        zeros = [np.zeros((3, part.stop - part.start)) for part in parts]
        in_parallel(lambda at: self._add(parts[at], NODES, shares, zeros[at]), range(len(parts)))
        return np.hstack(zeros)

    def _add(self, rows: slice, nodes: Floats, shares: Floats, sums: Floats) -> None:
        family, work = self.nodes.family, np.zeros((passes.ONES + 1, BLOCK))
        lines: Any = tuple(line[rows] for line in self.lines)
        compiled = passes.on_blocks(family.derivatives).address, float(family.shape)
        levels = self.levels[rows], np.append(self.nodes.sds, 0)
        _add_at_nodes(compiled, lines, levels, nodes, shares, work, sums)


@kernel
def _add_at_nodes(
    family: tuple[int, float],
    rows: tuple[Vector, Vector, Vector, Vector],
    by_level: tuple[Places, Vector],
    nodes: Vector,
    shares: Lines,
    work: Out[Lines],
    sums: Out[Lines],
) -> None:
    """As `_AtNodes.means` or, without `shares`, as `_AtNodes.deviances`."""
    for start in range(0, len(rows[0]), BLOCK):
        levels, eta, weights = by_level[0][start : start + BLOCK], rows[2][start:], rows[3][start:]
        sds, pulls, count = work[passes.ONES], work[passes.PULL], len(levels)
        for row in range(count):
            work[passes.TARGET, row] = rows[0][start + row]
            work[passes.ANCHOR, row] = rows[1][start + row]
            sds[row] = by_level[1][np.uintp(levels[row])]
        for node in range(len(nodes)):
            for row in range(count):
                work[passes.ETA, row] = eta[row] + nodes[node] * sds[row]
            call_back(family[0], work, family[1])
            for row in range(0 if len(shares) else count):
                sums[node, np.uintp(levels[row])] += weights[row] * work[passes.LOSS, row]
            for row in range(count if len(shares) else 0):
                share, at = shares[node, np.uintp(levels[row])], np.uintp(start + row)
                sums[0, at] += share * pulls[row]
                sums[1, at] += share * pulls[row] ** 2
                sums[2, at] += share * work[passes.INFORMATION, row]
