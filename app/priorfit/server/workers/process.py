"""What runs outside the server: a template that loads everything once, and the workers it forks.

A fork is ready in milliseconds and shares the template's memory, so a worker is cheap to stop.
"""

import ctypes
import fcntl
import gc
import os
import select
import signal
import socket
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from priorfit.errors import PriorfitError, TooLarge
from priorfit.server.logs import configure_logs, internal_error, logger
from priorfit.server.workers.messages import PID_BYTES, Channel, EncodedReply

_NICENESS = 5


def slim_libraries() -> None:
    """For the service's own processes, before they import NumPy."""
    # Jobs bring their own threads, which those of OpenBLAS or Accelerate would fight.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    os.environ.setdefault("VECLIB_MAXIMUM_THREADS", "1")
    sys.meta_path.insert(0, _WithoutPandas())


class _WithoutPandas:
    """An import hook. pyarrow loads pandas wherever it is installed, which doubles a start."""

    def find_spec(self, name: str, *_: object) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name=name)


def run_template(channel: int, lifeline: int) -> None:
    # Signals meant for the whole group must leave the server time to drain.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    _end_with(lifeline)
    configure_logs()
    slim_libraries()

    from priorfit.server.workers.jobs import warm_worker

    sample = warm_worker()
    gc.freeze()  # A collection in a worker would otherwise copy every shared page.
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # So that ended workers leave no zombies.
    server = Channel(socket.socket(fileno=channel))
    with server.socket, suppress(ConnectionError, EOFError):
        server.send(sample)
        while True:
            _fork_worker(server, lifeline)


def _fork_worker(server: Channel, inherited_lifeline: int) -> None:
    _, (channel, lifeline) = server.receive()
    with channel, lifeline, suppress(OSError):  # The server sees the channel close.
        if os.fork() == 0:
            try:
                server.socket.close()
                os.close(inherited_lifeline)
                _work(Channel(socket.socket(fileno=channel.fileno())), lifeline.fileno())
            finally:
                os._exit(0)
    server.send(None)


def _work(server: Channel, lifeline: int) -> None:
    _end_with(lifeline)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    os.nice(_NICENESS)  # When cores are short, the server's predictions go first.
    while True:
        _do_one_job(server)


def _do_one_job(server: Channel) -> None:
    (job, upload), files = server.receive()
    server.socket.sendall(os.getpid().to_bytes(PID_BYTES))
    if files:
        upload = upload._replace(content=files[0].fileno())
    outcome = _outcome(job if upload is None else partial(job, upload))
    if isinstance(outcome, EncodedReply) and outcome.rest:
        files.append(outcome.rest)
        server.send(outcome._replace(rest=None), outcome.rest.fileno())
    else:
        server.send(outcome)
    for file in files:
        file.close()


def _outcome(job: Callable[[], object]) -> object:
    try:
        return job()
    except PriorfitError as error:
        return error
    except MemoryError:
        return TooLarge("out_of_memory", "The job needs more memory than there is. Send less.")
    except Exception:
        logger.exception("A job failed")
        return internal_error()


def _end_with(lifeline: int) -> None:
    """Exit as soon as the server closes its end of this socket, as it does by dying.

    The closing raises SIGIO, which macOS would ignore. A handler in Python, or a watching thread,
    would wait for compiled code to give up the GIL, so the handler is C's `_exit`.
    """
    libc = ctypes.CDLL(None)
    libc.signal(signal.SIGIO, libc._exit)
    fcntl.fcntl(lifeline, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
    # An end that closed before now has raised nothing.
    (watch := select.poll()).register(lifeline, select.POLLIN)
    if watch.poll(0):
        os._exit(0)
