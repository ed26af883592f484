"""L0 priors: a quick local search among subsets, whose result goes to `branching` for proof."""

from contextlib import suppress
from dataclasses import replace

import numpy as np
from scipy.linalg import lapack

from priorfit.core.arrays import NO_INDICES, ROOT_TINY, Floats, Indices, Mask
from priorfit.core.failures import NoAnswer
from priorfit.core.kernels.compiled import Lines, Places, Vector, kernel
from priorfit.core.lazy import cached_property
from priorfit.core.linalg.cells import picked
from priorfit.core.linalg.factors import factorize
from priorfit.core.linalg.gram import DEPENDENT, StoredGram
from priorfit.core.solve.branching import Relaxed, Rules, branch_and_bound
from priorfit.core.solve.newton import at_strengths_of, descend
from priorfit.core.solve.problem import Problem
from priorfit.core.solve.solution import Fit, Goal

# Node budgets. Proofs get out of reach quickly past these numbers of options, so the budget falls.
SQUARES_NODES, SQUARES_OPTIONS = 40_000, 50
REFIT_NODES, REFIT_OPTIONS = 3_000, 20
TIE, TRACE = 1e-13, 1e-11  # shares of the null deviance, and of a column's curvature
# A member of a larger variance cannot be swept out again without losing too many digits.
SOUND_VARIANCE, LEAST_PIVOT = 1e3, 100 * DEPENDENT
MANY_LEVELS = 1_500
BATCH = 48  # sweeps that are applied together
FEW = 32  # entrants that get their lines together, and members whose swaps are tried first


def best_subset(problem: Problem, fit: Fit, quick: bool) -> tuple[Mask, bool]:
    """The coefficients to drop at this fit's strengths, and whether that is proved best."""
    if among_many_levels(problem):
        return _by_batches(fit), False
    dropped, penalty, choice = problem.priors.l0 > 0, fit.solution.penalty, Choice(fit)
    if not len(choice.options):
        return dropped, True
    squares = fit.rows.is_linear and penalty.is_smooth and not penalty.has_tails
    members, proved = choice.by_sweeping(quick) if squares else choice.by_refitting(quick)
    dropped[choice.options[members]] = False
    return dropped, proved


def among_many_levels(problem: Problem) -> bool:
    """Whether so many levels of one term may be taken that a tableau, cubic in them, is slow."""
    optional, levels = problem.priors.l0 > 0, _separate_levels(problem)
    many = np.count_nonzero(optional & levels) > MANY_LEVELS
    unlimited = many and np.isinf(problem.priors.max_nonzero[optional]).all()
    return bool(unlimited and np.count_nonzero(optional & ~levels) <= FEW)


def _separate_levels(problem: Problem) -> Mask:
    count = gram.tail[..., 0].size if isinstance(gram := problem.opening.gram, StoredGram) else 0
    return np.arange(problem.size) >= problem.size - count


