"""Flips in commits that hold up no other write: from a large body, a stream or a WebSocket."""

import asyncio
import hashlib
from collections.abc import Awaitable, Callable
from contextlib import aclosing, suppress
from functools import partial
from typing import Self

import msgspec
from fastapi import Request, WebSocket, WebSocketDisconnect

from priorfit.counts.flips import Flips, read_lines
from priorfit.counts.replies import describe_coin
from priorfit.counts.requests import CoinOptions
from priorfit.errors import InvalidInput, PriorfitError, TooLarge, Unavailable
from priorfit.server.http.idempotency import claim_of
from priorfit.server.http.problems import close_socket, problem_text
from priorfit.server.http.receiving import line_batches
from priorfit.server.http.routing import read_query, state_of
from priorfit.server.workers.counting import EVENTS_A_COMMIT, Counted, coin_addition, read_frame
from priorfit.server.workers.formats import encode_json
from priorfit.server.workers.messages import JSON, Upload
from priorfit.server.workers.pool import JobQueue
from priorfit.store import Store
from priorfit.store.receipts import Claim, Receipt, key_reused
from priorfit.store.tallies import Step, Write
from priorfit.store.tally import Added, Tally, add

Sink = Callable[[Write], Awaitable[Receipt]]

# Writes that wait together share a commit, so long ones go one at a time.
_long_writes = asyncio.Lock()
NDJSON = "application/x-ndjson"
MAX_UNSTORED_EVENTS = 200_000
# So many bytes of JSON take a millisecond or two to read.
READ_INLINE = 2000


class Progress(msgspec.Struct):
    """The part of a reply that adds up over the steps."""

    accepted: int = 0
    duplicates: int = 0

    @classmethod
    def of(cls, receipt: Receipt | None) -> Self:
        return msgspec.json.decode(receipt.reply, type=cls) if receipt else cls()


def coin_reply(coin_id: str | None, level: float, earlier: Progress, added: Added) -> bytes:
    totals = {
        "accepted": earlier.accepted + added.accepted,
        "duplicates": earlier.duplicates + added.duplicates,
    }
    coin = describe_coin(added.tally.shapes, added.tally.counts, level)
    return encode_json({"id": coin_id, **coin, **totals})


async def commit(sink: Sink, write: Write) -> Receipt:
    if len(write.addition.events) < EVENTS_A_COMMIT / 2:
        return await sink(write)
    async with _long_writes:
        return await sink(write)


async def commit_parts(sink: Sink, counted: Counted, claim: Claim | None = None) -> bytes:
    """The reply. A claim's receipt counts the parts that remain, so a retry goes on from there."""
    remaining, receipt = len(counted.earlier_events) + 1, None
    while True:
        answer = partial(coin_reply, counted.id or None, counted.level, Progress.of(receipt))
        step = Step(remaining, remaining - 1, "")
        receipt = await commit(sink, Write(counted.part(remaining), answer, claim, step))
        if not (remaining := receipt.lines):
            return receipt.reply


class UnstoredCoin:
    """A coin without an ID, which lasts as long as its connection."""

    def __init__(self) -> None:
        self._tally: Tally | None = None
        self._outcomes: dict[bytes, int] = {}

    async def add(self, write: Write) -> Receipt:
        if len(self._outcomes) + len(write.addition.events) > MAX_UNSTORED_EVENTS:
            raise TooLarge(
                "too_many_events",
                f"A coin without an `id` remembers at most {MAX_UNSTORED_EVENTS:,} events. "
                "Give it an `id`.",
            )
        added = add(self._tally, write.addition, self._outcomes)
        self._tally = added.tally
        return write.receipt("", added)


def _sink(store: Store, options: CoinOptions) -> Sink:
    return partial(store.tallies.add, "coin", options.id) if options.id else UnstoredCoin().add


