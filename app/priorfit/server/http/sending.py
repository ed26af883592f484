"""Send a worker's reply at the client's pace, so that one which is not read costs little."""

import asyncio
import io
from collections.abc import AsyncIterator

from starlette.requests import Request
from starlette.responses import Response, StreamingResponse

from priorfit.server.state import state_of
from priorfit.server.workers.formats import read_on
from priorfit.server.workers.upload import EncodedReply, Upload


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
