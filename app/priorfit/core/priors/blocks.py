"""Normal priors that a block of coefficients share, with the step that tunes each.

A block has some levels, each with the same few coefficients and the same prior. The fixed point of
its step maximises the evidence, as REML does. A weak prior of τ^½ keeps a scale off zero (Chung et
al. 2013).
"""

from dataclasses import dataclass, field, replace
from typing import ClassVar, NamedTuple, Self

import numpy as np
from scipy.linalg import lapack

from priorfit.core.arrays import TINY, Floats, Indices
from priorfit.core.lazy import cached_property

OFF_ZERO = 0.5
# Levels that the rows cannot tell apart would let a scale run off, so it also has a half-normal
# prior, at which the term varies this many times as much as the target.
WIDEST = 25.0
FIRST_SHARE = 0.1  # of the signal, which a term starts with
# A scale that the data all but ignore still gets a finite step.
LEAST_FREEDOM, LEAST_VARIANCE = 1e-9, 1e-30
CONSTANT_SLOPE = 1e-12  # the share that is added to a metric's diagonal, to keep it invertible


class BlockFit(NamedTuple):
    """What a fit says of a block, with a row for each level."""

    gaps: Floats  # u, the coefficients less their prior's `loc`
    moved: Floats  # u, and twice any shift that the posterior's skew gives it
    covariances: Floats
    growth: float  # the factor by which φ is about to move

    @property
    def squares(self) -> Floats:
        """The sum of u uᵀ."""
        squares = self.gaps.T @ self.moved
        return (squares + squares.T) / 2


@dataclass(frozen=True)
class Block:
    """One coefficient a level, of variance τ². `logs` tune it, unless a `scale` was stated."""

    columns: Indices  # a row for each level
    scale: float | None = None
    pool: int = 0  # as in `Priors`
    logs: Floats = field(default_factory=lambda: np.empty(0))
    bounds: tuple[Floats, Floats] | None = None  # on one level's coefficients
    # The mean products of a row's values in its level's columns, over `signal`.
    metric: Floats = field(default_factory=lambda: np.empty((0, 0)))
    signal: float = 1.0  # the variance that a whole model might give to η
    yields: bool = False  # it is widened for an outlying level, or where it biases others
    efficiency: float = 1.0  # what the rows say of its scale, over what normal rows would

    exchangeable: ClassVar[bool] = False  # its rows are levels, and a new one is like them

    @property
    def width(self) -> int:
        return int(self.columns.shape[1])

    @cached_property
    def variance(self) -> float:
        return self.scale**2 if self.scale else float(np.exp(self.logs[0]))

    @property
    def variances(self) -> Floats:
        """The squared scale of each of a level's coefficients, as a reply gives it."""
        return np.full(self.width, self.variance)

    @property
    def root(self) -> Floats:
        """Of the covariance of one level's coefficients, with a column for each of its axes."""
        return np.sqrt(self.variances)[..., None] * np.eye(self.width)

    @property
    def precision(self) -> Floats:
        return np.diag(1 / self.variances)

    def at(self, logs: Floats) -> Self:
        return replace(self, logs=logs)

    def first(self, covariance: Floats | None) -> Floats:
        """The `logs` to start from, which may be those of an earlier `covariance`."""
        return np.log([self.signal])

    def improved(self, fit: BlockFit) -> Floats:
        """Better `logs`, by MacKay's step (1992). `signal` is a pseudo-observation, off zero."""
        freedom = max(len(self.columns) - fit.covariances.sum() / self.variance, LEAST_FREEDOM)
        return np.log([(max(fit.squares.item(), 0) + self.signal) / (freedom + 1)])


@dataclass(frozen=True)
class Levels(Block):
    """Exchangeable levels. Their step is Fisher scoring, as if their estimates were independent."""

    exchangeable = True

    def first(self, covariance: Floats | None) -> Floats:
        start = FIRST_SHARE / (self.metric + TINY) if covariance is None else covariance
        return np.log(start.ravel())

    def improved(self, fit: BlockFit) -> Floats:
        variance, freedom = fit.growth * self.variance, 1 - fit.covariances.ravel() / self.variance
        score = fit.squares[0, 0] / variance - freedom.sum() - variance * self.metric[0, 0] / WIDEST
        return np.log([variance * scored(score, freedom @ freedom)])


