"""The route that shows how a table is read."""

from functools import partial

from fastapi import APIRouter, Request, Response

from priorfit.server import jobs, reference
from priorfit.server.encoding import JSON
from priorfit.server.receiving import received
from priorfit.server.routing import PlainRoute
from priorfit.server.state import state_of

router = APIRouter(tags=["models"], route_class=PlainRoute)


@router.post("/columns", **reference.COLUMNS)
async def columns(request: Request) -> Response:
    """Read a table as `/fit` does, and give each column's kind and a sample. Nothing is stored."""
    settings, _, pool = state_of(request)
    with pool.fits.place():
        async with received(request) as upload:
            reply = await pool.fits.run(partial(jobs.columns, settings.limits), upload)
    return Response(reply, media_type=JSON)
