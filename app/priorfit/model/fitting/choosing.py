"""Choosing by held-out loss: a strength, a polynomial's degree, and one of several candidates."""

import operator
from contextlib import suppress
from dataclasses import astuple, dataclass, replace
from typing import Any

import numpy as np

from priorfit.core.failures import NoAnswer, Separated
from priorfit.core.lazy import cached_property
from priorfit.core.likelihood.families import Family
from priorfit.core.likelihood.links import LOGIT
from priorfit.core.likelihood.observations import Observations
from priorfit.core.likelihood.partitioned import TableRows
from priorfit.core.priors.stated import Normal
from priorfit.core.solve.problem import Problem
from priorfit.core.solve.solution import Goal
from priorfit.core.tuning import folds
from priorfit.core.tuning.estimate import estimate
from priorfit.core.tuning.paths import PATH_LEEWAY
from priorfit.core.tuning.validation import MANY_COLUMNS, HeldOutLosses, Validator, first_adequate
from priorfit.errors import InvalidInput, bad_option
from priorfit.model.fitting.caveats import explained
from priorfit.model.fitting.drafting import MOST_DEGREE, Draft, Drafter, Proposal
from priorfit.model.report import Caveat, caveat, finite
from priorfit.model.spec import StatedPriors
from priorfit.schemas.fit import CrossValidation
from priorfit.tables.spelling import is_number

_USUAL_FOLDS = CrossValidation()
MOST_REPEATED_CELLS = 10_000_000
_ROUNDING = 1e-16  # of a loss, as a share of the variance of the target


@dataclass(frozen=True)
class Trial:
    """A proposal's held-out scores, or why it has none."""

    proposal: Proposal
    scores: HeldOutLosses | None = None
    best: int = 0
    train_loss: float | None = None
    refusal: InvalidInput | None = None

    @property
    def loss(self) -> float:
        return float(self.scores.losses[self.best]) if self.scores else np.inf

    @property
    def error(self) -> float:
        return float(self.scores.errors[self.best]) if self.scores else np.nan


