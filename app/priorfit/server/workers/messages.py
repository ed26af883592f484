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


def send(channel: socket.socket, message: object, *files: int) -> None:
    socket.send_fds(channel, [b"."], files)
    # Through a stream, large arrays are neither copied nor moved while the GIL is held.
    with channel.makefile("wb") as stream:
        pickle.dump(message, stream, protocol=5)


def receive(channel: socket.socket) -> tuple[Any, list[io.FileIO]]:
    """The next message and its files. The two ends take turns, so nothing is read ahead."""
    descriptors = socket.recv_fds(channel, 1, _MOST_FILES)[1]
    files = [io.FileIO(descriptor) for descriptor in descriptors]
    with channel.makefile("rb") as stream:
        return pickle.load(stream), files
