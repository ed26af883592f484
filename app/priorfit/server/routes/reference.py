"""The OpenAPI document, of routes that read their own input. The tests run every example."""

import json
from copy import deepcopy
from importlib.resources import files
from typing import Any

from fastapi import FastAPI
from fastapi.openapi.utils import get_openapi
from fastapi.routing import APIRoute
from pydantic import BaseModel, TypeAdapter

from priorfit.counts import replies, requests
from priorfit.model.export import ModelExport
from priorfit.schemas import ask, dataset, fit, service
from priorfit.schemas.base import Identifier, Level
from priorfit.schemas.model import ModelReply, PredictionReply
from priorfit.schemas.service import PROBLEM_MEDIA_TYPE, ProblemDetails
from priorfit.server.http.guards import is_public
from priorfit.server.http.idempotency import KEY
from priorfit.server.http.receiving import FORM
from priorfit.server.workers.formats import REPLY_TYPES
from priorfit.server.workers.jobs import LEVEL, VERSION
from priorfit.server.workers.messages import JSON
from priorfit.tables.read import TABLE_MEDIA_TYPES

Json = dict[str, Any]

_COMPONENTS = "#/components/schemas/{model}"
_REFUSALS = {
    401: "The API key is missing or wrong.",
    403: "The key may only read; or none is set, and the request is not from this machine.",
    404: "Nothing has this ID.",
    406: "The route cannot answer in any type that `Accept` names.",
    409: "The ID is taken, or holds something that contradicts the request.",
    412: "`If-Match` is not the ETag of the model's latest version.",
    413: "The request is past a limit of size or time.",
    415: "The route does not take this content type.",
    422: "The table or the options cannot be used as they are.",
    503: "The queue is full or the store is away. Try again after `Retry-After` seconds.",
}
Shape = type[BaseModel]

_FOLDER = files(__package__) / "examples"
# By the name of the body's schema, then by content type, then by title.
_EXAMPLES = json.loads((_FOLDER / "requests.json").read_bytes())
_EXAMPLES["ModelExport"] = {JSON: {"a line": json.loads((_FOLDER / "export.json").read_bytes())}}
_TEXT, _FILE = {"type": "string"}, {"type": "string", "format": "binary"}
# Its other fields are options. Swagger UI would fill in and send any that were listed.
_FORM = {"type": "object", "required": ["data"], "properties": {"data": _FILE}}


def schema_of(kind: Any) -> Json:
    """A type's JSON Schema for `openapi_extra`. Its definitions become components."""
    # Only a nested model gets a name and a reference.
    schema = TypeAdapter(list[kind]).json_schema(ref_template=_COMPONENTS)
    for definition in (definitions := schema.get("$defs", {})).values():
        for field in definition.get("properties", {}).values():
            # Swagger UI would send a `default`, and openapi-typescript would require its field.
            if (default := field.pop("default", None)) not in (None, "", [], {}):
                words = f"{field.get('description', '')} Default: `{json.dumps(default)}`."
                field["description"] = words.lstrip()
    return {**schema["items"], "$defs": definitions}


def refusals(*statuses: int) -> dict[int | str, Json]:
    """A route's `responses`. Every guarded route has 401, 403, 422 and 503 without saying so."""
    content = {PROBLEM_MEDIA_TYPE: {"schema": {"$ref": _COMPONENTS.format(model="ProblemDetails")}}}
    return {status: {"description": _REFUSALS[status], "content": content} for status in statuses}


def parameter(name: str, place: str, schema: Json, description: str, **more: Any) -> Json:
    """A parameter that the route reads for itself, from the `path`, `query` or `header`."""
    required = place == "path"
    described = {"description": description, "required": required, **more}
    return {"name": name, "in": place, "schema": schema, **described}


def query_parameters(options: type[BaseModel]) -> list[Json]:
    """A model's fields as parameters, where an object or a list is written as JSON."""
    schema = schema_of(options)["$defs"][options.__name__]
    return [
        parameter(name, "query", _as_text(field), field.get("description", ""))
        for name, field in schema["properties"].items()
    ]


