"""The part of a precision that belongs to terms with many levels.

One such term is block diagonal. With several, the longest is eliminated and the others are solved
by conjugate gradients, as a Cholesky factor of crossed terms fills in (Kündig and Sigrist 2025).
"""

from dataclasses import replace
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from scipy import linalg, sparse

from priorfit.core.arrays import TINY, Floats, Indices
from priorfit.core.failures import NotConverged
from priorfit.core.kernels.outer import add_squares_under, compressed, subtract_gram
from priorfit.core.lazy import cached_property
from priorfit.core.linalg.cells import block_diagonal, by_level, squares_in
from priorfit.core.linalg.covariance import Covariance, row_squares
from priorfit.core.linalg.gram import DEPENDENT, Runs, StoredGram

# Of the residual's length: for a step, and for a probe, whose error enters squared.
STEP_TOLERANCE, PROBE_TOLERANCE, MOST_ITERATIONS = 1e-8, 1e-3, 5_000
ROUGH_PROBES, PROBES_AT_ONCE = 4, 24
CHEAP = 300_000  # multiplications, within which a rough estimate takes more probes too
# Probing ends when the worst variance has this standard error, or when probes × links pass this.
VARIANCE_ERROR, PROBING_BUDGET = 0.012, 5e7
LEAST_WHITENED = 0.25  # variance, below which the probes' noise must not take a level's
# Directions that the local estimates miss by this share, such as a term's mean, are kept whole.
NOTABLE_MODE = 0.3
FAINT_LINK = 0.015  # a correlation below this is not kept
MOST_DENSE, DENSE_BUDGET = 2_500, 3e8  # columns, and multiplications, for exact variances


