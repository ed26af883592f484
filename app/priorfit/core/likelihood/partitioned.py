"""Rows that are read a part at a time. A pass is costly, so each answers all that it can."""

import operator
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from functools import cache
from threading import Lock
from typing import Any, Self

import numpy as np
from numpy.polynomial.chebyshev import Chebyshev, chebpts1

from priorfit.core.arrays import TINY, Floats, Indices
from priorfit.core.likelihood.families.base import ShapeScore, Shrunk
from priorfit.core.likelihood.observations import Observations
from priorfit.core.likelihood.rows import Add, Rows, Work, each_by
from priorfit.core.linalg.gram import StoredGram
from priorfit.core.linalg.quadratic import Quadratic
from priorfit.core.linalg.row_gram import Gram

# An expansion is trusted while it misplaces the minimum by less than this many sds, and its
# curvature is out by less than this share. One row's may be out by some times as much.
NEGLIGIBLE, ROW_LEEWAY = 0.005, 4
# A slope misses up to this share of a move of the shape, or of any move if it is not convex.
MISSED_BY_SHAPE = 0.1
# One pass gives a shape's score over a window of its log, by interpolation between these nodes.
WINDOW = 1.2
NODES = WINDOW / 2 * chebpts1(7)


@dataclass(frozen=True, eq=False)
class Near:
    """Numbers that a question is about, if those within the leeway would get as good an answer."""

    values: Floats
    leeway: float

    def __ne__(self, other: Any) -> bool:
        return not np.abs(self.values - other.values).max() <= min(self.leeway, other.leeway)


@dataclass
class Inquiry:
    """A question for the parts. Two on one topic are the same if they are `about` the same."""

    about: Any
    work: Work
    add: Add
    answer: Any = None
    is_open: bool = True


class Passes:
    """The latest question on each topic. All that are open share the next pass."""

    def __init__(self, visit: Callable[[Work, Add], Any]) -> None:
        self.visit, self._lock = visit, Lock()
        self.latest: dict[Hashable, Inquiry] = {}

    def ask(self, topic: Hashable, question: Inquiry, now: bool) -> Any:
        with self._lock:
            if topic not in self.latest or self.latest[topic].about != question.about:
                self.latest[topic] = question
            if now and self.latest[topic].is_open:
                self._answer([each for each in self.latest.values() if each.is_open])
            return self.latest[topic].answer

    def _answer(self, questions: list[Inquiry]) -> None:
        works, adds = [each.work for each in questions], [each.add for each in questions]
        answers = self.visit(lambda piece: [work(piece) for work in works], each_by(adds))
        for question, answer in zip(questions, answers, strict=True):
            question.answer, question.is_open = answer, False


