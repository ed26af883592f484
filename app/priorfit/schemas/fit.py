"""The options of fit, update and predict."""

from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, StrictBool, model_validator

from priorfit.core.priors.stated import Adaptive, Prior
from priorfit.schemas.base import Identifier, Level, Replace, Schema

FamilyName = Literal[
    "gaussian", "binomial", "poisson", "negative_binomial", "gamma", "tweedie", "student_t"
]
Missing = Annotated[
    Literal["error", "drop"], Field(description="`drop` leaves out incomplete rows.")
]
OwnLevel = Annotated[Level | None, Field(description="Left out, the model's own.")]
DrawCount = Annotated[int, Field(ge=1, le=10**9, description="How many draws.")]
Seed = Annotated[int, Field(ge=0, lt=2**64, description="The same seed gives the same draws.")]


class ReadOptions(Schema):
    """How a table is read, where it cannot say so itself."""

    date_order: Literal["dmy", "mdy"] | None = Field(
        None, description="Whether 01/02/2024 has the day or the month first. A model remembers it."
    )
    missing_values: list[str | float] | None = Field(
        None, max_length=100, description="More markers of a missing cell. A model remembers them."
    )
    sheet: str | None = Field(None, description="The sheet of a workbook that holds the table.")
    header: bool | None = Field(None, description="`false` names a file's columns `x0`, `x1`, ..")
    encoding: str | None = Field(None, description="The codec of a text file, such as `cp1250`.")


class CrossValidation(Schema):
    """How rows are held out."""

    folds: Annotated[int, Field(ge=2, strict=True)] | str = Field(
        5, description='A number of folds, "loo", or a column of fold labels.'
    )
    ordered: bool = Field(False, description="Test only on rows after the training rows.")
    rule: Literal["min", "1se"] = Field(
        "min", description="`1se` takes the strongest penalty within a standard error of the best."
    )
    seed: int = Field(0, ge=0, description="Of the shuffle that deals rows into folds.")


class Candidate(Schema):
    """A model to compare. What it leaves out is taken from the request."""

    formula: str | None = None
    prior: Prior | None = None
    priors: dict[str, Prior] | None = None


class FitOptions(ReadOptions):
    formula: str | None = Field(None, description="Such as `log(y) ~ a + poly(b, 2)`.")
    target: str | None = Field(None, description="Short for the formula `target ~ .`.")
    family: FamilyName = "gaussian"
    prior: Prior = Field(
        Adaptive(), description="For each coefficient that `priors` leaves out, but the intercept."
    )
    priors: dict[str, Prior] = Field({}, description="By coefficient or by term.")
    noise_sd: float | None = Field(
        None, ge=1e-100, le=1e100, description="Gaussian only. Left out, it is estimated."
    )
    power: float | None = Field(
        None, ge=1.001, le=1.999, description="Tweedie only. Left out, it is estimated."
    )
    df: float | None = Field(None, ge=1, le=1e6, description="`student_t` only. Left out, 4.")
    weights: str | None = Field(None, description="A column of precision weights.")
    frequency: str | None = Field(None, description="A column of how often each row occurred.")
    trials: str | None = Field(None, description="Binomial only: a column of trial counts.")
    positive: str | bool | int | float | None = Field(
        None, description="Binomial only: the label that is a success."
    )
    missing: Missing = "error"
    cv: CrossValidation | None = Field(None, description="Asks for a held-out score.")
    candidates: list[Candidate] | None = Field(
        None,
        min_length=1,
        max_length=100,
        description="Scored on the same folds; the best is kept.",
    )
    posterior: bool | None = Field(
        None, description="`false` gives the MAP point alone: no intervals, no updates."
    )
    covariance: Literal["auto", "model", "scaled", "robust"] = Field(
        "auto", description="Of the intervals. `auto` is `robust` if residuals refute the model."
    )
    cluster: str | None = Field(None, description="A column whose rows hang together.")
    keep_rows: int = Field(
        2000,
        ge=0,
        le=1_000_000,
        description="Outside the Gaussian family, the most rows held to make updates accurate.",
    )
    level: Level = 0.95
    id: Identifier | None = Field(None, description="Left out, one is generated.")
    replace: Replace = False

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        if self.formula is not None and self.target is not None:
            raise ValueError("Give `formula` or `target`, not both")
        needs = {"noise_sd": "gaussian", "trials": "binomial", "positive": "binomial"}
        needs |= {"power": "tweedie", "df": "student_t"}
        for name, family in needs.items():
            if getattr(self, name) is not None and self.family != family:
                raise ValueError(f"`{name}` needs `family` to be {family}, not {self.family}")
        if self.cluster is not None and self.covariance in ("model", "scaled"):
            raise ValueError(f"`cluster` needs `covariance` to be robust, not {self.covariance}")
        if self.trials is not None and self.positive is not None:
            raise ValueError("With `trials` the target counts successes; leave out `positive`")
        return self


class UpdateOptions(ReadOptions):
    missing: Missing = "error"
    forget: float = Field(
        1.0, gt=0, le=1, description="Multiplies the weight and the count of all earlier rows."
    )
    dry_run: bool = Field(False, description="Reply with the updated model, and store nothing.")


def _as_list(value: object) -> object:
    return [value] if isinstance(value, str) else value


def _as_flag(value: object) -> object:
    """A form or a query string holds only text."""
    flags = {"true": True, "false": False}
    return flags.get(value.lower(), value) if isinstance(value, str) else value


class AskOptions(ReadOptions):
    level: OwnLevel = None


class PredictOptions(AskOptions):
    keep: Annotated[list[str], BeforeValidator(_as_list)] = Field(
        [], description="Columns to copy into the reply, such as IDs."
    )
    missing: Literal["error", "null"] = Field(
        "error", description="Or nulls for an incomplete row."
    )
    total: Annotated[StrictBool | str, BeforeValidator(_as_flag)] = Field(
        False, description="`true`, or a column to group by: sums in place of rows."
    )
    draws: DrawCount | None = None
    draws_of: Literal["curve", "observation"] = "curve"
    seed: Seed = 0
    weights: str | None = Field(None, description="A column of the new observations' weights.")

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        if self.total and set(self.keep) - {self.total}:
            raise ValueError("A total has no rows to `keep` columns of; leave one out")
        return self
