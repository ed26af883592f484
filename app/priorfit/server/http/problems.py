"""Every refusal as an RFC 9457 problem."""

import json
from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

from fastapi import Request, Response
from starlette.exceptions import HTTPException
from starlette.routing import Match
from starlette.status import WS_1008_POLICY_VIOLATION
from starlette.types import Send

from priorfit.errors import NotFound, PriorfitError
from priorfit.schemas.service import PROBLEM_MEDIA_TYPE
from priorfit.server.logs import internal_error

METHODS = ("GET", "POST", "PUT", "DELETE")
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}


def refusal(status: int, code: str, detail: str) -> PriorfitError:
    """An error whose status means something only over HTTP."""
    error = PriorfitError(code, detail)
    error.status = status
    return error


def problem_text(error: PriorfitError) -> str:
    problem = {
        "type": "about:blank",
        "title": HTTPStatus(error.status).phrase,
        "status": error.status,
        "code": error.code,
        "detail": error.detail,
        "errors": error.errors,
    }
    # json.dumps escapes, so it can quote a name that holds half of a surrogate pair.
    return json.dumps(problem | error.extra)


def problem_response(error: PriorfitError, headers: Mapping[str, str] | None = None) -> Response:
    headers = headers or _HEADERS.get(error.status)
    return Response(problem_text(error), error.status, headers, PROBLEM_MEDIA_TYPE)


async def close_socket(error: PriorfitError, send: Send) -> None:
    await send({"type": "websocket.send", "text": problem_text(error)})
    await send({"type": "websocket.close", "code": WS_1008_POLICY_VIOLATION, "reason": error.code})


async def _no_route(request: Request, error: HTTPException) -> Response:
    # The router's own Allow header knows only the first route that has this path.
    allowed = ", ".join(method for method in METHODS if _is_routed(request, method))
    if error.status_code == HTTPStatus.METHOD_NOT_ALLOWED:
        wrong = refusal(405, "method_not_allowed", f"This path takes only {allowed}.")
        return problem_response(wrong, {"Allow": allowed})
    return problem_response(NotFound("no_such_route", "No route has this path. /docs lists them."))


def _is_routed(request: Request, method: str) -> bool:
    scope = {**request.scope, "method": method}
    return any(route.matches(scope)[0] is Match.FULL for route in request.app.routes)


async def _crashed(request: Request, error: Exception) -> Response:
    # The error goes on to uvicorn, which logs it and closes the connection.
    return problem_response(internal_error(), {"Connection": "close"})


HANDLERS: dict[Any, Any] = {HTTPException: _no_route, Exception: _crashed}
