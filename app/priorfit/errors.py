"""One exception tree for the library, the service and the client."""

from collections.abc import Iterable
from itertools import islice
from typing import Any, NotRequired

from typing_extensions import TypedDict

MAX_FAULTS = 20


class Fault(TypedDict):
    """One place at fault: an option by its JSON pointer, or a cell by its row and column."""

    detail: str
    pointer: NotRequired[str]
    row: NotRequired[int]
    column: NotRequired[str]


class PriorfitError(Exception):
    """A refusal: a stable `code` for programs, and a `detail` that names the cause and the mend."""

    status = 500

    def __init__(self, code: str, detail: str, errors: Iterable[Fault] = (), **extra: Any) -> None:
        self.code = code
        self.detail = detail
        self.errors = list(islice(errors, MAX_FAULTS))
        self.extra = extra
        # Exceptions cross process boundaries by their arguments and their attributes.
        super().__init__(code, detail)

    def __str__(self) -> str:
        return self.detail


class Unauthorized(PriorfitError):
    """The API key is missing or wrong."""

    status = 401


class Forbidden(PriorfitError):
    """The peer, host or origin is not allowed, or the key may only read."""

    status = 403


class NotFound(PriorfitError):
    """Nothing has this ID."""

    status = 404


class Conflict(PriorfitError):
    """The ID is taken, or holds something that contradicts the request."""

    status = 409


class PreconditionFailed(PriorfitError):
    """The model has changed since the ETag in If-Match was read."""

    status = 412


class TooLarge(PriorfitError):
    """The request is past a stated limit."""

    status = 413


class UnsupportedMedia(PriorfitError):
    """The content type is not one that the route takes."""

    status = 415


class InvalidInput(PriorfitError):
    """The table or the options cannot be used as they are."""

    status = 422


class Unavailable(PriorfitError):
    """The service cannot do this now; the same request may work later."""

    status = 503


def bad_option(code: str, pointer: str, detail: str) -> InvalidInput:
    """The error for one option, located by its JSON pointer."""
    return InvalidInput(code, detail, [Fault(detail=detail, pointer=pointer)])
