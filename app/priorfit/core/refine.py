"""Iterative refinement in extended precision, for ill-conditioned and nearly exact fits."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from priorfit.core.arrays import Floats
from priorfit.core.estimate import estimate
from priorfit.core.gram import StoredGram
from priorfit.core.likelihood import Likelihood
from priorfit.core.matrix import Matrix
from priorfit.core.newton import Fit
from priorfit.core.problem import Problem
from priorfit.core.quadratic import Quadratic
from priorfit.core.row_gram import Gram
from priorfit.core.strengths import Goal

STEPS = 3
# An RSS worked out from sums of squares loses the digits by which it is smaller than they are.
NEARLY_EXACT = 1e-5
# Ordinary correlated columns cancel somewhat too, so their terms count for less.
CANCELLING = 1e-4
SMALL_TABLE = 200_000


def refined(
    problem: Problem, goal: Goal, fit: Fit, precise_matrix: Callable[[], Matrix]
) -> tuple[Fit, Floats, Quadratic]:
    """The fit, its θ to more digits than a double holds if that matters, and its deviance."""
    minimum, matrix = fit.solution.minimum, problem.likelihood.matrix
    quadratic = minimum.bowl.quadratic
    if not (problem.likelihood.family.quadratic and isinstance(quadratic.gram, StoredGram)):
        return fit, fit.theta, quadratic
    squares = quadratic.value + CANCELLING * quadratic.bulk(fit.theta - quadratic.point)
    nearly_exact = minimum.deviance < NEARLY_EXACT * squares
    # On a small table the last digits are cheap, and mapping powers back to raw units needs them.
    small = matrix.rows * matrix.width < SMALL_TABLE
    tangled = len(minimum.bowl.basis.tangled) > 0
    poor = minimum.factor.condition < (1e-4 if small else 1e-7)
    if not (nearly_exact or poor or (tangled and small)):
        return fit, fit.theta, quadratic
    precise = replace(problem.likelihood, matrix=precise_matrix())
    theta, quadratic = _polish(precise, fit)
    if nearly_exact:
        fit = estimate(replace(problem, given=quadratic), goal)
        theta, quadratic = _polish(precise, fit)
    fit.solution.minimum.deviance = quadratic.value
    return fit, theta, quadratic


def _polish(precise: Likelihood, fit: Fit) -> tuple[Floats, Quadratic]:
    minimum = fit.solution.minimum
    basis, gram, penalty = minimum.bowl.basis, minimum.bowl.quadratic.gram, minimum.penalty
    point = minimum.point.astype(np.longdouble)
    theta, side = basis.apply(point), np.sign(point - penalty.loc)
    for _ in range(STEPS):
        here = _expand(precise, theta, gram)
        step = minimum.factor.step(here.slope, penalty.push(point)).astype(np.longdouble)
        crosses = (penalty.lasso > 0) & (np.sign(point + step - penalty.loc) != side)
        if crosses.any() or (penalty.clip(point + step) != point + step).any():
            break
        point, theta = point + step, theta + basis.apply(step)
    rounded = theta.astype(float)
    value, slope = here.at(rounded)
    return theta, Quadratic(rounded, value, slope.astype(float), gram, value)


def _expand(precise: Likelihood, theta: Floats, gram: Gram) -> Quadratic:
    """The RSS about θ, from residuals in θ's own precision."""
    past = precise.past.quadratic.at(theta) if precise.past else None
    value, slope = past or (0.0, np.zeros_like(theta))
    for rows, chunk in precise.matrix.chunks(slice(0, precise.matrix.rows)):
        residuals = precise.target[rows] - chunk.times(theta)
        if precise.offset is not None:
            residuals -= precise.offset[rows]
        weighted = precise.weights[rows] * residuals
        value, slope = value + float(weighted @ residuals), slope + chunk.sums(weighted)
    return Quadratic(theta, value, slope, gram, value)
