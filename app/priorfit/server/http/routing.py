"""What the routes share: a cheap way to be called, the application's parts and the query string."""

import asyncio
from collections.abc import Awaitable, Sequence
from typing import Any, NamedTuple
from urllib.parse import parse_qsl

from fastapi import Request, Response
from fastapi.routing import APIRoute
from starlette.requests import ClientDisconnect, HTTPConnection
from starlette.types import ASGIApp, Receive, Scope, Send

from priorfit.errors import InvalidInput, PriorfitError, Unavailable, bad_option
from priorfit.schemas.base import LONGEST_QUOTE, Options, parse_options, pointer
from priorfit.server.http.problems import problem_response
from priorfit.server.settings import Settings
from priorfit.server.workers.options import gather_options
from priorfit.server.workers.pool import Pool
from priorfit.store import Store
from priorfit.tables.spelling import excerpt

# Where in its scope a request holds the tag of the model's version that it read or wrote.
TAG = "priorfit.tag"
_PAIRS = "priorfit.pairs"


class PlainRoute(APIRoute):
    """Documented like any FastAPI route, but calls `endpoint(request)` and sends its response.

    Resolving dependencies would cost more than a one-row prediction does. The query may hold only
    the parameters that the route documents, unless one of them stands for names of any kind.
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.app = self._respond
        documented = (self.openapi_extra or {}).get("parameters", [])
        self._known = [one["name"] for one in documented if one["in"] == "query"]
        self._takes_any = any(one.get("explode") for one in documented)

    async def _respond(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            response: Response = await self.endpoint(self._checked(Request(scope, receive)))
            if tag := scope.get(TAG):
                response.raw_headers.append((b"etag", f'"{tag}"'.encode()))
        except PriorfitError as error:
            response = problem_response(error)
        except ClientDisconnect:
            detail = "The body was not sent to its end."
            response = problem_response(InvalidInput("body_cut_off", detail))
        except asyncio.CancelledError:  # By uvicorn, at the end of the drain.
            detail = "The service is stopping. Send the request again, under its Idempotency-Key."
            response = problem_response(Unavailable("stopping", detail))
        await response(scope, receive, send)

    def _checked(self, request: Request) -> Request:
        for name, _ in () if self._takes_any else query_pairs(request):
            if name not in self._known:
                known = ", ".join(self._known) or "none"
                detail = f"{excerpt(name)} is an unknown option; this route takes {known}."
                raise bad_option("invalid_option", pointer(name[:LONGEST_QUOTE]), detail)
        return request


def bypassing_router(app: ASGIApp, routes: Sequence[PlainRoute]) -> ASGIApp:
    """Takes requests straight to these routes, as the router costs a tenth of a prediction."""
    by_method = {method: route for route in routes for method in route.methods or ()}

    def dispatch(scope: Scope, receive: Receive, send: Send) -> Awaitable[None]:
        route = by_method.get(scope.get("method", ""))
        if not (route and (found := route.path_regex.fullmatch(route_path(scope)))):
            return app(scope, receive, send)
        scope["route"], scope["path_params"] = route, found.groupdict()
        return route.app(scope, receive, send)

    return dispatch


def route_path(scope: Scope) -> str:
    path: str = scope["path"].removeprefix(scope.get("root_path", ""))
    return path or "/"


def header(request: Request, name: bytes) -> str:
    """Empty if it is absent, for which Starlette's own would raise and catch an error."""
    value: bytes = dict(request.scope["headers"]).get(name, b"")
    return value.decode("latin-1")


def media_type(request: Request) -> str:
    """The content type without its parameters; empty if there is none."""
    return header(request, b"content-type").partition(";")[0].strip().lower()


def query_pairs(connection: HTTPConnection) -> list[tuple[str, str]]:
    """The query string's names and values: the same list each time that a request asks."""
    if _PAIRS not in (scope := connection.scope):
        query = scope["query_string"].decode(errors="replace")
        if "%" in query or "+" in query:
            scope[_PAIRS] = parse_qsl(query, keep_blank_values=True)
        else:  # Splitting by hand saves a tenth of a prediction.
            scope[_PAIRS] = [pair.partition("=")[::2] for pair in query.split("&") if pair]
    pairs: list[tuple[str, str]] = scope[_PAIRS]
    return pairs


def read_query(
    schema: type[Options], connection: HTTPConnection, beside: dict[str, Any] | None = None
) -> Options:
    return parse_options(schema, gather_options(query_pairs(connection), beside or {}))


class State(NamedTuple):
    settings: Settings
    store: Store
    pool: Pool


def state_of(connection: HTTPConnection) -> State:
    state: State = connection.scope["app"].state
    return state
