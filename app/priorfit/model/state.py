"""A fitted model. It never changes: an update makes another."""

from dataclasses import dataclass, fields, replace
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse, special

from priorfit.core.arrays import Floats
from priorfit.core.lazy import cached_property
from priorfit.core.likelihood.families import FAMILIES, Family
from priorfit.core.likelihood.held import HeldRows
from priorfit.core.likelihood.rows import Summary
from priorfit.core.linalg.basis import Basis
from priorfit.core.linalg.covariance import Covariance
from priorfit.core.linalg.gram import Runs
from priorfit.core.linalg.matrix import Matrix
from priorfit.core.posterior.dependence import Periods, SharedNoise
from priorfit.core.posterior.sandwich import Scores
from priorfit.core.posterior.smearing import LOG_NORMAL, Smearing
from priorfit.core.posterior.spread import carried_weighings
from priorfit.core.solve.problem import StandIn
from priorfit.design.centring import Design
from priorfit.model.recentring import Recentring, recentring
from priorfit.model.report import Report, describe
from priorfit.model.spec import Spec

LEAST_NOISE = 0.4  # a row's share of the table's, as a straight line soon falls too low


@dataclass(frozen=True)
class Posterior:
    """Of θ, the coefficients of the design's centred columns."""

    mean: Floats
    covariance: Covariance
    sample: Floats | None = None  # columns of θ, where it is far from Gaussian

    @classmethod
    def of_sample(cls, sample: Floats) -> "Posterior":
        mean = sample.mean(axis=1)
        root = np.linalg.qr(sample.T - mean).R.T / np.sqrt(sample.shape[1])
        return cls(mean, Covariance.of(root), sample)


@dataclass(frozen=True)
class NewLevel:
    """A term's prior on one more level: its mode, and a normal that has the same 95% interval."""

    peak: float
    middle: float
    root: Floats  # of the covariance of the level's coefficients


@dataclass(frozen=True)
class Predictor:
    theta: Floats  # the MAP
    posterior: Posterior | None
    new_levels: list[NewLevel | None]  # by term; None under a flat prior
    noise: float | None
    df: float | None  # None where the noise is known
    shape: float
    noise_df: float | None = None  # where a sandwich leaves the curve fewer than the noise
    shared_noise: SharedNoise | None = None
    noise_slopes: Floats | None = None  # of a row's noise, as a share of the table's, less 1
    smearing: Smearing = LOG_NORMAL

    def noise_weights(self, matrix: Matrix, weights: Floats | None) -> Floats | None:
        """Of new observations: lower where the residuals were larger."""
        if self.noise_slopes is None:
            return weights
        shares = np.maximum(1 + matrix.times(self.noise_slopes), LEAST_NOISE)
        return (1 if weights is None else weights) / shares

    def log_mean(self, weights: Floats | None) -> Floats | float:
        """Of exp(noise), for new observations of a logged target."""
        return ((self.noise or 0) / 2 + self.smearing.shift) / (1 if weights is None else weights)

    @property
    def log_mean_variance(self) -> float:
        df = self.noise_df or self.df or np.inf
        return max((self.noise or 0) ** 2 / (2 * df) + self.smearing.doubt, 0)

    @cached_property
    def weights(self) -> Floats:
        """θ, its mean and its roots side by side, so that a row needs one product.

        A last row of zeros stands for no column.
        """
        columns = [self.theta, self.theta]
        if known := self.posterior:
            columns[1:] = known.mean, known.covariance.shared, known.covariance.own
        return np.pad(np.column_stack(columns), ((0, 1), (0, 0)))


class Traces(NamedTuple):
    """What an update needs of the earlier rows' residuals."""

    scores: Scores | None = None  # of any sandwich that they had, or that a stream may come to need
    periods: Periods | None = None
    moments: Floats | None = None  # for smearing
    df: float | None = None  # of the sandwich, once it is in use
    stand_in: StandIn | None = None
    weighings: Floats | None = None  # of a stream's small batches, for the test of their spread

    def carried(self, change: sparse.csr_array, shift: Basis, runs: Runs, fade: float) -> "Traces":
        return Traces(
            self.scores and self.scores.carried(change, shift, runs, fade),
            self.periods and self.periods.carried(change, shift, runs, fade),
            None if self.moments is None else self.moments * fade,
            self.df and self.df * fade,
            self.stand_in and self.stand_in.carried(change, shift, runs, fade),
            None if self.weighings is None else carried_weighings(self.weighings, change, fade),
        )


NO_TRACES = Traces()


@dataclass(frozen=True, repr=False, eq=False)
class Model:
    spec: Spec
    design: Design
    report: Report
    predictor: Predictor
    summary: Summary | None  # what an update needs of the earlier rows
    held: HeldRows | None = None
    traces: Traces = NO_TRACES
    id: str | None = None
    version: int = 1

    def named(self, id: str | None, version: int) -> "Model":  # noqa: A002
        return replace(self, id=id, version=version)

    def is_renamed(self, other: "Model") -> bool:
        """Whether the two differ at most in their IDs and versions."""
        parts = {field.name for field in fields(self)} - {"id", "version"}
        return all(getattr(self, part) is getattr(other, part) for part in parts)

    @cached_property
    def family(self) -> Family:
        return FAMILIES[self.spec.family](self.predictor.shape, self.spec.df)

    @cached_property
    def columns(self) -> tuple[str, ...]:
        """What a prediction needs."""
        layout = self.design.layout
        return tuple(dict.fromkeys([*layout.features, *layout.categories, *layout.offset_columns]))

    @cached_property
    def _recentring(self) -> Recentring:
        return recentring(self.design.layout, self.spec.stated.arrays(self.design.layout))

    def coefficients_of(self, theta: Floats) -> Floats:
        """The user's coefficients, which are linear in θ: of a vector, or of each column."""
        return self._recentring.apply(self.design.to_user().apply(theta))

    def weights_on_theta(self, weights: Floats) -> Floats:
        """The transpose of `coefficients_of`: a sum of the user's coefficients as a sum over θ."""
        return self.design.to_user().adjoint(self._recentring.adjoint(weights))

    @cached_property
    def summaries(self) -> Floats:
        """The report's `coefficients`, and then the other levels', whose marginals are t laws."""
        known, posterior = self.report.coefficients, self.predictor.posterior
        if known.shape[1] == self.design.layout.size:
            return known
        found = np.full((len(known), self.design.layout.size), np.nan)
        found[0] = self.coefficients_of(self.predictor.theta)
        if posterior:
            users = posterior.covariance.through(self.design.to_user())
            mean = self.coefficients_of(posterior.mean)
            sd = np.sqrt(self._recentring.covariance(users).variances())
            reach = sd * special.stdtrit(self.predictor.df or np.inf, (1 + self.spec.level) / 2)
            found[1:] = mean, sd, mean - reach, mean + reach
        found[:, : known.shape[1]] = known
        return found

    def to_dict(self) -> dict[str, Any]:
        described = describe(self.spec, self.design.layout, self.report, self.family)
        return {"id": self.id, "version": self.version, **described}
