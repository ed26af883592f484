"""A throw-away PostgreSQL cluster on a free loopback port."""

import os
import secrets
import shutil
import subprocess
import tempfile
from contextlib import closing
from pathlib import Path

from priorfit.store.database import backend_at
from tests.support.service import free_port

PASSWORD = "correct-horse-battery"


def find_binaries():
    """The folder that holds initdb, which Debian keeps off the PATH; or None."""
    found = shutil.which("initdb") or max(
        Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None
    )
    return found and Path(found).resolve().parent


class Cluster:
    def __init__(self, binaries):
        self.port = free_port()
        self._binaries = binaries
        # PostgreSQL refuses to run as root.
        self._user = "nobody" if os.geteuid() == 0 else None

    def __enter__(self):
        self._folder = Path(tempfile.mkdtemp(prefix="priorfit-postgres-"))
        if self._user:
            shutil.chown(self._folder, self._user)
        password = self._folder / "password"
        password.write_text(PASSWORD)
        password.chmod(0o644)
        self._run("initdb", "-U", "priorfit", "-A", "md5", f"--pwfile={password}", "--no-sync")
        with (self._folder / "data" / "postgresql.conf").open("a") as settings:
            settings.write(
                f"port = {self.port}\nlisten_addresses = '127.0.0.1'\n"
                "unix_socket_directories = ''\n"
                "fsync = off\n"  # The server is crashed, but the machine never is.
            )
        self.start()
        return self

    def __exit__(self, *error):
        self.stop()
        shutil.rmtree(self._folder)

    def start(self):
        self._run("pg_ctl", "start", "--log=log")

    def stop(self):
        """As in a crash: nothing is flushed, and the next start recovers from the log."""
        self._run("pg_ctl", "stop", "--mode=immediate")

    def url(self, database="postgres"):
        return f"postgresql://priorfit:{PASSWORD}@127.0.0.1:{self.port}/{database}"

    def new_database(self):
        name = f"test_{secrets.token_hex(4)}"
        execute(self.url(), f"CREATE DATABASE {name}")
        return self.url(name)

    def new_schema(self):
        """As empty as a new database, and much quicker to make and to remove."""
        name = f"test_{secrets.token_hex(4)}"
        execute(self.url(), f"CREATE SCHEMA {name}")
        return f"{self.url()}?options=-csearch_path%3D{name}"

    def _run(self, program, *arguments):
        command = [self._binaries / program, "--pgdata=data", *arguments]
        done = subprocess.run(
            command, cwd=self._folder, user=self._user, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr


def execute(location, sql):
    """Run a statement on a SQLite or PostgreSQL store, behind the back of whoever has it open."""
    with closing(backend_at(location).connect()) as connection:
        return connection.execute(sql)
