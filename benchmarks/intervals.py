"""Intervals under bounds against a sampler, and the cost of an update as rows pile up."""

from copy import copy
from typing import Any

import numpy as np

import priorfit
from benchmarks import measure
from benchmarks.environments import Worker
from benchmarks.measure import CORES, Run, megabytes, milliseconds, print_row, timed, verdict
from benchmarks.workloads import as_columns, correlated, linear

SAMPLER_TARGET = 300
ROWS_SEEN = [1_000, 30_000, 1_000_000]
BATCH_ROWS = 100
MOST_GROWTH = 1.25  # what timing noise and longer numerals can account for
UPDATED: dict[str, dict[str, Any]] = {
    "Update, Gaussian, default prior": {"family": "gaussian"},
    "Update, Gaussian, lasso": {"family": "gaussian", "prior": {"type": "laplace", "lambda": 10}},
    "Update, logistic, default prior": {"family": "binomial"},
}


def measure_intervals(run: Run) -> None:
    draw = np.random.default_rng(run.seed)
    if run.wants("Bounded fit"):
        race_sampler(draw, run.peers)
    seen = [f"After {measure.count(rows)} rows" for rows in ROWS_SEEN]
    title = f"Adding {BATCH_ROWS} rows of 10 columns: ms, and the export's bytes"
    measure.print_header(title, "Model", *seen, "Growth", "Target", "Result")
    for name, options in UPDATED.items():
        if run.wants(name):
            times, sizes = zip(
                *(cost_of_update(draw, rows, options) for rows in ROWS_SEEN), strict=True
            )
            cells = [f"{milliseconds(t)}; {size:,}" for t, size in zip(times, sizes, strict=True)]
            slower, larger = times[-1] / times[0], sizes[-1] / sizes[0]
            met = max(slower, larger) <= MOST_GROWTH
            print_row(name, *cells, f"{slower:.2f}; {larger:.2f}", f"≤ {MOST_GROWTH}", verdict(met))


def cost_of_update(
    draw: np.random.Generator, rows: int, options: dict[str, Any]
) -> tuple[float, int]:
    X, y = linear(draw, rows + BATCH_ROWS, 10, options["family"])
    model = priorfit.fit(X=X[:rows], y=y[:rows], **options)
    timing = timed(lambda: copy(model).update(X=X[rows:], y=y[rows:]), 0.3)
    return timing.seconds, len(timing.result.export())


def race_sampler(draw: np.random.Generator, peers: bool) -> None:
    X = correlated(draw, 80, 10)
    # Half of the true slopes lie on the bound.
    table = as_columns(X, y=X[:, ::2] @ draw.uniform(0.2, 1, 5) + draw.normal(size=len(X)))
    prior = {"type": "normal", "scale": 1, "lower": 0}

    def fit() -> dict[str, Any]:
        return priorfit.fit(table, prior=prior).to_dict()

    fit()
    ours = timed(fit, 1)
    columns = "Workload|Ours, ms|MB|Bambi, ms|MB|Worst sd|Worst interval end|Ratio|Target|Result"
    measure.print_header("Intervals", *columns.split("|"))
    cells = ["Bounded fit, 80 × 10", milliseconds(ours.seconds), megabytes(ours.extra_bytes)]
    if not peers:
        print_row(*cells, *[""] * 5, f"{SAMPLER_TARGET}×", "")
        return
    with Worker("bambi") as worker:
        peer = worker.call("peers.sampler:sample", table, CORES)
    _, *slopes = ours.result["coefficients"].values()
    sds, *ends = np.array([[row["sd"], row["lower"], row["upper"]] for row in slopes]).T
    sampled = np.quantile(peer.result, [0.025, 0.975], axis=1)
    ratio = peer.seconds / ours.seconds
    print_row(
        *cells,
        milliseconds(peer.seconds),
        megabytes(peer.extra_bytes),
        f"{np.abs(sds / peer.result.std(axis=1) - 1).max():.0%}",
        f"{(np.abs(ends - sampled) / (sampled[1] - sampled[0])).max():.0%} of the width",
        f"{ratio:,.0f}×",
        f"{SAMPLER_TARGET}×",
        verdict(ratio >= SAMPLER_TARGET),
    )
    measure.print_notes(
        [
            f"Bambi runs its default sampler, warm, for {peer.result.shape[1]:,} draws in all. The "
            "differences include its Monte Carlo error. Its MB leaves out the chains' processes."
        ]
    )
