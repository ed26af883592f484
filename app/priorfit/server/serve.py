"""Run the service under uvicorn, in one process or several."""

import asyncio
import multiprocessing
import os
import shutil
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from multiprocessing.process import BaseProcess
from tempfile import TemporaryDirectory
from typing import Any

import uvicorn
from starlette.types import ASGIApp

from priorfit.server.settings import load_settings
from priorfit.server.worker import Worker
from priorfit.store import open_store

_METRICS_FOLDER = "PROMETHEUS_MULTIPROC_DIR"


def serve(**given: Any) -> None:
    """Serve until stopped. Settings that are not given, or are None, come from the environment."""
    given = {name: value for name, value in given.items() if value is not None}
    settings = load_settings(**given)
    print(f"Store: {asyncio.run(_check_store(settings.store))}", flush=True)
    # Each server process reads its settings from the environment.
    os.environ.update({f"PRIORFIT_{name.upper()}": str(value) for name, value in given.items()})
    with _shared_metrics() if settings.workers > 1 else nullcontext():
        uvicorn.run(
            f"{__name__}:launch",
            factory=True,
            host=settings.host,
            port=settings.port,
            workers=settings.workers,
            access_log=False,
            server_header=False,
            timeout_graceful_shutdown=settings.drain_seconds,
        )


def launch() -> ASGIApp:
    """One server process's application. Its first worker loads while the web framework does."""
    first_worker = Worker()
    if supervisor := multiprocessing.parent_process():
        threading.Thread(target=_stop_after, args=[supervisor], daemon=True).start()

    from priorfit.server.app import create_app

    return create_app(first_worker)


async def _check_store(location: str) -> str:
    """Opened here first, so that a store which cannot be used stops the start plainly."""
    async with open_store(location) as store:
        return store.location


@contextmanager
def _shared_metrics() -> Iterator[None]:
    with TemporaryDirectory(prefix="priorfit-metrics-") as os.environ[_METRICS_FOLDER]:
        yield


def _stop_after(supervisor: BaseProcess) -> None:
    """A supervisor that is killed can neither stop this process nor clean up."""
    supervisor.join()
    shutil.rmtree(os.environ[_METRICS_FOLDER], ignore_errors=True)
    signal.raise_signal(signal.SIGTERM)
