"""Health and Prometheus metrics, which add up all server processes if they share a folder."""

import asyncio
import os
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from time import perf_counter
from typing import Literal

import psutil
from fastapi import APIRouter, Request, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import (
    CONTENT_TYPE_PLAIN_0_0_4,
    CollectorRegistry,
    Gauge,
    Histogram,
    disable_created_metrics,
    generate_latest,
    multiprocess,
)
from pydantic import BaseModel, Field
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from priorfit.server.http.routing import PlainRoute, State, state_of
from priorfit.server.http.sending import json_response
from priorfit.store import Health as StoreHealth

_SAMPLE_SECONDS = 1
_METHODS = frozenset({"GET", "HEAD", "POST", "PUT", "DELETE"})


disable_created_metrics()  # type: ignore[no-untyped-call]
_registry = CollectorRegistry()


def _gauge(name: str, description: str, *labels: str) -> Gauge:
    return Gauge(name, description, labels, registry=_registry, multiprocess_mode="livesum")


_latency = Histogram(
    "priorfit_request_duration_seconds",
    "Time to answer an HTTP request. Its count gives the request rate.",
    ["method", "route", "status"],
    buckets=[0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.25, 1, 2.5, 10, 30, 120],
    registry=_registry,
)
_depth = _gauge("priorfit_queue_depth", "Jobs being received, waiting or running.", "queue")
_workers = _gauge("priorfit_workers_ready", "Worker processes that can take a job, or have one.")
_memory = _gauge("priorfit_resident_memory_bytes", "Memory of the service's processes.", "process")
_models = _gauge("priorfit_cached_models", "Models held in memory.")
_model_bytes = _gauge("priorfit_cached_model_bytes", "Size of the models held in memory.")

router = APIRouter(tags=["service"], route_class=PlainRoute)


class Health(BaseModel):
    status: Literal["ok", "degraded", "unavailable"] = Field(
        description="`degraded` when the store refuses writes, or a queue is full."
    )
    store: StoreHealth
    workers: int = Field(description="This server process's workers, busy or to be had.")


@router.get(
    "/health",
    response_model=Health,
    responses={503: {"model": Health, "description": "Not ready."}},
)
async def health(request: Request) -> Response:
    """Whether this replica should be sent requests."""
    _, store, pool = state_of(request)
    state, workers = await store.health(), pool.ready
    is_ready = state != "unavailable" and workers > 0
    is_ok = state == "ok" and not (pool.fits.is_full or pool.predictions.is_full)
    status = "unavailable" if not is_ready else "ok" if is_ok else "degraded"
    reply = {"status": status, "store": state, "workers": workers}
    return json_response(reply, 200 if is_ready else 503)


@router.get("/metrics", response_class=PlainTextResponse)
async def metrics(request: Request) -> Response:
    """Request rates and latencies, queue depth and memory, in Prometheus's text format."""
    _sample(request.app.state)
    return Response(await asyncio.to_thread(_report), media_type=CONTENT_TYPE_PLAIN_0_0_4)


class RequestTimer:
    """Times each request, labelled by its route's pattern so that the labels are bounded."""

    def __init__(self, app: ASGIApp) -> None:
        self.app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        status, start = 500, perf_counter()

        def send_noting_status(message: Message) -> Awaitable[None]:
            nonlocal status
            status = message.get("status", status)
            return send(message)

        try:
            await self.app(scope, receive, send_noting_status)
        finally:
            if scope["type"] == "http":
                method = scope["method"] if scope["method"] in _METHODS else "other"
                route = getattr(scope.get("route"), "path", "other")
                _observer(method, route, status)(perf_counter() - start)


@cache
def _observer(method: str, route: str, status: int) -> Callable[[float], None]:
    return _latency.labels(method, route, status).observe


async def keep_sampling(state: State) -> None:
    """Any process may be the one that is scraped, so each keeps its gauges fresh."""
    while _shared_folder():
        _sample(state)
        await asyncio.sleep(_SAMPLE_SECONDS)


def _sample(state: State) -> None:
    _depth.labels("fits").set(state.pool.fits.depth)
    _depth.labels("predictions").set(state.pool.predictions.depth)
    _workers.set(state.pool.ready)
    _models.set(len(state.store.models.cache))
    _model_bytes.set(state.store.models.cache.nbytes)
    _memory.labels("server").set(_resident_bytes(os.getpid()))
    _memory.labels("workers").set(sum(map(_resident_bytes, state.pool.pids)))


def _resident_bytes(pid: int) -> int:
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).memory_info().rss
    return 0


def _shared_folder() -> str | None:
    return os.environ.get("PROMETHEUS_MULTIPROC_DIR")


def _report() -> bytes:
    if not (folder := _shared_folder()):
        return generate_latest(_registry)
    for file in Path(folder).glob("gauge_live*.db"):
        if not psutil.pid_exists(int(file.stem.rpartition("_")[2])):
            file.unlink(missing_ok=True)
    return generate_latest(multiprocess.MultiProcessCollector(None))  # type: ignore[no-untyped-call]
