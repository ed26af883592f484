"""The peers' own Python environments, made on demand from the pins in peers/*.txt."""

import shutil
import socket
import subprocess
import sys
from multiprocessing.connection import Connection
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, Self

HERE = Path(__file__).parent
ROOT = HERE.parent
OURS = "priorfit"


def scripts_of(environment: str) -> Path:
    """The folder that holds this environment's `python`."""
    if environment == OURS:
        return Path(sys.executable).parent
    pins = HERE / "peers" / f"{environment}.txt"
    folder = HERE / ".envs" / environment
    installed = folder / pins.name
    if not installed.exists() or installed.read_text() != pins.read_text():
        print(f"Installing the {environment} environment.", file=sys.stderr)
        uv = [sys.executable, "-m", "uv", "--quiet"]
        subprocess.check_call([*uv, "venv", "--allow-existing", "--python", sys.executable, folder])
        subprocess.check_call([*uv, "pip", "sync", "--compile-bytecode", "--python", folder, pins])
        shutil.copy(pins, installed)
    return folder / "bin"


class Worker:
    """A process in an environment, which runs functions on request and stays warm between them."""

    def __init__(self, environment: str) -> None:
        near, far = socket.socketpair()
        python = scripts_of(environment) / "python"
        with far:
            self._process = subprocess.Popen(
                [python, "-W", "ignore", "-m", "benchmarks.environments", str(far.fileno())],
                cwd=ROOT,
                stdout=sys.stderr,
                pass_fds=[far.fileno()],
            )
        self._connection = Connection(near.detach())

    def call(self, function: str, *arguments: Any, seconds: float | None = None) -> Any:
        """`function` is "module:name", since the module may not be importable here."""
        self._connection.send((function, arguments))
        if not self._connection.poll(seconds):
            raise TimeoutError(function)
        return self._connection.recv()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        self._connection.close()


if __name__ == "__main__":
    parent = Connection(int(sys.argv[1]))
    while True:
        function, arguments = parent.recv()
        parent.send(resolve_name(f"benchmarks.{function}")(*arguments))
