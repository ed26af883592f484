"""Each library's ways to solve a workload. This module runs in the library's own environment.

A `Way` takes a tolerance and returns an `Answer`. What a library would rather be given, such as
a column-major or one-hot matrix, is made before the clock starts.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.measure import CORES, Timing, timed
from benchmarks.workloads import FOLDS, LEVELS, SUBSET_SIZE, Answer, Case, design, deviance

Way = Callable[[float], Any]
MOST_STEPS = 100_000


class Setting(NamedTuple):
    way: str
    tolerance: float
    order: str = "F"
    threads: int = 1


def our_ways(case: Case, threads: int) -> dict[str, Way]:
    import priorfit
    from priorfit.limits import Limits

    workload = case.workload
    prior = {
        "ridge": {"type": "normal", "lambda": "cv" if workload.tuning else case.strength},
        "lasso": {"type": "laplace"} | ({} if workload.tuning else {"lambda": case.strength}),
        "subset": {"type": "l0", "max_nonzero": SUBSET_SIZE},
    }[workload.penalty]
    table: dict[str, Any] = {"X": case.X, "y": case.y}
    if workload.columns == "categories":
        table = {"data": _frame(case).assign(y=case.y)}
    options: dict[str, Any] = {
        "family": workload.family,
        "prior": "normal" if workload.tuning == "evidence" else prior,
        "cv": {"folds": "loo"} if workload.tuning == "loo" else None,
        "posterior": False,
        "limits": Limits(max_cells=10**9),  # ten times a tall table is past the default
    }
    return {"default": lambda _: priorfit.fit(**table, **options)}


def sklearn_ways(case: Case, threads: int) -> dict[str, Way]:
    from sklearn import linear_model as lm

    workload, strength, rows = case.workload, case.strength, len(case.y)
    gram, limit = rows > workload.width, {"max_iter": MOST_STEPS}
    lasso = partial(lm.Lasso, strength / (2 * rows), precompute=gram, copy_X=False, **limit)
    logistic = partial(lm.LogisticRegression, **limit)
    newtons = ["newton-cholesky", "lbfgs"]
    models: dict[str, Any]
    match workload.family, workload.penalty, workload.tuning:
        case "gaussian", "ridge", None:
            ridge = partial(lm.Ridge, strength, copy_X=False)
            models = {name: partial(ridge, solver=name) for name in ["cholesky", "lsqr"]}
        case "gaussian", "ridge", "loo":
            models = {"RidgeCV": lambda tol: lm.RidgeCV(case.grid)}
        case "gaussian", "ridge", "evidence":
            models = {"BayesianRidge": lambda tol: lm.BayesianRidge(copy_X=False)}
        case "gaussian", "lasso", None:
            models = {"Lasso": lasso}
        case "gaussian", "lasso", "folds":
            search = partial(lm.LassoCV, alphas=case.grid / (2 * rows), cv=_splits(case), **limit)
            models = {"LassoCV": search, "LassoCV in threads": partial(search, n_jobs=CORES)}
        case "binomial", "ridge", None:
            models = {name: partial(logistic, C=1 / strength, solver=name) for name in newtons}
        case "binomial", "lasso", None:
            # liblinear penalises the intercept, unless its column is huge.
            free = {"solver": "liblinear", "intercept_scaling": 1e3}
            models = {"liblinear": partial(logistic, C=2 / strength, l1_ratio=1, **free)}
        case "binomial", "lasso", "folds":
            grid = {"Cs": 2 / case.grid, "l1_ratios": [1], "cv": _splits(case)}
            scoring = {"scoring": "neg_log_loss", "use_legacy_attributes": False}
            models = {"saga": partial(lm.LogisticRegressionCV, solver="saga", **grid, **scoring)}
        case "poisson", "ridge", None:
            poisson = partial(lm.PoissonRegressor, alpha=strength / rows, **limit)
            models = {name: partial(poisson, solver=name) for name in newtons}
        case _:
            models = {}
    return _estimators(case, design(case), models)


def glum_ways(case: Case, threads: int) -> dict[str, Way]:
    import glum

    workload = case.workload
    models: dict[str, Any] = {}
    lasso = workload.penalty == "lasso"
    shared: dict[str, Any] = {
        "family": workload.family,
        "l1_ratio": int(lasso),
        "max_iter": MOST_STEPS,
    }
    if workload.tuning == "folds":
        shared |= {"alphas": case.grid / _divisor(case), "cv": _splits(case)}
        models["CV"] = lambda tol: glum.GeneralizedLinearRegressorCV(gradient_tol=tol, **shared)
    elif not workload.tuning and workload.penalty != "subset":
        single = partial(glum.GeneralizedLinearRegressor, alpha=_alpha(case), **shared)
        for name in ["irls-cd"] if lasso else ["irls-ls", "lbfgs"]:
            models[name] = lambda tol, name=name: single(solver=name, gradient_tol=tol)
    return _estimators(case, _frame(case) if workload.columns == "categories" else case.X, models)


def skglm_ways(case: Case, threads: int) -> dict[str, Way]:
    import skglm

    models = {}
    if case.workload.penalty == "lasso" and not case.workload.tuning:
        model = {"gaussian": skglm.Lasso, "binomial": skglm.SparseLogisticRegression}
        models["working sets"] = partial(model[case.workload.family], _alpha(case))
    return _estimators(case, case.X, models)


def abess_ways(case: Case, threads: int) -> dict[str, Way]:
    import abess

    def model(tol: float, screened: int) -> Any:
        return abess.LinearRegression(support_size=[SUBSET_SIZE], important_search=screened)

    models = {"splicing": partial(model, screened=0), "screened": partial(model, screened=128)}
    return _estimators(case, case.X, models if case.workload.penalty == "subset" else {})


def adelie_ways(case: Case, threads: int) -> dict[str, Way]:
    import adelie

    workload, y = case.workload, case.y
    if workload.penalty == "subset" or workload.tuning in ("loo", "evidence"):
        return {}
    X, blocks = case.X, {}
    if workload.columns == "categories":
        blocks = {"groups": np.cumsum([0, *LEVELS[:-1]]), "penalty": np.ones(len(LEVELS))}
        X = adelie.matrix.one_hot(X.astype(float, order="F"), np.array(LEVELS), n_threads=threads)

    def path(X: Any, y: np.ndarray, grid: np.ndarray, tol: float) -> Any:
        return adelie.grpnet(
            X,
            getattr(adelie.glm, workload.family)(y),
            alpha=float(workload.penalty == "lasso"),
            lmda_path=grid / _divisor(case),
            tol=tol**2,  # it bounds a squared step
            irls_tol=tol**2,
            n_threads=threads,
            early_exit=False,
            progress_bar=False,
            **blocks,
        )

    def down(grid: np.ndarray, tol: float) -> Answer:
        state = path(X, y, grid, tol)
        return Answer(state.intercepts[-1], state.betas[-1].toarray()[0], grid[-1])

    def search(tol: float) -> Answer:
        """Its own cv_grpnet takes neither folds nor a grid."""
        losses = np.zeros(len(case.grid))
        for kept, held in _splits(case):
            state = path(X.T.take(kept, axis=1).T, y[kept], case.grid, tol)
            eta = state.intercepts[:, None] + state.betas @ X[held].T
            losses += deviance(workload.family, y[held], eta)
        return down(case.grid[: losses.argmin() + 1], tol)

    if workload.tuning:
        return {"path": search}
    ways: dict[str, Way] = {"direct": partial(down, np.array([case.strength]))}
    if workload.penalty == "lasso":
        ways["path"] = partial(down, case.strength * np.geomspace(8, 1, 5))
    return ways


def syrk_ways(case: Case, threads: int) -> dict[str, Way]:
    """XᵀX alone: by BLAS's own threads, and by a thread for each share of the rows."""
    from priorfit.core.threads import in_parallel, numerics

    def shared(_: float) -> Any:
        with numerics():
            return sum(in_parallel(lambda part: part.T @ part, np.array_split(case.X, threads)))

    return {"whole": lambda _: case.X.T @ case.X, "shared": shared}


