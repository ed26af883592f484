"""The routes for coins and dice."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial

import msgspec
import numpy as np
from fastapi import APIRouter, Request, Response

from priorfit.counts.comparison import compare, thompson_draw
from priorfit.counts.conjugate import predictive
from priorfit.counts.replies import describe_coin, summarise_coin
from priorfit.counts.requests import CoinQuery, ComparisonOptions, IntervalOptions
from priorfit.errors import Unavailable, UnsupportedMedia
from priorfit.schemas.base import parse_options
from priorfit.schemas.service import Page
from priorfit.server.http.idempotency import claim_of
from priorfit.server.http.receiving import read_body, spooled
from priorfit.server.http.routing import PlainRoute, media_type, query_pairs, read_query, state_of
from priorfit.server.http.sending import json_response
from priorfit.server.routes import flips, reference
from priorfit.server.workers.counting import Counted, die_reply, read_flips, read_rolls
from priorfit.server.workers.messages import JSON, Upload
from priorfit.store.receipts import Claim
from priorfit.store.tallies import Kind, Write
from priorfit.store.tally import Tally

coins = APIRouter(prefix="/beta", tags=["coins"], route_class=PlainRoute)
dice = APIRouter(prefix="/dirichlet", tags=["dice"], route_class=PlainRoute)
coins.add_websocket_route("/beta/update", flips.count_messages)

MAX_JSON_BYTES = 16 * 2**20


@coins.post("/update", **reference.UPDATE_COIN)
async def update_coin(request: Request) -> Response:
    """Count flips, from JSON or from a stream with one to a line and its options in the query.

    This path is also a WebSocket, on which each message is a flip or a list of them.
    """
    if media_type(request) == flips.NDJSON:
        return Response(await flips.count_stream(request), media_type=JSON)
    async with _counted_body(request, "coin", read_flips) as (counted, claim):
        if counted.unstored:
            reply = flips.coin_reply(None, counted.level, flips.Progress(), counted.unstored)
        else:
            sink = partial(state_of(request).store.tallies.add, "coin", counted.id)
            reply = await flips.commit_parts(sink, counted, claim)
    return Response(reply, media_type=JSON)


@coins.get("/compare", **reference.COMPARE_COINS)
async def compare_coins(request: Request) -> Response:
    """Each coin's chance of being best and its expected loss, with one Thompson draw."""
    query = request.query_params
    options = parse_options(ComparisonOptions, {**query, "id": query.getlist("id")})
    ids = options.id
    found = await state_of(request).store.tallies.get("coin", ids)
    alpha, beta = np.array([coin.shapes for coin in found]).T
    # The lowest rate of heads is the highest of tails.
    shapes = (alpha, beta) if options.best == "highest" else (beta, alpha)
    figures = (await asyncio.to_thread(compare, *shapes))._asdict()
    figures["mean"] = alpha / (alpha + beta)
    arms = {arm: {name: figures[name][at] for name in figures} for at, arm in enumerate(ids)}
    draw = ids[thompson_draw(*shapes, np.random.default_rng())]
    return json_response({"arms": arms, "draw": draw})


@coins.get("", **reference.LIST_COINS)
async def list_coins(request: Request) -> Response:
    """The coins in order of ID, a page at a time."""
    page, following = await _list_page(request, "coin")
    listed = [{"id": name, **summarise_coin(coin.shapes, coin.counts)} for name, coin in page]
    return json_response({"coins": listed, "next": following})


@coins.get("/{id}", **reference.READ_COIN)
async def read_coin(request: Request) -> Response:
    """A coin's posterior, with every flip that has been committed."""
    reading = read_query(CoinQuery, request)
    name, coin = await _find(request, "coin")
    reply = {"id": name, **describe_coin(coin.shapes, coin.counts, reading.level)}
    if reading.flips is not None:
        reply["predictive"] = predictive(reply["alpha"], reply["beta"], reading.flips)
    return json_response(reply)


@coins.delete("/{id}", status_code=204, **reference.DELETE_COIN)
async def delete_coin(request: Request) -> Response:
    """Delete a coin and the events that it has seen."""
    return await _delete(request, "coin")


