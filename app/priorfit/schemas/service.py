"""The options and replies that only the service has."""

from pydantic import Field

from priorfit.schemas.base import Identifier, Schema
from priorfit.schemas.fit import FamilyName
from priorfit.schemas.model import ModelReply, PredictionReply


class Replacing(Schema):
    replace: bool = Field(False, description="Overwrite the model that has this ID.")


class LoadOptions(Replacing):
    id: Identifier


class PreviewReply(Schema):
    model: ModelReply
    prediction: PredictionReply | None = Field(description="Of the table `at`, if there is one.")


class ModelSummary(Schema):
    id: str
    version: int
    formula: str
    family: FamilyName
    rows: int | float


class ModelPage(Schema):
    models: list[ModelSummary]
    next: str | None = Field(description="Pass it as `after` for the next page.")
