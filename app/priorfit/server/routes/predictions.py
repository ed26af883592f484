"""The routes that predict: a few rows on the event loop, anything more in a worker."""

from functools import partial

from fastapi import APIRouter, Request, Response
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Receive, Scope, Send

from priorfit.errors import PriorfitError
from priorfit.model.ask.predictions import predict
from priorfit.model.state import Model
from priorfit.server.http.problems import HANDLERS
from priorfit.server.http.receiving import received
from priorfit.server.http.routing import PlainRoute, media_type, query_pairs, read_body
from priorfit.server.http.sending import response_of
from priorfit.server.routes import reference
from priorfit.server.routes.versions import model_of
from priorfit.server.state import state_of
from priorfit.server.workers import jobs
from priorfit.server.workers.formats import JSON, encode_json, negotiate
from priorfit.server.workers.upload import Upload

# Within these, the work takes about as long as handing it to a worker would.
_QUICK_BODY_BYTES = 2**14
_QUICK_ROWS = 32
_QUICK_PRODUCTS = 2**20

router = APIRouter(tags=["models"], route_class=PlainRoute)


@router.get("/models/{id}/predict", **reference.PREDICT_QUERY)
async def predict_query(request: Request) -> Response:
    """Predict rows that are written in the query string."""
    model = await model_of(request, jobs.VERSION)
    kind = _reply_type(request)
    upload = Upload(b"", jobs.QUERY, query_pairs(request))
    return await _from_small(request, model, kind, upload)


@router.post("/models/{id}/predict", **reference.PREDICT_TABLE)
async def predict_table(request: Request) -> Response:
    """Predict a table, and answer in JSON, CSV or Arrow as `Accept` asks."""
    state = state_of(request)
    model = await model_of(request)
    kind = _reply_type(request)
    if _is_small_json(request, min(_QUICK_BODY_BYTES, state.settings.max_body_bytes)):
        upload = Upload(await read_body(request, _QUICK_BODY_BYTES), JSON, query_pairs(request))
        return await _from_small(request, model, kind, upload)
    async with received(request, state.pool.predictions) as upload:
        return await _in_worker(request, model, kind, upload)


class RouterBypass:
    """Takes a prediction straight to its route. The router's layers cost a tenth of the request."""

    def __init__(self, app: ASGIApp) -> None:
        self.app = app
        routes = [route for route in router.routes if isinstance(route, PlainRoute)]
        self._routes = {method: route for route in routes for method in route.methods or ()}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        route = self._routes.get(scope.get("method", ""))
        path = scope.get("path", "").removeprefix(scope.get("root_path", ""))
        if not (route and (found := route.path_regex.fullmatch(path))):
            await self.app(scope, receive, send)
            return
        scope["route"], scope["path_params"] = route, found.groupdict()
        request = Request(scope, receive)
        try:
            response = await route.answer(request)
        except (PriorfitError, ClientDisconnect) as error:
            kind = PriorfitError if isinstance(error, PriorfitError) else ClientDisconnect
            response = await HANDLERS[kind](request, error)
        await response(scope, receive, send)


def _reply_type(request: Request) -> str:
    """From the raw headers, as Starlette's raise and catch an error for one that is absent."""
    return negotiate(dict(request.scope["headers"]).get(b"accept", b"").decode("latin-1"))


def _is_small_json(request: Request, limit: int) -> bool:
    """Only JSON, because a small Parquet, Arrow or gzip body may expand to a huge table."""
    size = request.headers.get("content-length")
    is_small = size is not None and int(size) <= limit
    return is_small and media_type(request) == JSON and "content-encoding" not in request.headers


async def _from_small(request: Request, model: Model, kind: str, upload: Upload) -> Response:
    state = state_of(request)
    table, options = jobs.read_question("predict", model, state.settings.limits, upload)
    rows, is_plain = table.rows, not (options.draws or options.total or model.spec.deferred)
    if kind == JSON and is_plain and (rows <= 1 or _is_quick(model, rows)):
        return Response(encode_json(predict(model, table, options)), media_type=JSON)
    with state.pool.predictions.admit():
        return await _in_worker(request, model, kind, upload)


def _is_quick(model: Model, rows: int) -> bool:
    layout, weights = model.design.layout, model.predictor.weights
    products = rows * (1 + layout.dense + layout.lines) * weights.shape[1]
    return rows <= _QUICK_ROWS and products <= _QUICK_PRODUCTS


async def _in_worker(request: Request, model: Model, kind: str, upload: Upload) -> Response:
    state = state_of(request)
    job = partial(jobs.ask, "predict", model, kind, state.settings.limits)
    return response_of(request, await state.pool.predictions.run(job, upload), kind)