class Chooser:
    def __init__(self, drafter: Drafter) -> None:
        self.drafter, self.options = drafter, drafter.options
        self.cv = self.options.cv or _USUAL_FOLDS
        self._scorer: Family | None = None
        self._folds: folds.Folds | None = None
        self._latest: tuple[Proposal, Draft] | None = None

    def choose(self) -> tuple[Draft, dict[str, Any], list[Caveat]]:
        """The draft to fit, with the reply's account of how it was chosen."""
        first, listing = self.drafter.proposals[0], self.options.candidates is not None
        if not (listing or self.options.cv or first.outline.open_degrees):
            draft = self._draft(first)
            if not draft.problem.priors.searching:
                return draft, {}, []
        trials = [self._best_degrees(proposal) for proposal in self.drafter.proposals]
        winner = min(trials, key=lambda trial: trial.loss)
        if not winner.scores:
            raise winner.refusal or AssertionError
        draft = self._draft(winner.proposal)
        if not draft.problem.priors.searching:  # a strength holds only at its own shape
            draft = self._shaped(draft)
        extras: dict[str, Any] = {"cv": self._account(winner, draft)}
        if listing:
            extras["candidates"] = [_entry(trial, trial is winner) for trial in trials]
        warnings = [
            caveat("candidate_failed", f"Candidate {number} has no score. {trial.refusal}")
            for number, trial in enumerate(trials, 1)
            if trial.refusal
        ]
        spec = replace(draft.spec, searched=float(winner.scores.strengths[winner.best]))
        return replace(draft, spec=spec), extras, warnings

    def _draft(self, proposal: Proposal) -> Draft:
        """Only the latest is kept, since each may hold a copy of the table."""
        if self._latest is None or self._latest[0] is not proposal:
            first, self._latest = self._latest is None, None
            draft = self.drafter.draft(proposal)
            self._latest = proposal, self._shaped(draft) if first else draft
        return self._latest[1]

    def _shaped(self, draft: Draft) -> Draft:
        """With the shape that its family chooses for it, which later drafts take too."""
        if not self.drafter.family.chooses_shape or self.options.power is not None:
            return draft
        problem, rows = draft.problem, draft.problem.rows
        assert isinstance(rows, TableRows)
        # The mean hardly depends on the shape, so a second round is the last.
        for _ in range(2):
            with suppress(NoAnswer):
                pilot = replace(_pilot(draft) if problem.priors.searching else problem, rows=rows)
                theta = estimate(pilot, Goal(leeway=PATH_LEEWAY)).theta
                rows = rows.under(rows.family.chosen(rows, theta))
        self.drafter.family = rows.family
        return replace(draft, problem=replace(problem, rows=rows))

    def _best_degrees(self, proposal: Proposal) -> Trial:
        """For each variable in turn, the lowest degree within a standard error of the best."""
        names = proposal.outline.open_degrees
        if not names:
            return self._try(proposal)
        degrees, tried = dict.fromkeys(names, 1), {}
        # Beside many levels, quick fits compare the degrees, and exact ones then score the best.
        problem = self._draft(proposal.at_degrees(degrees)).problem
        quick = problem.size > MANY_COLUMNS and bool(problem.priors.blocks)
        quick &= not (problem.priors.searching or problem.rows.is_linear)
        for name in names * min(len(names), 2):
            trials: list[Trial] = []
            for degree in range(1, MOST_DEGREE + 1):
                key = tuple((degrees | {name: degree}).values())
                if key not in tried:
                    tried[key] = self._try(proposal.at_degrees(degrees | {name: degree}), quick)
                trials.append(tried[key])
                if trials[-1].refusal:
                    break
            losses, errors = np.array([(trial.loss, trial.error) for trial in trials]).T
            # On exact data the losses are rounding, which supports no higher degree.
            degrees[name] = 1 + first_adequate(losses, np.fmax(errors, self._rounding))
        best = tried[tuple(degrees.values())]
        return self._try(best.proposal) if quick else best

    def _try(self, proposal: Proposal, quick: bool = False) -> Trial:
        draft = self._draft(proposal)
        problem, rows = draft.problem, draft.problem.rows
        assert isinstance(rows, TableRows)
        dealt = replace(problem, rows=(table := self._repeated(rows)))
        self._folds = self._folds or self._deal(table).affordable(dealt)
        validator = Validator(dealt, self._folds, quick)
        problem = validator.problem if validator.rows is rows else problem
        self._latest = proposal, replace(draft, problem=problem)
        try:
            with explained(draft.design.layout):
                _ = problem.held  # collinearity is the whole table's fault before it is a fold's
                scores = validator.scores(self._scoring(draft))
                best = scores.best(cautious=self.cv.rule == "1se")
                best = _with_an_answer(problem, scores, best)
                if self.options.candidates is None:
                    return Trial(proposal, scores, best)
                theta = estimate(problem, Goal(float(scores.strengths[best]))).theta
        except InvalidInput as refusal:
            return Trial(proposal, refusal=refusal)
        [deviance] = rows.under(self._scoring(draft)).total(lambda p: p.deviances(theta[:, None]))
        return Trial(proposal, scores, best, deviance / rows.count)

    def _scoring(self, draft: Draft) -> Family:
        """Deviances compare only at one shape: the first formula's, under the default prior."""
        if self._scorer is None and self.drafter.family.fits_shape:
            self._scorer = estimate(_pilot(draft), Goal(leeway=PATH_LEEWAY)).rows.family
        return self._scorer or self.drafter.family

    @cached_property
    def _rounding(self) -> float:
        batch = self.drafter.batch
        return float(_ROUNDING * batch.outcomes.var() * batch.weights.mean())

    def _repeated(self, rows: TableRows) -> TableRows:
        """Each row as often as it occurred, to be dealt into folds. Very many go in bundles."""
        batch = self.drafter.batch
        if batch.inputs.copies is None or self.drafter.fold_column is not None:
            return rows
        bundle = max(rows.count * (len(batch.inputs.names) + 8) / MOST_REPEATED_CELLS, 1)
        return rows.mapped(lambda piece: piece.repeated(bundle))

    def _deal(self, table: TableRows) -> folds.Folds:
        cv, rows = self.cv, table.total(lambda piece: piece.length)
        if self.drafter.fold_column is not None:
            return self._labelled_folds(table, self.drafter.fold_column)
        stated = "folds" in cv.model_fields_set and isinstance(cv.folds, int)
        count = int(cv.folds) if stated else max(min(5, rows - cv.ordered), 2)
        if rows < count + cv.ordered:
            detail = (
                f"Cross-validation in {count} folds needs more than {rows:,} rows. "
                "Send more rows, use fewer folds, or state the prior's strength."
            )
            raise bad_option("too_few_rows", "/cv/folds", detail)
        if cv.folds == "loo":
            if table is not table.preview:
                detail = "Leaving out each row needs the table in memory. State a number of folds."
                raise bad_option("invalid_option", "/cv/folds", detail)
            first = rows - rows // 2 if cv.ordered else 0
            return folds.in_order(table, rows - first, first, 1, cv.ordered)
        if cv.ordered:
            size = rows // (count + 1)
            return folds.in_order(table, count, rows - count * size, size)
        return folds.shuffled(table, count, cv.seed, self.drafter.family.link is LOGIT)

    def _labelled_folds(self, table: TableRows, column: str) -> folds.Folds:
        levels = self.drafter.batch.inputs.labels[column].levels
        if len(levels) < 2:
            detail = "The column of fold labels holds one label. Give it two or more."
            raise bad_option("too_few_rows", "/cv/folds", detail)

        def appearing(piece: Observations) -> dict[str, None]:
            own, places = piece.inputs.labels[column]
            return {own[at]: None for at in np.unique(places, return_index=True)[1].argsort()}

        # Numbers have an order of their own; other labels go by where they first appear.
        if self.cv.ordered and not all(map(is_number, levels)):
            levels = tuple(table.total(appearing, operator.or_))
        fold_of = {level: rank - self.cv.ordered for rank, level in enumerate(levels)}

        def rule(piece: Observations) -> Any:
            own, places = piece.inputs.labels[column]
            return np.array([fold_of[level] for level in own])[places]

        return folds.Folds(len(levels) - self.cv.ordered, rule, self.cv.ordered)

    def _account(self, trial: Trial, draft: Draft) -> dict[str, Any]:
        assert trial.scores
        assert self._folds
        account = {"loss": trial.loss, "se": finite(trial.error), "folds": self._folds.number}
        if not draft.problem.priors.searching:
            return {**account, "path": []}
        points = np.transpose(astuple(trial.scores)).tolist()
        path = [{"lambda": at, "loss": loss, "se": finite(se)} for at, loss, se in points]
        return {**account, "lambda": path[trial.best]["lambda"], "path": path}


def _pilot(draft: Draft) -> Problem:
    return replace(draft.problem, priors=StatedPriors(Normal(), {}).arrays(draft.design.layout))


def _with_an_answer(problem: Problem, scores: HeldOutLosses, best: int) -> int:
    """A subset that suits the folds may separate all the rows; then a stronger λ serves."""
    if problem.priors.has_l0 and not problem.starts_whole:
        for place in range(best, 0, -1):
            with suppress(Separated):
                leeway = PATH_LEEWAY * problem.has_costly_factor
                estimate(problem, Goal(float(scores.strengths[place]), leeway=leeway))
                return place
        return 0
    return best


def _entry(trial: Trial, chosen: bool) -> dict[str, Any]:
    return {
        "formula": trial.proposal.outline.text,
        "prior": trial.proposal.stated.prior.model_dump()["type"],
        "train_loss": finite(trial.train_loss),
        "loss": finite(trial.loss),
        "se": finite(trial.error),
        "chosen": chosen,
    }