def _as_text(field: Json) -> Json:
    choices: list[Json] = field.get("anyOf", [field])
    choices = [choice for choice in choices if choice.get("type") != "null"]
    if len(choices) == 1 and choices[0].get("type") in {"string", "number", "integer", "boolean"}:
        return choices[0]
    return {"type": "string"}


def _content(body: Shape) -> Json:
    content: Json = {JSON: {}}
    if issubclass(body, dataset.Dataset):
        content[FORM] = {"schema": _FORM | {"additionalProperties": _TEXT}}
        content |= {kind: {"schema": _FILE} for kind in TABLE_MEDIA_TYPES}
    for kind, examples in _EXAMPLES[body.__name__].items():
        named = {title: {"value": value} for title, value in examples.items()}
        content[kind] = {"schema": schema_of(body) if kind == JSON else _TEXT, "examples": named}
    return content


def _route(
    reply: Shape | None, statuses: list[int], *given: Json | Shape, body: Shape | None = None
) -> Json:
    """Among the parameters `given`, a schema stands for one in the query for each field."""
    listed = ([one] if isinstance(one, dict) else query_parameters(one) for one in given)
    extra: Json = {"parameters": [one for several in listed for one in several]}
    if body:
        # The query string can hold all of a coin's or a die's update.
        is_required = not issubclass(body, requests.TallyOptions)
        extra["requestBody"] = {"required": is_required, "content": _content(body)}
        statuses = [*statuses, 413, 415] if issubclass(body, dataset.Dataset) else [*statuses, 413]
    return {"response_model": reply, "responses": refusals(*statuses), "openapi_extra": extra}


def _id(example: str) -> Json:
    return parameter("id", "path", schema_of(Identifier), "The ID.", example=example)


_ID, _COIN, _DIE, _LOADED = map(_id, ["example", "coin-a", "die", "loaded"])
_IF_MATCH = parameter("If-Match", "header", _TEXT, "Write only if this is the ETag.")
_KEY = parameter(
    "Idempotency-Key",
    "header",
    _TEXT | {"pattern": f"^{KEY.pattern}$"},
    "For 24 hours, a repeat with this key gets the first reply and changes nothing.",
)
[_VERSION] = query_parameters(service.VersionChoice)
_, _REPLACE = query_parameters(service.LoadOptions)
_COLUMN, _LEVEL = query_parameters(ask.EffectOptions)
_COLUMN |= {"required": True, "example": "price"}
_READ, _WRITE = (_ID, _VERSION), (_KEY, _IF_MATCH)
_ROW = (
    parameter(
        "columns",
        "query",
        {"type": "object", "additionalProperties": {"type": ["number", "string"]}},
        "The model's columns, each as a parameter. Repeat the names for more rows.",
        style="form",
        explode=True,
        example={"price": 3.5, "store": "north"},
    ),
    parameter(LEVEL, "query", schema_of(Level), "Left out, the model's own level."),
    _VERSION | {"name": VERSION},
)
_ARMS, _BEST = query_parameters(requests.ComparisonOptions)
_ARMS |= {"schema": {"type": "array", "items": _TEXT, "minItems": 2, "maxItems": requests.MAX_ARMS}}
_ARMS |= {"required": True, "example": ["coin-a", "coin-b"]}
# As further content types, these would make every reply `string | ..` to a generated client.
_AS_TABLE: Json = {
    "response_description": f"`Accept` chooses among {', '.join(REPLY_TYPES)}. "
    "Beside CSV and Arrow, the header `Priorfit-Warnings` lists warning codes."
}

FIT = _route(ModelReply, [409, 412], *_WRITE, fit.FitOptions, body=dataset.FitRequest)
PREVIEW = _route(service.PreviewReply, [], dataset.PreviewOptions, body=dataset.PreviewRequest)
COLUMNS = _route(service.ColumnsReply, [], fit.ReadOptions, body=dataset.ColumnsRequest)
UPDATE = _route(ModelReply, [404, 412], _ID, *_WRITE, fit.UpdateOptions, body=dataset.UpdateRequest)
ROLLBACK = _route(ModelReply, [404, 412], _ID, *_WRITE, _VERSION, body=service.VersionChoice)
LIST = _route(service.ModelPage, [], service.Page)
READ = _route(ModelReply, [404], *_READ)
VERSIONS = _route(service.VersionList, [404], _ID)
EXPORT = _route(ModelExport, [404, 413], *_READ, service.ExportOptions)
LOAD = _route(
    ModelReply, [409, 412, 415], _LOADED, _IF_MATCH, _REPLACE | {"example": True}, body=ModelExport
)
DELETE = _route(None, [404, 412], _LOADED, _IF_MATCH)

