"""From a request to the models it puts forward, all on the same rows."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain

import numpy as np

from priorfit.core.arrays import Floats
from priorfit.core.lazy import cached_property
from priorfit.core.likelihood.families import FAMILIES, Family
from priorfit.core.likelihood.links import IDENTITY, LOGIT
from priorfit.core.likelihood.partitioned import Partitioned
from priorfit.core.likelihood.rows import Combined, Rows
from priorfit.core.posterior.dependence import Periods, period_width
from priorfit.core.solve.problem import Problem
from priorfit.core.threads import in_parallel
from priorfit.design.centring import Design, Placement, place_rows
from priorfit.design.expressions import bad_formula
from priorfit.design.layout import Layout, lay_out
from priorfit.design.outline import Outline, leave_out, outline_of, row_ids
from priorfit.design.syntax import Variable, quote
from priorfit.design.terms.group import Group
from priorfit.errors import InvalidInput, bad_option
from priorfit.limits import Limits
from priorfit.model.batch import Batch, Wanted, holds_shares, read_batch
from priorfit.model.recentring import Recentring, recentring
from priorfit.model.spec import Spec, StatedPriors, Target, unknown_prior
from priorfit.model.state import NO_TRACES, Traces
from priorfit.schemas.fit import Candidate, FitOptions
from priorfit.tables.columns import Kind
from priorfit.tables.conventions import FRESH
from priorfit.tables.labels import clean_text
from priorfit.tables.names import names_a_time
from priorfit.tables.spelling import excerpt
from priorfit.tables.table import Table

MOST_DEGREE = 10
_AS_REQUESTED = [Candidate()]


@dataclass(frozen=True)
class Draft:
    """A model before it is solved."""

    spec: Spec
    batch: Batch
    design: Design
    problem: Problem
    earlier: Rows | None = None  # the rows that came before the batch
    traces: Traces = NO_TRACES  # of those rows
    lent: int = 0  # of `keep_rows`, to a sampler of rows in parts

    @classmethod
    def of(cls, spec: Spec, batch: Batch, placed: Placement, family: Family) -> "Draft":
        design, matrix, structure = placed
        noise = spec.noise_sd**2 if spec.noise_sd else None if family.has_scale else 1.0
        rows = batch.observations(family, matrix, design.layout)
        priors = spec.stated.arrays(design.layout)
        return cls(spec, batch, design, Problem(rows, structure, priors, noise))

    def after(self, earlier: Rows) -> "Draft":
        rows = Combined(earlier.family, (earlier, self.problem.rows.under(earlier.family)))
        return replace(self, problem=replace(self.problem, rows=rows), earlier=earlier)

    @cached_property
    def recentring(self) -> Recentring:
        return recentring(self.design.layout, self.problem.priors)

    @cached_property
    def clock(self) -> str:
        """The column that sets the rows in time, if there is one."""
        features, times = self.design.layout.features, self.spec.conventions.times
        dated, named = filter(times.__contains__, features), filter(names_a_time, features)
        return next(chain(dated, named), "")

    def periods(self, rows: Rows, theta: Floats, now: bool = True) -> Periods | None:
        """Of the batch's rows and the earlier ones. Any θ near the fit will do."""
        if self.spec.covariance != "auto" or not self.clock:
            return None
        times, earlier = self.batch.inputs.values(Variable(self.clock)), self.traces.periods
        width = period_width(np.append(times, earlier.times) if earlier else times)
        work = partial(Periods.of, theta=theta, column=self.clock, width=width)
        own: Periods = rows.ask("periods", None, work, lambda a, b: (a + b).widened(width), now)
        return (earlier + own).widened(width) if earlier else own

    def precise_rows(self) -> Rows:
        if isinstance(rows := self.problem.rows, Partitioned):  # The batch is made up.
            return rows
        matrix = self.design.matrix(self.batch.inputs, precise=True)[0]
        own = self.batch.observations(rows.family, matrix, self.design.layout)
        return Combined(rows.family, (self.earlier, own)) if self.earlier else own


@dataclass(frozen=True)
class Proposal:
    outline: Outline
    stated: StatedPriors
    path: tuple[str, ...]  # to where its `priors` stand in the request

    def at_degrees(self, degrees: dict[str, int]) -> "Proposal":
        return replace(self, outline=self.outline.at_degrees(degrees)) if degrees else self


