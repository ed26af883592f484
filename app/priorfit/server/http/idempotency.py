"""Which work is still wanted: none whose client has gone, unless it has an `Idempotency-Key`."""

import asyncio
import hashlib
import re
from collections.abc import AsyncIterator, Iterable
from contextlib import AsyncExitStack, asynccontextmanager
from mmap import mmap
from weakref import WeakValueDictionary

from starlette.requests import ClientDisconnect, Request

from priorfit.errors import InvalidInput
from priorfit.server.http.routing import query_pairs
from priorfit.store.receipts import Claim

KEY = re.compile(r"[ -~]{1,255}")
HASHED_INLINE_BYTES = 2**18

Content = bytes | bytearray | memoryview | mmap

_in_flight: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()


async def claim_of(
    request: Request, content: Content = b"", fields: Iterable[tuple[str, str]] = ()
) -> Claim | None:
    """The request's key, if it has one, with a hash of its path, its query and what it sends.

    For a form, pass the uploaded file and the other fields: its raw body differs on every retry.
    """
    key = request.headers.get("idempotency-key")
    if key is None:
        return None
    if not KEY.fullmatch(key):
        raise InvalidInput(
            "bad_idempotency_key",
            "An Idempotency-Key must be 1 to 255 printable ASCII characters, such as a UUID.",
        )
    if len(content) > HASHED_INLINE_BYTES:
        digest = await asyncio.to_thread(_hash, content)
    else:
        digest = _hash(content)
    options = sorted([*query_pairs(request), *fields])
    described = ascii((request.method, request.scope["path"], options, digest))
    return Claim(key, _hash(described.encode()))


@asynccontextmanager
async def while_wanted(request: Request) -> AsyncIterator[None]:
    """Work ends if its client hangs up, unless it has a key, under which a retry can collect it.

    A retry waits here for the first run, and so finds its receipt.
    """
    key = request.headers.get("idempotency-key")
    async with AsyncExitStack() as turn:
        async with _until_hang_up(request):
            if key is None:
                yield
                return
            await turn.enter_async_context(_in_flight.setdefault(key, asyncio.Lock()))
        yield


def _hash(content: Content) -> str:
    return hashlib.sha256(content).hexdigest()


@asynccontextmanager
async def _until_hang_up(request: Request) -> AsyncIterator[None]:
    """Cancels the block if the client goes. The request's body must have been read."""

    async def watch() -> None:
        while (await request.receive())["type"] != "http.disconnect":
            pass
        deadline.reschedule(0)

    try:
        async with asyncio.timeout(None) as deadline:
            watcher = asyncio.create_task(watch())
            try:
                yield
            finally:
                watcher.cancel()
    except TimeoutError:
        if deadline.expired():
            raise ClientDisconnect from None
        raise
