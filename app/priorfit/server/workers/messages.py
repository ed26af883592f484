"""What crosses between the service's processes: pickles on a socket, and open files beside them."""

import io
import mmap
import os
import pickle
import socket
from typing import Any, NamedTuple

from priorfit.errors import Unavailable

JSON = "application/json"
# A larger body waits in an unnamed file.
IN_MEMORY_BYTES = 2**20
# A worker says that it has a job by sending its process ID.
PID_BYTES = 4
_MOST_FILES = 2


class Upload(NamedTuple):
    # A small body's bytes, or the descriptor of the unnamed file that holds a large one.
    content: bytes | int
    # None for a file in a form, whose stated type means little.
    media_type: str | None
    # The query string and the form's other fields.
    fields: list[tuple[str, str]]
    # As Content-Encoding says. A worker unpacks it.
    gzipped: bool = False

    @property
    def size(self) -> int:
        content = self.content
        return len(content) if isinstance(content, bytes) else os.fstat(content).st_size

    def view(self) -> bytes | memoryview:
        if isinstance(self.content, bytes):
            return self.content
        return memoryview(mmap.mmap(self.content, 0, access=mmap.ACCESS_READ))


class EncodedReply(NamedTuple):
    start: bytes
    headers: dict[str, str] | None = None
    # The pieces that are still to be encoded, if the reply is large.
    rest: io.FileIO | None = None


def no_disk_space() -> Unavailable:
    detail = "The service has no disk space to hold this body or its reply. Try again later."
    return Unavailable("spool_failed", detail)


class Channel:
    """One end of a socket. Both keep the last model that crossed, so it need not cross again."""

    def __init__(self, end: socket.socket) -> None:
        self.socket = end
        self.model: Any = None

    def send(self, message: object, *files: int) -> None:
        socket.send_fds(self.socket, [b"."], files)
        # Through a stream, large arrays are neither copied nor moved while the GIL is held.
        with self.socket.makefile("wb") as stream:
            pickler = _Pickler(stream, protocol=5)
            pickler.channel = self
            pickler.dump(message)

    def receive(self) -> tuple[Any, list[io.FileIO]]:
        """The next message and its files. The two ends take turns, so nothing is read ahead."""
        descriptors = socket.recv_fds(self.socket, 1, _MOST_FILES)[1]
        files = [io.FileIO(descriptor) for descriptor in descriptors]
        with self.socket.makefile("rb") as stream:
            unpickler = _Unpickler(stream)
            unpickler.channel = self
            return unpickler.load(), files


class _Pickler(pickle.Pickler):
    channel: Channel

    def persistent_id(self, part: Any) -> Any:
        if type(part) is dict:  # Another thread may be adding a cached property to it.
            return part.copy()
        if not hasattr(type(part), "is_renamed"):  # Importing `Model` would load NumPy too soon.
            return None
        earlier, self.channel.model = self.channel.model, part
        return (part.id, part.version) if earlier and part.is_renamed(earlier) else part


class _Unpickler(pickle.Unpickler):
    channel: Channel

    def persistent_load(self, sent: Any) -> Any:
        if type(sent) is dict:
            return sent
        self.channel.model = self.channel.model.named(*sent) if isinstance(sent, tuple) else sent
        return self.channel.model
