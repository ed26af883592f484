"""Run the service under uvicorn."""

import os
from typing import Any

import uvicorn

from priorfit.server.settings import load_settings


def serve(**given: Any) -> None:
    """Serve until stopped. Settings that are not given, or are None, come from the environment."""
    settings = load_settings(**given)
    os.environ.update({f"PRIORFIT_{k.upper()}": str(v) for k, v in given.items() if v is not None})
    uvicorn.run(
        "priorfit.server.app:create_app",
        factory=True,
        host=settings.host,
        port=settings.port,
        workers=settings.workers,
        access_log=False,
        timeout_graceful_shutdown=settings.drain_seconds,
    )
