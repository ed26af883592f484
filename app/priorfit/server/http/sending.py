"""Responses: in the type that `Accept` asks for, and at the pace at which the client reads."""

import asyncio
import io
from collections.abc import AsyncIterator, Mapping
from functools import lru_cache
from typing import Any

from starlette.requests import Request
from starlette.responses import Response, StreamingResponse

from priorfit.server.http.problems import refusal
from priorfit.server.http.routing import state_of
from priorfit.server.workers.formats import REPLY_TYPES, encode_json, read_on
from priorfit.server.workers.messages import JSON, EncodedReply, Upload


def response_of(request: Request, reply: EncodedReply, media_type: str) -> Response:
    async def pieces(piece: bytes, rest: io.FileIO) -> AsyncIterator[bytes]:
        queue, upload = state_of(request).pool.pieces, Upload(rest.fileno(), None, [])
        try:
            while piece:
                yield piece
                piece = await queue.run(read_on, upload)
        finally:  # Freeing a gigabyte takes a tenth of a second.
            asyncio.get_running_loop().run_in_executor(None, rest.close)

    if reply.rest:
        return StreamingResponse(pieces(reply.start, reply.rest), 200, reply.headers, media_type)
    return Response(reply.start, 200, reply.headers, media_type)


def json_response(
    content: Any, status: int = 200, headers: Mapping[str, str] | None = None
) -> Response:
    return Response(encode_json(content), status, headers, JSON)


@lru_cache(maxsize=64)
def negotiate(accept: str) -> str:
    """The reply type that the header likes most; of equals, the one it names most exactly."""
    ranges = dict(map(_range_and_quality, (accept or "*/*").lower().split(",")))

    def rank(kind: str) -> tuple[float, int]:
        for vagueness, name in enumerate((kind, kind.partition("/")[0] + "/*", "*/*")):
            if name in ranges:
                return ranges[name], -vagueness
        return 0, 0

    best = max(REPLY_TYPES, key=rank)
    if not rank(best)[0] > 0:
        detail = f"Set the Accept header to one of {', '.join(REPLY_TYPES)}."
        raise refusal(406, "not_acceptable", detail)
    return best


def _range_and_quality(item: str) -> tuple[str, float]:
    name, _, quality = item.replace(" ", "").partition(";q=")
    try:
        return name.partition(";")[0], float(quality)
    except ValueError:
        return name.partition(";")[0], 1.0
