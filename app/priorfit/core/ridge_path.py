"""A Gaussian fit under normal priors at every strength, and without each row, from one factor."""

import numpy as np

from priorfit.core.arrays import Floats
from priorfit.core.estimate import estimate
from priorfit.core.problem import Problem
from priorfit.core.strengths import Goal
from priorfit.core.threads import in_parallel

MOST_COLUMNS = 2_500


def is_ridge(problem: Problem) -> bool:
    """Whether the fit is linear in the target, and a searched λ changes no other strength."""
    stack = problem.stack
    bounded = (stack.lower < stack.upper) & (np.isfinite(stack.lower) | np.isfinite(stack.upper))
    others = (stack.lasso + stack.tail_df + stack.toll).any() or bounded.any()
    coupled = stack.searched.any() and (stack.by_evidence or stack.per_noise.any())
    small = len(stack.loc) <= MOST_COLUMNS
    return problem.likelihood.family.quadratic and small and not (others or coupled)


class RidgePath:
    """H(λ)⁻¹ = T diag(1 / (1 + (λ − λ₀) e)) Tᵀ, where T and e diagonalise the searched penalty."""

    def __init__(self, problem: Problem, grid: Floats) -> None:
        self.likelihood, stack = problem.likelihood, problem.stack
        reference = float(np.median(grid))
        fit = estimate(problem, Goal(reference))
        face, root = fit.solution.minimum.face, fit.solution.minimum.factor.root()
        searched = (stack.searched * stack.ridge * problem.coordinates.units**2)[face]
        values, vectors = np.linalg.eigh(root.T * searched @ root)
        axes = np.zeros((len(fit.point), len(face)))
        axes[face] = root @ vectors
        self.gains = 1 / (1 + np.outer(np.clip(values, 0, 1 / reference), grid - reference))
        pull = (searched * (stack.loc - fit.point)[face]) @ axes[face]
        self.axes = problem.coordinates.basis.apply(axes)
        self.moves = self.gains * np.outer(pull, grid - reference)
        self.center, self.weakest = fit.theta, grid.argmin()

    @property
    def thetas(self) -> Floats:
        """A column for each strength."""
        thetas: Floats = self.center[:, None] + self.axes @ self.moves
        return thetas

    def left_out_losses(self) -> tuple[Floats, Floats]:
        """Each row's deviance when it is left out but the penalty stays, and its top leverage.

        The losses have a line for each strength.
        """
        likelihood, matrix = self.likelihood, self.likelihood.matrix
        losses, leverage = np.empty((self.gains.shape[1], matrix.rows)), np.empty(matrix.rows)
        axes = np.column_stack([self.axes, self.center])
        target = likelihood.target - (0 if likelihood.offset is None else likelihood.offset)

        def fill(share: slice) -> None:
            for rows, chunk in matrix.chunks(share):
                along, weights = chunk.times(axes), likelihood.weights[rows]
                residuals = target[rows] - along[:, -1] - (along[:, :-1] @ self.moves).T
                hats = (np.square(along, out=along)[:, :-1] @ self.gains).T * weights
                leverage[rows] = hats[self.weakest]
                losses[:, rows] = weights * (residuals / (1 - hats)) ** 2

        in_parallel(fill, matrix.shares(matrix.size**2 // 32))
        return losses, leverage
