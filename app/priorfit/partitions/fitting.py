"""Models that are laid out on a table's digest, and fitted to all its parts."""

import operator
from collections.abc import Callable
from concurrent.futures import CancelledError
from contextlib import suppress
from dataclasses import replace
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

from priorfit.core.arrays import Floats
from priorfit.core.failures import NoAnswer
from priorfit.core.likelihood.families.measurements import Gaussian
from priorfit.core.likelihood.links import IDENTITY
from priorfit.core.likelihood.observations import Observations
from priorfit.core.likelihood.outlying import central
from priorfit.core.likelihood.partitioned import Partitioned, Passes
from priorfit.core.likelihood.rows import Summary, each_by
from priorfit.core.linalg.quadratic import Quadratic
from priorfit.core.posterior.few_events import MOST_ROWS, may_be_few, skew_score
from priorfit.core.posterior.spread import anticipate_sample
from priorfit.core.priors.stated import Normal
from priorfit.core.solve.problem import Problem
from priorfit.core.solve.solution import Goal
from priorfit.core.threads import numerics
from priorfit.core.tuning.estimate import estimate
from priorfit.core.tuning.folds import SMALL_TABLE
from priorfit.design.centring import Design
from priorfit.design.inputs import Inputs
from priorfit.design.layout import Layout
from priorfit.design.syntax import Variable
from priorfit.design.terms.monomial import monomials
from priorfit.design.terms.smooth import Smooth
from priorfit.errors import InvalidInput
from priorfit.limits import NO_LIMITS
from priorfit.model.batch import classes_of
from priorfit.model.export import dump_model, load_model
from priorfit.model.fitting import fit_drafted
from priorfit.model.fitting.drafting import Draft, Drafter, Proposal
from priorfit.model.spec import StatedPriors, Target
from priorfit.model.state import Model
from priorfit.partitions.digest import Digest, DigestTable, Plan, Survey
from priorfit.partitions.sketch import Needs
from priorfit.partitions.sources import TASK_PREFIX, Part, Parts
from priorfit.schemas.fit import FitOptions
from priorfit.tables.table import Table

MOST_READINGS = 3
ROUGHLY = Goal(leeway=1e-2)


def fit_parts(source: Parts, options: FitOptions) -> Model:
    """On a cluster one of the workers leads the fit, so that only the model leaves them."""
    if source.uses_dask:
        compute = import_module("dask.base").get_scheduler(scheduler=source.scheduler)
        cluster: Any = getattr(compute, "__self__", None)
        if hasattr(cluster, "scheduler_info"):
            # As a closure, the parts are not taken for inputs that this one task needs.
            job = partial(_lead, Parts(*source[:3]), options)
            export = cluster.submit(lambda: job(), pure=False)
            try:
                return load_model(export.result(), NO_LIMITS)
            finally:
                export.release()
    return _fit(source, options)


def _lead(source: Parts, options: FitOptions) -> bytes:
    distributed = import_module("distributed")
    worker = distributed.get_worker()
    task = worker.state.tasks[worker.get_current_task()]

    def while_wanted(parts: list[Part]) -> list[Part]:
        """Dask cannot stop a task that runs, so this one gives up if its caller has."""
        if task.state == "cancelled":
            raise CancelledError
        return parts

    with distributed.worker_client() as cluster:
        # A worker that stole one of our tasks would fetch its persisted partition.
        stealing = partial(import_module, "distributed.stealing")
        cluster.run_on_scheduler(lambda: stealing().fast_tasks.add(TASK_PREFIX))
        return dump_model(_fit(source._replace(scheduler=cluster, progress=while_wanted), options))