class Drafter:
    """Reads the table once, for all of a request's proposals."""

    def __init__(self, table: Table, options: FitOptions, limits: Limits) -> None:
        stated = {"shape": options.power, "df": options.df}
        self.family = FAMILIES[options.family](**{k: v for k, v in stated.items() if v is not None})
        self.options, self.limits = options, limits
        table.read_as(FRESH.told(options.date_order, options.missing_values))
        named = options.weights, options.trials, options.frequency, options.cluster
        weights, trials, frequency, cluster = (name and clean_text(name) for name in named)
        folds = options.cv.folds if options.cv else None
        self.fold_column = clean_text(folds) if isinstance(folds, str) and folds != "loo" else None
        optional = weights, trials, frequency, cluster, self.fold_column
        table.require(roles := [name for name in optional if name is not None])
        kinds = self._propose(table, roles, arms=bool(trials or frequency))
        outlines = [proposal.outline for proposal in self.proposals]
        dates = tuple(name for name, kind in kinds.items() if kind == "date")
        table.read_as_time(_merged([dates, *(outline.clocks for outline in outlines)]))
        labelled = {name for name, kind in kinds.items() if kind != "date"}
        _check_slopes(outlines, labelled)
        self.textual = labelled and labelled.intersection(_merged(o.bare for o in outlines))
        self.wanted = _wanted(outlines, self.textual, self.fold_column)
        response = outlines[0].formula.response
        may_be_shares = self.family.link is LOGIT and options.positive is None
        shares = may_be_shares and holds_shares(table, response.column)
        if shares and not (weights or trials):
            self.family = replace(self.family, shape=1.0)  # as `Binomial` marks such shares
        self._read(table, Target(response, weights, trials, None, shares, frequency, cluster))

    def _read(self, table: Table, target: Target) -> None:
        drop, positive = self.options.missing == "drop", self.options.positive
        batch = read_batch(table, self.wanted, target, self.family, drop, positive)
        self.family = self.family.started(batch.outcomes, batch.weights, batch.inputs.copies)
        self.batch, self.conventions = batch, table.learned()

    def _propose(self, table: Table, roles: list[str], arms: bool) -> dict[str, Kind]:
        """Set the proposals, without row IDs. Returns the kinds of the columns of text."""
        options, limits = self.options, self.limits
        self.proposals = list(_proposals(options, _without(table, roles), limits))
        formulas = [proposal.outline.formula for proposal in self.proposals]
        if (response := formulas[0].response).log and self.family.link is not IDENTITY:
            detail = f"The {options.family} family has its own link. Take log() off the left side."
            raise bad_formula(detail)
        table.require([response.column, *sorted(name for f in formulas for name in f.removed)])
        kinds = table.textual(_merged(one.outline.measured for one in self.proposals), in_parallel)
        dotted = formulas[0].dotted.union(*(formula.dotted for formula in formulas[1:]))
        if ids := row_ids(table, dotted, kinds, arms):
            leave_out(table, ids, formulas)
            self.proposals = list(_proposals(options, _without(table, roles + ids), limits))
        return kinds

    def check(self) -> None:
        """Refuse what no proposal could be fitted to."""
        cluster = self.batch.target.cluster
        if cluster is not None and len(self.batch.inputs.labels[cluster].levels) < 2:
            detail = "The column of clusters holds one label. Give it two or more."
            raise bad_option("too_few_rows", "/cluster", detail)
        self._check_prior_names()
        if self.family.link is not IDENTITY:
            self._check_outcomes()

    def draft(self, proposal: Proposal) -> Draft:
        options, batch, layout = self.options, self.batch, self._layout(proposal)
        proposal.stated.check_size(layout, self.limits.max_coefficients, "max_coefficients")
        _check_names(layout)
        placed = place_rows(layout, batch.inputs, batch.weights, self.limits)
        formula, stated = proposal.outline.text, proposal.stated
        asked = formula, options.family, batch.target, stated, options.noise_sd, options.level
        spec = Spec(
            *asked,
            conventions=self.conventions,
            keep_rows=options.keep_rows,
            df=self.family.df,
            covariance="robust" if options.cluster else options.covariance,
        )
        return Draft.of(spec, batch, placed, self.family)

    def _layout(self, proposal: Proposal) -> Layout:
        outline, stated = proposal.outline, proposal.stated
        return lay_out(outline, self.textual, self.batch.inputs, stated.is_flat, stated.is_tuned)

    def _check_outcomes(self) -> None:
        """One class has no best intercept, and tunes no prior."""
        recession = self.family.common_recession(self.batch.outcomes)
        if recession and not all(
            not proposal.outline.open_degrees
            and proposal.stated.are_proper_and_stated(self._layout(proposal))
            for proposal in self.proposals
        ):
            which = "a success" if recession > 0 else "zero"
            detail = (
                f"the target has one class: every outcome is {which}. A first fit needs others "
                "too, or a stated scale for every prior, that of the intercept included."
            )
            name = self.batch.target.response.column
            raise self.batch.inputs.table.bad_cells("one_class", name, [], detail)

    def _check_prior_names(self) -> None:
        """A name must fit at least one of the proposals that it applies to, at some degree."""
        unknown: dict[tuple[str, ...], tuple[set[str], Layout]] = {}
        for proposal in self.proposals:
            if proposal.stated.priors:
                widest = dict.fromkeys(proposal.outline.open_degrees, MOST_DEGREE)
                layout = self._layout(proposal.at_degrees(widest))
                names = proposal.stated.unknown(layout)
                unknown[proposal.path] = names & unknown.get(proposal.path, (names,))[0], layout
        for path, (names, layout) in unknown.items():
            if names:
                raise unknown_prior(min(names), layout, path)


