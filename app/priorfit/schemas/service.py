"""The options and replies that only the service has."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from priorfit.errors import MAX_FAULTS, Fault
from priorfit.schemas.base import Identifier, Replace, Schema
from priorfit.schemas.fit import FamilyName
from priorfit.schemas.model import ModelReply, PredictionReply

PROBLEM_MEDIA_TYPE = "application/problem+json"


class LoadOptions(Schema):
    id: Identifier
    replace: Replace = False


class PreviewReply(Schema):
    model: ModelReply
    prediction: PredictionReply | None = Field(description="Of the table `at`, if there is one.")


class ColumnSample(Schema):
    name: str
    kind: Literal["number", "label", "date", "identifier"] | None = Field(
        description="An `identifier` is text that differs in every row. Null with a `problem`."
    )
    problem: str | None = Field(description="Why a model that used this column would be refused.")
    levels: list[str] | None = Field(description="The sample's labels or ISO times, in order.")
    labels: list[str | None] | None = Field(None, description="Of few numbers: as `C()` has them.")
    values: list[float | None] = Field(
        description="The sampled cells: numbers, or places in `levels`. Null where missing."
    )


class ColumnsReply(Schema):
    rows: int
    columns: list[ColumnSample] = Field(
        description="On the same rows, in order: at most 2,000, and fewer past 250 columns."
    )


class Page(Schema):
    after: str = Field("", pattern=r"^[A-Za-z0-9_.-]{0,64}$", description="The last page's `next`.")
    limit: int = Field(100, ge=1, le=1000)


class Paged(Schema):
    next: str | None = Field(description="Pass it as `after` for the next page.")


class ModelSummary(Schema):
    id: str
    version: int
    formula: str
    family: FamilyName
    rows: int | float


class ModelPage(Paged):
    models: list[ModelSummary]


class VersionChoice(Schema):
    version: int = Field(ge=1, le=2**63 - 1, description="A version of the model that is kept.")


class ExportOptions(Schema):
    rows: bool = Field(False, description="Include the rows that the model holds for updates.")


class KeptVersion(Schema):
    version: int
    rows: int | float
    created: datetime


class VersionList(Schema):
    versions: list[KeptVersion]


class ProblemDetails(BaseModel):
    """An RFC 9457 problem. Some codes add members of their own, such as a stream's `line`."""

    model_config = ConfigDict(extra="allow")

    type: str = Field(description="Always `about:blank`: tell problems apart by `code`.")
    title: str = Field(description="The name of the HTTP status.")
    status: int
    code: str = Field(description="A stable name for the cause.")
    detail: str = Field(description="The cause and the mend, for a person to read.")
    errors: list[Fault] = Field(
        max_length=MAX_FAULTS, description="The options or cells at fault, if any."
    )
