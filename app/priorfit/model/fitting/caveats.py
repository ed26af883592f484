"""What a person should know about a fit, or why there is none, in their own names."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from priorfit.core.arrays import Floats, Mask
from priorfit.core.failures import NoAnswer, Separated, Unidentified
from priorfit.core.likelihood.observations import Observations
from priorfit.core.solve.solution import Fit
from priorfit.core.tuning.pooling import confounding
from priorfit.design.layout import Layout
from priorfit.design.terms.smooth import Smooth, leaves_a_pattern
from priorfit.errors import MAX_FAULTS, Fault, InvalidInput
from priorfit.model.fitting.diagnosis import batch_rows
from priorfit.model.fitting.drafting import Draft
from priorfit.model.fitting.uncertainty import EXACT, Uncertainty
from priorfit.model.report import Caveat, caveat
from priorfit.tables.spelling import excerpt, listed

NEARLY_EXACT = 1e-10  # a share of the null deviance
MOST_CONFLICTS = 10
MOST_RESIDUALS = 10_000  # a pattern that needs more rows to show is too faint to matter
_PROPER = 'a proper prior, such as "adaptive", which is the default'
_WORDING: dict[type[NoAnswer], tuple[str, str]] = {
    Unidentified: (
        "not_identified",
        "The data cannot identify {names}: the columns are collinear or constant, or outnumber the "
        f"rows. Leave one out, or give them {_PROPER}. For high powers, subtract a constant first.",
    ),
    Separated: (
        "separation",
        "The outcomes are separated by {names}, so the maximum-likelihood value is infinite. "
        f"Give them {_PROPER}.",
    ),
}
_OTHERWISE = (
    "not_converged",
    "The fit did not converge for {names}. Look for extreme values, or state a stronger prior.",
)


@contextmanager
def explained(layout: Layout) -> Iterator[None]:
    try:
        yield
    except NoAnswer as failure:
        code, wording = _WORDING.get(type(failure), _OTHERWISE)
        names = layout.names_of(layout.order[np.isin(layout.order, failure.columns)])
        detail = wording.format(names=listed(names) or "this model")
        if failure.in_fold:
            detail += " This arose in the training rows of a cross-validation fold."
        faults = [Fault(detail=f"{excerpt(n)} is involved.", column=n) for n in names[:MAX_FAULTS]]
        raise InvalidInput(code, detail, faults) from None


def fit_caveats(
    draft: Draft, fit: Fit, wanted: bool, spread: Uncertainty | None
) -> Iterator[Caveat]:
    """`wanted` says whether a posterior was."""
    layout = draft.design.layout
    yield from draft.batch.inputs.table.warnings
    yield from _degeneracies(layout, fit)
    yield from _doubts(fit, wanted, spread)
    yield from _conflicts(layout, spread.conflicts) if spread else ()
    yield from _groups(layout, fit)
    yield from _small_smooths(draft, fit)
    yield from spread.warnings if spread else ()


def _degeneracies(layout: Layout, fit: Fit) -> Iterator[Caveat]:
    solution, problem = fit.solution, fit.problem
    silent = problem.coordinates.uninformed & ~problem.priors.in_joint
    constant = layout.names_of(silent.nonzero()[0])
    for term in layout.shifts.monomials.values():
        if term.size == 1 and not (term.powers or any(term.baselines) or term.omitted):
            constant += term.names
    if constant:
        yield caveat(
            "constant_column",
            f"The rows say nothing about {listed(constant)}: a constant column keeps its prior, "
            "and has no interval if that is per standard deviation. Leave it out of the formula.",
        )
    if solution.noise is None:
        yield caveat(
            "exact_fit",
            "There are no more rows than parameters, so the noise cannot be estimated and there "
            "are no intervals. Add rows, state `noise_sd`, or use a proper prior.",
        )
    elif problem.noise is None and solution.minimum.deviance <= EXACT * (problem.null.value or 1):
        yield caveat(
            "exact_fit",
            "The model passes through every row, so the estimated noise and the intervals' widths "
            "are zero. Look for a feature that is made from the target, or state `noise_sd`.",
        )
    if not fit.varies:
        cause = "The intercept and offset alone fit the target exactly"
        yield caveat("constant_target", f"{cause}, so there is no `r_squared`.")


def _doubts(fit: Fit, wanted: bool, spread: Uncertainty | None) -> Iterator[Caveat]:
    if wanted and fit.solution.noise is not None and spread is None:
        detail = "The posterior did not converge, so there are no intervals. Try normal priors."
        yield caveat("no_intervals", detail)
    if fit.optimal is False:
        cause = "There are too many subsets to prove this one best."
        yield caveat("subset_not_proved", f"{cause} Offer fewer columns for a proof.")
    if spread and spread.kind == "expectation_propagation" and fit.solution.saturated:
        yield caveat(
            "diffuse_posterior",
            "With more coefficients than rows, the posterior under this prior lies far from its "
            "mode, so intervals can miss the estimate and the prediction. If you believe that "
            "few coefficients matter, use the prior `l0`, or `student_t` with a small scale.",
        )


def _groups(layout: Layout, fit: Fit) -> Iterator[Caveat]:
    solution, problem = fit.solution, fit.problem
    for term, span in zip(layout.terms, layout.spans, strict=True):
        if not (term.effects and term.size) or (block := solution.scales.block_of(span)).scale:
            continue
        name = excerpt(term.spellings[0])
        if problem.noise is None and term.size >= problem.rows.count:
            yield caveat(
                "one_row_a_group",
                f"{name} has as many effects as there are rows, so its variance and the noise "
                "cannot be told apart. Add rows to the groups, state `noise_sd`, or drop the term.",
            )
        elif not block.yields and (biased := layout.names_of(confounding(solution, block)[0])):
            yield caveat(
                "confounded_groups",
                f"The groups of {name} differ in {listed(biased)} and in their effects together, "
                "so pooling them biases that estimate. Add each group's mean of it as a column, "
                "or write the groups as a plain category.",
            )


def _small_smooths(draft: Draft, fit: Fit) -> Iterator[Caveat]:
    smooths = [term for term in draft.design.layout.terms if isinstance(term, Smooth)]
    if not smooths or fit.solution.minimum.deviance <= NEARLY_EXACT * fit.null.value:
        return
    rows, inputs = batch_rows(fit).under(fit.rows.family), draft.batch.inputs
    inputs = inputs.take(_sampled(0, inputs.rows, inputs.rows))
    theta, length = fit.theta, rows.length  # so that the fit itself is not sent to the parts
    cuts = [term.fine_steps(inputs) for term in smooths]

    def by_step(piece: Observations) -> Floats | None:
        if not (kept := _sampled(piece.start, piece.length, length)).any():
            return None
        own, piece = piece.inputs.take(kept), piece.take(np.flatnonzero(kept))
        _, slopes, _, informations = piece.derivatives(piece.predictor(theta))
        lines = (scores := piece.weights * slopes), scores**2, piece.weights * informations
        steps = (ends.searchsorted(t.places(own)) for t, ends in zip(smooths, cuts, strict=True))
        most = 1 + max(map(len, cuts))
        return np.array([[np.bincount(step, line, most) for line in lines] for step in steps])

    for term, sums in zip(smooths, rows.total(by_step), strict=True):
        if leaves_a_pattern(*sums):
            yield caveat(
                "smooth_too_small",
                f"The residuals of {excerpt(term.spellings[0])} still follow its variable, so its "
                f"band is too narrow. Try k={2 * term.asked}"
                + (", or no shape." if term.direction else ", or the log of a skewed variable."),
            )


def _sampled(start: int, count: int, among: int) -> Mask:
    """Which of some consecutive rows of a table are in its sample."""
    random = np.random.Generator(np.random.PCG64(0).advance(start))
    return random.random(count) * among < MOST_RESIDUALS


def _conflicts(layout: Layout, values: Floats) -> Iterator[Caveat]:
    columns = np.flatnonzero(np.isfinite(values))[:MOST_CONFLICTS]
    for column, name in zip(columns, layout.names_of(columns), strict=True):
        yield caveat(
            "prior_conflict",
            f"The data put {excerpt(name)} near {values[column]:.4g}, "
            "far from what its prior or bound allows. Check its sign and units, or widen it.",
        )
