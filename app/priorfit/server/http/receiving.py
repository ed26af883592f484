"""Take in a request's body, whole or by lines, without holding much of it in memory."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Collection
from contextlib import AsyncExitStack, aclosing, asynccontextmanager
from tempfile import SpooledTemporaryFile

from starlette.datastructures import UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import ClientDisconnect, Request

from priorfit.errors import InvalidInput, TooLarge, UnsupportedMedia, bad_option
from priorfit.server.http.idempotency import while_wanted
from priorfit.server.http.problems import refusal
from priorfit.server.http.routing import media_type, query_pairs
from priorfit.server.workers.messages import IN_MEMORY_BYTES, JSON, Upload, no_disk_space
from priorfit.server.workers.pool import JobQueue
from priorfit.tables.read import TABLE_MEDIA_TYPES
from priorfit.tables.read.json_chunks import MAX_VALUE_BYTES

FORM = "multipart/form-data"
TABLE_BODIES = (JSON, FORM, *TABLE_MEDIA_TYPES)

# The key in a scope whose whole body has come.
ARRIVED = "priorfit.arrived"
# A body that brings less than this in PRIORFIT_STALL_SECONDS has stalled.
_LEAST_PROGRESS_BYTES = 1024
_MAX_PARTS = 32
CHUNKS_AHEAD = 8
# Enough to spread a commit's cost, and few enough not to hold up other requests.
BATCH_LINES = 20_000


async def _chunks(request: Request, limit: int) -> AsyncGenerator[bytes]:
    """The body as it arrives, refused once it stalls or is known to pass `limit` bytes."""
    _check_size(int(request.headers.get("content-length", 0)), limit)
    seconds, now = request.app.state.settings.stall_seconds, asyncio.get_running_loop().time
    size, due, patience, has_more = 0, _LEAST_PROGRESS_BYTES, seconds, True
    while has_more:
        began = now()
        try:
            async with asyncio.timeout(patience):
                message = await request.receive()
        except TimeoutError:
            detail = f"Too little of the body came in {seconds:g} seconds. Send the request again."
            raise refusal(408, "body_stalled", detail) from None
        if message["type"] == "http.disconnect":
            raise ClientDisconnect
        chunk, has_more = message.get("body", b""), message.get("more_body", False)
        _check_size(size := size + len(chunk), limit)
        patience -= now() - began
        if size >= due:
            due, patience = size + _LEAST_PROGRESS_BYTES, seconds
        yield chunk


async def read_body(request: Request, limit: int) -> bytes:
    if ARRIVED in request.scope:  # Watching for a stall would slow a one-row prediction by 6%.
        if (message := await request.receive())["type"] == "http.disconnect":
            raise ClientDisconnect
        body: bytes = message["body"]
        _check_size(len(body), limit)
        return body
    return b"".join([chunk async for chunk in _chunks(request, limit)])


def _check_size(size: int, limit: int) -> None:
    if size > limit:
        detail = f"The body is larger than the limit of {limit:,} bytes. Send it in parts."
        raise TooLarge("body_too_large", detail)


@asynccontextmanager
async def received(
    request: Request, queue: JobQueue, accepted: Collection[str] = TABLE_BODIES
) -> AsyncIterator[Upload]:
    """The request's upload, with a place in the queue for as long as its work is wanted."""
    limit = request.app.state.settings.max_body_bytes
    async with spooled(request, queue, accepted, limit) as upload, while_wanted(request):
        yield upload


@asynccontextmanager
async def spooled(
    request: Request, queue: JobQueue, accepted: Collection[str], limit: int
) -> AsyncIterator[Upload]:
    """The upload and its place. Its file, if it needs one, has no name, so none is left behind."""
    if (kind := media_type(request)) not in accepted:
        detail = (
            f"Set the Content-Type header to one of {', '.join(accepted)}. "
            "With curl: -H 'content-type: application/json', or -F data=@FILE."
        )
        raise UnsupportedMedia("unsupported_media_type", detail)
    gzipped, query = _is_gzipped(request, kind), query_pairs(request)
    async with AsyncExitStack() as held:
        chunks = _gathered(_chunks(request, limit), queue, held)
        try:
            with queue.arriving():
                if kind == FORM:
                    content, fields = await _spool_form(request, chunks, held)
                    upload = Upload(content, None, [*query, *fields])
                else:
                    upload = Upload(await _spool(chunks, held), kind, query, gzipped)
        except OSError:
            raise no_disk_space() from None
        with queue.admit():
            yield upload


def _is_gzipped(request: Request, kind: str) -> bool:
    coding = request.headers.get("content-encoding", "identity").lower()
    if coding != "identity" and (coding not in ("gzip", "x-gzip") or kind == FORM):
        detail = "The only Content-Encoding is gzip. In a form, pack the file and not the form."
        raise UnsupportedMedia("unsupported_encoding", detail)
    return coding != "identity"