PREDICT_QUERY = _AS_TABLE | _route(PredictionReply, [404, 406, 413], _ID, *_ROW)
PREDICT_TABLE = _AS_TABLE | _route(
    PredictionReply, [404, 406], *_READ, fit.PredictOptions, body=dataset.PredictRequest
)
CONTRAST = _route(ask.ContrastReply, [404, 415], *_READ, body=ask.ContrastOptions)
SCORE = _route(ask.ScoreReply, [404], *_READ, ask.ScoreOptions, body=ask.ScoreRequest)
EFFECT = _AS_TABLE | _route(ask.EffectReply, [404, 406, 413], *_READ, _COLUMN, _LEVEL)
DRAWS = _route(ask.DrawsReply, [404, 413], *_READ, ask.DrawOptions)
COEFFICIENTS = _AS_TABLE | _route(ask.CoefficientsReply, [404, 406, 413], *_READ)

UPDATE_COIN = _route(
    replies.CoinUpdateReply, [409, 415], requests.CoinUpdate, _KEY, body=requests.CoinUpdate
)
COMPARE_COINS = _route(replies.ComparisonReply, [404], _ARMS, _BEST)
LIST_COINS = _route(replies.CoinPage, [], service.Page)
READ_COIN = _route(replies.CoinReply, [404], _COIN, requests.CoinQuery)
DELETE_COIN = _route(None, [404], _COIN)

UPDATE_DIE = _route(replies.DieReply, [409, 415], requests.DieUpdate, _KEY, body=requests.DieUpdate)
LIST_DICE = _route(replies.DiePage, [], service.Page)
READ_DIE = _route(replies.DieReply, [404], _DIE, requests.IntervalOptions)
DELETE_DIE = _route(None, [404], _DIE)


def describe(app: FastAPI) -> Json:
    document = get_openapi(
        title=app.title, version=app.version, description=app.description, routes=app.routes
    )
    _restore_bodies(app, document["paths"])
    # The examples can be run from the top down.
    document["paths"] = {"/fit": document["paths"]["/fit"], **document["paths"]}
    components = document.setdefault("components", {})
    components["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
    schemas = components.get("schemas", {})
    _hoist_definitions([schema_of(ProblemDetails), document["paths"]], schemas)
    # FastAPI's own shape for a 422 is never sent.
    unused = {"HTTPValidationError", "ValidationError"}
    components["schemas"] = {name: schemas[name] for name in sorted(schemas.keys() - unused)}
    for path, operations in document["paths"].items():
        if not is_public(path):
            for operation in operations.values():
                _describe_guarded(operation)
    return document


def _restore_bodies(app: FastAPI, paths: Json) -> None:
    """FastAPI drops every null from the document, even from the middle of an example."""
    for route in app.routes:
        if isinstance(route, APIRoute) and (body := (route.openapi_extra or {}).get("requestBody")):
            for method in route.methods or ():
                paths[route.path][method.lower()]["requestBody"] = deepcopy(body)


def _describe_guarded(operation: Json) -> None:
    responses = operation["responses"]
    statuses = [401, 403, 422, 503]
    responses |= {str(status): response for status, response in refusals(*statuses).items()}
    operation["responses"] = dict(sorted(responses.items()))
    operation["security"] = [{"key": []}, {}]


def _hoist_definitions(node: Any, schemas: Json) -> None:
    if isinstance(node, dict):
        schemas.update(node.pop("$defs", {}))
        node = list(node.values())
    if isinstance(node, list):
        for child in node:
            _hoist_definitions(child, schemas)