def _proposals(options: FitOptions, columns: tuple[str, ...], limits: Limits) -> Iterator[Proposal]:
    implied = f"{quote(clean_text('y' if options.target is None else options.target))} ~ ."
    left = None
    for number, candidate in enumerate(options.candidates or _AS_REQUESTED):
        texts = (candidate.formula, options.formula, implied)
        outline = outline_of(next(text for text in texts if text is not None), columns, limits)
        if outline.formula.response != (left := left or outline.formula.response):
            detail = f"Candidates share one target: give each the left side {excerpt(left.text)}."
            raise bad_option("bad_formula", f"/candidates/{number}/formula", detail)
        own = candidate.priors is not None
        priors = options.priors if candidate.priors is None else candidate.priors
        stated = StatedPriors(candidate.prior or options.prior, dict(priors))
        yield Proposal(outline, stated, ("candidates", str(number)) if own else ())


def _without(table: Table, names: Sequence[str]) -> tuple[str, ...]:
    taken = set(map(table.spelled, names))
    return tuple(name for name in table.names if name not in taken) if taken else table.names


def _wanted(outlines: Sequence[Outline], textual: set[str], fold_column: str | None) -> Wanted:
    features = _merged(outline.measured for outline in outlines)
    categories = _merged([*(outline.categorical for outline in outlines), tuple(sorted(textual))])
    if textual:
        # Text under log() or poly() is still read as numbers, for the error that names the cell.
        wrapped = {name for outline in outlines for name in outline.wrapped}
        features = tuple(name for name in features if name not in textual or name in wrapped)
    offsets = [name for o in outlines for offset in o.formula.offsets for name in offset.columns]
    return Wanted(features, offsets, [*categories, *([fold_column] if fold_column else [])], {})


def _merged(groups: Iterable[tuple[str, ...]]) -> tuple[str, ...]:
    first, *others = groups
    return tuple(dict.fromkeys(chain(first, *others))) if others else first


def _check_slopes(outlines: Sequence[Outline], labelled: set[str]) -> None:
    for call in (call for outline in outlines for call in outline.specials.values()):
        for slope in () if call.head.isalpha() else call.numbers:
            if not slope.operands and slope.head in labelled:
                group = ":".join(by.text for by in call.labels)
                raise bad_formula(
                    f"A group's slopes are numbers, and {excerpt(slope.head)} holds labels. For "
                    f"a category within groups, write {excerpt(f'(1 | {group}/{slope.text})')}."
                )


def _check_names(layout: Layout) -> None:
    if layout.size == 1 and not layout.intercept:
        raise bad_formula("The formula leaves no coefficient. Add a term.")
    if not layout.terms and "intercept" not in layout.plain:
        return
    names = layout.names_of(layout.order)
    if len(set(names)) < len(names):
        twin = Counter(names).most_common(1)[0][0]
        terms = [term for term in layout.terms if twin in term.names]
        mend = "Rename that column, or leave it out."
        if len(terms) > 1 and any(isinstance(term, Group) for term in terms):
            both = " and ".join(excerpt(term.spellings[0]) for term in terms[:2])
            mend = f"The terms {both} give the same levels an effect twice. Keep one of them."
        raise InvalidInput("name_clash", f"Two coefficients would be named {excerpt(twin)}. {mend}")
