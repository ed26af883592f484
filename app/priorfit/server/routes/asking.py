"""The routes that ask a model something other than a prediction. None changes the store."""

from functools import partial

from fastapi import APIRouter, Request, Response

from priorfit.model.ask.questions import QUESTIONS
from priorfit.server.http.receiving import TABLE_BODIES, received
from priorfit.server.http.routing import PlainRoute, query_pairs
from priorfit.server.http.sending import response_of
from priorfit.server.routes import reference
from priorfit.server.routes.versions import model_of
from priorfit.server.state import state_of
from priorfit.server.workers import jobs
from priorfit.server.workers.formats import JSON, negotiate
from priorfit.server.workers.upload import Upload

router = APIRouter(tags=["models"], route_class=PlainRoute)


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


async def _ask(request: Request, name: str) -> Response:
    settings, _, pool = state_of(request)
    model, question = await model_of(request), QUESTIONS[name]
    kind = negotiate(request.headers.get("accept", "")) if question.gives_table else JSON
    job = partial(jobs.ask, name, model, kind, settings.limits)
    if request.method == "GET":
        with pool.predictions.admit():
            upload = Upload(b"{}", JSON, query_pairs(request))
            return response_of(request, await pool.predictions.run(job, upload), kind)
    accepted = TABLE_BODIES if question.takes_table else [JSON]
    async with received(request, pool.predictions, accepted) as upload:
        return response_of(request, await pool.predictions.run(job, upload), kind)
