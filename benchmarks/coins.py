"""How fast flips are counted with durable writes, and whether any is lost to a kill.

Run it as `python -m benchmarks.coins`. The request rates need `wrk`.
"""

import argparse
import random
import re
import shutil
import subprocess
import time
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from uuid import uuid4

from fastapi import FastAPI

from tests.support.kills import kill_under_writes
from tests.support.service import Service

ROOT = Path(__file__).parents[1]
CONNECTIONS = 64
CHUNK_BYTES = 2**16

empty_app = FastAPI()


@empty_app.get("/health")
async def nothing() -> None:
    return None


def stream_rate(service: Service, lines: list[bytes]) -> float:
    body = b"".join(lines)
    started = time.perf_counter()
    reply = service.http.post(
        "/beta/update",
        params={"id": uuid4().hex},
        content=(body[at : at + CHUNK_BYTES] for at in range(0, len(body), CHUNK_BYTES)),
        headers={"Content-Type": "application/x-ndjson", "Idempotency-Key": uuid4().hex},
    )
    seconds = time.perf_counter() - started
    assert reply.json()["accepted"] == len(lines), reply.text
    return len(lines) / seconds


def request_rate(url: str, seconds: int, script: Path | None = None) -> float:
    command = ["wrk", "-t1", f"-c{CONNECTIONS}", f"-d{seconds}s", url]
    report = subprocess.check_output(command + (["-s", str(script)] if script else []), text=True)
    assert "Non-2xx" not in report, report
    assert "Socket errors" not in report, report
    return float(re.findall(r"Requests/sec:\s*(\S+)", report)[0])


def print_stream_rates(service: Service) -> None:
    plain = stream_rate(service, random.choices([b"H\n", b"T\n"], k=10_000_000))
    print(f"Plain flips in one stream:    {plain:>12,.0f} a second (target 1,000,000)")
    # Random IDs are the worst case for the index that they go into.
    events = [f'{{"event": "{uuid4()}", "outcome": {n % 2}}}\n'.encode() for n in range(500_000)]
    rate = stream_rate(service, events)
    print(f"Events with UUIDs in one:     {rate:>12,.0f} a second (target 50,000)")


def print_request_rates(service: Service, folder: Path, seconds: int) -> None:
    script = folder / "flip.lua"
    script.write_text(
        'wrk.method = "POST"\n'
        'wrk.headers["Content-Type"] = "application/json"\n'
        """wrk.body = '{"id": "single", "observations": [1]}'\n"""
    )
    command = "uvicorn benchmarks.coins:empty_app --port={port} --no-access-log"
    with Service(folder / "empty", command=command, env={"PYTHONPATH": str(ROOT)}) as empty:
        # Taken in turns, so that a busy spell on the machine does not fall on one side.
        rounds = [
            (
                request_rate(f"{service.url}/beta/update", seconds, script),
                request_rate(f"{empty.url}/health", seconds),
            )
            for _ in range(3)
        ]
    ours, limit = map(median, zip(*rounds, strict=True))
    print(f"An empty FastAPI route:       {limit:>12,.0f} a second, {CONNECTIONS} connections")
    print(f"Single-flip requests:         {ours:>12,.0f} a second, {ours / limit:.0%} (target 40%)")


def print_kills(service: Service, kills: int) -> None:
    audit = kill_under_writes(service, kills)
    print(
        f"{kills} kills under writes: {audit.acknowledged:,} acknowledged, {audit.lost} lost, "
        f"{audit.counted_twice} counted twice"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--store", default="priorfit.db", help="a URL, to use an empty PostgreSQL")
    parser.add_argument("--seconds", type=int, default=3, help="of each round of requests")
    parser.add_argument("--kills", type=int, default=20)
    given = parser.parse_args()
    # Beside the checkout, because the temporary folder is often not on a disk.
    with (
        TemporaryDirectory(dir=ROOT, prefix=".bench-") as folder,
        Service(Path(folder), store=given.store) as service,
    ):
        print_stream_rates(service)
        if shutil.which("wrk"):
            print_request_rates(service, Path(folder), given.seconds)
        else:
            print("Single-flip requests were not measured: wrk is not installed.")
        if given.kills:
            print_kills(service, given.kills)


if __name__ == "__main__":
    main()
