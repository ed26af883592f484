"""The application: `uvicorn --factory priorfit.server.app:create_app` serves it."""

import asyncio
import gc
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import cache, partial
from importlib.metadata import version

from fastapi import FastAPI
from fastapi.middleware import Middleware

from priorfit.server.http.guards import access
from priorfit.server.http.problems import HANDLERS
from priorfit.server.http.routing import State, bypassing_router
from priorfit.server.logs import configure_logs
from priorfit.server.routes import asking, models, monitoring, page, tallies
from priorfit.server.routes.reference import describe
from priorfit.server.settings import Settings, load_settings
from priorfit.server.workers.jobs import warm_server
from priorfit.server.workers.pool import Pool
from priorfit.server.workers.worker import Template
from priorfit.store import open_store

# Paths are tried in this order.
ROUTERS = tallies.coins, asking.router, models.router, tallies.dice, monitoring.router, page.router

DESCRIPTION = """\
Regression with priors. Post a table to `/fit`, get predictions with intervals, and add rows
without sending the old ones again. Count coin flips and dice rolls, and compare coins.
"""


def create_app(template: Template | None = None) -> FastAPI:
    settings = load_settings()
    configure_logs()
    app = FastAPI(
        title="priorfit",
        version=version("priorfit"),
        description=DESCRIPTION,
        lifespan=partial(_lifespan, settings, template),
        middleware=[
            Middleware(monitoring.RequestTimer),
            *access(settings),
            Middleware(bypassing_router, asking.PREDICTIONS),
        ],
        exception_handlers=HANDLERS,
        redoc_url=None,
        docs_url=None,
        # It would otherwise be able to reach outside hosts.
        telemetry={"auto_configure": False, "tracing": False, "metrics": False, "logs": False},
    )
    # One flat list is matched faster than included routers are.
    app.router.routes[:0] = [route for router in ROUTERS for route in router.routes]
    app.openapi = cache(lambda: describe(app))  # type: ignore[method-assign]
    return app


@asynccontextmanager
async def _lifespan(
    settings: Settings, template: Template | None, app: FastAPI
) -> AsyncIterator[None]:
    pool = Pool(settings, template or Template())
    async with (
        open_store(
            settings.store, settings.cache_bytes, pool.predictions.run, settings.keep_versions
        ) as store,
        pool.running() as sample,
    ):
        app.state = state = State(settings, store, pool)  # type: ignore[assignment]
        warm_server(sample)
        sampler = asyncio.create_task(monitoring.keep_sampling(state))
        gc.freeze()  # A full collection of all that is imported would stop the loop for 0.1 s.
        yield
        sampler.cancel()
