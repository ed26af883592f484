"""Models that are laid out on a table's digest, and fitted to all its parts."""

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
from priorfit.core.likelihood.families import Family
from priorfit.core.likelihood.links import IDENTITY
from priorfit.core.likelihood.observations import Observations
from priorfit.core.likelihood.partitioned import Partitioned, Passes
from priorfit.core.posterior.spread import anticipate_sample
from priorfit.core.priors.stated import Normal
from priorfit.core.solve.solution import Goal
from priorfit.core.threads import numerics
from priorfit.core.tuning.estimate import estimate
from priorfit.core.tuning.folds import SMALL_TABLE
from priorfit.design.centring import Design
from priorfit.design.layout import Layout
from priorfit.design.syntax import Variable
from priorfit.design.terms.monomial import monomials
from priorfit.design.terms.smooth import Smooth
from priorfit.errors import InvalidInput
from priorfit.limits import NO_LIMITS
from priorfit.model.export import dump_model, load_model
from priorfit.model.fitting import fit_drafted
from priorfit.model.fitting.drafting import Draft, Drafter, Proposal
from priorfit.model.spec import StatedPriors
from priorfit.model.state import Model
from priorfit.partitions.digest import Digest, DigestTable, Plan
from priorfit.partitions.sources import TASK_PREFIX, Part, Parts
from priorfit.schemas.fit import FitOptions
from priorfit.tables.table import Table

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
        quota = SMALL_TABLE // len(source.parts) + 1
        digest = source.total(partial(Digest.of, plan, quota), Digest.plus)
        if len(digest.origins) < digest.tallies[:, 1].sum() <= SMALL_TABLE:
            digest = source.total(partial(Digest.of, plan, SMALL_TABLE), Digest.plus)
        return PartsDrafter(source, digest, options)

    with numerics():
        try:  # The first part nearly always shows how to read them all, which saves a pass.
            guess = drafted(source._replace(parts=source.parts[:1]), None).plan
            settled = (drafter := drafted(source, guess)).plan[:3] == guess[:3]
        except InvalidInput as refusal:
            if refusal.code == "missing_column":
                raise
            settled = False
        drafter = drafter if settled else drafted(source, drafted(source, None).plan)
        return fit_drafted(drafter)


class PartsDrafter(Drafter):
    def __init__(self, source: Parts, digest: Digest, options: FitOptions) -> None:
        table = DigestTable(digest, source.parts)
        super().__init__(table, options, source.limits)
        self.source, self.digest = source, digest
        self.batch = replace(self.batch, dropped=int(digest.tallies[:, 2].sum()))
        # Only a part can count the rows that hold a suspect value.
        table.warnings = digest.warnings + [w for w in table.warnings if w["code"] == "left_out"]
        crossings, curves = set(), set[Variable]()
        for outline in (proposal.outline for proposal in self.proposals):
            products = outline.at_degrees(dict.fromkeys(outline.open_degrees, 1)).products
            for at in outline.compound:
                terms = monomials(products[at], at, self.textual | outline.divided_by)
                crossings.add(next(terms).categories)
            for special in outline.specials.values():
                crossings.add(special.labels)
                curves.update(special.numbers if special.head in Smooth.heads else ())
        rules = self.wanted, self.batch.target, self.family, options.missing == "drop"
        self.plan = Plan(self.conventions, *rules, list(table._columns), crossings - {()}, curves)

    def draft(self, proposal: Proposal) -> Draft:
        draft, typical, tallies = super().draft(proposal), self.digest.typical, self.digest.tallies
        few, layout = draft.problem.rows, draft.design.layout
        _, kept, _, counted, outcome = tallies.sum(axis=0).tolist()
        if not (isinstance(few, Observations) and typical and few.length < kept):
            return draft
        starts = [0, *map(int, tallies[:, 1].cumsum())]
        plan = self.plan if self.batch.dropped else self.plan.checked()
        on_part = partial(_on_part, plan, draft.design, starts)
        passes = Passes(lambda work, add: self.source.total(partial(on_part, work), add))
        family, level, theta = self._first_guesses(draft, few)
        if few.offset is None and family.link is not IDENTITY:  # being exact saves a pass
            level = family.level(np.array([outcome / typical.weight]), np.ones(1), None)
        rows = Partitioned(family, passes, few, int(kept), level, theta, counted, np.inf)
        anticipate_sample(rows)
        if theta is not None:
            rows.anticipate(theta)
        if self.plan.curves:
            layout = _centred(layout, rows.total(lambda p: p.matrix.moments(p.copies)[0]))
        means = typical.features[self.batch.inputs.places(layout.features)]
        design = replace(draft.design, layout=layout, typical=replace(typical, features=means))
        problem = replace(draft.problem, rows=rows, priors=draft.spec.stated.arrays(layout))
        return replace(draft, design=design, problem=problem)

    def _first_guesses(
        self, draft: Draft, few: Observations
    ) -> tuple[Family, float, Floats | None]:
        """The sample's shape, level and θ. A ridge keeps what it says of rare columns modest."""
        if not few.is_linear:
            # A witness stands for itself alone, and may be the table's largest outlier.
            sampled = self.digest.origins[self.batch.inputs.numbers, 2]
            share = few.length / self.digest.tallies[:, 1].sum()
            sample = replace(few, weights=few.weights * np.where(sampled, 1, share))
            ridge = StatedPriors(Normal(), {}).arrays(draft.design.layout)
            with suppress(NoAnswer):
                if sample.one_class_level() is None:
                    fit = estimate(replace(draft.problem, rows=sample, priors=ridge), ROUGHLY)
                    theta = None if draft.problem.priors.searching else fit.theta
                    return fit.rows.family, float(fit.null.point[0]), theta
        return few.family, few.level(), None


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
