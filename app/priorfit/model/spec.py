"""What was asked for and what was chosen: the part of a model that updates leave alone."""

import re
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from math import inf
from typing import Any

import numpy as np

from priorfit.core.arrays import Indices
from priorfit.core.lazy import cached_property
from priorfit.core.priors.blocks import Block, Levels
from priorfit.core.priors.penalty import Priors
from priorfit.core.priors.stated import Adaptive, BasePrior, Flat, Normal
from priorfit.design.layout import Layout
from priorfit.design.syntax import Variable
from priorfit.design.terms import Term
from priorfit.errors import InvalidInput, TooLarge, bad_option
from priorfit.schemas.base import pointer
from priorfit.tables.conventions import Conventions
from priorfit.tables.labels import canonical_label, clean_text
from priorfit.tables.spelling import excerpt, listed

NAMES_LISTED = 30
MOST_LEVELS = 1_000_000
_LOOSE_SPACE = re.compile(r" ?([,:|+=]) ?")
_FLAT, _ZERO, _OWN = Flat(), Flat(lower=0, upper=0), Normal()
_INTERCEPT, _DEFAULT, _NAMED = range(3)


@dataclass(frozen=True)
class Target:
    """The columns that describe a row's outcome."""

    response: Variable
    weights: str | None
    trials: str | None
    classes: tuple[str, str] | None = None  # the labels of failure and of success
    shares: bool = False  # a binomial target is the share of successes, not a label or a count
    frequency: str | None = None
    cluster: str | None = None


@dataclass(frozen=True)
class StatedPriors:
    """The priors as the user stated them."""

    prior: BasePrior
    priors: dict[str, BasePrior]

    def statements(self, layout: Layout) -> list[BasePrior]:
        """Each prior once: the intercept's, the default, the named ones, then terms' own."""
        stated = [prior.simplest() for prior in (self.prior, *self.priors.values())]
        return [_FLAT if layout.intercept else _ZERO, *stated, _OWN]

    def of_term(self, term: Term) -> int:
        spellings = (self._numbers.get(_squeezed(name)) for name in term.spellings)
        return next((number for number in spellings if number), self._usual(term))

    def _usual(self, term: Term) -> int:
        return _NAMED + len(self.priors) if term.blocks else _DEFAULT

    def is_flat(self, term: Term) -> bool:
        return [self.prior, *self.priors.values()][self.of_term(term) - _DEFAULT].simplest().flat

    def is_tuned(self, term: Term) -> bool:
        """Whether all its columns have a prior of its own, or a normal default, with no options."""
        if term.blocks:
            return self.of_term(term) == self._usual(term)
        is_named = self.of_term(term) != _DEFAULT or any("[" in name for name in self.priors)
        return not is_named and self.prior in (Adaptive(), Normal())

    def are_proper_and_stated(self, layout: Layout) -> bool:
        """Whether the priors make a model by themselves, with nothing left to the rows."""
        forms = [(prior.flat, prior.form()) for prior in self.in_use(layout)]
        improper = any(flat and form.upper - form.lower == inf for flat, form in forms)
        return not (improper or any(form.evidence or form.searched for _, form in forms))

    def in_use(self, layout: Layout) -> list[BasePrior]:
        """By a coefficient, or by a term that has none yet."""
        numbers = set(self.assign(layout)[layout.order].tolist())
        numbers.update(self.of_term(term) for term in layout.terms if not term.size)
        return list(map(self.statements(layout).__getitem__, numbers))

    def assign(self, layout: Layout) -> Indices:
        """For each column, its place among the statements. The more specific name wins."""
        assigned = np.full(layout.size, _DEFAULT)
        assigned[0] = _INTERCEPT
        for term, span in zip(layout.terms, layout.spans, strict=True):
            assigned[span] = self.of_term(term) if self.priors else self._usual(term)
        if self.priors:
            for number, column in self._columns(layout).items():
                assigned[column] = number
        return assigned

    def arrays(self, layout: Layout) -> Priors:
        statements, assigned = self.statements(layout), self.assign(layout)
        forms, pool = [prior.form() for prior in statements], np.zeros(layout.size, dtype=np.intp)
        blocks: list[Block] = []
        for number, (term, span) in enumerate(zip(layout.terms, layout.spans, strict=True), 1):
            if not (term.size and (term.categories or term.blocks)):
                continue
            pool[span], alike = number, assigned[span] == (own := self.of_term(term))
            if term.blocks:
                scale = _stated_scale(term, statements[own] if alike.all() else _FLAT)
                blocks += [
                    replace(block, columns=block.columns + span.start, scale=scale, pool=number)
                    for block in term.blocks
                ]
            elif forms[own].adaptive and alike.any():
                columns = span.start + np.flatnonzero(alike)[:, None]
                blocks.append(Levels(columns, pool=number, yields=True))
        return Priors(forms, assigned, pool, blocks)

    def dense_count(self, layout: Layout) -> int:
        """The coefficients that limits count: all but many levels under a flat or normal prior."""
        if not layout.runs:
            return layout.size - 1
        forms = [prior.form() for prior in self.statements(layout)]
        cornered = [any((f.lasso, f.tail_df, f.l0, f.lower > -inf, f.upper < inf)) for f in forms]
        return layout.head - 1 + int(np.take(cornered, self.assign(layout)[layout.head :]).sum())

    def check_size(self, layout: Layout, most: int, setting: str) -> None:
        largest = max(layout.terms, key=lambda term: term.size, default=None)
        cause = f" `{largest.spellings[0][:80]}` has {largest.size:,}." if largest else ""
        if (levels := sum(levels for levels, _ in layout.runs)) > MOST_LEVELS:
            detail = f"The model has {levels:,} levels, over the limit of {MOST_LEVELS:,}.{cause}"
            raise TooLarge("too_many_coefficients", detail)
        if (count := self.dense_count(layout)) > most:
            detail = (
                f"The model has {count:,} dense coefficients, over the limit of {most:,}.{cause} "
                f"Leave terms out, write slopes by level as (1 + x | g), or raise {setting}."
            )
            raise TooLarge("too_many_coefficients", detail)

    def unknown(self, layout: Layout) -> set[str]:
        """The names in `priors` that are neither a coefficient nor a term."""
        if not self.priors:
            return set()
        used = {*self._columns(layout), *map(self.of_term, layout.terms)}
        return {name for number, name in enumerate(self.priors, _NAMED) if number not in used}

    @cached_property
    def _numbers(self) -> dict[str, int]:
        return {_squeezed(name): number for number, name in enumerate(self.priors, _NAMED)}

    def _columns(self, layout: Layout) -> dict[int, int]:
        columns = layout.order
        if not any("[" in name for name in self.priors):  # Then no level is named.
            columns = columns[columns < layout.head]
        column_of = dict(zip(layout.names_of(columns), columns.tolist(), strict=True))
        return {
            number: column
            for number, name in enumerate(self.priors, _NAMED)
            if (column := column_of.get(name, column_of.get(_as_coefficient(name)))) is not None
        }


