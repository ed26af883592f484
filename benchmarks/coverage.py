"""How often 95% intervals hold the truth, in simulation: `python -m benchmarks.coverage`."""

import argparse

import numpy as np
from scipy.special import expit

import priorfit
from benchmarks.measure import print_header, print_row

WIDTH, NEW_ROWS, INTERCEPT, SCALE = 8, 40, 1.0, 0.25
ROWS = {"gaussian": 80, "binomial": 300, "poisson": 120, "negative_binomial": 200, "gamma": 120}

# Each prior, and a draw from it.
PRIORS = {
    "normal": ({"type": "normal", "scale": SCALE}, lambda draw: draw.normal(0, SCALE, WIDTH)),
    "laplace": ({"type": "laplace", "scale": 0.15}, lambda draw: draw.laplace(0, 0.15, WIDTH)),
    "student_t": (
        {"type": "student_t", "scale": 0.1, "df": 4},
        lambda draw: 0.1 * draw.standard_t(4, WIDTH),
    ),
    "normal, not negative": (
        {"type": "normal", "scale": 0.15, "lower": 0},
        lambda draw: np.abs(draw.normal(0, 0.15, WIDTH)),
    ),
    "default, weak effects": ("normal", lambda draw: draw.normal(0, 0.05, WIDTH)),
}


def outcomes(draw: np.random.Generator, family: str, eta: np.ndarray) -> np.ndarray:
    match family:
        case "gaussian":
            return eta + draw.standard_normal(len(eta))
        case "binomial":
            return draw.binomial(1, expit(eta))
        case "poisson":
            return draw.poisson(np.exp(eta))
        case "negative_binomial":
            return draw.negative_binomial(3, 3 / (3 + np.exp(eta)))
    return draw.gamma(3, np.exp(eta) / 3)


def trial(draw: np.random.Generator, family: str, name: str) -> list[float]:
    """The shares of coefficients, of the true curve and of new observations that are covered."""
    (prior, sample), rows = PRIORS[name], ROWS[family]
    X = 0.8 * draw.standard_normal((rows + NEW_ROWS, WIDTH))
    X += 0.6 * draw.standard_normal((len(X), 1))
    truth = sample(draw)
    eta = INTERCEPT + X @ truth
    y = outcomes(draw, family, eta)
    model = priorfit.fit(X=X[:rows], y=y[:rows], family=family, prior=prior)
    _, *found = model.to_dict()["coefficients"].values()
    lower, upper = np.array([(each["lower"], each["upper"]) for each in found]).T
    new = model.predict(X=X[rows:])
    curve = {"gaussian": np.asarray, "binomial": expit}.get(family, np.exp)(eta[rows:])
    observed = curve if family == "binomial" else y[rows:]
    return [
        np.mean((lower <= truth) & (truth <= upper)),
        np.mean((new["mean_lower"] <= curve) & (curve <= new["mean_upper"])),
        np.mean((new["lower"] <= observed) & (observed <= new["upper"])),
    ]


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.coverage", description=__doc__)
    parser.add_argument("--trials", type=int, default=400)
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    draw = np.random.default_rng(given.seed)
    print_header("Coverage, %: coefficients / curve / new observation", "Prior", *ROWS)
    for name in PRIORS:
        shares = [
            np.mean([trial(draw, family, name) for _ in range(given.trials)], axis=0)
            for family in ROWS
        ]
        print_row(name, *(" / ".join(f"{100 * share:.1f}" for share in cell) for cell in shares))


if __name__ == "__main__":
    main()
