"""Uvicorn's HTTP, with limits on a client that is silent, slow or long-winded, and with problems
where it would send plain text."""

import asyncio
from functools import cache
from http import HTTPStatus

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from priorfit.errors import PriorfitError
from priorfit.server.http.problems import problem_response, refusal
from priorfit.server.http.receiving import ARRIVED
from priorfit.server.settings import load_settings

# The longest URL that the parser takes, and 16 KiB of headers.
MAX_HEAD_BYTES = 80 * 2**10
HEAD_SECONDS = 10

_settings = cache(load_settings)


class HttpProtocol(HttpToolsProtocol):
    _head_bytes = 0  # Those received since the last head, piece of a body or request.
    _head_timer: asyncio.TimerHandle | None = None
    _reply_timer: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._expect_head(min(HEAD_SECONDS, _settings().stall_seconds))

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        for timer in filter(None, [self._head_timer, self._reply_timer]):
            timer.cancel()

    def data_received(self, data: bytes) -> None:
        self._head_bytes += len(data)
        super().data_received(data)
        if self._head_bytes > MAX_HEAD_BYTES:
            self.send_400_response("")
        # A connection that has become a WebSocket has left `connections`.
        elif (not self.cycle or self.cycle.response_complete) and self in self.connections:
            # Between requests come the next one's head, or the rest of a body that was refused.
            head_seconds = min(HEAD_SECONDS, _settings().stall_seconds)
            self._expect_head(head_seconds if self._head_bytes else self.timeout_keep_alive)

    def on_headers_complete(self) -> None:
        if self._head_bytes > MAX_HEAD_BYTES:  # Unless most of them are the body's.
            lines = (len(name) + len(value) for name, value in self.headers)
            if len(self.url) + sum(lines) > MAX_HEAD_BYTES:
                raise ValueError  # The parser stops, and `send_400_response` follows.
        self._head_bytes = 0
        if self._head_timer:
            self._head_timer.cancel()
            self._head_timer = None
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._head_bytes = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._head_bytes = 0
        self.scope[ARRIVED] = True  # type: ignore[literal-required]
        super().on_message_complete()

    def pause_writing(self) -> None:
        super().pause_writing()
        self._expect_reading()

    def resume_writing(self) -> None:
        super().resume_writing()
        if self._reply_timer:
            self._reply_timer.cancel()

    def send_400_response(self, msg: str) -> None:
        if self._head_bytes > MAX_HEAD_BYTES:
            detail = f"The URL and headers take over {MAX_HEAD_BYTES >> 10} KiB. POST the data."
            self._refuse(refusal(431, "headers_too_large", detail))
            return
        detail = (
            "The request is not valid HTTP. Percent-encode spaces and accents in the URL "
            "(curl -G --data-urlencode 'town=La Paz'), and POST what does not fit in 64 KiB."
        )
        self._refuse(refusal(400, "bad_request", detail))

    def _expect_head(self, seconds: float) -> None:
        self._head_timer = self._head_timer or self.loop.call_later(seconds, self._give_up_on_head)

    def _give_up_on_head(self) -> None:
        if self._head_bytes:
            detail = "The request's headers did not arrive in time. Send the request again."
            self._refuse(refusal(408, "headers_stalled", detail))
        self.transport.close()

    def _expect_reading(self, unsent_before: float = float("inf")) -> None:
        unsent = self.transport.get_write_buffer_size()
        if unsent < unsent_before:
            seconds = _settings().stall_seconds
            self._reply_timer = self.loop.call_later(seconds, self._expect_reading, unsent)
        else:
            self.transport.abort()

    def _refuse(self, error: PriorfitError) -> None:
        if not self.transport.is_closing():
            reply = problem_response(error, {"Connection": "close"})
            status = f"HTTP/1.1 {error.status} {HTTPStatus(error.status).phrase}".encode()
            head = b"".join(b"%b: %b\r\n" % header for header in reply.raw_headers)
            self.transport.write(b"%b\r\n%b\r\n%b" % (status, head, bytes(reply.body)))
            self.transport.close()