def _by_batches(fit: Fit) -> Mask:
    """The options to drop. Levels hardly compete, so all changes that pay alone are tried at once.

    A batch that does not pay is halved, as in splicing (Zhu et al. 2020).
    """
    problem, prices, optional = fit.problem, fit.solution.penalty.l0, fit.problem.priors.l0 > 0
    options, tie = optional & ~problem.held, TIE * problem.null.value
    others = np.flatnonzero(options & ~_separate_levels(problem))
    minimum, objective = fit.solution.minimum, fit.solution.objective
    while True:
        taken, squares = options & minimum.penalty.movable, minimum.squares
        pivots, shared = squares.diagonal.copy(), squares.crossed(others, np.arange(len(taken)))
        pivots[others] -= np.vecdot(shared, minimum.precision.solve(shared.T).T)
        pivots = np.maximum(pivots, LEAST_PIVOT * squares.diagonal)
        gains = squares.slope(minimum.point) ** 2 / pivots - prices
        gains = np.where(taken, prices - minimum.point**2 / minimum.variances, gains)
        batch = np.flatnonzero(options & (gains > tie))
        batch = batch[np.argsort(-gains[batch])]
        while len(batch):
            members = taken ^ np.isin(np.arange(len(taken)), batch)
            with suppress(NoAnswer):
                trial = _refit(fit, options, members).solution
                if (found := trial.objective + prices @ members) < objective - tie:
                    minimum, objective = trial.minimum, found
                    break
            batch = batch[: len(batch) // 2]
        else:
            return np.asarray(optional & ~taken)


def _refit(fit: Fit, options: Mask, members: Mask) -> Fit:
    """The exact fit of a subset, at fixed strengths. A trace of ridge keeps it finite."""
    penalty = fit.solution.penalty.unbounded(options).pinned(options & ~members)
    ridge = np.where(options, TRACE * fit.position.squares.diagonal, penalty.ridge)
    solve = at_strengths_of(fit.solution, replace(penalty, ridge=ridge, l0=0 * penalty.l0))
    return descend(fit.problem, solve, fit.position, None, Goal())


class Choice:
    """The objective near a fit, in the options alone: base − 2 targetᵀx + xᵀ H x.

    Their columns are scaled to unit length, and then the other free coefficients are solved for.
    """

    def __init__(self, fit: Fit) -> None:
        solution, minimum, optional = fit.solution, fit.solution.minimum, fit.problem.priors.l0 > 0
        self.fit, self.squares, point = fit, minimum.squares, minimum.point
        self.options = options = np.flatnonzero(optional & ~fit.problem.held)
        self.members = members = np.flatnonzero(minimum.penalty.movable[options])
        self._norms = np.sqrt(self.squares.diagonal[options]) + ROOT_TINY
        others = minimum.face[~optional[minimum.face]]
        self._others = factorize(self.squares, minimum.penalty.ridge, others)
        self._shared = shared = self.squares.crossed(others, options) / self._norms
        self._responses = self._others.solve_free(shared) if len(others) else shared
        self.diagonal = 1 + DEPENDENT - np.einsum("ij,ij->j", shared, self._responses)
        current = (point[options] * self._norms)[members]
        score = self.squares.slope(point)[options] / self._norms
        self.target = score + current @ self.rows(members)
        value = solution.objective - solution.penalty.l0 @ (point != 0)
        self.base = value + current @ (self.target + score)[members]

    def rows(self, wanted: Indices) -> Floats:
        """Of H."""
        rows = self.squares.crossed(self.options[wanted], self.options) / self._norms
        rows /= self._norms[wanted, None]
        return rows - self._shared.T[wanted] @ self._responses

    def rules(self, searched: float | None = None) -> Rules:
        """With the fit's own prices, or with this for those that are searched for."""
        priors, tie, at = self.fit.problem.priors, TIE * self.fit.problem.null.value, self.options
        prices = self.fit.solution.penalty.l0
        prices = prices if searched is None else np.where(priors.searched, searched, prices)
        # The small extra price keeps out columns that add nothing.
        return Rules(prices[at] + 10 * tie, priors.statement[at], priors.max_nonzero[at], tie)

    def theta(self, tableau: "Tableau") -> Floats:
        """Under least squares, the fit of its members."""
        point, penalty = self.fit.point.copy(), self.fit.solution.penalty
        point[self.options] = np.where(tableau.is_member, tableau.pulls / self._norms, 0)
        point += self._others.step(self.squares.at(point)[1], penalty.prior_score(point))
        return self.squares.basis.apply(point)

    def by_sweeping(self, quick: bool) -> tuple[Indices, bool]:
        rules, count, tableau = self.rules(), len(self.options), Tableau(self)
        members, objective = tableau.search(rules)
        budget = SQUARES_NODES * min(1, SQUARES_OPTIONS / count) ** 8
        if budget < 1.5 and count <= 1_000:
            # The root and one leaf may prove a subset, if each member explains more than all the
            # other options do by chance.
            chance = tableau.value / self.fit.rows.count * (count - len(members)) / 4
            budget = 1.5 * (-tableau.gains[members] > chance).all()
        return branch_and_bound(self._solved, rules, members, objective, 0 if quick else budget)

    @cached_property
    def _square(self) -> Floats:
        return self.rows(np.arange(len(self.options)))

    def _solved(self, members: Indices) -> Relaxed:
        if (root := _inverse_root(picked(self._square, members, members))) is None:
            return -np.inf, np.zeros(len(members)), np.abs(self.target[members])
        explained = self.target[members] @ root
        costs = (root @ explained) ** 2 / np.vecdot(root, root)
        return self.base - float(explained @ explained), costs, costs

    def by_refitting(self, quick: bool) -> tuple[Indices, bool]:
        """Let the quadratic about each fit propose a subset, and judge it by an exact fit."""
        problem, rules, near = self.fit.problem, self.rules(), self
        members, objective = self.members, self.fit.solution.objective
        budget = 0 if quick else REFIT_NODES * min(1, REFIT_OPTIONS / len(self.options)) ** 6.5
        if not problem.starts_whole:
            budget /= 1 + problem.rows.count * problem.size / 50_000
        with suppress(NoAnswer):
            while not np.array_equal(proposal := Tableau(near).search(rules)[0], members):
                fit = self._refit(proposal)
                if (found := fit.solution.objective + rules.prices[proposal].sum()) >= objective:
                    break
                members, objective, near = proposal, found, Choice(fit)
            return branch_and_bound(self._refitted, rules, members, objective, budget)
        return members, False

    def _refit(self, members: Indices) -> Fit:
        options, taken = np.zeros((2, len(self.fit.point)), bool)
        options[self.options] = taken[self.options[members]] = True
        return _refit(self.fit, options, taken)

    def _refitted(self, members: Indices) -> Relaxed:
        solution, columns = self._refit(members).solution, self.options[members]
        importance = solution.minimum.point[columns] ** 2 / solution.minimum.variances[columns]
        return solution.objective, np.zeros(len(members)), importance


def _inverse_root(block: Floats) -> Floats | None:
    block.flat[:: len(block) + 1] += DEPENDENT
    upper, failed = lapack.dpotrf(block.T)
    return None if failed else lapack.dtrtri(upper, overwrite_c=True)[0] if len(block) else block


class Tableau:
    """The sweep operator (Goodnight 1979), with lines only for the members and likely entrants.

    A member's pull is its coefficient, and its pivot minus its variance. Another option's are its
    product with the residual, and what the members leave of its squared length. Off the diagonal
    a sweep is a change of rank one, so a batch of them is one matrix product.
    """

    def __init__(self, choice: Choice) -> None:
        self._choice, self._pending = choice, np.empty((2, BATCH, len(choice.options)))
        self._start(choice.members)

    def _start(self, members: Indices) -> None:
        choice, rows = self._choice, self._choice.rows(members)
        root = _inverse_root(block := rows.take(members, axis=1))
        inverse = np.linalg.inv(block) if root is None else root @ root.T
        self._lines, weights = inverse @ rows, inverse @ choice.target[members]
        self.value = choice.base - weights @ choice.target[members]
        self.pulls = choice.target - weights @ rows
        self.pivots = choice.diagonal - np.einsum("ij,ij->j", rows, self._lines)
        self.pulls[members], self.pivots[members] = weights, -inverse.diagonal()
        self._lines[:, members], self._owners, self._waiting = -inverse, members, 0
        self._places = np.full(len(self.pulls), -1)  # of each option's line
        self._places[members] = np.arange(len(members))

    @property
    def is_member(self) -> Mask:
        return np.asarray(self.pivots < -0.5)  # no variance is below 1

    @property
    def gains(self) -> Floats:
        """What bringing in or taking out each option would take off the `value`."""
        return np.asarray(self.pulls**2 / self.pivots)

    def search(self, rules: Rules) -> tuple[Indices, float]:
        """Add, drop or swap one option at a time while that helps. Gives them and the objective."""
        best = NO_INDICES, np.inf
        while (objective := self.value + rules.prices @ self.is_member) < best[1]:
            best = self.is_member.nonzero()[0], objective
            for option in self._best_move(rules, best[0]):
                self._sweep(option)
        return best

    def _best_move(self, rules: Rules, members: Indices) -> list[int]:
        """The options to take out or bring in. A drop goes first, and a swap last."""
        gains, room = self.gains, rules.room(members)
        if (savings := (gains + rules.prices)[members]).max(initial=0) > rules.tie:
            return [members[savings.argmax()]]
        gains = np.where((room > 0) & (self.pivots > LEAST_PIVOT), gains - rules.prices, 0)
        if gains.max(initial=0) > rules.tie:
            return [int(gains.argmax())]
        state = self.pulls, self.pivots, rules.prices, room, rules.groups
        few = members[np.argsort(-savings)[:FEW]]
        swap = _best_swap(self._now(few), few, state, rules.tie)
        if min(swap) < 0 and len(members) > FEW:
            self._catch_up(few[0])
            swap = _best_swap(self._lines, self._owners, state, rules.tie)
        return list(swap) if min(swap) >= 0 else []

    def _sweep(self, at: int) -> None:
        pivot, pull = self.pivots[at], self.pulls[at]
        if pivot < -SOUND_VARIANCE:
            self._start(np.setdiff1d(self.is_member.nonzero()[0], at))
            return
        if self._waiting == BATCH or self._places[at] < 0:
            self._catch_up(at)
        line, sign = self._now(at), np.sign(pivot)
        line[at] = pivot - sign
        self._pending[:, self._waiting] = line, (scaled := line / pivot)
        self.value, self._waiting = self.value - pull * pull / pivot, self._waiting + 1
        self.pulls, self.pivots = self.pulls - pull * scaled, self.pivots - line * scaled
        self.pulls[at], self.pivots[at] = sign * pull / pivot, -1 / pivot

    def _now(self, options: Indices | int) -> Floats:
        """Their lines after the sweeps that are waiting, but for the diagonal."""
        lines, scaled = self._pending[:, : self._waiting]
        return np.asarray(self._lines[self._places[options]] - lines[:, options].T @ scaled)

    def _catch_up(self, wanted: int) -> None:
        """Apply those sweeps. If the option has no line, it and the most promising get one."""
        owners, (lines, scaled) = self._owners, self._pending[:, : self._waiting]
        self._lines -= lines[:, owners].T @ scaled
        self._lines[self._places[owners], owners], self._waiting = self.pivots[owners], 0
        if self._places[wanted] < 0:
            gains = np.fmin(self.gains, 1 / ROOT_TINY)
            gains[owners], gains[wanted] = -np.inf, np.inf
            new = np.argsort(-gains)[: min(FEW + len(owners) // 4, len(gains) - len(owners))]
            rows = self._choice.rows(new)
            shared = rows[:, owners] * self.is_member[owners]
            self._lines = np.vstack([self._lines, rows * ~self.is_member - shared @ self._lines])
            self._places[new] = len(owners) + np.arange(len(new))
            self._owners = np.append(owners, new)


@kernel
def _best_swap(
    lines: Lines, owners: Places, state: tuple[Vector, Vector, Vector, Vector, Places], best: float
) -> tuple[int, int]:
    """A member that owns a line, and a replacement that gains more than `best`; or else −1."""
    (pulls, pivots, prices, room, groups), gone, new = state, -1, -1
    for place, member in enumerate(owners):
        if pivots[member] > -0.5:
            continue
        line, curvature = lines[place], -1 / pivots[member]
        shift = curvature * pulls[member]
        lost = shift * pulls[member] - prices[member]
        for at in range(len(pulls)):
            pull, pivot = pulls[at] + shift * line[at], pivots[at] + curvature * line[at] ** 2
            if pull * pull > (best + lost + prices[at]) * pivot:
                open_ = pivots[at] > -0.5 and (room[at] > 0 or groups[at] == groups[member])
                if open_ and pivot > LEAST_PIVOT:
                    best, gone, new = pull * pull / pivot - prices[at] - lost, member, at
    return gone, new