async def _gathered(
    chunks: AsyncIterator[bytes], queue: JobQueue, held: AsyncExitStack
) -> AsyncGenerator[bytes]:
    """In larger pieces, as each one that goes to disk costs a trip to a thread."""
    gathered, size = [], 0
    async for chunk in chunks:
        gathered.append(chunk)
        if (size := size + len(chunk)) >= IN_MEMORY_BYTES:
            held.enter_context(queue.holding(size))
            yield b"".join(gathered)
            gathered, size = [], 0
    yield b"".join(gathered)


async def _spool(chunks: AsyncIterator[bytes], files: AsyncExitStack) -> bytes | int:
    spool = UploadFile(SpooledTemporaryFile(IN_MEMORY_BYTES), size=0)  # type: ignore[arg-type]  # noqa: SIM115
    files.push_async_callback(spool.close)
    async for chunk in chunks:
        await spool.write(chunk)
    return await _content(spool)


async def _spool_form(
    request: Request, chunks: AsyncGenerator[bytes], files: AsyncExitStack
) -> tuple[bytes | int, list[tuple[str, str]]]:
    parser = MultiPartParser(
        request.headers,
        chunks,
        max_files=_MAX_PARTS,
        max_fields=_MAX_PARTS,
        max_part_size=MAX_VALUE_BYTES,
    )
    try:
        form = await parser.parse()
    except MultiPartException as error:
        if error.message.startswith("Part exceeded"):
            raise _too_large() from None
        raise InvalidInput("bad_form", f"The form cannot be read. {error.message}") from None
    files.push_async_callback(form.close)
    match form.getlist("data"):
        case [UploadFile() as file]:
            content = await _content(file)
        case [str(text)] if "\n" in text:
            content = text.encode()
        case _:
            detail = "Send one file in the form's field `data`. With curl: -F data=@FILE."
            raise bad_option("bad_form", "/data", detail)
    others = [(name, part) for name, part in form.multi_items() if name != "data"]
    sizes = (len(part) if isinstance(part, str) else part.size or 0 for _, part in others)
    if sum(sizes) > MAX_VALUE_BYTES:
        raise _too_large()
    return content, [(name, await _text(part)) for name, part in others]


async def _content(spool: UploadFile) -> bytes | int:
    await spool.seek(0)  # This flushes too.
    return spool.file.fileno() if (spool.size or 0) > IN_MEMORY_BYTES else await spool.read()


async def _text(part: str | UploadFile) -> str:
    """An option's value, which may come from a file: `-F priors=@priors.json`."""
    return part if isinstance(part, str) else (await part.read()).decode("utf-8-sig", "replace")


def _too_large() -> TooLarge:
    detail = (
        f"A form's field, or its options together, take over {MAX_VALUE_BYTES >> 20} MiB. "
        "Only a file in the field `data` may be larger."
    )
    return TooLarge("value_too_large", detail)


async def line_batches(chunks: AsyncIterator[bytes], limit: int) -> AsyncGenerator[list[bytes]]:
    """Whole lines of at most `limit` bytes. The last needs no end, unless the body is cut short."""
    unfinished = b""
    given = 0
    async with aclosing(_read_ahead(chunks)) as texts:
        async for text in texts:
            lines = (unfinished + text).split(b"\n")
            if max(map(len, lines)) > limit:
                short = next(at for at, line in enumerate(lines) if len(line) > limit)
                yield lines[:short]
                line, mend = given + short + 1, "Write one observation a line."
                detail = f"Line {line} is longer than {limit:,} bytes. {mend}"
                raise TooLarge("line_too_long", detail, line=line)
            unfinished = lines.pop()
            given += len(lines)
            yield lines
    if unfinished:
        yield [unfinished]


async def _read_ahead(chunks: AsyncIterator[bytes]) -> AsyncGenerator[bytes]:
    """Each time, what has arrived while the caller was busy."""
    arrived: asyncio.Queue[bytes | Exception | None] = asyncio.Queue(CHUNKS_AHEAD)
    reader = asyncio.create_task(_fill(arrived, chunks))
    batch: list[bytes] = []
    lines = 0
    try:
        while isinstance(chunk := await arrived.get(), bytes):
            batch.append(chunk)
            lines += chunk.count(b"\n")
            if arrived.empty() or lines >= BATCH_LINES:
                yield b"".join(batch)
                batch, lines = [], 0
        yield b"".join(batch)
        if chunk:
            raise chunk
    finally:
        reader.cancel()


async def _fill(
    arrived: asyncio.Queue[bytes | Exception | None], chunks: AsyncIterator[bytes]
) -> None:
    """Queue the chunks, and then the error that ended them or None."""
    try:
        async for chunk in chunks:
            await arrived.put(chunk)
    except Exception as error:
        await arrived.put(error)
    else:
        await arrived.put(None)
