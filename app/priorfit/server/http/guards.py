"""Who may call, and from where: anyone who has the key or, if none is set, only this machine."""

import asyncio
import hmac
import re
from collections.abc import Awaitable
from contextlib import suppress
from functools import lru_cache
from urllib.parse import urlsplit

from pydantic import SecretStr
from starlette.middleware import Middleware
from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from priorfit.errors import Forbidden, PriorfitError, Unauthorized
from priorfit.server.http.problems import METHODS, close_socket, problem_response
from priorfit.server.http.routing import route_path
from priorfit.server.settings import Settings, is_loopback

STATIC = "/static/"
_PUBLIC_PATHS = frozenset({"/", "/docs", "/openapi.json", "/health", "/metrics"})
# What the read key may do. A POST that is not named here counts as a write.
_READ_POSTS = re.compile(r"/models/[^/]+/(predict|contrast|score)")
_EXPORT = re.compile(r"/models/[^/]+/export")
_KEY_SECONDS = 10


def is_public(path: str) -> bool:
    """Whether the path needs no key, because it touches no data."""
    return path in _PUBLIC_PATHS or path.startswith(STATIC)


def _only_reads(method: str | None, path: str) -> bool:
    if method == "POST":
        return bool(_READ_POSTS.fullmatch(path))
    return method in ("GET", "HEAD") and not _EXPORT.match(path)


def access(settings: Settings) -> list[Middleware]:
    """The guard comes last, as a browser's preflight has no key."""
    cors = Middleware(
        CORSMiddleware,
        allow_origins=settings.cors_origins,
        allow_methods=METHODS,
        allow_headers=["*"],
        expose_headers=["ETag", "Location", "Retry-After", "Priorfit-Warnings"],
    )
    return [*[cors] * bool(settings.cors_origins), Middleware(Guard, settings)]


class Guard:
    """Wants a key as a bearer token on all but the public paths, or else a local caller."""

    def __init__(self, app: ASGIApp, settings: Settings) -> None:
        self.app = app
        self._key, self._read_key = settings.api_key, settings.read_key
        self._prefix = settings.root_path

    def __call__(self, scope: Scope, receive: Receive, send: Send) -> Awaitable[None]:
        if scope["type"] == "lifespan":
            return self.app(scope, receive, send)
        if self._prefix:  # A proxy may leave it in the path, or take it off.
            scope["root_path"] = self._prefix
            if not f"{scope['path']}/".startswith(f"{self._prefix}/"):
                scope["path"] = self._prefix + scope["path"]
        answerer = self._by_key if self._key else self._by_origin
        return answerer(scope, dict(scope["headers"]))(scope, receive, send)

    def _by_origin(self, scope: Scope, headers: dict[bytes, bytes]) -> ASGIApp:
        """Refuses other machines, and web pages that would borrow this machine's browser."""
        # A Unix socket has no peer address.
        peer = scope["client"][0] if scope.get("client") else "localhost"
        part = _foreign_part(peer, headers.get(b"host", b""), headers.get(b"origin"))
        if part is None:
            return self.app
        detail = (
            f"The request's {part} is not this service on this machine. "
            "Set PRIORFIT_API_KEY to take requests from elsewhere."
        )
        return problem_response(Forbidden(f"foreign_{part}", detail))

    def _by_key(self, scope: Scope, headers: dict[bytes, bytes]) -> ASGIApp:
        scheme, _, token = headers.get(b"authorization", b"").partition(b" ")
        token, path = token if scheme.lower() == b"bearer" else b"", route_path(scope)
        if _is_key(token, self._key) or is_public(path):
            return self.app
        if _is_key(token, self._read_key) and _only_reads(scope.get("method"), path):
            return self.app
        if scope["type"] == "websocket" and not headers.get(b"authorization"):
            return self._ask_for_key
        return problem_response(self._refusal(token))

    def _refusal(self, token: bytes) -> PriorfitError:
        if _is_key(token, self._read_key):
            detail = "This key may only predict and read. Use the one in PRIORFIT_API_KEY."
            return Forbidden("read_only_key", detail)
        detail = "The API key is missing or wrong. Send the header `Authorization: Bearer <key>`."
        return Unauthorized("unauthorized", detail)

    async def _ask_for_key(self, scope: Scope, receive: Receive, send: Send) -> None:
        """A browser cannot set a WebSocket's headers, so its first message may be the key."""
        handshake = [await receive()]
        await send({"type": "websocket.accept"})

        # The route shakes hands as usual, unaware that the socket is already open.
        async def receive_handshake_first() -> Message:
            return handshake.pop() if handshake else await receive()

        async def send_unless_accept(message: Message) -> None:
            if message["type"] != "websocket.accept":
                await send(message)

        first: Message = {}
        with suppress(TimeoutError):
            first = await asyncio.wait_for(receive(), _KEY_SECONDS)
        token = first.get("bytes") or (first.get("text") or "").encode()
        if _is_key(token, self._key):
            await self.app(scope, receive_handshake_first, send_unless_accept)
        elif first.get("type") != "websocket.disconnect":
            await close_socket(self._refusal(token), send)


def _is_key(token: bytes, key: SecretStr | None) -> bool:
    return key is not None and hmac.compare_digest(token.strip(), key.get_secret_value().encode())


@lru_cache(maxsize=64)
def _foreign_part(peer: str, host: bytes, origin: bytes | None) -> str | None:
    if not is_loopback(peer):
        return "peer"
    port = _loopback_port(b"http://" + host)
    if port is None:
        return "host"
    if origin is not None and _loopback_port(origin) != port:
        return "origin"
    return None


def _loopback_port(url: bytes) -> int | None:
    """The URL's port, 0 if it states none; or None unless the URL is on this machine."""
    try:
        parts = urlsplit(url.decode("ascii"))
        return (parts.port or 0) if is_loopback(parts.hostname or "") else None
    except ValueError:
        return None