def factor_levels(gram: StoredGram, ridge: Floats, columns: Indices) -> "SeparateLevels":
    """Of these sorted columns, which hold all or none of each level's."""
    head, links = gram.head, gram.links
    ends = head + np.cumsum([levels * width for levels, width in gram.runs])
    counts = np.diff(columns.searchsorted(ends), prepend=0).tolist()
    runs = tuple((n // width, width) for n, (_, width) in zip(counts, gram.runs, strict=True) if n)
    (levels, width), own = runs[-1], ridge[columns]
    cut = len(columns) - levels * width
    if links is not None and head + len(columns) < len(ridge):
        links = links[columns - head][:, columns - head]
    if links is None or counts[-1]:
        squares = gram.tail.take((columns[cut::width] - ends[-1]) // width, axis=0)
    else:
        squares = squares_in((links + links.T)[cut:, cut:], width)
    for at in range(width):
        squares[:, at, at] += own[cut + at :: width]
    if links is None or not cut:
        return SeparateLevels(len(ridge), columns, squares)
    return CrossedLevels(len(ridge), columns, squares, links, runs, own[:cut])


class SeparateLevels:
    """It covers some `columns`, out of `size`."""

    def __init__(self, size: int, columns: Indices, squares: Floats) -> None:
        self.size, self.columns, self.roots = size, columns, inverse_roots(squares)
        self.whiteners = self.roots.mT.copy()

    def solve(self, scores: Floats) -> Floats:
        return by_level(self.roots, by_level(self.whiteners, scores))

    @cached_property
    def rough(self) -> Covariance:
        """A `covariance` that serves sums over the levels."""
        return Covariance.by_level(np.empty((self.size, 0)), self.columns, [self.roots])

    def covariance(self) -> Covariance:
        return self.rough


class CrossedLevels(SeparateLevels):
    """Without the last term, `_own` − `_raw`ᵀ `_raw` is left. Each level's square whitens it."""

    def __init__(
        self,
        size: int,
        columns: Indices,
        squares: Floats,
        links: sparse.csr_array,
        runs: Runs,
        ridge: Floats,
    ) -> None:
        super().__init__(size, columns, squares)
        ends = pairwise(accumulate((levels * width for levels, width in runs), initial=0))
        self._spans = [(slice(*pair), width) for pair, (_, width) in zip(ends, runs, strict=True)]
        self._cut = cut = len(ridge)
        own, cross = links[:cut, :cut], block_diagonal([self.whiteners]) @ links[cut:, :cut]
        own, transposed, self._middle = own + own.T + sparse.diags_array(ridge), cross.T.tocsr(), []
        for span, width in self._spans[:-1]:
            left = squares_in(own[span, span], width) - row_squares(transposed[span], width)
            self._middle.append(inverse_roots(left))
        self._unwhiten = block_diagonal(self._middle)
        # Whitening would fill in a curve's few products, so the iterations do it as they go.
        self._own, self._raw, self._cross = own, cross, cross @ self._unwhiten

    def solve(self, scores: Floats) -> Floats:
        tail = by_level(self.whiteners, scores[self._cut :])
        middle = self._iterate(self._unwhiten.T @ scores[: self._cut] - self._cross.T @ tail)
        tail = by_level(self.roots, tail - self._cross @ middle)
        return np.concatenate([self._unwhiten @ middle, tail])

    def _iterate(self, scores: Floats, tolerance: float = STEP_TOLERANCE) -> Floats:
        """All the columns are solved as one system, so that each pass over the links serves all."""
        from scipy.sparse.linalg import LinearOperator, cg  # slow to import, and seldom needed

        def times(flat: Floats) -> Floats:
            vectors = self._unwhiten @ flat.reshape(scores.shape)
            return np.ravel(whiten @ (self._own @ vectors - transposed @ (self._raw @ vectors)))

        whiten, transposed = self._unwhiten.T, self._raw.T
        lengths = np.linalg.norm(scores, axis=0) + TINY
        system = LinearOperator((scores.size, scores.size), times, dtype=float)
        scaled = (scores / lengths).ravel()
        found, failed = cg(system, scaled, rtol=tolerance, maxiter=MOST_ITERATIONS)
        if failed:
            raise NotConverged
        return np.asarray(found.reshape(scores.shape) * lengths)

    def _excess(self, probes: Floats) -> Floats:
        """The inverse less the identity, times these."""
        return self._iterate(probes, PROBE_TOLERANCE) - probes

    @cached_property
    def rough(self) -> Covariance:
        modes, count = np.empty((self._cut, 0)), CHEAP // (self._cross.nnz + self._cut)
        missed = self._probed(modes, min(max(count, ROUGH_PROBES), PROBES_AT_ONCE), budget=0)
        return self._assembled(modes, missed, linked=False)

    def covariance(self) -> Covariance:
        """What the local estimates miss: a few modes by Nyström's method, then each level's square.

        With probes for those, this is Diag++ (Baston and Nakatsukasa 2022).
        """
        cut, cross = self._cut, self._cross
        exact: Any = None
        if cut <= MOST_DENSE and cut * (cross.nnz + cross.shape[0]) <= DENSE_BUDGET:
            square = (self._unwhiten.T @ self._own @ self._unwhiten).toarray("C")
            subtract_gram(*compressed(cross), square)
            exact = linalg.inv(square.T, overwrite_a=True, check_finite=False, assume_a="pos").T
            exact.flat[:: cut + 1] -= 1
        times = self._excess if exact is None else exact.__matmul__
        sketch = np.random.default_rng(0).standard_normal((cut, PROBES_AT_ONCE))
        image = times(sketch := np.linalg.qr(times(sketch))[0])
        values, vectors = np.linalg.eigh(sketch.T @ image)
        modes = image @ vectors[:, values > NOTABLE_MODE] / np.sqrt(values[values > NOTABLE_MODE])
        if exact is None:
            return self._assembled(modes, self._probed(modes, PROBES_AT_ONCE, PROBING_BUDGET))
        exact -= modes @ modes.T
        last = np.zeros_like(self.roots)
        add_squares_under(*compressed(cross, last.shape[1]), np.ascontiguousarray(exact), last)
        missed = [squares_in(exact[span, span], width) for span, width in self._spans[:-1]]
        return self._assembled(modes, [*missed, last])

    def _probed(self, modes: Floats, at_once: int, budget: float) -> list[Floats]:
        """For each term, its levels' squares of the excess that the modes leave."""
        cross, random = self._cross, np.random.default_rng(1)
        sums, count, noise = [np.zeros(1)] * len(self._spans), 0, np.zeros(self._cut)
        while True:
            probes = random.choice([-1.0, 1.0], (self._cut, at_once))
            missed = self._excess(probes) - modes @ (modes.T @ probes)
            left, right = (np.vstack([some, cross @ some]) for some in (probes, missed))
            parts = (row_squares(left[span], width, right[span]) for span, width in self._spans)
            sums = [total + part for total, part in zip(sums, parts, strict=True)]
            count, noise = count + at_once, noise + np.vecdot(missed, missed)
            if noise.max() < (VARIANCE_ERROR * count) ** 2 or count * cross.nnz >= budget:
                return [total / count for total in sums]

    def _assembled(self, modes: Floats, missed: list[Floats], linked: bool = True) -> Covariance:
        cross, width, links = self._cross, self.roots.shape[1], None
        middle, tail = list(map(_root, missed[:-1])), missed[-1] + row_squares(cross, width)
        shared = np.zeros((self.size, modes.shape[1]))
        shared[self.columns[: self._cut]] = self._unwhiten @ modes
        shared[self.columns[self._cut :]] = by_level(self.roots, cross @ -modes)
        if linked:
            kept = cross @ block_diagonal(middle)
            kept.data[np.abs(kept.data) < FAINT_LINK] = 0
            kept.eliminate_zeros()
            tail -= row_squares(kept, width)
            cells = (-block_diagonal([self.roots]) @ kept).tocoo()
            places = self.columns[self._cut + cells.row], self.columns[cells.col]
            links = sparse.csr_array((cells.data, places), (self.size, self.size))
        roots = [*map(np.matmul, self._middle, middle), self.roots @ _root(tail)]
        return replace(Covariance.by_level(shared, self.columns, roots), links=links)


def inverse_roots(squares: Floats) -> Floats:
    """For each small square S, the triangle R with R Rᵀ = S⁻¹, by Gram–Schmidt across all."""
    roots = np.zeros(squares.shape)
    roots[:, 0, 0] = 1 / np.sqrt(squares[:, 0, 0])
    for at in range(1, squares.shape[1]):
        earlier, cells, own = roots[:, :at, :at], squares[:, at, :at], squares[:, at, at]
        whitened = np.einsum("lab,la->lb", earlier, cells)
        pivots = own - np.einsum("lb,lb->l", whitened, whitened)
        roots[:, at, at] = 1 / np.sqrt(np.maximum(pivots, DEPENDENT * own))
        roots[:, :at, at] = np.einsum("lab,lb->la", earlier, whitened) * -roots[:, at, at, None]
    return roots


def _root(excess: Floats) -> Floats:
    """Of each whitened square, from an estimate of its excess over the identity."""
    values, vectors = np.linalg.eigh((excess + excess.mT) / 2)
    return np.asarray(vectors * np.sqrt(np.maximum(1 + values, LEAST_WHITENED))[:, None])
