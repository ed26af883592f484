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

    def __init_subclass__(cls, status: int | None = None) -> None:
        cls.status = status or cls.status

    def __init__(self, code: str, detail: str, errors: Iterable[Fault] = (), **extra: Any) -> None:
        self.code, self.detail, self.extra = code, detail, extra
        self.errors = list(islice(errors, MAX_FAULTS))
        # Exceptions cross process boundaries by their arguments and their attributes.
        super().__init__(code, detail)

    def __str__(self) -> str:
        return self.detail


class Unauthorized(PriorfitError, status=401):
    """The API key is missing or wrong."""


class Forbidden(PriorfitError, status=403):
    """The peer, host or origin is not allowed, or the key may only read."""


class NotFound(PriorfitError, status=404):
    """Nothing has this ID."""


class Conflict(PriorfitError, status=409):
    """The ID is taken, or holds something that contradicts the request."""


class PreconditionFailed(PriorfitError, status=412):
    """The model has changed since the ETag in If-Match was read."""


class TooLarge(PriorfitError, status=413):
    """The request is past a stated limit."""


class UnsupportedMedia(PriorfitError, status=415):
    """The content type is not one that the route takes."""


class InvalidInput(PriorfitError, status=422):
    """The table or the options cannot be used as they are."""


class Unavailable(PriorfitError, status=503):
    """The service cannot do this now; the same request may work later."""


def bad_option(code: str, pointer: str, detail: str) -> InvalidInput:
    """The error for one option, located by its JSON pointer."""
    return InvalidInput(code, detail, [Fault(detail=detail, pointer=pointer)])