@dice.post("/update", **reference.UPDATE_DIE)
async def update_die(request: Request) -> Response:
    """Count rolls, given as labels or as a count for each label."""
    async with _counted_body(request, "die", read_rolls) as (counted, claim):
        if counted.unstored:
            die = msgspec.json.encode(counted.unstored.tally)
        else:
            # The reply is too slow to make in a transaction, so a claim keeps the die instead.
            write = Write(counted.last, lambda added: msgspec.json.encode(added.tally), claim)
            die = (await state_of(request).store.tallies.add("die", counted.id, write)).reply
    return await _die_response(request, counted.id or None, counted.level, die)


@dice.get("", **reference.LIST_DICE)
async def list_dice(request: Request) -> Response:
    """The dice in order of ID, a page at a time."""
    page, following = await _list_page(request, "die")
    listed = [
        {"id": name, "sides": len(die.counts), "count": sum(die.counts.values())}
        for name, die in page
    ]
    return json_response({"dice": listed, "next": following})


@dice.get("/{id}", **reference.READ_DIE)
async def read_die(request: Request) -> Response:
    """A die's posterior, side by side."""
    level = read_query(IntervalOptions, request).level
    name, die = await _find(request, "die")
    return await _die_response(request, name, level, msgspec.json.encode(die))


@dice.delete("/{id}", status_code=204, **reference.DELETE_DIE)
async def delete_die(request: Request) -> Response:
    """Delete a die."""
    return await _delete(request, "die")


async def _die_response(request: Request, name: str | None, level: float, die: bytes) -> Response:
    """A large die goes to a worker, since a thread would take the GIL from predictions."""
    describe = partial(die_reply, name, level, die)
    if len(die) > flips.READ_INLINE:
        with suppress(Unavailable):  # A write that is stored must not fail with its worker.
            return Response(await state_of(request).pool.predictions.run(describe), media_type=JSON)
    return Response(await asyncio.to_thread(describe), media_type=JSON)


@asynccontextmanager
async def _counted_body(
    request: Request, kind: Kind, read: Callable[[Upload], Counted]
) -> AsyncIterator[tuple[Counted, Claim | None]]:
    """An update from a JSON body and the query string, and its claim. A large body is a job."""
    settings, _, pool = state_of(request)
    limit = min(settings.max_body_bytes, MAX_JSON_BYTES)
    size = int(request.headers.get("content-length", 0))
    is_chunked = "transfer-encoding" in request.headers
    if media_type(request) not in ((JSON,) if size or is_chunked else (JSON, "")):
        stream = ", or `Content-Type: application/x-ndjson` for a stream" * (kind == "coin")
        detail = f"Send the header `Content-Type: application/json`{stream}."
        raise UnsupportedMedia("unsupported_media_type", detail)
    if size <= flips.READ_INLINE and not is_chunked:
        body = await read_body(request, limit)
        counted = read(Upload(body, JSON, query_pairs(request)))
        yield counted, await claim_of(request, body) if counted.id else None
        return
    async with spooled(request, pool.predictions, [JSON], limit) as upload:
        counted = await pool.predictions.run(read, upload)
        yield counted, await claim_of(request, upload.view()) if counted.id else None


async def _find(request: Request, kind: Kind) -> tuple[str, Tally]:
    """The ID in the path, and its tally."""
    tally_id = request.path_params["id"]
    [tally] = await state_of(request).store.tallies.get(kind, [tally_id])
    return tally_id, tally


async def _delete(request: Request, kind: Kind) -> Response:
    await state_of(request).store.tallies.delete(kind, request.path_params["id"])
    return Response(status_code=204)


async def _list_page(request: Request, kind: Kind) -> tuple[list[tuple[str, Tally]], str | None]:
    """The page that the query asks for, and the ID after which the next one starts."""
    page = read_query(Page, request)
    found = await state_of(request).store.tallies.page(kind, page.after, page.limit + 1)
    return found[: page.limit], found[-2][0] if len(found) > page.limit else None
