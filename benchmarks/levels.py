"""One term of 100,000 levels through the service: small updates, a lone prediction and the disk."""

import statistics
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.measure import megabytes, milliseconds, print_header, print_notes, print_row
from benchmarks.mixed import grouped
from benchmarks.production import as_json, post
from tests.support.service import Service

ROWS, LEVELS, BATCH, UPDATES = 500_000, 100_000, 100, 40
MODELS = {
    "Gaussian": ("y ~ x + (1 | g)", "gaussian", 0.0),
    "Binomial": ("y ~ x + (1 | g)", "binomial", 0.0),
    "Gaussian, with slopes": ("y ~ x + (1 + x | g)", "gaussian", 0.3),
}


def seconds(call: Callable[[], object]) -> float:
    began = time.perf_counter()
    call()
    return time.perf_counter() - began


def measure(service: Service, formula: str, family: str, slope: float) -> list[str]:
    def send(path: str, rows: slice, **options: str) -> None:
        body = as_json({name: cells[rows] for name, cells in table.items()}, **options)
        assert post(service.http, path, body) < 300

    def predict(model: str) -> float:
        path = f"/models/{model}/predict?x=0.5&g={table['g'][0]}"
        calls = (seconds(lambda: service.http.get(path).raise_for_status()) for _ in range(500))
        return statistics.median(calls)

    draw, end = np.random.default_rng(), ROWS + BATCH * UPDATES
    table = grouped(end, [LEVELS], draw, family=family, slope=slope)
    send("/fit?id=large", slice(ROWS), formula=formula, family=family)
    updates = [
        seconds(partial(send, "/models/large/update", slice(start, start + BATCH)))
        for start in range(ROWS, end, BATCH)
    ]
    disk = sum(file.stat().st_size for file in service.folder.glob("priorfit.db*"))
    large = predict("large")
    table = grouped(500, [10], draw, family=family, slope=slope)
    send("/fit?id=small", slice(None), formula=formula, family=family)
    times = map(milliseconds, (statistics.median(updates), max(updates)))
    return [*times, f"{large / predict('small'):.2f}×", megabytes(disk)]


def main() -> None:
    columns = "Model|Median update, ms|Slowest, ms|Prediction over a small model's|Store, MB"
    print_header("100,000 levels", *columns.split("|"))
    for name, model in MODELS.items():
        with TemporaryDirectory() as folder, Service(Path(folder)) as service:
            print_row(name, *measure(service, *model))
    print_notes([f"{UPDATES} updates of {BATCH} rows, after a fit of {ROWS:,}."])


if __name__ == "__main__":
    main()
