"""Requests to the service: retried where that is safe, with refusals raised as typed errors."""

import json
import random
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from time import sleep
from typing import Any, Self
from uuid import uuid4

import httpx

from priorfit import errors
from priorfit.errors import InvalidInput, NotFound, PriorfitError, Unavailable
from priorfit.handle import plain_options

Fields = Mapping[str, Any]
Reply = dict[str, Any]

JSON = "application/json"
PAGE_SIZE = 1000

_NONE: Fields = {}
_ERRORS: dict[int, type[PriorfitError]] = {
    kind.status: kind for kind in vars(errors).values() if hasattr(kind, "status")
}
_PROBLEM_KEYS = ("type", "title", "status", "code", "detail", "errors")
_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 30.0


class Connection:
    def __init__(
        self,
        url: str = "http://localhost:8000",
        api_key: str | None = None,
        *,
        timeout: float = 300,
        retries: int = 4,
        transport: httpx.BaseTransport | None = None,
    ) -> None:
        address = _address(url)
        self._name, self._retries = address.netloc.decode(), retries
        self._http = httpx.Client(
            base_url=address,
            headers={b"Authorization": _bearer(api_key)} if api_key else {},
            timeout=httpx.Timeout(timeout, connect=min(timeout, 10)),
            transport=transport,
            # A proxy from the environment cannot reach this machine's loopback.
            trust_env=address.host not in ("localhost", "127.0.0.1", "::1"),
        )

    def close(self) -> None:
        self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def _get(self, path: str, **query: Any) -> Reply:
        return json_of(self._send("GET", path, query))

    def _pages(self, path: str, key: str) -> Iterator[Reply]:
        page: Any = None
        while not page or page["next"] is not None:
            page = self._get(path, limit=PAGE_SIZE, after=page and page["next"])
            yield from page[key]

    def _write(
        self, path: str, query: Fields = _NONE, headers: Fields = _NONE, **body: Any
    ) -> httpx.Response:
        """A POST that stores something. Its key makes it count once, however often it is sent."""
        return self._send("POST", path, query, {"Idempotency-Key": uuid4().hex, **headers}, **body)

    def _send(
        self, method: str, path: str, query: Fields = _NONE, headers: Fields = _NONE, **body: Any
    ) -> httpx.Response:
        """A parameter or a header that is None is left out."""
        request = {"params": plain_options(query), "headers": plain_options(headers), **body}
        # A PUT or DELETE whose answer was lost may have happened, and would fail if repeated.
        repeatable = method in ("GET", "POST")
        attempt = 0
        while True:
            pause = _FIRST_PAUSE * 2**attempt * random.uniform(1, 1.5)
            last = attempt >= self._retries
            try:
                response = self._http.request(method, path, **request)
            except httpx.TransportError as error:
                unsent = isinstance(error, httpx.ConnectError | httpx.ConnectTimeout)
                if last or not (repeatable or unsent):
                    raise self._no_answer(error, unsent) from None
            else:
                if response.is_success:
                    return response
                if last or response.status_code not in ((502, 503, 504) if repeatable else (503,)):
                    raise _refusal(response)
                with suppress(KeyError, ValueError):
                    pause += int(response.headers["retry-after"])
            sleep(min(pause, _LONGEST_PAUSE))
            attempt += 1

    def _no_answer(self, error: httpx.TransportError, unsent: bool) -> Unavailable:
        cause = str(error) or type(error).__name__
        mend = (
            "Check the URL, or start the service with `priorfit serve`."
            if unsent
            else "The request may have been carried out: check before you send it again."
        )
        return Unavailable("unreachable", f"No answer from {self._name} ({cause}). {mend}")


def path_of(collection: str, name: str, *route: str) -> str:
    """Where an ID is. One with a slash or of dots alone would address another route."""
    if not re.fullmatch(r"\w[\w.-]*", name):
        raise NotFound("not_found", f"{name[:64]!r} cannot be an ID.")
    return "/".join([collection, name, *route])


def as_fields(options: Fields) -> dict[str, str]:
    """Options as a form or a query string holds them."""
    return {
        name: value if isinstance(value, str) else json.dumps(value, default=str)
        for name, value in plain_options(options).items()
    }


def json_of(response: httpx.Response) -> Reply:
    try:
        return dict(response.json())
    except (TypeError, ValueError):
        raise _foreign(response) from None


def _address(url: str) -> httpx.URL:
    with suppress(httpx.InvalidURL):
        address = httpx.URL(url if "://" in url else f"http://{url}")
        if address.host and address.scheme in ("http", "https"):
            return address
    raise InvalidInput("bad_url", "The service's URL must look like http://localhost:8000.")


def _bearer(api_key: str) -> bytes:
    if not api_key.strip().isprintable():
        raise InvalidInput("bad_api_key", "The API key holds a line break or a control character.")
    return f"Bearer {api_key.strip()}".encode()


def _refusal(response: httpx.Response) -> PriorfitError:
    problem = json_of(response)
    if not {"code", "detail"} <= problem.keys():
        return _foreign(response)
    extra = {key: value for key, value in problem.items() if key not in _PROBLEM_KEYS}
    kind = _ERRORS.get(response.status_code, PriorfitError)
    return kind(problem["code"], problem["detail"], problem.get("errors", ()), **extra)


def _foreign(response: httpx.Response) -> PriorfitError:
    kind = Unavailable if response.is_server_error else PriorfitError
    return _ERRORS.get(response.status_code, kind)(
        "unexpected_reply",
        f"The answer ({response.status_code} {response.reason_phrase}) is not one of priorfit's. "
        "Check the URL, and any proxy in front of the service.",
    )
