"""A fit's posterior, as replies and predictions need it, and as its residuals allow."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy import special

from priorfit.core.arrays import TINY, Floats, Indices, Mask
from priorfit.core.likelihood.rows import Combined
from priorfit.core.linalg.covariance import Covariance
from priorfit.core.linalg.quadratic import LeastSquares, Quadratic
from priorfit.core.linalg.row_gram import Gram
from priorfit.core.posterior.dependence import Serial, SharedNoise, serial_noise
from priorfit.core.posterior.few_events import FEW_LEVELS, beyond_quadratic, skew_score
from priorfit.core.posterior.monte_carlo import sample_marginals
from priorfit.core.posterior.propagation import Approximation, approximate, conflicts, marginals
from priorfit.core.posterior.sandwich import RowScores, Sandwich
from priorfit.core.posterior.smearing import LOG_NORMAL, Smearing, residual_moments
from priorfit.core.solve.solution import Fit, Solution
from priorfit.core.tuning.adaptive import noise_and_df, softened
from priorfit.core.tuning.hedge import hedge
from priorfit.core.tuning.pooling import doubt
from priorfit.model.fitting.diagnosis import Diagnosis, batch_rows
from priorfit.model.fitting.drafting import Draft
from priorfit.model.report import Caveat
from priorfit.model.state import Posterior

# One small level must not widen every prediction, so it counts for this many degrees of freedom.
FEWEST_SHARED_DF = 5
MOST_IDLE_SUMS = 100_000  # over periods, kept in case an update shows noise that they share
EXACT = 1e-19  # a share of the null deviance


class Uncertainty:
    kind: str
    marginals: Floats  # the mean, sd, lower and upper end of each coefficient
    covariance: Covariance  # of the user's coefficients
    sample: Floats | None = None  # columns of those, as in `Posterior`
    warnings: tuple[Caveat, ...] = ()
    noise_df: float | None = None  # where the noise is known better than the curve
    shared_noise: SharedNoise | None = None
    noise_slopes: Floats | None = None
    smearing = LOG_NORMAL

    def __init__(self, draft: Draft, fit: Fit, quadratic: Quadratic, estimates: Floats) -> None:
        self.draft, self.fit, self.extras, past = draft, fit, dict[str, Any](), draft.traces
        # Scores that were only watched lapse, unless this batch's are added to them.
        self.traces = past if past.df else past._replace(scores=None, weighings=None)
        solution, priors = fit.integrated or fit.solution, fit.problem.priors
        recentring = draft.recentring
        quadratic = solution.minimum.squares.quadratic if fit.integrated else quadratic
        basis, to_user = fit.problem.coordinates.basis, fit.problem.structure.to_user
        (self.noise, self.df), self.tail = noise_and_df(solution), (1 - draft.spec.level) / 2
        # Factors on each tuned prior's variance, for the doubt in it.
        self.widening = doubt(solution, self.df) if priors.tunes_roughly else None
        # A column that the rows say nothing about still has its prior, if that has a scale.
        absent = fit.problem.coordinates.unitless | ((priors.l0 > 0) & ~solution.penalty.movable)
        found = self._approximation(solution, quadratic, absent)
        averaged = replace(recentring, mixing=None).covariance  # as the priors see the columns
        hedged = hedge(solution, inner := found.covariance, self.noise, averaged)
        # The last shared directions, which the rows' noise did not make.
        ways = (
            fit.stand_in and basis.invert(fit.stand_in.drift),
            None if hedged is None else hedged[1],
        )
        if added := [way for way in ways if way is not None]:
            inner = replace(inner, shared=np.column_stack([inner.shared, *added]))
        # A stated prior's own coordinate is the user's, without the rounding of a round trip.
        shared = to_user.apply((covariance := inner.through(basis)).shared)
        shared[~priors.unstated] = inner.shared[~priors.unstated]
        self.covariance = recentring.covariance(replace(covariance, shared=shared))
        offsets = basis.apply(self._from_mode(found, hedged))
        moves = recentring.apply(to_user.apply(offsets))
        if offsets.ndim == 1:
            self.posterior = Posterior(fit.theta + offsets, covariance)
            self._means = estimates + moves  # which fit together, as the marginals' may not
            ends = marginals(found, self._means, self.covariance, self.tail, self.df)
            kind = "expectation_propagation" if found.tilted else "gaussian"
            kind = kind if covariance.links is None else "approximate_variances"
        else:
            self.posterior, added = Posterior.of_sample(fit.theta[:, None] + offsets), []
            self.sample = estimates[:, None] + moves
            ends, kind = sample_marginals(self.sample, self.tail), "sampled"
        ends[2:] = np.clip(ends[2:], priors.lower, priors.upper)
        ends[:, absent] = np.nan
        self.marginals, self.kind = ends, "selected_subset" if priors.has_l0 else kind
        others = priors.flat | priors.evidence | priors.in_block | priors.searched | (priors.l0 > 0)
        # What the data say of each coefficient whose prior they contradict, or NaN. With more
        # columns than rows, what "the data" say of one rests on the others' priors.
        self.conflicts = conflicts(found, ~others, self.df)
        self.conflicts[others & (len(others) > fit.rows.count)] = np.nan
        self._made = self.posterior.covariance.shared.shape[1] - len(added)
        self._follow_residuals(quadratic.gram)

    def differences(self, columns: Indices, base: int) -> Floats:
        """As `marginals`, for some coefficients less another."""
        if self.sample is not None:
            return sample_marginals(self.sample[columns] - self.sample[base], self.tail)
        among = np.append(columns, base)
        square, means = self.covariance.crossed(among, among), self._means[among]
        sd = np.sqrt(np.maximum(square.diagonal() - 2 * square[-1] + square[-1, -1], 0))[:-1]
        mean, reach = means[:-1] - means[-1], special.stdtrit(self.df, self.tail) * sd
        return np.array([mean, sd, mean + reach, mean - reach])

    def _approximation(self, solution: Solution, rows: Quadratic, absent: Mask) -> Approximation:
        """Under the priors as the posterior has them. The MAP's own factor may still serve."""
        priors, widening, minimum = solution.problem.priors, self.widening, solution.minimum
        penalty = solution.penalty if widening is None else softened(solution, widening)
        penalty = replace(penalty, lower=priors.lower, upper=priors.upper)
        penalty, own = penalty.unbounded(priors.monotone).pinned(absent), minimum.squares
        same = rows.gram is own.quadratic.gram and widening is None and penalty.is_smooth
        squares = own if rows is own.quadratic else LeastSquares(rows, own.basis)
        known = minimum.precision if same else None
        return approximate(squares.under(penalty.joint), penalty, minimum.point, self.noise, known)

    def _from_mode(self, found: Approximation, hedged: Floats | None) -> Floats:
        """The step in v to the posterior's mean or, where that says too little, to each draw."""
        fit, solution = self.fit, self.fit.solution
        move = found.mean - fit.point + (0 if hedged is None else hedged[0])
        if fit.integrated:
            return move
        levels = sum(map(len, fit.problem.priors.groups))
        if levels > FEW_LEVELS or (few := beyond_quadratic(fit, found, self.df)) is None:
            skew = skew_score(solution, fit.rows, fit.theta)
            return move if skew is None else move + solution.minimum.precision.step(skew, 0 * skew)
        if few.ndim == 1:
            return move + few
        offsets: Floats = few - fit.point[:, None]
        if hedged is not None:
            scores = np.random.default_rng(0).standard_normal(offsets.shape[1])
            offsets += hedged[0, :, None] + np.outer(hedged[1], scores)
        return offsets

    def _follow_residuals(self, curvature: Gram) -> None:
        """Take the covariance that was asked for or, under `auto`, that is needed."""
        draft, fit, kind = self.draft, self.fit, self.draft.spec.covariance
        solution, diagnosis = fit.solution, Diagnosis(draft, fit)
        dispersion, target = solution.residual_noise, draft.spec.target
        if target.response.log and fit.rows.is_linear and kind != "model" and not target.weights:
            moments = batch_rows(fit).total(partial(residual_moments, fit.theta))
            moments += 0 if draft.traces.moments is None else draft.traces.moments
            self.traces = self.traces._replace(moments=moments)
            self.smearing = Smearing.of(moments, diagnosis.is_heeded)
        periods = draft.periods(batch_rows(fit), fit.theta)
        is_small = periods and periods.sums.nnz <= MOST_IDLE_SUMS
        self.traces = self.traces._replace(periods=periods if is_small else None)
        if not (self.noise and dispersion) or solution.minimum.deviance <= EXACT * fit.null.value:
            return
        own = self.posterior.covariance
        own = replace(own, shared=own.shared[:, : self._made])
        flat = bool(fit.problem.priors.flat.all())
        few = self.sample is not None or bool(fit.integrated)
        sandwich = Sandwich(fit.theta, own, curvature, self.noise, dispersion, flat, few)
        spare, effective = solution.spare_rows, solution.effective
        serial = serial_noise(periods, draft.clock, sandwich, effective) if periods else None
        settled = draft.traces.df or (diagnosis.counts and fit.problem.noise is None)
        if kind in ("auto", "model"):
            findings = diagnosis.findings(sandwich, bool(serial), bool(settled))
            self.warnings = diagnosis.ambiguity()
            if not (settled or ((findings or self.warnings) and diagnosis.is_heeded)):
                self.warnings += findings
                self._watch(sandwich, diagnosis.weighings)
                return
        dispersion = max(dispersion, self.noise) if fit.integrated else dispersion
        if diagnosis.yes_or_no:
            self.noise = 1.0
        elif diagnosis.counts:
            self.noise = self.extras["dispersion"] = float(dispersion)
        self.extras["covariance"] = kind if kind == "scaled" else "robust"
        sandwich = sandwich.opened()
        if kind != "scaled":
            self._make_robust(sandwich, serial)
            return
        dispersion = dispersion if fit.problem.noise else sandwich.noise
        new = sandwich.corrected(dispersion * sandwich.noise * sandwich.information, dispersion)
        self._stretch(new, spare, 0.0)
        self.df = spare

    def _watch(self, sandwich: Sandwich, weighings: Floats | None) -> None:
        """Small batches show unequal spread only together, and a sandwich then needs them all."""
        if weighings is not None and np.isfinite(weighings).all():
            own = sandwich.scores(batch_rows(self.fit), np.empty((len(sandwich.theta), 0)), None)[0]
            self.traces = self.traces._replace(scores=self._with_earlier(own), weighings=weighings)

    def _make_robust(self, sandwich: Sandwich, serial: Serial | None) -> None:
        draft, fit, shared = self.draft, self.fit, sandwich.covariance.shared
        # The levels of a long term are left to the model's own degrees of freedom.
        dense = np.flatnonzero(~sandwich.covariance.own.any(axis=1) & (self.marginals[1] > 0))
        users = draft.recentring.apply(fit.problem.structure.to_user.apply(shared))
        directions, spare = shared @ users[dense].T, fit.solution.spare_rows
        cluster = draft.spec.target.cluster
        scores, found, noises = sandwich.scores(batch_rows(fit), directions, cluster)
        scores, most, factor = self._with_earlier(scores), spare, 1.0
        nested = np.zeros(len(shared), bool)
        if cluster:  # as R's vcovCL: HC1 for least squares, or else HC0
            self.shared_noise = SharedNoise.of_clusters(scores, cluster, sandwich.dispersion)
            most, nested = len(scores.labels) - 1, scores.nested()
            factor = (most + 1) / most * ((fit.rows.count - 1) / spare if fit.rows.is_linear else 1)
        elif fit.rows.family.has_scale and fit.rows.family.convex and not fit.problem.priors.groups:
            self.noise_slopes = sandwich.noise_slopes(scores)
        along, tuned = factor * scores.along(shared), dense[fit.problem.priors.adaptive[dense]]
        variances, doubts = self.marginals[1, dense] ** 2, found.doubt
        share = np.minimum(found.variance / variances, 1)
        if draft.earlier:
            self.extras["approximate"] = True
            doubts = doubts + (variances * (1 - share)) ** 2 / (draft.traces.df or spare)
        if serial:
            along += (added := serial.added(sandwich))
            more = np.vecdot(users[dense] @ added, users[dense]) / sandwich.noise**2
            variances, doubts = variances + more, doubts + more**2 / serial.df
            self.shared_noise = serial.shared
            self.traces = self.traces._replace(periods=serial.periods)
            self.noise *= 1 if fit.rows.family.fits_shape else max(serial.inflation, 1)
        if len(tuned):
            along += sandwich.of_tuning(along, users[tuned], fit.solution.minimum.freedom[tuned])
        along += sandwich.of_nested(nested) if nested[dense].any() else 0
        df, hidden = np.full(len(shared), float(most)), np.zeros(len(shared))
        df[dense] = np.clip(variances**2 / (doubts + TINY), min(most, 1), most)
        hidden[dense] = share * (1 - found.seen)
        df[nested], hidden[nested] = most, 0
        self._stretch(sandwich.corrected(along, noises), df, hidden)
        counted = np.maximum(df, min(FEWEST_SHARED_DF, most))
        for columns in fit.problem.priors.groups:  # whose doubt is already in their widened priors
            counted[columns] = most
        self.df, self.noise_df = float(len(df) / np.sum(1 / counted)), spare
        self.traces = self.traces._replace(scores=scores, df=self.df)

    def _with_earlier(self, own: Any) -> Any:
        past, fit, rows = self.draft.traces.scores, self.fit, self.fit.rows
        if past is None and isinstance(rows, Combined):  # the earlier rows were taken at the model
            older = rows.parts[0].expand(fit.theta, expected=not rows.family.canonical)
            noise = older.pearson / rows.parts[0].count * rows.count / fit.solution.spare_rows
            past = RowScores(older.gram.stored().scaled(noise))
        return past + own if isinstance(past, type(own)) else own

    def _stretch(self, new: Covariance, df: Floats | float, hidden: Floats | float) -> None:
        """Each interval keeps its shape. It also covers the share of variance that is `hidden`."""
        problem, old, tail = self.draft.problem, self.posterior, self.tail
        new = replace(new, shared=np.hstack([new.shared, old.covariance.shared[:, self._made :]]))
        users = self.draft.recentring.covariance(new.through(problem.structure.to_user))
        (mean, sd, *ends), priors, sample = self.marginals, problem.priors, old.sample
        growth = np.sqrt(users.variances() / (self.covariance.variances() + TINY))
        reach = special.stdtrit(df, tail) / special.stdtrit(self.df, tail) / np.sqrt(1 - hidden)
        lower, upper = np.clip(mean + (ends - mean) * growth * reach, priors.lower, priors.upper)
        if sample is not None:
            whitened = np.linalg.lstsq(old.covariance.shared, sample - old.mean[:, None])[0]
            sample = old.mean[:, None] + new.shared @ whitened
            self.sample = mean[:, None] + users.shared @ whitened
        self.marginals, self.covariance = np.array([mean, sd * growth, lower, upper]), users
        self.posterior = Posterior(old.mean, new, sample)