LIBRARIES = {
    "scikit-learn": sklearn_ways,
    "adelie": adelie_ways,
    "glum": glum_ways,
    "skglm": skglm_ways,
    "abess": abess_ways,
}
_cases: dict[str, Case] = {}


def load(case: Case, library: str) -> list[str]:
    """Keep the data for `attempt`, and name the library's ways to fit it."""
    _cases.update(case.by_order())
    return list(LIBRARIES[library](case, 1))


def attempt(library: str, setting: Setting, budget: float) -> Timing:
    way = LIBRARIES[library](_cases[setting.order], setting.threads)[setting.way]
    # A way that has threads of its own is fastest with one BLAS thread under each.
    own_threads = library == "adelie" or "threads" in setting.way
    with (
        threadpool_limits(1 if own_threads else setting.threads, "blas"),
        threadpool_limits(setting.threads, "openmp"),
    ):
        return timed(partial(way, setting.tolerance), budget)


def _estimators(case: Case, X: Any, models: dict[str, Any]) -> dict[str, Way]:
    def fit(model: Any, tolerance: float) -> Answer:
        fitted, strength = model(tol=tolerance).fit(X, case.y), case.strength
        if case.workload.tuning == "evidence":
            strength = fitted.lambda_ / fitted.alpha_
        elif hasattr(fitted, "C_"):
            strength = 2 / fitted.C_
        elif case.workload.tuning:
            strength = fitted.alpha_ * (_divisor(case) if case.workload.tuning == "folds" else 1)
        return Answer(np.ravel(fitted.intercept_)[0], np.ravel(fitted.coef_), float(strength))

    return {name: partial(fit, model) for name, model in models.items()}


def _divisor(case: Case) -> int:
    """From a λ on the summed deviance to one on half the mean deviance."""
    return len(case.y) * (2 if case.workload.penalty == "lasso" else 1)


def _alpha(case: Case) -> float:
    return case.strength / _divisor(case)


def _splits(case: Case) -> list[tuple[np.ndarray, np.ndarray]]:
    masks = [case.folds == fold for fold in range(FOLDS)]
    return [(np.flatnonzero(~held), np.flatnonzero(held)) for held in masks]


def _frame(case: Case) -> Any:
    import pandas as pd

    def labels(codes: np.ndarray) -> Any:
        return pd.Categorical.from_codes(codes, [f"level{n:03}" for n in range(codes.max() + 1)])

    return pd.DataFrame({f"c{place}": labels(codes) for place, codes in enumerate(case.X.T)})
