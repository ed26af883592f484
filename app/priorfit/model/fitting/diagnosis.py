"""Whether a fit's residuals refute the model's covariance, and the warning that says so."""

import numpy as np

from priorfit.core.arrays import Floats
from priorfit.core.lazy import cached_property
from priorfit.core.likelihood.links import LOGIT
from priorfit.core.likelihood.partitioned import TableRows
from priorfit.core.likelihood.rows import Combined
from priorfit.core.posterior.sandwich import Sandwich
from priorfit.core.posterior.spread import (
    LENIENT,
    SAMPLE_ROWS,
    STRICT,
    is_tally,
    overdispersed,
    unequal_spread,
    weighings_of_sample,
    weighings_of_stream,
)
from priorfit.core.solve.solution import Fit
from priorfit.core.tuning.adaptive import is_crowded
from priorfit.model.fitting.drafting import Draft
from priorfit.model.report import Caveat, caveat
from priorfit.tables.spelling import excerpt

FEWEST_SPARE_ROWS = 20  # for a test of unequal spread
FEWEST_FOR_SHARES = 5  # spare rows, for the dispersion of shares with no trials
MOST_WATCHED = 500  # coefficients, for a stream's scores to be kept in case its spread is unequal
THIN = 0.1  # effective levels a row


class Diagnosis:
    weighings: Floats | None = None  # as in `Traces`, once `findings` has tested a stream

    def __init__(self, draft: Draft, fit: Fit) -> None:
        self.draft, self.spec, self.fit, family = draft, draft.spec, fit, fit.rows.family
        # The family says that φ is 1, and has no shape to make up for that.
        self.counts = not (family.has_scale or family.fits_shape)

    def tunes_by_dispersion(self) -> bool:
        """Whether to tune again at Pearson's φ, with which a stated scale must not move."""
        priors = self.fit.problem.priors
        tunes = priors.by_evidence and not (priors.states_scales or priors.has_tails)
        return tunes and self.counts and self.is_heeded and self._overdispersed(LENIENT)

    @property
    def is_heeded(self) -> bool:
        """Who asks for flat priors, or states the noise, expects the classical answer."""
        if self.spec.covariance != "auto":
            return self.spec.covariance != "model"
        stated, priors = self.spec.stated, self.fit.problem.priors
        plain = priors.flat | priors.in_block
        flat = bool(stated.prior.simplest().flat or stated.priors) and plain.all()
        return not (flat or self.spec.noise_sd)

    @cached_property
    def yes_or_no(self) -> bool:
        target, extras = self.spec.target, self.draft.batch.inputs.extras
        if self.fit.rows.family.link is not LOGIT or target.shares:
            return False
        return target.trials is None or bool((extras[target.trials] == 1).all())

    @cached_property
    def _binary(self) -> bool:
        """A yes or a no has the variance that its mean gives it, at a weight that counts rows."""
        draft = self.draft
        if not (self.yes_or_no and self.spec.target.weights):
            return self.yes_or_no
        is_survey = draft.traces.df or (self.is_heeded and self.ambiguity())
        return not (is_survey or (draft.batch.weights % 1).any())

    def ambiguity(self) -> tuple[Caveat, ...]:
        """The first fit settles what whole weights on a yes or a no are."""
        draft, name = self.draft, self.spec.target.weights
        if not (name and self.yes_or_no and self.spec.covariance == "auto") or draft.earlier:
            return ()
        weights = draft.batch.inputs.extras[name]
        if (weights % 1).any() or weights.max() == 1 or is_tally(batch_rows(self.fit)):
            return ()
        detail = (
            f"The weights in {excerpt(name)} may count rows or be a survey's. The intervals take "
            f"them as {'the latter' if self.is_heeded else 'counts'}. Give counts as `frequency`, "
            'and a survey\'s with "covariance": "robust".'
        )
        return (caveat("ambiguous_weights", detail),)

    @property
    def _thin(self) -> bool:
        """Whether levels follow their few rows, whose residuals then go with η."""
        fit = self.fit
        levels = fit.solution.minimum.freedom[fit.problem.priors.in_block].sum()
        return bool(fit.integrated or (not fit.rows.is_linear and levels > THIN * fit.rows.count))

    def _overdispersed(self, most: float) -> bool:
        solution = self.fit.solution
        stated = self.spec.noise_sd or (self.counts and not self._binary)
        if not (stated and solution.residual_noise and solution.spare_rows >= 1):
            return False
        if self.counts and self.fit.rows.family.is_continuous:  # A φ of 1 is only their ceiling.
            return self.is_heeded and solution.spare_rows >= FEWEST_FOR_SHARES
        # Small counts make Pearson's sum vary more, which only a lenient test needs to allow for.
        total = self.fit.position.squares.quadratic.gram.first[0] if most > STRICT else np.inf
        ratio = solution.residual_noise / (self.spec.noise_sd or 1) ** 2
        return overdispersed(ratio, solution.spare_rows, total / self.fit.rows.count, most)

    def findings(self, sandwich: Sandwich, serial: bool, settled: bool) -> tuple[Caveat, ...]:
        found = None if settled else self._refutation(sandwich)
        detail = (
            f"Rows that are near in {excerpt(self.draft.clock)} share their noise, so the "
            "intervals are too narrow. With the default prior and no `noise_sd` they allow for it."
        )
        return (*filter(None, [found]), *[caveat("autocorrelation", detail)] * serial)

    def _refutation(self, sandwich: Sandwich) -> Caveat | None:
        most, fit, own = LENIENT if self.is_heeded else STRICT, self.fit, batch_rows(self.fit)
        if self._overdispersed(most):
            advice = own.family.extra_variance_advice(self.draft.batch.outcomes)
            advice += ' Or set "covariance": "scaled".' * (self.spec.covariance == "auto")
            what, limit = ("counts", "this family") if self.counts else ("rows", "the stated noise")
            return caveat(
                "overdispersion",
                f"The {what} vary {sandwich.dispersion / sandwich.noise:.3g} times as much as "
                f"{limit} allows, so the intervals are too narrow. {advice}",
            )
        # Residuals of a fit that nearly passes through its rows say little of their spread.
        few = is_crowded(fit.problem) or fit.solution.spare_rows < FEWEST_SPARE_ROWS
        if few or self._binary or self.spec.covariance == "model":
            return None
        # Each update is another chance of a false alarm, and these chances must have a small sum.
        share, small = own.count / fit.rows.count, len(fit.theta) <= MOST_WATCHED
        if self.draft.earlier and self.is_heeded and small and own.count <= SAMPLE_ROWS:
            found = weighings_of_stream(sandwich, own.preview, self.draft.traces.weighings)
            self.weighings, most = found, most * share  # Tests of the same rows overlap.
        else:
            found, most = weighings_of_sample(sandwich, own), most * share**2
        ratio = unequal_spread(found, sandwich.dispersion, own, fit.rows.count, most, self._thin)
        if not ratio:
            return None
        return caveat(
            "unequal_spread",
            f"Along some column, rows vary {ratio:.3g} times as much as the table does, so some "
            'intervals are too narrow and others too wide. Set "covariance": "robust".',
        )


def batch_rows(fit: Fit) -> TableRows:
    own = fit.rows.parts[-1] if isinstance(fit.rows, Combined) else fit.rows
    assert isinstance(own, TableRows)
    return own
