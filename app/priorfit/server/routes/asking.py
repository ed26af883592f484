"""The routes that ask a model. A few rows are predicted on the event loop, the rest in a worker."""

from functools import partial

from fastapi import APIRouter, Request, Response

from priorfit.model.ask.predictions import predict
from priorfit.model.ask.questions import QUESTIONS
from priorfit.model.state import Model
from priorfit.server.http.receiving import TABLE_BODIES, read_body, received
from priorfit.server.http.routing import PlainRoute, header, media_type, query_pairs, state_of
from priorfit.server.http.sending import negotiate, response_of
from priorfit.server.routes import reference
from priorfit.server.routes.batching import predict_among_others
from priorfit.server.routes.models import model_of
from priorfit.server.workers import jobs
from priorfit.server.workers.formats import encode_json
from priorfit.server.workers.messages import JSON, Upload
from priorfit.tables.objects import ShortTable

# Within these, the work takes about as long as handing it to a worker would.
_QUICK_BODY_BYTES = 2**14
_QUICK_ROWS = 32
_QUICK_PRODUCTS = 2**20
router = APIRouter(tags=["models"], route_class=PlainRoute)


@router.get("/models/{id}/predict", **reference.PREDICT_QUERY)
async def predict_query(request: Request) -> Response:
    """Predict rows that are written in the query string."""
    model = await model_of(request, jobs.VERSION)
    return await _from_small(request, model, Upload(b"", jobs.QUERY, query_pairs(request)))


@router.post("/models/{id}/predict", **reference.PREDICT_TABLE)
async def predict_table(request: Request) -> Response:
    """Predict a table, and answer in JSON, CSV or Arrow as `Accept` asks."""
    model = await model_of(request)
    limit = min(_QUICK_BODY_BYTES, state_of(request).settings.max_body_bytes)
    if not _is_small_json(request, limit):
        return await _ask(request, "predict", model)
    upload = Upload(await read_body(request, limit), JSON, query_pairs(request))
    return await _from_small(request, model, upload)


PREDICTIONS = [route for route in router.routes if isinstance(route, PlainRoute)]


@router.post("/models/{id}/contrast", **reference.CONTRAST)
async def contrast(request: Request) -> Response:
    """The mean prediction over some rows against that over others, or a sum of coefficients."""
    return await _ask(request, "contrast")


@router.post("/models/{id}/score", **reference.SCORE)
async def score(request: Request) -> Response:
    """How well the model predicts a table that holds its target."""
    return await _ask(request, "score")


@router.get("/models/{id}/effect", **reference.EFFECT)
async def effect(request: Request) -> Response:
    """The curve along one column, with the others at typical values."""
    return await _ask(request, "effect")


@router.get("/models/{id}/draws", **reference.DRAWS)
async def draws(request: Request) -> Response:
    """Draws of the coefficients from their joint posterior."""
    return await _ask(request, "draws")


@router.get("/models/{id}/coefficients", **reference.COEFFICIENTS)
async def coefficients(request: Request) -> Response:
    """Every coefficient's summary, as a table."""
    return await _ask(request, "coefficients")


async def _ask(
    request: Request, name: str, model: Model | None = None, upload: Upload | None = None
) -> Response:
    """In a worker. The model and the upload are given if they have been read already."""
    (settings, _, pool), question = state_of(request), QUESTIONS[name]
    model, queue = model or await model_of(request), pool.predictions
    kind = negotiate(header(request, b"accept")) if question.gives_table else JSON
    job = partial(jobs.ask, name, model, kind, settings.limits)
    if upload or request.method == "GET":
        with queue.admit():
            reply = await queue.run(job, upload or Upload(b"{}", JSON, query_pairs(request)))
    else:
        accepted = TABLE_BODIES if question.takes_table else [JSON]
        async with received(request, queue, accepted) as upload:
            reply = await queue.run(job, upload)
    return response_of(request, reply, kind)


def _is_small_json(request: Request, limit: int) -> bool:
    """Only JSON, because a small Parquet, Arrow or gzip body may expand to a huge table."""
    is_small = int(header(request, b"content-length") or limit + 1) <= limit
    return is_small and media_type(request) == JSON and not header(request, b"content-encoding")


async def _from_small(request: Request, model: Model, upload: Upload) -> Response:
    kind, limits = negotiate(header(request, b"accept")), state_of(request).settings.limits
    table, options = jobs.read_question("predict", model, limits, upload)
    rows, is_plain = table.rows, not (options.draws or options.total or model.spec.deferred)
    if not (kind == JSON and is_plain and (rows <= 1 or _is_quick(model, rows))):
        return await _ask(request, "predict", model, upload)
    if rows == 1 and isinstance(table, ShortTable) and options.model_fields_set <= {"level"}:
        reply = await predict_among_others(model, table, options)
    else:
        reply = predict(model, table, options)
    return Response(encode_json(reply), media_type=JSON)


def _is_quick(model: Model, rows: int) -> bool:
    layout, weights = model.design.layout, model.predictor.weights
    products = rows * (1 + layout.dense + layout.lines) * weights.shape[1]
    return rows <= _QUICK_ROWS and products <= _QUICK_PRODUCTS
