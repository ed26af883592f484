"""The questions that a model answers beside predictions, and their replies."""

import io
import re
from typing import Annotated, Any, Self

import msgspec
from pydantic import AfterValidator, Field, WithJsonSchema, model_validator

from priorfit.core.priors.stated import Number
from priorfit.schemas.base import Schema
from priorfit.schemas.dataset import Dataset
from priorfit.schemas.fit import AskOptions, DrawCount, Missing, OwnLevel, Seed
from priorfit.schemas.model import Answer, Estimate, Predicted, Values

_DATA_URL = re.compile(r"data:[^,]{0,100};base64,")


def _as_table(side: Any) -> Any:
    if isinstance(side, str) and (start := _DATA_URL.match(side)):
        return io.BytesIO(msgspec.convert(side[start.end() :], bytes))
    # Other text would be read as the path of a file.
    if isinstance(side, str) or (isinstance(side, list) and not side):
        raise ValueError("give a table of at least one row, or a file as a base64 data URL")
    return side


_SHAPES = {"type": ["object", "array", "string"], "additionalProperties": True}
Side = Annotated[Any, AfterValidator(_as_table), WithJsonSchema(_SHAPES)]


class ContrastOptions(AskOptions):
    """The mean prediction over the rows `a` against that over `b`, or a sum of coefficients."""

    a: Side = Field(
        None,
        description="A table, or a file as a data URL. A column left out takes a typical value.",
    )
    b: Side = None
    coefficients: dict[str, Number] | None = Field(None, min_length=1, description="The weights.")

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        if not (self.a is None) == (self.b is None) == (self.coefficients is not None):
            raise ValueError("Give both `a` and `b`, or `coefficients`")
        return self


class EffectOptions(Schema):
    column: str = Field(description="The column to vary.")
    level: OwnLevel = None


class DrawOptions(Schema):
    n: DrawCount = 1000
    seed: Seed = 0


class ScoreOptions(AskOptions):
    missing: Missing = "error"
    residuals: bool = Field(False, description="Adds each row's target less its prediction.")


class ScoreRequest(ScoreOptions, Dataset):
    """Rows with their target."""


class ContrastReply(Predicted):
    difference: Estimate
    ratio: Estimate | None = Field(description="Null unless both sides are clearly above zero.")
    probability: float | None = Field(description="That the difference is above zero.")


class EffectReply(Predicted, extra="allow"):
    """Also the column's values, under its name."""

    prediction: list[float]
    mean_lower: list[float] | None
    mean_upper: list[float] | None


class DrawsReply(Answer):
    draws: dict[str, list[float]]


class CoefficientsReply(Answer):
    level: float
    name: list[str]
    estimate: list[float]
    mean: Values
    sd: Values
    lower: Values
    upper: Values


class ScoreReply(Predicted):
    rows: int
    loss: float = Field(description="The mean deviance.")
    rmse: float
    mae: float
    coverage: float | None = Field(description="The share of targets inside their intervals.")
    log_loss: float | None = None
    auc: float | None = None
    residuals: Values | None = None
