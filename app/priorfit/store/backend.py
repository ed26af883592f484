"""What the store needs from a SQL database; everything else is written once above this."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, ClassVar, Protocol

Row = tuple[Any, ...]

# How long a write waits for its turn behind other workers and replicas.
LOCK_SECONDS = 20
READ_SECONDS = 10


class SqlConnection(Protocol):
    """Runs SQL whose parameters are written `?`, committing each statement unless told `BEGIN`."""

    def execute(self, sql: str, parameters: Sequence[Any] = ()) -> list[Row]: ...

    def close(self) -> None: ...


class Backend(ABC):
    """One database, and the words in which its SQL differs from the others'."""

    #: Where the data is, without any password.
    location: str
    #: Whether a second connection sees the same data.
    shared = True

    #: The driver's base exception.
    error: ClassVar[type[Exception]]
    #: Starts a transaction that excludes every other writer, in any process, until it ends.
    begin: ClassVar[str]
    #: Empties the log, if a commit that finds it full would otherwise have to.
    checkpoint: ClassVar[str | None] = None
    #: Gives a row if the table named by the parameter exists.
    find_table: ClassVar[str]
    #: Fills the gaps in the schema.
    schema_words: ClassVar[dict[str, str]]

    @abstractmethod
    def connect(self) -> SqlConnection: ...

    def adopt(self, connection: SqlConnection) -> None:  # noqa: B027
        """Make the lasting changes that a new or restored store needs."""

    def writing(self) -> AbstractContextManager[object]:
        """What must be held around a transaction, besides the lock that `begin` takes."""
        return nullcontext()

    @abstractmethod
    def is_timeout(self, error: Exception) -> bool:
        """Whether the statement has had its time, so that a new connection would not help."""


def marks(values: Sequence[object], mark: str = "?") -> str:
    return ", ".join([mark] * len(values))
