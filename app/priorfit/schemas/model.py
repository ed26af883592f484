"""The replies about a model."""

from typing import Literal

from pydantic import Field

from priorfit.core.priors.stated import PriorType
from priorfit.schemas.base import Schema
from priorfit.schemas.fit import FamilyName

Values = list[float | None]
PosteriorKind = Literal[
    "gaussian", "expectation_propagation", "approximate_variances", "sampled", "selected_subset"
]


class Caveat(Schema):
    """Something about a result that a person may want to act on."""

    code: str
    detail: str


class Answer(Schema):
    id: str | None
    version: int
    warnings: list[Caveat]


class Predicted(Answer):
    level: float
    positive: str | None = Field(None, description="The label whose probability is predicted.")


class AppliedPrior(Schema):
    """The prior as it was applied, in the coefficient's units, in both spellings."""

    type: PriorType
    loc: float | None = None
    scale: float | None = None
    lambda_: float | None = Field(None, alias="lambda")
    l1_ratio: float | None = None
    df: float | None = None
    max_nonzero: int | None = None
    lower: float | None = None
    upper: float | None = None
    tuned: Literal["adaptive", "evidence", "cv"] | None = Field(
        None, description="What set the strength."
    )
    basis: Literal["orthogonal"] | None = Field(
        None, description="The prior is on the coefficient of an orthogonal polynomial."
    )


class Estimate(Schema):
    estimate: float = Field(description="The MAP value.")
    mean: float | None
    sd: float | None
    lower: float | None
    upper: float | None


class Coefficient(Estimate):
    prior: AppliedPrior


class Spread(Schema):
    estimate: float
    lower: float
    upper: float


class TermReport(Schema):
    """A category has `base` and `differences`, a smooth `effective_parameters`, a group `sd`."""

    base: str | None = None
    differences: dict[str, Estimate] | None = Field(None, description="Each level less the base.")
    effective_parameters: float | None = None
    sd: dict[str, Spread] | None = Field(None, description="Of each effect, between the groups.")
    correlation: float | list[list[float]] | None = Field(None, description="Of the effects.")


class Metrics(Schema):
    objective: float = Field(description="Deviance plus penalties.")
    deviance: float
    null_deviance: float
    r_squared: float | None
    effective_parameters: float


class PathPoint(Schema):
    lambda_: float = Field(alias="lambda", description="The standardised strength.")
    loss: float
    se: float | None


class HeldOut(Schema):
    loss: float = Field(description="The mean held-out deviance.")
    se: float | None
    folds: int
    lambda_: float | None = Field(None, alias="lambda", description="The strength chosen.")
    path: list[PathPoint]


class CandidateScore(Schema):
    formula: str
    prior: PriorType
    train_loss: float | None
    loss: float | None
    se: float | None
    chosen: bool


class ModelReply(Answer):
    formula: str
    family: FamilyName
    rows: int | float = Field(description="Rows counted; a fraction after `forget`.")
    dropped_rows: int | None = Field(None, description="Incomplete rows left out of this batch.")
    level: float
    coefficients: dict[str, Coefficient]
    terms: dict[str, TermReport] | None = Field(None, description="By their names in `formula`.")
    noise_sd: float | None = None
    dispersion: float | None = None
    power: float | None = Field(None, description="Of a Tweedie variance.")
    df: float | None = Field(None, description="Of Student-t noise.")
    positive: str | None = Field(None, description="The label that is a success.")
    metrics: Metrics
    posterior: PosteriorKind | None
    covariance: Literal["model", "scaled", "robust"] | None
    cv: HeldOut | None = None
    candidates: list[CandidateScore] | None = None
    optimal: bool | None = Field(None, description="Under `l0`: this subset is proved best.")
    approximate: bool | None = Field(None, description="Earlier rows count through a summary.")


class PredictionReply(Predicted, extra="allow"):
    """Also any kept columns, or the column of a `total`, under their names."""

    prediction: Values = Field(description="At the MAP coefficients.")
    expected: Values | None = Field(None, description="The mean, for a logged target.")
    lower: Values | None = Field(description="For a new observation.")
    upper: Values | None
    mean_lower: Values | None = Field(description="For the fitted curve.")
    mean_upper: Values | None
    draws: list[Values] | None = None