def _fit(source: Parts, options: FitOptions) -> Model:
    def drafted(source: Parts, plan: Plan | None) -> PartsDrafter:
        survey = Survey(plan, SMALL_TABLE // len(source.parts) + 1)
        return PartsDrafter(source, source.total(survey.digest, Digest.plus), options)

    def settled(plan: Plan) -> PartsDrafter:
        for _ in range(MOST_READINGS):
            if (drafter := drafted(source, plan)).is_settled:
                return drafter
            plan = drafter.plan
        detail = "The parts do not agree on what a column holds. Write it alike in all of them."
        raise InvalidInput("bad_file", detail)

    first = source._replace(parts=source.parts[:1])
    with numerics():
        try:  # The first part nearly always shows how to read them all, which saves a pass.
            drafter = settled(drafted(first, None).plan)
        except InvalidInput as refusal:
            if refusal.code == "missing_column":
                raise
            plan = drafted(source, None).plan
            first.total(Survey(plan, 1).digest, Digest.plus)  # so that its fault is the one named
            drafter = settled(plan)
        if drafter.digest.tallies[:, 0].sum() > min(SMALL_TABLE, drafter.allowance):
            return fit_drafted(drafter)
        whole = source.total(Survey(None, None).digest, Digest.plus)
        return fit_drafted(Drafter(DigestTable(whole, source), options, source.limits))


class PartsDrafter(Drafter):
    def __init__(self, source: Parts, digest: Digest, options: FitOptions) -> None:
        self.source, self.digest = source, digest
        # How many rows may leave their parts. Read in turn, they stay in this process anyway.
        self.allowance = options.keep_rows if source.uses_dask else np.inf
        super().__init__(DigestTable(digest, source), options, source.limits)

    def _read(self, table: Table, target: Target) -> None:
        """Make the plan that its cells call for. If the digest followed that, make up rows too."""
        wanted, name, followed = self.wanted, target.response.column, self.digest.survey.plan
        (extras, labels), drop = wanted.others(target, self.family), self.options.missing == "drop"
        table.require([*wanted.features, *extras, *labels])
        for each in *wanted.features, *extras:
            table.numbers(each)
        found = {each: table.labels(each) for each in labels}
        if name not in extras and found[name].levels:
            # Without a plan, some of the labels may be those of rows that do not count.
            is_sure = followed or not (drop or target.weights or target.frequency)
            with suppress(*() if is_sure else [InvalidInput]):
                no_features = np.empty((len(found[name].codes), 0))
                inputs = Inputs(table, (), no_features, {}, {name: found[name]}).complete(True)
                target = replace(target, classes=classes_of(inputs, name, self.options.positive))
        self.conventions = table.learned()
        rules, needs = (wanted, target, self.family, drop), self._needs(target.cluster)
        self.plan = Plan(self.conventions, *rules, list(table._columns), needs)
        self.is_settled = bool(followed and followed[:3] == self.plan[:3])
        if followed and not self.digest.sketch:
            cause = "Each part is empty, or its rows are incomplete or have no weight."
            raise InvalidInput("no_rows", f"{cause} Send some that count.")
        if self.is_settled and (sketch := self.digest.sketch):
            self.batch = batch = sketch.made_up(table, target, int(self.digest.tallies[:, 2].sum()))
            self.family = self.family.started(batch.outcomes, batch.weights, batch.inputs.copies)

    def _needs(self, cluster: str | None) -> Needs:
        labelled = *self.wanted.categories, *filter(None, [cluster])
        computed, curves, crossings = needs = Needs(set(), set(), set())
        crossings.update((Variable(name),) for name in labelled)
        for outline in (proposal.outline for proposal in self.proposals):
            variables = [*(f.variable for f in outline.formula.factors()), *outline.formula.offsets]
            computed.update(each for each in variables if each.operands and not each.calendar)
            crossings.update((each,) for each in variables if each.calendar)
            products = outline.at_degrees(dict.fromkeys(outline.open_degrees, 1)).products
            for at in outline.compound:
                terms = monomials(products[at], at, self.textual | outline.divided_by)
                crossings.add(next(terms).categories)
            for special in outline.specials.values():
                crossings.add(special.labels)
                curves.update(special.numbers if special.head in Smooth.heads else ())
        crossings.discard(())
        return needs

    def draft(self, proposal: Proposal) -> Draft:
        draft, sketch, tallies = super().draft(proposal), self.digest.sketch, self.digest.tallies
        few, layout, typical = draft.problem.rows, draft.design.layout, sketch and sketch.typical
        assert typical
        assert isinstance(few, Observations)
        _, kept, _, counted, outcome = tallies.sum(axis=0).tolist()
        starts = [0, *map(int, tallies[:, 1].cumsum())]
        plan = self.plan if self.batch.dropped else self.plan.checked()
        on_part = partial(_on_part, plan, draft.design, starts)
        passes = Passes(lambda work, add: self.source.total(partial(on_part, work), add))
        if knows_level := few.offset is None and few.family.link is not IDENTITY:
            level = few.family.level(np.array([outcome / typical.weight]), np.ones(1), None)
        else:
            level = few.level() if few.is_linear else float(few.null(intercept=True).point[0])
        spare = self.allowance if few.is_linear or not self.source.uses_dask else 0
        rows, lent = Partitioned(few.family, passes, few, int(kept), level, None, counted, spare), 0
        anticipate_sample(rows)
        if self.plan.needs.curves:
            rows.ask("sums", None, _column_sums, now=False)
        if few.is_linear:
            draft.periods(rows, np.zeros(layout.size), now=False)
        else:
            rows, opening = _started(draft, rows, knows_level)
            if self.source.uses_dask and may_be_few(draft.problem, opening, counted):
                rows = replace(rows, spare=(lent := min(self.options.keep_rows, MOST_ROWS)))
        if self.plan.needs.curves:
            layout = _centred(layout, rows.ask("sums", None, _column_sums))
        means = typical.features[self.batch.inputs.places(layout.features)]
        design = replace(draft.design, layout=layout, typical=replace(typical, features=means))
        problem = replace(draft.problem, rows=rows, priors=draft.spec.stated.arrays(layout))
        return replace(draft, design=design, problem=problem, lent=lent)


def _started(draft: Draft, rows: Partitioned, knows_level: bool) -> tuple[Partitioned, Quadratic]:
    """With first guesses from the sum of the parts' expansions, each about a fit of its own.

    That is the one-shot estimate of Lin and Xi (2011).
    """
    problem, level = draft.problem, rows.level()
    structure, noise = problem.structure, problem.noise
    ridge = StatedPriors(Normal(), {}).arrays(draft.design.layout)

    def expansions(piece: Observations) -> Any:
        """A ridge keeps what a sample says of rare columns modest."""
        size = min(piece.length, SMALL_TABLE)
        sample = piece.take(np.sort(np.random.default_rng(0).choice(piece.length, size, False)))
        theta = level * np.eye(1, piece.matrix.size)[0]
        with suppress(NoAnswer):
            if sample.one_class_level() is None:
                fit = estimate(Problem(sample, structure, ridge, noise), ROUGHLY)
                piece, theta = piece.under(fit.rows.family), fit.theta
        some = sample.under(piece.family) if knows_level else piece
        null = some.intercept_only().expand(np.array([level])).scaled(piece.length / some.length)
        return piece.expand(theta).stored(), null, [(piece.family.shape, piece.count)]

    rows.moments(now=False)
    central(rows, now=False)
    add = each_by([Quadratic.plus, Quadratic.plus, operator.add])
    opening, null, each = rows.total(expansions, add)
    shapes, counts = np.transpose(each)
    shape = float(np.quantile(shapes, 0.5, weights=counts, method="inverted_cdf"))
    step = 0 if knows_level else float(null.slope[0] / null.gram.first[0])
    rows = replace(rows, family=replace(rows.family, shape=shape), first_level=level + step)
    with suppress(NoAnswer):
        if not problem.priors.searching:
            summary = Summary(Gaussian(), rows.count, opening, null, rows.moments(), np.empty(0))
            fit = estimate(replace(problem, rows=summary, given=opening), ROUGHLY)
            (rows := replace(rows, first_fit=fit.theta)).anticipate(fit.theta)
            skew_score(fit.solution, rows, fit.theta, now=False)
            draft.periods(rows, fit.theta, now=False)
    anticipate_sample(rows)
    return rows, opening


def _column_sums(piece: Observations) -> Floats:
    return piece.matrix.moments(piece.copies)[0]


def _centred(layout: Layout, sums: Floats) -> Layout:
    """With each curve centred on the rows over which the columns have these sums."""
    terms = list(layout.terms)
    for at, (term, span) in enumerate(zip(terms, layout.spans, strict=True)):
        if isinstance(term, Smooth):
            by_curve = sums[span].reshape(len(term.cells), -1)
            terms[at] = replace(term, sums=tuple(by_curve.sum(axis=0).tolist()))
    return replace(layout, terms=tuple(terms))


def _on_part(
    plan: Plan, design: Design, starts: list[int], work: Callable[..., Any], at: int, table: Table
) -> Any:
    if (batch := plan.read(table)) is None:
        return None
    matrix = design.matrix(batch.inputs)[0]
    if matrix.rows != starts[at + 1] - starts[at]:
        raise InvalidInput("bad_file", "Its rows changed during the fit. Fit it again.")
    matrix.dense = matrix.dense if matrix.dense.flags.forc else matrix.dense.copy()
    rows = batch.observations(plan.family, matrix, design.layout)
    return work(replace(rows, start=starts[at]))
