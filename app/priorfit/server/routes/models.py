"""The routes that make, change, read and delete models and their versions."""

import asyncio
from collections.abc import Callable
from functools import partial

from fastapi import APIRouter, Request, Response

from priorfit.limits import Limits
from priorfit.model.state import Model
from priorfit.schemas.base import parse_options
from priorfit.schemas.service import ExportOptions, LoadOptions, Page, VersionChoice
from priorfit.server.http.idempotency import claim_of
from priorfit.server.http.receiving import read_body, received
from priorfit.server.http.routing import TAG, PlainRoute, query_pairs, read_query, state_of
from priorfit.server.http.sending import json_response, response_of
from priorfit.server.routes import reference
from priorfit.server.workers import jobs
from priorfit.server.workers.messages import JSON, EncodedReply, Upload
from priorfit.server.workers.options import gather_options, read_object
from priorfit.store.models import Expected
from priorfit.store.receipts import Receipt

_ROLLBACK_BYTES = 1000

router = APIRouter(tags=["models"], route_class=PlainRoute)


@router.post("/fit", status_code=201, **reference.FIT)
async def fit(request: Request) -> Response:
    """Fit a model and store it."""
    settings, store, pool = state_of(request)
    async with received(request, pool.fits) as upload:
        claim = await claim_of(request, upload.view(), upload.fields)
        if earlier := await store.receipts.find(claim):
            return _created(request, earlier)
        new = await pool.fits.run(partial(jobs.fit, settings.limits), upload)
        receipt = await store.models.put(
            new.id,
            new.model,
            new.export,
            replace=new.replace,
            claim=claim,
            expected=expected_by(request),
        )
    return _created(request, receipt)


@router.post("/preview", **reference.PREVIEW)
async def preview(request: Request) -> Response:
    """Fit a model as `/fit` does, predict the table `at`, and store nothing."""
    return await _without_storing(request, jobs.preview)


@router.post("/columns", **reference.COLUMNS)
async def columns(request: Request) -> Response:
    """Read a table as `/fit` does, and give each column's kind and a sample. Nothing is stored."""
    return await _without_storing(request, jobs.columns)


@router.post("/models/{id}/rollback", **reference.ROLLBACK)
async def rollback(request: Request) -> Response:
    """Store an earlier version's state as a new version."""
    store = state_of(request).store
    body = await read_body(request, _ROLLBACK_BYTES)
    version = read_query(VersionChoice, request, read_object(body)).version
    claim = await claim_of(request, body)
    receipt = await store.receipts.find(claim) or await store.models.rollback(
        request.path_params["id"], version, claim=claim, expected=expected_by(request)
    )
    return _written(request, receipt)


@router.post("/models/{id}/update", **reference.UPDATE)
async def update(request: Request) -> Response:
    """Add rows to a model. The earlier rows are not sent again."""
    settings, store, pool = state_of(request)

    async def add_rows(model: Model) -> tuple[Model, bytes | None]:
        return await pool.fits.run(partial(jobs.update, model, settings.limits), upload)

    async with received(request, pool.fits) as upload:
        claim = await claim_of(request, upload.view(), upload.fields)
        receipt = await store.receipts.find(claim) or await store.models.update(
            request.path_params["id"], add_rows, claim=claim, expected=expected_by(request)
        )
    return _written(request, receipt)


@router.get("/models", **reference.LIST)
async def list_models(request: Request) -> Response:
    """The models in order of ID, a page at a time."""
    page = read_query(Page, request)
    found = await state_of(request).store.models.page(page.after, page.limit + 1)
    following = found[-2]["id"] if len(found) > page.limit else None
    return json_response({"models": found[: page.limit], "next": following})


@router.get("/models/{id}", **reference.READ)
async def read(request: Request) -> Response:
    """A model, as `/fit` or its last update returned it."""
    model = await model_of(request)
    # Describing thousands of coefficients would hold up the event loop.
    return json_response(await asyncio.to_thread(model.to_dict))


@router.get("/models/{id}/versions", **reference.VERSIONS)
async def versions(request: Request) -> Response:
    """The versions that are kept, oldest first."""
    kept = await state_of(request).store.models.versions(request.path_params["id"])
    return json_response({"versions": kept})


@router.get("/models/{id}/export", **reference.EXPORT)
async def export(request: Request) -> Response:
    """The model as versioned JSON, which `PUT /models/{id}` loads."""
    model, pool = await model_of(request), state_of(request).pool
    rows = read_query(ExportOptions, request).rows
    with pool.predictions.admit():
        return response_of(
            request, await pool.predictions.run(partial(jobs.export, model, rows)), JSON
        )


@router.put("/models/{id}", status_code=201, **reference.LOAD)
async def load(request: Request) -> Response:
    """Store an exported model under this ID."""
    settings, store, pool = state_of(request)
    options = read_query(LoadOptions, request, request.path_params)
    async with received(request, pool.fits, [JSON]) as upload:
        model, body = await pool.fits.run(partial(jobs.load, settings.limits), upload)
    receipt = await store.models.put(
        options.id, model, body, replace=options.replace, expected=expected_by(request)
    )
    return _created(request, receipt)


@router.delete("/models/{id}", status_code=204, **reference.DELETE)
async def delete(request: Request) -> Response:
    """Delete a model, with all its versions."""
    await state_of(request).store.models.delete(request.path_params["id"], expected_by(request))
    return Response(status_code=204)


async def _without_storing(
    request: Request, job: Callable[[Limits, Upload], EncodedReply]
) -> Response:
    settings, _, pool = state_of(request)
    async with received(request, pool.fits) as upload:
        reply = await pool.fits.run(partial(job, settings.limits), upload)
    return response_of(request, reply, JSON)


def _created(request: Request, receipt: Receipt) -> Response:
    location = f"{request.scope.get('root_path', '')}/models/{receipt.id}"
    return _written(request, receipt, 201, Location=location)


def _written(request: Request, receipt: Receipt, status: int = 200, **headers: str) -> Response:
    request.scope[TAG] = receipt.tag
    return Response(receipt.reply, status, headers, JSON)


async def model_of(request: Request, parameter: str = "version") -> Model:
    """The model in the path, at the version in the query. The reply will carry its ETag.

    The parameter is taken out of the query, which leaves the route only its own options.
    """
    version, pairs = None, query_pairs(request)
    if parameter in dict(pairs):
        asked = [("version", text) for name, text in pairs if name == parameter]
        version = parse_options(VersionChoice, gather_options(asked, {})).version
        pairs[:] = [pair for pair in pairs if pair[0] != parameter]
    entry = await state_of(request).store.models.get(request.scope["path_params"]["id"], version)
    request.scope[TAG] = entry.tag
    return entry.model


def expected_by(request: Request) -> Expected:
    """The tags in If-Match. A weak one keeps its `W/`, and so matches nothing (RFC 9110)."""
    lines = request.headers.getlist("if-match")
    return [tag.strip(' \t"') for tag in ",".join(lines).split(",")] if lines else None