@dataclass(frozen=True)
class Spec:
    formula: str
    family: str
    target: Target
    stated: StatedPriors
    noise_sd: float | None
    level: float
    searched: float = 0.0  # the strength that cross-validation chose
    conventions: Conventions = field(default_factory=Conventions)
    keep_rows: int = 0
    df: float = 0.0  # of the family's noise
    covariance: str = "model"
    deferred: dict[str, Any] | None = None  # the options of a fit that had no rows


def unknown_prior(name: str, layout: Layout, path: tuple[str, ...]) -> InvalidInput:
    terms = [term.spellings[-1 if term.variables else 0] for term in layout.terms]
    known = list(dict.fromkeys([*layout.names_of(layout.order), *terms]))
    near = get_close_matches(name[:100], known[:2000], n=1)
    guess = f"Did you mean {excerpt(near[0])}? " if near else ""
    detail = (
        f"`priors` names {excerpt(name)}, which is not a coefficient or a term. "
        f"{guess}The names are {listed(known, NAMES_LISTED)}."
    )
    return bad_option("unknown_coefficient", pointer(*path, "priors", name[:100]), detail)


def _stated_scale(term: Term, prior: BasePrior) -> float | None:
    if not isinstance(prior, Normal) or prior != Normal(scale=prior.scale):
        detail = (
            f"{excerpt(term.spellings[0])} brings its own prior. `priors` can state only its "
            'scale, under the name of the whole term: {"type": "normal", "scale": 2}.'
        )
        raise bad_option("invalid_option", "/priors", detail)
    return prior.scale


def _squeezed(name: str) -> str:
    """A term's name without the spacing and quoting that a formula leaves open."""
    return _LOOSE_SPACE.sub(r"\1", clean_text(name).replace("`", ""))


def _as_coefficient(name: str) -> str:
    """`store[1.0]` is `store[1]`, and backticks are not part of a name."""
    column, bracket, label = clean_text(name).replace("`", "").partition("[")
    label = canonical_label(label[:-1]) + "]" if label.endswith("]") else label
    return column + bracket + label