@dataclass(frozen=True)
class Partitioned(Rows):
    """Work on the parts may be sent to other machines, so it must not refer to `self`."""

    passes: Passes
    preview: Observations  # made-up rows, with each level and each end of a range
    length: int
    first_level: float
    first_fit: Floats | None
    known_count: float | None
    spare: float  # how many rows may leave their parts, besides those that the model will hold
    changes: tuple[Work, ...] = ()

    null_tolerance = NEGLIGIBLE

    def ask(
        self, topic: Hashable, about: Any, work: Work, add: Add = operator.add, now: bool = True
    ) -> Any:
        family, changes = self.family, self.changes

        def changed(piece: Observations) -> Any:
            for change in changes:
                piece = replace(change(piece), start=piece.start)
            return work(piece.under(family)) if piece.count else None

        return self.passes.ask((topic, changes), Inquiry(about, changed, add), now)

    def total(self, work: Work, add: Add = operator.add) -> Any:
        return self.ask("total", object(), work, add)

    def mapped(self, change: Work) -> Self:
        passes, changes = Passes(self.passes.visit), (*self.changes, change)
        start = self.earlier_fit
        return replace(self, passes=passes, changes=changes, first_fit=start, known_count=None)

    def intercept_only(self) -> Self:
        return replace(self, changes=(*self.changes, Observations.intercept_only))

    @property
    def count(self) -> Any:
        return self.known_count or self.ask("count", None, lambda piece: piece.count)

    @property
    def earlier_fit(self) -> Floats | None:
        latest = self._latest_expansion
        return latest.point if latest and self.first_fit is not None else self.first_fit

    @property
    def _latest_expansion(self) -> Quadratic | None:
        question = self.passes.latest.get(("expansion", self.changes))
        return question.answer if question else None

    def expand(self, theta: Floats, gram: Gram | None = None, expected: bool = False) -> Any:
        if not self.is_linear and len(theta) > 1:
            self.anticipate(theta, expected)
        whole = self._expansion(theta, gram, expected)
        return replace(whole, gram=gram or whole.gram)

    def anticipate(self, theta: Floats, expected: bool = False) -> None:
        """Have the next pass expand the deviance about θ, and find what else a fit then wants."""
        self._expansion(theta, None, expected, now=False)
        self.moments(now=False)
        self.ask("count", None, lambda piece: piece.count, now=False)
        self.intercept_only()._expansion(np.array([self.first_level]), None, True, now=False)
        if self.family.fits_shape:
            self.scores_at(theta, self.family.log_shapes if expected else self._window(0), False)

    def _expansion(self, theta: Floats, gram: Gram | None, expected: bool, now: bool = True) -> Any:
        def expansion(piece: Observations) -> Quadratic:
            return piece.expand(theta, gram, expected).stored()

        about = self.family, theta.tobytes(), id(gram), expected
        return self.ask("expansion", about, expansion, Quadratic.plus, now)

    def trusts(self, at: Quadratic, theta: Floats) -> bool:
        """A row's curvature is out by about the move of its η, and its slope by half that."""
        step, noise = theta - at.point, np.float64(at.pearson) / self.count
        matrix, weights = self.preview.matrix, self.preview.weights
        moves = (matrix.times(step) / self.family.unit(at)) ** 2
        by_column = matrix.moments(weights * moves)[1] / (matrix.moments(weights)[1] + TINY)
        reach = np.sqrt(max(by_column.max(), moves.max() / ROW_LEEWAY**2))
        variance = step @ at.gram.times(step) / (noise if self.family.has_scale else min(noise, 1))
        missed = reach / 2 if self.family.convex else MISSED_BY_SHAPE
        return bool(reach < NEGLIGIBLE and missed**2 * variance < NEGLIGIBLE**2)

    def moments(self, now: bool = True) -> Any:
        return self.ask("moments", None, lambda rows: rows.moments().stored(), StoredGram.plus, now)

    def level(self) -> float:
        return self.first_level

    def pieces_at(self, places: Indices) -> list[Observations]:
        pieces = self.ask(places.tobytes(), None, lambda piece: piece.pieces_at(places))
        return [piece.under(self.family) for piece in pieces or ()]

    def reach(self, direction: Floats) -> Any:
        return self.total(lambda piece: piece.reach(direction), np.maximum)

    def reshaped(self, at: Quadratic, shrunk: Shrunk) -> Self:
        """The log of a shape has an sd of at least about 1 / √rows."""
        rows = super().reshaped(at, shrunk)
        sds = abs(rows.family.shape / self.family.shape - 1) * self.count**0.5
        return self if MISSED_BY_SHAPE * sds < NEGLIGIBLE else rows

    def shape_score(self, theta: Floats) -> ShapeScore:
        if (latest := self._latest_expansion) and self.trusts(latest, theta):
            theta = latest.point

        @cache
        def interpolant(number: int) -> Chebyshev:
            logs = self._window(number)
            return Chebyshev.fit(logs, self.scores_at(theta, logs), len(logs) - 1)

        middle = np.log(self.family.shape)
        return lambda log: float(interpolant(round((log - middle) / WINDOW))(log))

    def _window(self, number: int) -> Any:
        """The nodes of the one that is so many from the present shape's."""
        return np.log(self.family.shape) + number * WINDOW + NODES

    def scores_at(self, theta: Floats, log_shapes: Floats, now: bool = True) -> Any:
        about = theta.tobytes(), log_shapes.tobytes()
        return self.ask("shape", about, lambda piece: piece.scores_at(theta, log_shapes), now=now)


TableRows = Observations | Partitioned
