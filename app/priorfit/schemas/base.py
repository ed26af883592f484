"""What all requests share: strictness, IDs, levels, and errors that point at the option."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError
from pydantic_core import ErrorDetails

from priorfit.core.priors.stated import PRIORS
from priorfit.errors import MAX_FAULTS, Fault, InvalidInput

ROUTE_NAMES = frozenset({"compare", "export", "fit", "predict", "preview", "update"})
LONGEST_QUOTE = 80
_IDENTIFIER = r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,63}$"


class Schema(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


def _refuse_route_name(name: str) -> str:
    if name in ROUTE_NAMES:
        raise ValueError(f"'{name}' is the name of a route; choose another ID")
    return name


Identifier = Annotated[str, Field(pattern=_IDENTIFIER), AfterValidator(_refuse_route_name)]
Level = Annotated[float, Field(gt=0, lt=1, description="The probability of each interval.")]

Replace = Annotated[bool, Field(description="Overwrite the model that has this ID.")]

Options = TypeVar("Options", bound=BaseModel)


def parse_options(schema: type[Options], given: Mapping[str, Any]) -> Options:
    """Validate options, or raise an error with a pointer to each one at fault."""
    try:
        return schema.model_validate(given)
    except ValidationError as error:
        faults = []
        for item in error.errors(include_url=False, include_input=False)[:MAX_FAULTS]:
            path = _path_in(given, item["loc"], missing=item["type"] == "missing")
            message = _message(item, schema if len(path) == 1 else None)
            detail = f"`{'.'.join(path)}`: {message}" if path else message
            faults.append(Fault(detail=f"{detail}.", pointer=pointer(*path)))
        raise InvalidInput("invalid_option", faults[0]["detail"], faults) from None


def _message(item: ErrorDetails, top: type[BaseModel] | None) -> str:
    """Pydantic's words, but for those that speak of its own machinery."""
    context = item.get("ctx", {})
    match item["type"]:
        case "extra_forbidden" if top:
            return f"unknown option; the options are {_names(top)}"
        case "extra_forbidden" if prior := PRIORS.get(str(item["loc"][-2])):
            return f"not a field of this prior, whose fields are {_names(prior)}"
        case "extra_forbidden":
            return "not a field of this object"
        case "union_tag_not_found" | "union_tag_invalid":
            return f"a prior needs a `type`, one of {', '.join(PRIORS)}"
        case "model_type" | "model_attributes_type":
            return "it should be an object"
        case "greater_than_equal" | "less_than_equal":
            side, limit = ("least", context["ge"]) if "ge" in context else ("most", context["le"])
            return f"it should be at {side} {limit:.16g}"
        case "string_pattern_mismatch" if context["pattern"] == _IDENTIFIER:
            return "use up to 64 letters, digits, _, . or -, and start with a letter or a digit"
    return item["msg"].removeprefix("Value error, ")[: 4 * LONGEST_QUOTE]


def pointer(*path: str) -> str:
    """The JSON pointer (RFC 6901) to a place in the request."""
    return "".join("/" + step.replace("~", "~0").replace("/", "~1") for step in path)


def _path_in(given: Any, location: Sequence[str | int], missing: bool) -> list[str]:
    """Pydantic's location, less the names of union members, which the user never wrote."""
    path = []
    for step in location:
        in_list = isinstance(given, list) and isinstance(step, int) and step < len(given)
        if in_list or (isinstance(given, Mapping) and step in given):
            given = given[step]
            path.append(step)
    if missing:
        path.append(location[-1])
    return [str(step)[:LONGEST_QUOTE].encode(errors="replace").decode() for step in path]


def _names(schema: type[BaseModel]) -> str:
    return ", ".join(field.alias or name for name, field in schema.model_fields.items())
