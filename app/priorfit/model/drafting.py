"""From a request to the models it puts forward, all on the same rows."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from priorfit.core.arrays import Floats
from priorfit.core.families import FAMILIES
from priorfit.errors import InvalidInput, bad_option
from priorfit.limits import Limits
from priorfit.model.building import Draft
from priorfit.model.outcomes import Batch, Wanted, read_batch
from priorfit.model.spec import Beliefs, Spec, Target, unknown_prior
from priorfit.schemas.fit import Candidate, FitOptions
from priorfit.tables.design import place_rows
from priorfit.tables.design_layout import Layout, lay_out
from priorfit.tables.design_parts import Variable, is_category
from priorfit.tables.formula import parse_formula
from priorfit.tables.labels import clean_text
from priorfit.tables.spelling import excerpt
from priorfit.tables.table import Table
from priorfit.tables.terms import Formula, quote

MOST_DEGREE = 10
_NOT_FEATURES = {"date": "dates", "identifier": "text that is different in every row"}


@dataclass(frozen=True)
class Proposal:
    formula: Formula
    beliefs: Beliefs
    path: tuple[str, ...]  # to where its `priors` stand in the request

    def open_degrees(self) -> list[str]:
        """The variables under `poly(x, auto)`."""
        factors = (factor for term in self.formula.terms for factor in term)
        return list(dict.fromkeys(factor.name for factor in factors if factor.degree == "auto"))

    def at_degrees(self, degrees: dict[str, int]) -> "Proposal":
        if not degrees:
            return self
        terms = tuple(
            tuple(replace(f, degree=degrees[f.name]) if f.degree == "auto" else f for f in term)
            for term in self.formula.terms
        )
        return replace(self, formula=replace(self.formula, terms=terms))


class Drafter:
    """Reads the table once, for all of a request's proposals."""

    def __init__(self, table: Table, options: FitOptions, limits: Limits) -> None:
        self.options, self.limits, self.family = options, limits, FAMILIES[options.family]()
        weights, trials = (name and clean_text(name) for name in (options.weights, options.trials))
        folds = options.cv.folds if options.cv else None
        self.fold_column = clean_text(folds) if isinstance(folds, str) and folds != "loo" else None
        roles = [name for name in (weights, trials, self.fold_column) if name is not None]
        table.require(roles)
        columns = [name for name in table.names if name not in roles] if roles else table.names
        self.proposals = list(_proposals(options, columns, limits))
        formulas = [proposal.formula for proposal in self.proposals]
        response = formulas[0].response
        if response.log and not self.family.quadratic:
            detail = f"The {options.family} family has its own link. Take log() off the left side."
            raise bad_option("bad_formula", "/formula", detail)
        table.require([response.column, *sorted(name for f in formulas for name in f.removed)])
        self.textual = _textual(table, formulas)
        wanted = _wanted(formulas, self.textual, self.fold_column)
        target = Target(Variable(response.column, response.log), weights, trials)
        drop = options.missing == "drop"
        self.batch = read_batch(table, wanted, target, self.family, drop, options.positive)
        _check_outcomes(self.batch, self.family.escape(self.batch.outcomes))
        self._check_prior_names()

    def draft(self, proposal: Proposal) -> Draft:
        options, batch, layout = self.options, self.batch, self._layout(proposal)
        _check_names(layout)
        design, matrix, structure = place_rows(layout, batch.inputs, self.limits)
        likelihood = batch.likelihood(self.family, matrix, layout.offset(batch.inputs))
        formula, beliefs = str(proposal.formula), proposal.beliefs
        spec = Spec(formula, options.family, batch.target, beliefs, options.noise_sd, options.level)
        return Draft.of(spec, batch, design, likelihood, structure)

    def _layout(self, proposal: Proposal) -> Layout:
        return lay_out(proposal.formula, self.textual, self.batch.inputs, proposal.beliefs.is_flat)

    def _check_prior_names(self) -> None:
        """A name must fit at least one of the proposals that it applies to, at some degree."""
        unknown: dict[tuple[str, ...], tuple[set[str], Layout]] = {}
        for proposal in self.proposals:
            if proposal.beliefs.priors:
                widest = proposal.at_degrees(dict.fromkeys(proposal.open_degrees(), MOST_DEGREE))
                layout = self._layout(widest)
                names = proposal.beliefs.unknown(layout)
                unknown[proposal.path] = names & unknown.get(proposal.path, (names,))[0], layout
        for path, (names, layout) in unknown.items():
            if names:
                raise unknown_prior(min(names), layout, path)


def _proposals(options: FitOptions, columns: Sequence[str], limits: Limits) -> Iterator[Proposal]:
    implied = f"{quote(clean_text('y' if options.target is None else options.target))} ~ ."
    left = None
    for number, candidate in enumerate(options.candidates or [Candidate()]):
        texts = (candidate.formula, options.formula, implied)
        formula = parse_formula(next(text for text in texts if text is not None), columns, limits)
        if formula.response != (left := left or formula.response):
            detail = f"Candidates are compared on one target: give each the left side {excerpt(str(left))}."
            raise bad_option("bad_formula", f"/candidates/{number}/formula", detail)
        own = candidate.priors is not None
        priors = options.priors if candidate.priors is None else candidate.priors
        beliefs = Beliefs(candidate.prior or options.prior, dict(priors))
        yield Proposal(formula, beliefs, ("candidates", str(number)) if own else ())


def _textual(table: Table, formulas: Sequence[Formula]) -> set[str]:
    """The columns that enter bare and hold labels."""
    bare = {
        factor.column: None
        for formula in formulas
        for term in formula.terms
        for factor in term
        if not (factor.categorical or factor.log or factor.degree)
    }
    table.require(bare)
    textual = {name: kind for name in bare if (kind := table.kind(name)) != "number"}
    for name, kind in textual.items():
        if kind in _NOT_FEATURES and any(name in formula.dotted for formula in formulas):
            left, spelled = formulas[0].response, quote(name[:80])
            detail = (
                f"it holds {_NOT_FEATURES[kind]}, which `.` does not take in. Leave it out with the "
                f'formula "{left} ~ . - {spelled}", or ask for categories with C({spelled}).'
            )
            raise table.bad_cells("not_a_feature", name, [], detail)
    return set(textual)


def _wanted(formulas: Sequence[Formula], textual: set[str], fold_column: str | None) -> Wanted:
    features: dict[str, None] = {}
    categories = {} if fold_column is None else {fold_column: None}
    for formula in formulas:
        for term in formula.terms:
            for factor in term:
                (categories if is_category(factor, textual) else features)[factor.column] = None
    offsets = [factor.column for formula in formulas for factor in formula.offsets]
    return Wanted(tuple(features), offsets, list(categories))


def _check_outcomes(batch: Batch, escapes: Floats) -> None:
    if abs(escapes.sum()) == len(escapes):
        which = "a success" if escapes[0] > 0 else "zero"
        detail = (
            f"the target has one class: every outcome is {which}. A first fit needs others too."
        )
        raise batch.inputs.table.bad_cells("one_class", batch.target.response.column, [], detail)


def _check_names(layout: Layout) -> None:
    if layout.size == 1 and not layout.intercept:
        raise bad_option(
            "bad_formula", "/formula", "The formula leaves no coefficient. Add a term."
        )
    names = layout.names[0 if layout.intercept else 1 :]
    if len(set(names)) < len(names):
        twin = Counter(names).most_common(1)[0][0]
        detail = (
            f"Two coefficients would be named {excerpt(twin)}. Rename that column, or leave it out."
        )
        raise InvalidInput("name_clash", detail)
