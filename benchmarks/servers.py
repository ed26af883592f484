"""The peers' servers, on loopback only, and the load that wrk puts on a server."""

import json
import re
import subprocess
from contextlib import suppress
from ipaddress import ip_address
from pathlib import Path
from typing import Any, NamedTuple

import httpx
import numpy as np
import psutil

from benchmarks.environments import OURS, ROOT, Worker, scripts_of
from tests.support.service import Service, free_port

CONNECTIONS = 16
JSON = "application/json"
# MLServer serves the model twice over, since either way may be its faster.
MLSERVER_MODELS = {"plain": {}, "batching": {"max_batch_size": CONNECTIONS, "max_batch_time": 1e-3}}


class Request(NamedTuple):
    server: Service
    path: str
    body: Any = None  # sent as JSON by POST

    def send(self) -> Any:
        method = "POST" if self.body else "GET"
        return self.server.http.request(method, self.path, json=self.body).raise_for_status().json()

    def load(self, seconds: int) -> tuple[float, float]:
        """Requests a second, and the 99th percentile of their latency in seconds."""
        script = self.server.folder / "request.lua"
        lines = ['done = function(_, latency) print("p99: " .. latency:percentile(99)) end']
        if self.body:
            lines += ['wrk.method = "POST"', f'wrk.headers["Content-Type"] = "{JSON}"']
            lines += [f"wrk.body = '{json.dumps(self.body)}'"]
        script.write_text("\n".join(lines))
        options = ["-t1", f"-c{CONNECTIONS}", f"-d{seconds}s", "-s", str(script)]
        report = subprocess.check_output(["wrk", *options, self.server.url + self.path], text=True)
        if re.search("Non-2xx|Socket errors", report):
            raise RuntimeError(f"Requests failed under load:\n{report}")
        rate, p99 = map(float, re.findall(r"(?:Requests/sec|p99):\s*(\S+)", report))
        return rate, p99 / 1e6


class MLServer(Service):
    """At its fastest settings: no worker pool, metrics, access log or gzip."""

    def __init__(self, folder: Path, X: np.ndarray, y: np.ndarray) -> None:
        super().__init__(folder, scripts_of("mlserver"), "mlserver start .")
        settings = {
            "host": "127.0.0.1",  # for gRPC too; the default is every interface
            "http_port": self.port,
            "grpc_port": free_port(),
            "metrics_endpoint": None,
            "parallel_workers": 0,
            "debug": False,
            "gzip_enabled": False,
        }
        (folder / "settings.json").write_text(json.dumps(settings))
        with Worker("mlserver") as worker:
            worker.call("peers.wrapper:save_model", X, y, folder / "model.joblib")
        for name, options in MLSERVER_MODELS.items():
            model = {
                "name": name,
                "implementation": "mlserver_sklearn.SKLearnModel",
                "parameters": {"uri": str(folder / "model.joblib")},
            }
            (folder / name).mkdir()
            (folder / name / "model-settings.json").write_text(json.dumps(model | options))

    def _is_ready(self) -> bool:
        if self.process.poll() is not None:
            raise RuntimeError(f"MLServer did not start:\n{self.log}")
        with suppress(httpx.TransportError):
            return all(self.http.get(f"/v2/models/{n}/ready").is_success for n in MLSERVER_MODELS)
        return False


def uvicorn(folder: Path, app: str, environment: str = OURS) -> Service:
    command = f"uvicorn benchmarks.{app} --host=127.0.0.1 --port={{port}} --no-access-log"
    return Service(folder, scripts_of(environment), command, {"PYTHONPATH": str(ROOT)})


def processes(server: Service) -> list[psutil.Process]:
    return [psutil.Process(server.process.pid), *server.children]


def check_loopback(server: Service) -> None:
    for process in processes(server):
        for socket in process.net_connections():
            address = ip_address(socket.laddr.ip.removeprefix("::ffff:"))
            if socket.status == psutil.CONN_LISTEN and not address.is_loopback:
                raise RuntimeError(f"{process.name()} listens on {address}, not on loopback.")