@dataclass(frozen=True)
class CorrelatedLevels(Levels):
    """Levels whose coefficients have any covariance Σ, or `scale`² I.

    `logs` is the matrix logarithm of Σ, in the coordinates where the metric is the identity.
    """

    independent: bool = False  # Σ is diagonal

    @cached_property
    def _allowed(self) -> Floats:
        """Ones at the cells of Σ that are tuned."""
        return np.eye(self.width) if self.independent else np.ones_like(self.metric)

    @cached_property
    def _whitener(self) -> Floats:
        """W, with W Σ Wᵀ in those coordinates."""
        ridge = np.diag(CONSTANT_SLOPE * self.metric.diagonal() + TINY)
        return np.asarray(lapack.dpotrf(self._allowed * self.metric + ridge)[0])

    @cached_property
    def _axes(self) -> tuple[Floats, Floats]:
        """R with R Rᵀ = Σ in those coordinates, and what takes the levels' coefficients to R⁻¹."""
        logs, vectors = _eigen(self.logs.reshape(self.width, -1))
        sds = np.exp(logs / 2)
        return vectors * sds, (vectors / sds).T @ self._whitener

    @cached_property
    def root(self) -> Floats:
        if self.scale:
            return np.eye(self.width) * self.scale
        return np.asarray(lapack.dtrtri(self._whitener)[0] @ self._axes[0])

    @property
    def variances(self) -> Floats:
        return np.asarray(np.vecdot(self.root, self.root))

    @property
    def precision(self) -> Floats:
        return super().precision if self.scale else self._axes[1].T @ self._axes[1]

    def first(self, covariance: Floats | None) -> Floats:
        if covariance is None:
            return _logarithm(FIRST_SHARE * np.eye(self.width))
        return _logarithm(self._whitener @ covariance @ self._whitener.T)

    def improved(self, fit: BlockFit) -> Floats:
        """In the coordinates where Σ is the identity, and with each square as a line of cells."""
        squares, covariances, growth = fit.squares, fit.covariances, fit.growth
        (root, into), width, ones = self._axes, self.width, np.eye(self.width)
        freedom = ones.ravel() - covariances.reshape(-1, width**2) @ _both_sides(into).T
        score = into @ squares @ into.T / growth - growth * root.T @ root / WIDEST + OFF_ZERO * ones
        score, allowed = score.ravel() - np.ones(len(freedom)) @ freedom, self._allowed.ravel()
        products = (freedom.T @ freedom).reshape([width] * 4)
        information = products.swapaxes(1, 2).reshape(width**2, -1)
        curvature = allowed[:, None] * information * allowed + OFF_ZERO * np.eye(width**2)
        step = lapack.dgesv(curvature, allowed * score)[2].reshape(width, width)
        # Each axis is stretched as a lone variance is, which keeps it positive, and leans toward
        # the shorter ones. That narrows none: a Σ that is nearly singular could hardly turn.
        known = information.diagonal()[:: width + 1]
        stretches = growth * scored((known + OFF_ZERO) * step.diagonal() - OFF_ZERO, known)
        root = root @ (ones + np.triu(step, 1)) * np.sqrt(stretches)
        return _logarithm(root @ root.T)


def scored(score: Floats | float, information: Floats | float) -> Floats:
    """The factor v on a variance at which score − information (v − 1) + OFF_ZERO / v is zero."""
    information = np.maximum(information, LEAST_FREEDOM)
    half = (score + information) / 2
    far = np.abs(half) + np.sqrt(half**2 + OFF_ZERO * information)
    return np.asarray(np.where(half > 0, far / information, OFF_ZERO / far))


def _both_sides(square: Floats) -> Floats:
    """What takes the cells of X to those of `square` X `square`ᵀ: a quicker `np.kron`."""
    return np.asarray(square[:, None, :, None] * square[:, None]).reshape(square.size, -1)


def _eigen(symmetric: Floats) -> tuple[Floats, Floats]:
    """As `eigh`, whose checks take four times as long as so small a matrix does."""
    values, vectors, _ = lapack.dsyev(symmetric, lower=True)
    return values, vectors


def _logarithm(symmetric: Floats) -> Floats:
    values, vectors = _eigen(symmetric)
    return np.ravel(vectors * np.log(np.maximum(values, LEAST_VARIANCE)) @ vectors.T)
