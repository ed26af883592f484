"""The solver workloads, their data, and the objective that every answer is judged by."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import expit, xlogy

from benchmarks.measure import count

LEVELS = (20, 50, 100, 150, 200)
FOLDS = 5
SUBSET_SIZE = 10


@dataclass(frozen=True)
class Workload:
    title: str
    rows: int
    width: int
    penalty: Literal["ridge", "lasso", "subset"]
    target: float  # the fastest peer's time over ours
    family: Literal["gaussian", "binomial", "poisson"] = "gaussian"
    tuning: Literal["folds", "loo", "evidence"] | None = None
    columns: Literal["normal", "awkward", "categories"] = "normal"
    strength: float = 1.0  # λ; for a lasso, λ over twice the rows
    slow: tuple[str, ...] = ()  # peers that are far behind the fastest, and left out by default
    beside_syrk: bool = False
    in_mean: bool = True

    @property
    def name(self) -> str:
        return f"{self.title}, {count(self.rows)} × {count(self.width)}"


WORKLOADS = [
    Workload("Ridge", 200_000, 100, "ridge", 1, beside_syrk=True),
    Workload("Lasso", 100_000, 200, "lasso", 1, strength=0.01, beside_syrk=True),
    Workload("Ridge by leave-one-out", 20_000, 200, "ridge", 10, tuning="loo"),
    Workload("Ridge by evidence", 20_000, 200, "ridge", 10, tuning="evidence"),
    Workload("Wide lasso, weak penalty", 500, 10_000, "lasso", 2, strength=0.045, slow=("glum",)),
    Workload("Wide lasso, strong penalty", 500, 10_000, "lasso", 2, strength=0.17, slow=("glum",)),
    Workload("Lasso 5-fold path", 20_000, 200, "lasso", 5, tuning="folds", slow=("glum",)),
    Workload("Wide lasso 5-fold path", 500, 5_000, "lasso", 5, tuning="folds", slow=("glum",)),
    Workload("Logistic L2", 200_000, 50, "ridge", 5, "binomial"),
    Workload("Poisson L2", 200_000, 50, "ridge", 5, "poisson"),
    Workload(
        "Logistic L2, rare and skewed", 200_000, 50, "ridge", 1.5, "binomial", columns="awkward"
    ),
    Workload("Logistic L1", 50_000, 200, "lasso", 3, "binomial", strength=0.005, slow=("skglm",)),
    Workload(
        "Logistic L1 5-fold path",
        10_000,
        100,
        "lasso",
        3,
        "binomial",
        tuning="folds",
        slow=("glum", "scikit-learn"),
    ),
    Workload("Poisson, categories", 500_000, 5, "ridge", 3, "poisson", columns="categories"),
    Workload("L0, best 10", 1_000, 200, "subset", 2),
    Workload("Small ridge", 200, 10, "ridge", 1, in_mean=False),
]


@dataclass
class Case:
    """A workload's data. Category columns hold codes."""

    workload: Workload
    X: np.ndarray
    y: np.ndarray
    strength: float
    # The strengths that priorfit's search tried, strongest first, and each row's fold in it.
    grid: np.ndarray = field(default_factory=partial(np.empty, 0))
    folds: np.ndarray = field(default_factory=partial(np.empty, 0))

    def by_order(self) -> dict[str, "Case"]:
        """The same data, row-major and column-major."""
        return {"C": self, "F": replace(self, X=np.asfortranarray(self.X))}


class Answer(NamedTuple):
    intercept: float
    coefficients: np.ndarray
    strength: float


def correlated(draw: np.random.Generator, rows: int, width: int, rho: float = 0.5) -> np.ndarray:
    """AR(1) columns of mean 0 and variance 1, so that standardising changes no penalty."""
    columns = draw.standard_normal((width, rows))
    for place in range(1, width):
        columns[place] += rho / np.sqrt(1 - rho**2) * columns[place - 1] / columns[place - 1].std()
    for column in columns:
        column -= column.mean()
        column /= column.std()
    return np.ascontiguousarray(columns.T)


def outcomes(draw: np.random.Generator, family: str, signal: np.ndarray) -> np.ndarray:
    signal = (signal - signal.mean()) / signal.std()
    if family == "gaussian":
        return 1 + 2 * signal + draw.standard_normal(len(signal))
    if family == "binomial":
        return (draw.random(len(signal)) < expit(1.5 * signal - 0.5)).astype(float)
    mean = np.exp(0.5 + 0.5 * signal.clip(-6, 6))
    if family != "poisson":
        mean *= draw.gamma(3, 1 / 3, len(signal))
    return mean if family == "gamma" else draw.poisson(mean).astype(float)


def linear(
    draw: np.random.Generator, rows: int, width: int, family: str = "gaussian"
) -> tuple[np.ndarray, np.ndarray]:
    X = correlated(draw, rows, width)
    return X, outcomes(draw, family, X @ draw.normal(size=width))


def as_columns(X: np.ndarray, **others: np.ndarray) -> dict[str, np.ndarray]:
    return {f"x{place}": column for place, column in enumerate(X.T.copy())} | others


def generate(workload: Workload, seed: int) -> Case:
    draw, rows, width = np.random.default_rng(seed), workload.rows, workload.width
    if workload.columns == "categories":
        X = draw.integers(LEVELS, size=(rows, width), dtype=np.int16)
        signal = np.sum([draw.normal(size=max(LEVELS))[codes] for codes in X.T], axis=0)
    else:
        X = correlated(draw, rows, width)
        if workload.columns == "awkward":
            X[:, 0::3] = X[:, 0::3] > np.linspace(2, 3.3, X[:, 0::3].shape[1])  # 2% to 0.05%
            X[:, 1::3] = np.exp(X[:, 1::3])
        effects = draw.normal(size=width)
        real = {"ridge": width, "lasso": min(width // 5, 50), "subset": SUBSET_SIZE}
        effects[draw.permutation(width)[real[workload.penalty] :]] = 0
        signal = X @ effects
    y = outcomes(draw, workload.family, signal)
    unit = 2 * rows if workload.penalty == "lasso" else 1
    return Case(workload, X, y, unit * workload.strength)


def design(case: Case) -> Any:
    """The matrix that the coefficients multiply; sparse for categories."""
    if case.workload.columns != "categories":
        return case.X
    places = (case.X + np.cumsum([0, *LEVELS[:-1]])).ravel().astype(np.int32)
    starts = np.arange(0, len(places) + 1, len(LEVELS), dtype=np.int32)
    return sparse.csr_matrix((np.ones(len(places)), places, starts))


def deviance(family: str, y: np.ndarray, eta: np.ndarray) -> np.ndarray:
    """Summed over the last axis."""
    if family == "gaussian":
        return np.square(y - eta).sum(axis=-1)
    if family == "binomial":
        return 2 * (np.logaddexp(0, eta) - y * eta).sum(axis=-1)
    return 2 * (xlogy(y, y) - y * eta - y + np.exp(eta)).sum(axis=-1)


def objective(case: Case, answer: Answer) -> float:
    w = answer.coefficients
    penalties = {
        "ridge": answer.strength * w @ w,
        "lasso": answer.strength * np.abs(w).sum(),
        "subset": 0 if np.count_nonzero(w) <= SUBSET_SIZE else np.inf,
    }
    loss = deviance(case.workload.family, case.y, answer.intercept + design(case) @ w)
    return float(loss + penalties[case.workload.penalty])
