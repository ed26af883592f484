"""L0 priors: which of the optional coefficients to keep, whatever the family and other priors."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from priorfit.core.arrays import Floats, Indices, Mask
from priorfit.core.factors import factorize
from priorfit.core.failures import NoAnswer
from priorfit.core.newton import Fit, at_strengths_of, descend
from priorfit.core.problem import Problem
from priorfit.core.strengths import Goal
from priorfit.core.subset_search import Rules, Squares, branch_and_bound, local_search

# Node budgets. Proofs get out of reach quickly past these numbers of options, so the budget falls.
SQUARES_NODES, SQUARES_OPTIONS = 40_000, 50
REFIT_NODES, REFIT_OPTIONS = 3_000, 20


def best_subset(problem: Problem, fit: Fit, quick: bool) -> tuple[Mask, bool]:
    """The coefficients to drop at this fit's strengths, and whether that is proved best."""
    stack, penalty = problem.stack, fit.solution.penalty
    dropped = stack.toll > 0
    options = np.flatnonzero(dropped & ~problem.held)
    if not len(options):
        return dropped, True
    tie = 1e-13 * problem.null.value
    # The small extra toll keeps out columns that add nothing.
    tolls = penalty.toll[options] + 10 * tie
    rules = Rules(tolls, stack.statement[options], stack.quota[options], tie)
    members = np.flatnonzero(penalty.movable[options])
    smooth = penalty.is_smooth and not penalty.has_tails
    if smooth and problem.likelihood.family.quadratic:
        squares = _squares(fit, options)
        members, objective = local_search(squares, rules, members)
        budget = SQUARES_NODES * min(1, SQUARES_OPTIONS / len(options)) ** 8
        if not quick and budget < 1.5 and len(options) <= 1_000:
            noise = (objective - tolls[members].sum()) / problem.likelihood.rows
            budget = 1.5 * _stand_clear(squares, members, noise)
        members, proved = branch_and_bound(
            squares.relax, rules, members, objective, budget * (not quick)
        )
    else:
        members, proved = _search_by_refitting(
            _Refitter(problem, fit, options), rules, members, quick
        )
    dropped[options[members]] = False
    return dropped, proved


def _stand_clear(squares: Squares, members: Indices, noise: float) -> bool:
    """Whether the root and one leaf may prove a subset.

    For that, each member must explain more than all the other options do by chance.
    """
    weakest = squares.costs(members).min(initial=np.inf)
    return bool(weakest > noise * (len(squares.target) - len(members)) / 4)


def _squares(fit: Fit, options: Indices) -> Squares:
    """The objective near a fit, with the other free coefficients solved for."""
    minimum = fit.solution.minimum
    bowl, point = minimum.bowl, minimum.point
    others = minimum.face[fit.solution.problem.stack.toll[minimum.face] == 0]
    norms = np.sqrt(bowl.diagonal[options]) + 1e-150
    same = len(others) == len(minimum.face)
    factor = minimum.factor if same else factorize(bowl, minimum.penalty.ridge, others)
    root = factor.root() if len(others) else np.empty((0, 0))
    shared = root.T @ bowl.gram.crossed(others, options) / norms

    def rows(wanted: Indices) -> Floats:
        direct = bowl.gram.crossed(options[wanted], options) / norms
        return direct / norms[wanted, None] - shared.take(wanted, axis=1).T @ shared

    members = np.flatnonzero(point[options])
    current = (point[options] * norms)[members]
    force = bowl.basis.pull(bowl.at(point)[1])[options] / norms
    target = force + current @ rows(members)
    value = fit.solution.objective - fit.solution.penalty.toll @ (point != 0)
    base = value + current @ (target + force)[members]
    return Squares(base, target, 1 - (shared**2).sum(axis=0), rows)


class _Refitter:
    """Exact fits of subsets, at fixed strengths. A trace of ridge keeps every one finite."""

    def __init__(self, problem: Problem, fit: Fit, options: Indices) -> None:
        self.problem, self.start, self.options = problem, fit, options
        penalty = fit.solution.penalty
        lower, upper, ridge = penalty.lower.copy(), penalty.upper.copy(), penalty.ridge.copy()
        lower[options], upper[options] = -np.inf, np.inf
        ridge[options] = 1e-11 * fit.position.bowl.diagonal[options]
        self.penalty = replace(
            penalty, lower=lower, upper=upper, ridge=ridge, toll=0 * penalty.toll
        )

    def fit(self, members: Indices) -> Fit:
        held = np.zeros(len(self.start.point), dtype=bool)
        held[np.delete(self.options, members)] = True
        solve = at_strengths_of(self.start.solution, self.penalty.pinned(held))
        return descend(self.problem, solve, self.start.position, None, Goal())

    def relax(self, members: Indices) -> tuple[float, Floats, Floats]:
        solution = self.fit(members).solution
        minimum, columns = solution.minimum, self.options[members]
        variances = minimum.factor.variances()[np.searchsorted(minimum.face, columns)]
        return solution.objective, np.zeros(len(members)), minimum.point[columns] ** 2 / variances


def _search_by_refitting(
    refitter: _Refitter, rules: Rules, members: Indices, quick: bool
) -> tuple[Indices, bool]:
    """Let the quadratic about each fit propose the next subset, and judge it by an exact fit."""
    fit, matrix = refitter.start, refitter.problem.likelihood.matrix
    objective = fit.solution.objective
    with suppress(NoAnswer):
        while True:
            proposal, _ = local_search(_squares(fit, refitter.options), rules, members)
            if set(proposal) == set(members):
                break
            fit = refitter.fit(proposal)
            if (found := fit.solution.objective + rules.tolls[proposal].sum()) >= objective:
                break
            members, objective = proposal, found
        budget = REFIT_NODES * min(1, REFIT_OPTIONS / len(rules.tolls)) ** 6.5
        if not refitter.problem.likelihood.family.quadratic:
            budget /= 1 + matrix.rows * matrix.width / 50_000
        return branch_and_bound(refitter.relax, rules, members, objective, 0 if quick else budget)
    return members, False