class LineCounter:
    """Commits lines as they arrive, skipping any that its claim has committed before.

    The receipt says how many lines are committed, by this request or by another with its key.
    While it is ahead, lines are only hashed. A commit holds only if the receipt has not moved.
    """

    def __init__(
        self, sink: Sink, options: CoinOptions, claim: Claim | None, receipt: Receipt | None
    ) -> None:
        self.lines = 0
        self._sink = sink
        self._options = options
        self._claim = claim
        self._receipt = receipt
        self._hash = hashlib.sha256()

    @property
    def totals(self) -> Progress:
        return Progress.of(self._receipt)

    async def count(self, lines: list[bytes]) -> None:
        while lines := self._skip_committed(lines):
            flips, good, fault = await _read_first(lines)
            if fault and flips == Flips():
                line = self.lines + good + 1
                raise InvalidInput("bad_observation", f"Line {line}: {fault}", line=line)
            await self._commit(flips, lines[:good])

    async def finish(self) -> bytes:
        receipt = self._receipt or await self._commit(Flips(), [])
        if receipt.lines != self.lines:
            raise key_reused()
        return receipt.reply

    def _skip_committed(self, lines: list[bytes]) -> list[bytes]:
        if not self._receipt or self.lines == self._receipt.lines:
            return lines
        skipped = lines[: self._receipt.lines - self.lines]
        self._hash.update(self._signed_text(skipped))
        self.lines += len(skipped)
        if self.lines == self._receipt.lines and self._hash.hexdigest() != self._receipt.digest:
            raise key_reused()
        return lines[len(skipped) :]

    async def _commit(self, flips: Flips, lines: list[bytes]) -> Receipt:
        after = self._hash.copy()
        after.update(self._signed_text(lines))
        options = self._options
        answer = partial(coin_reply, options.id, options.level, self.totals)
        step = Step(self.lines, self.lines + len(lines), after.hexdigest())
        write = Write(coin_addition(options, flips), answer, self._claim, step)
        self._receipt = await commit(self._sink, write)
        if self._receipt.lines < self.lines:  # The key expired, and another stream has taken it.
            raise key_reused()
        return self._receipt

    def _signed_text(self, lines: list[bytes]) -> bytes:
        return b"\n".join([*lines, b""]) if self._claim else b""


async def _read_first(lines: list[bytes]) -> tuple[Flips, int, InvalidInput | None]:
    """`read_lines`, of as many as one commit should take."""
    if b"{" in b"".join(lines):
        lines = lines[:EVENTS_A_COMMIT]
    is_short = len(lines) < EVENTS_A_COMMIT
    return read_lines(lines) if is_short else await asyncio.to_thread(read_lines, lines)


async def count_stream(request: Request) -> bytes:
    """Count an NDJSON body to its end, and give the reply."""
    options = read_query(CoinOptions, request)
    store = state_of(request).store
    claim = await claim_of(request, NDJSON.encode()) if options.id else None
    counter = LineCounter(_sink(store, options), options, claim, await store.receipts.find(claim))
    batches = line_batches(request.stream(), request.app.state.settings.max_line_bytes)
    try:
        async with aclosing(batches):
            async for lines in batches:
                await counter.count(lines)
        return await counter.finish()
    except asyncio.CancelledError:  # A stream can outlast any time given for draining.
        detail = "The service is stopping. Send the stream again under its Idempotency-Key."
        raise Unavailable("stopping", detail, **msgspec.structs.asdict(counter.totals)) from None
    except PriorfitError as error:
        error.extra |= msgspec.structs.asdict(counter.totals)
        raise


async def count_messages(socket: WebSocket) -> None:
    """Answer each message once it is stored. A bad one gets a problem, and counts for nothing."""
    await socket.accept()
    with suppress(WebSocketDisconnect):
        try:
            options = read_query(CoinOptions, socket)
        except PriorfitError as error:
            await close_socket(error, socket.send)
            return
        _, store, pool = state_of(socket)
        sink = _sink(store, options)
        while (message := await socket.receive())["type"] == "websocket.receive":
            content = message.get("bytes") or (message.get("text") or "").encode()
            await socket.send_text(await _answer(sink, pool.predictions, options, content))


async def _answer(sink: Sink, queue: JobQueue, options: CoinOptions, message: bytes) -> str:
    read, upload = partial(read_frame, options), Upload(message, JSON, [])
    try:
        if len(message) <= READ_INLINE:
            return (await commit_parts(sink, read(upload))).decode()
        with queue.admit():
            return (await commit_parts(sink, await queue.run(read, upload))).decode()
    except PriorfitError as error:
        return problem_text(error)
