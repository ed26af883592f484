"""L0 priors: which of the optional coefficients to keep, whatever the family and other priors."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from priorfit.core.arrays import ROOT_TINY, Floats, Indices, Mask
from priorfit.core.failures import NoAnswer
from priorfit.core.lazy import cached_property
from priorfit.core.linalg.precision import factorize
from priorfit.core.solve.newton import at_strengths_of, descend
from priorfit.core.solve.problem import Problem
from priorfit.core.solve.solution import Fit, Goal
from priorfit.core.solve.subset_search import Profiled, Rules, Tableau, branch_and_bound

# Node budgets. Proofs get out of reach quickly past these numbers of options, so the budget falls.
SQUARES_NODES, SQUARES_OPTIONS = 40_000, 50
REFIT_NODES, REFIT_OPTIONS = 3_000, 20
TIE, TRACE = 1e-13, 1e-11  # shares of the null deviance, and of a column's curvature


def best_subset(problem: Problem, fit: Fit, quick: bool) -> tuple[Mask, bool]:
    """The coefficients to drop at this fit's strengths, and whether that is proved best."""
    dropped, penalty, choice = problem.priors.l0 > 0, fit.solution.penalty, Choice(fit)
    if not len(choice.options):
        return dropped, True
    squares = problem.rows.is_linear and penalty.is_smooth and not penalty.has_tails
    members, proved = choice.by_sweeping(quick) if squares else choice.by_refitting(quick)
    dropped[choice.options[members]] = False
    return dropped, proved


class Choice:
    """The options as they look from one fit, with the other free coefficients solved for."""

    def __init__(self, fit: Fit) -> None:
        problem, minimum = fit.problem, fit.solution.minimum
        self.fit, self.options = fit, np.flatnonzero((problem.priors.l0 > 0) & ~problem.held)
        self.members = np.flatnonzero(minimum.penalty.movable[self.options])
        self._norms = np.sqrt(minimum.squares.diagonal[self.options]) + ROOT_TINY
        others = minimum.face[problem.priors.l0[minimum.face] == 0]
        self._others = factorize(minimum.squares, minimum.penalty.ridge, others)

    def rules(self, searched: float = 0.0) -> Rules:
        """With this much added to the prices that are searched for."""
        priors, tie, at = self.fit.problem.priors, TIE * self.fit.problem.null.value, self.options
        prices = self.fit.solution.penalty.l0 + searched * priors.searched
        # The small extra price keeps out columns that add nothing.
        return Rules(prices[at] + 10 * tie, priors.statement[at], priors.max_nonzero[at], tie)

    @cached_property
    def _profiled(self) -> Profiled:
        solution, options, norms = self.fit.solution, self.options, self._norms
        squares, point, others = solution.minimum.squares, self.fit.point, self._others.free
        root = self._others.covariance().root()[others]
        shared: Floats = root.T @ squares.gram.crossed(others, options) / norms

        def rows(wanted: Indices) -> Floats:
            direct: Floats = squares.gram.crossed(options[wanted], options) / norms
            return direct / norms[wanted, None] - shared.take(wanted, axis=1).T @ shared

        current = (point[options] * norms)[self.members]
        score = squares.slope(point)[options] / norms
        target = score + current @ rows(self.members)
        value = solution.objective - solution.penalty.l0 @ (point != 0)
        base = value + current @ (target + score)[self.members]
        return Profiled(base, target, 1 - (shared**2).sum(axis=0), rows)

    @cached_property
    def tableau(self) -> Tableau:
        return Tableau(self._profiled, self.members)

    def theta(self) -> Floats:
        """Under least squares, the fit of the tableau's present members."""
        minimum, point, members = (
            self.fit.solution.minimum,
            self.fit.point.copy(),
            self.tableau.members,
        )
        point[self.options] = 0
        point[self.options[members]] = (self.tableau.pulls / self._norms)[members]
        point += self._others.step(minimum.squares.at(point)[1], minimum.penalty.prior_score(point))
        return minimum.squares.basis.apply(point)

    def by_sweeping(self, quick: bool) -> tuple[Indices, bool]:
        rules, count = self.rules(), len(self.options)
        members, objective = self.tableau.search(rules)
        budget = SQUARES_NODES * min(1, SQUARES_OPTIONS / count) ** 8
        if budget < 1.5 and count <= 1_000:
            # The root and one leaf may prove a subset, if each member explains more than all the
            # other options do by chance.
            chance = self.tableau.value / self.fit.rows.count * (count - len(members)) / 4
            budget = 1.5 * (-self.tableau.gains()[members] > chance).all()
        return branch_and_bound(
            self._profiled.relax, rules, members, objective, budget * (not quick)
        )

    def by_refitting(self, quick: bool) -> tuple[Indices, bool]:
        """Let the quadratic about each fit propose a subset, and judge it by an exact fit."""
        problem, rules, near = self.fit.problem, self.rules(), self
        members, objective = self.members, self.fit.solution.objective
        budget = REFIT_NODES * min(1, REFIT_OPTIONS / len(self.options)) ** 6.5 * (not quick)
        if not problem.starts_whole:
            budget /= 1 + problem.rows.count * problem.size / 50_000
        with suppress(NoAnswer):
            while not np.array_equal(proposal := near.tableau.search(rules)[0], members):
                fit = self._refit(proposal)
                if (found := fit.solution.objective + rules.prices[proposal].sum()) >= objective:
                    break
                members, objective = proposal, found
                near = Choice(fit)
            return branch_and_bound(self._relax, rules, members, objective, budget)
        return members, False

    def _refit(self, members: Indices) -> Fit:
        """The exact fit of a subset, at fixed strengths. A trace of ridge keeps it finite."""
        fit, (optional, held) = self.fit, np.zeros((2, len(self.fit.point)), bool)
        optional[self.options] = held[np.delete(self.options, members)] = True
        penalty = fit.solution.penalty.unbounded(optional).pinned(held)
        ridge = np.where(optional, TRACE * fit.position.squares.diagonal, penalty.ridge)
        solve = at_strengths_of(fit.solution, replace(penalty, ridge=ridge, l0=0 * penalty.l0))
        return descend(fit.problem, solve, fit.position, None, Goal())

    def _relax(self, members: Indices) -> tuple[float, Floats, Floats]:
        solution, columns = self._refit(members).solution, self.options[members]
        importance = solution.minimum.point[columns] ** 2 / solution.minimum.variances[columns]
        return solution.objective, np.zeros(len(members)), importance
