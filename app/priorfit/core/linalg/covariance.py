"""A covariance matrix by its root, which need not be square or dense."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from priorfit.core.arrays import Floats, Indices
from priorfit.core.kernels.outer import add_squares
from priorfit.core.lazy import cached_property
from priorfit.core.linalg.basis import Basis
from priorfit.core.linalg.matrix import Matrix

SHORT_ROW = 8  # cells; NumPy is slow along so few


@dataclass(frozen=True)
class Covariance:
    """That of `shared` z + `own` z[level], where z and each level's z are standard normal.

    Given the shared directions, the levels of a long term are independent, so the size is linear
    in their number. Each array has a row for each coefficient, and a level goes by its first one.
    Where long terms cross, `links` add to each level of the last some of the others' z.
    """

    shared: Floats
    own: Floats
    level: Indices
    links: sparse.csr_array | None = None

    @classmethod
    def of(cls, root: Floats) -> "Covariance":
        return cls(root, root[:, :0], np.zeros(len(root), np.intp))

    @classmethod
    def by_level(cls, shared: Floats, columns: Indices, roots: Sequence[Floats]) -> "Covariance":
        """From the columns of some terms, and each term's stack of its levels' roots."""
        own = np.zeros((len(shared), max(root.shape[1] for root in roots)))
        level = np.zeros(len(shared), np.intp)
        for root in roots:
            width, (some, columns) = root.shape[1], np.split(columns, [root[..., 0].size])
            level[some] = some[::width].repeat(width)
            own[sliced(some), :width] = root.reshape(-1, width)
        return cls(shared, own, level)

    @cached_property
    def local(self) -> sparse.csr_array:
        """The root of all that is not shared."""
        size, width = self.own.shape
        columns = np.minimum(np.add.outer(np.arange(width), self.level).T, size - 1)
        cells = self.own.flatten(), columns.ravel(), width * np.arange(size + 1)
        (root := sparse.csr_array(cells, (size, size))).eliminate_zeros()
        return root if self.links is None else root + self.links

    def variances(self) -> Floats:
        variances: Floats = np.vecdot(self.shared, self.shared) + np.vecdot(self.own, self.own)
        return variances if self.links is None else variances + self.links.power(2).sum(axis=1)

    def times(self, vectors: Floats) -> Floats:
        """The product with a vector, or with the columns of a matrix."""
        found = self.shared @ (self.shared.T @ vectors)
        return found + self.local @ (self.local.T @ vectors) if self.own.size else found

    def crossed(self, wanted: Indices, among: Indices) -> Floats:
        """The cells in some rows and columns."""
        cells = self.shared[wanted] @ self.shared[among].T
        return cells + self.local[wanted] @ self.local[among].T if self.own[among].any() else cells

    def level_squares(self, columns: Indices) -> Floats:
        """For each level of a term, a row of `columns`, the square among them."""
        span, width = sliced(columns.ravel()), columns.shape[1]
        squares = row_squares(self.shared[span], width)
        return squares + row_squares(self.own[span], width) if self.own.size else squares

    def row_variances(self, matrix: Matrix) -> Floats:
        """Of each row's predictor."""
        loadings = matrix.times(self.shared)
        variances: Floats = np.vecdot(loadings, loadings)
        return variances + self.own_variances(matrix) if self.own.size else variances

    def own_variances(self, matrix: Matrix) -> Floats:
        """What `own` adds to the variance of each row's predictor."""
        if self.links is not None and matrix.rows == 1:  # SciPy's checks cost more than the work
            root, lines = self.local, matrix.codes.ravel().tolist()
            spans = [slice(root.indptr[at], root.indptr[min(at + 1, matrix.size)]) for at in lines]
            cells = [root.data[span] * v for span, v in zip(spans, matrix.cells.flat, strict=True)]
            columns = np.concatenate([root.indices[span] for span in spans])
            loadings = np.bincount(columns, np.concatenate(cells))
            return np.array([loadings @ loadings], float)
        if self.links is not None:
            return np.asarray((matrix.coded_part() @ self.local).power(2).sum(axis=1))
        codes = np.minimum(matrix.codes, matrix.size - 1)
        values = (matrix.codes == codes) * (1.0 if matrix.values is None else matrix.values)
        roots, levels = self.own.take(codes, 0) * values[..., None], self.level.take(codes)
        variances: Floats = np.vecdot(roots, roots).sum(axis=0)
        for apart in range(1, self.own.shape[1]):
            products = np.vecdot(roots[apart:], roots[:-apart])
            variances += 2 * (products * (levels[apart:] == levels[:-apart])).sum(axis=0)
        return variances

    def root(self) -> Floats:
        """A dense R, with R Rᵀ the covariance."""
        if not self.own.size:
            return self.shared
        return np.hstack([self.shared, self.local[:, np.unique(self.local.indices)].toarray()])

    def scaled(self, factor: float) -> "Covariance":
        links = None if self.links is None else self.links * factor**0.5
        return Covariance(self.shared * factor**0.5, self.own * factor**0.5, self.level, links)

    def through(self, basis: Basis) -> "Covariance":
        """That of B θ, for a basis that leaves the levels alone."""
        return self if basis.is_identity else replace(self, shared=basis.apply(self.shared))


def sliced(places: Indices) -> Indices | slice:
    """Sorted places as a slice, which is far quicker to follow, if they have no gaps."""
    whole = len(places) and places[-1] - places[0] == len(places) - 1
    return slice(places[0], places[-1] + 1) if whole else places


def row_squares(left: Any, width: int, right: Floats | None = None) -> Floats:
    """The products among each level's rows of a matrix, which may be sparse, or with another's."""
    if not isinstance(left, np.ndarray):
        if width == 1:
            return np.asarray(left.power(2).sum(axis=1))[:, None, None]
        blocks = left.tobsr((width, 1))
        apart = blocks.data, np.arange(count := len(blocks.data)), blocks.indptr
        products = sparse.bsr_array(apart, (left.shape[0], count)) @ blocks.data[..., 0]
        return np.reshape(products, (-1, width, width))
    shape, right = (len(left) // width, width, left.shape[1]), left if right is None else right
    stacks = [np.ascontiguousarray(rows).reshape(shape) for rows in (left, right)]
    if width > SHORT_ROW:
        return stacks[0] @ stacks[1].mT
    add_squares(stacks[0], stacks[1], squares := np.zeros((shape[0], width, width)))
    return squares
