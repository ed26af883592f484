"""The body of every refusal."""

from pydantic import BaseModel, ConfigDict, Field

from priorfit.errors import MAX_FAULTS, Fault

PROBLEM_MEDIA_TYPE = "application/problem+json"


class Problem(BaseModel):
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
