"""scikit-learn estimators. Their parameters are the options of `priorfit.fit`."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from priorfit import library
from priorfit.design.formula import parse_formula
from priorfit.errors import InvalidInput
from priorfit.limits import DEFAULT_LIMITS, Limits
from priorfit.tables.table import check_size

try:
    from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
    from sklearn.model_selection import check_cv
    from sklearn.utils import multiclass, validation
except ImportError as error:
    raise ImportError("This needs scikit-learn: install priorfit's `sklearn` extra.") from error


@dataclass(kw_only=True, repr=False, eq=False)
class _Estimator(BaseEstimator):  # type: ignore[misc]
    formula: str | None = None
    prior: Any = "adaptive"
    priors: dict[str, Any] | None = None
    weights: str | None = None
    covariance: str | None = None
    cluster: str | None = None
    cv: Any = None
    candidates: list[dict[str, Any]] | None = None
    posterior: bool | None = None
    keep_rows: int | None = None
    level: float = 0.95
    missing: str = "error"
    missing_values: list[str | float] | None = None
    date_order: str | None = None
    limits: Limits | None = None

    @property
    def intercept_(self) -> float:
        return self.model_.estimates.get("intercept", 0.0)

    @property
    def coef_(self) -> NDArray[Any]:
        """One for each column of X, if the model has no others."""
        estimates = self.model_.estimates
        if estimates.keys() - {"intercept", *self._names()}:
            raise AttributeError("The coefficients are not X's columns: see `model_.estimates`.")
        return np.array([estimates.get(name, 0.0) for name in self._names()])

    def _fit(self, X: Any, y: NDArray[Any], sample_weight: Any, **fixed: Any) -> Self:
        columns, options = self._columns(X, reset=True), self.get_params() | fixed
        validation.check_consistent_length(X, y)

        def add(name: str, values: Any) -> str:
            while name in columns:
                name += "_"
            columns[name] = values
            return name

        if sample_weight is not None:
            amounts = validation._check_sample_weight(sample_weight, y)
            # No row occurs half a time, but scikit-learn's own weights are often fractions.
            role = "weights" if (amounts % 1).any() and not self.weights else "frequency"
            options[role] = add(role, amounts)
        if isinstance(self.cv, int | np.integer | str):
            options["cv"] = {"folds": self.cv}
        elif not isinstance(self.cv, dict | None):
            options["cv"] = {"folds": add("fold", _folds(self.cv, X, y))}
        formulas = [self.formula, *(other.get("formula") for other in self.candidates or ())]
        formula, limits = next(filter(None, formulas), None), self._limits()
        try:
            parsed = formula and parse_formula(formula, list(columns), limits)
            target = parsed.response.column if parsed else add("y", y)
            options |= {"target": None if self.formula else target, "limits": limits}
            self.model_ = library.fit(columns | {target: y}, **options)
        except InvalidInput as error:
            raise ValueError(error.detail) from error
        return self

    def _predict(self, X: Any) -> Any:
        validation.check_is_fitted(self)
        try:
            return self.model_.predict(self._columns(X, reset=False))["prediction"]
        except InvalidInput as error:
            raise ValueError(error.detail) from error

    def _columns(self, X: Any, reset: bool) -> dict[str, Any]:
        """A frame's columns stay as they are, so they may hold text and dates."""
        if hasattr(X, "columns"):
            validation.validate_data(self, X, reset=reset, skip_check_array=True)
            own = getattr(X, "column_names", X.columns)
            return dict(zip(self._names(), (X[name] for name in own), strict=True))
        finite = "allow-nan" if reset and self.missing == "drop" else True
        X = validation.validate_data(
            self, X, reset=reset, accept_sparse="csr", ensure_all_finite=finite
        )
        check_size(X.shape[0], X.shape[1], self._limits())
        dense = X.toarray() if hasattr(X, "toarray") else X
        return dict(zip(self._names(), dense.T, strict=True))

    def _names(self) -> list[str]:
        by_place = (f"x{place}" for place in range(self.n_features_in_))
        return list(getattr(self, "feature_names_in_", by_place))

    def _limits(self) -> Limits:
        return self.limits or DEFAULT_LIMITS

    def __getstate__(self) -> dict[str, Any]:
        """The model goes as its export, which later releases can read and which holds no rows."""
        exported = {"model_": self.model_.export()} if hasattr(self, "model_") else {}
        return {**super().__getstate__(), **exported}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "model_" in state:
            self.model_ = library.load(state["model_"], limits=self._limits())

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


@dataclass(kw_only=True, repr=False, eq=False)
class Regressor(RegressorMixin, _Estimator):  # type: ignore[misc]
    """MAP regression in any family. The fitted `model_` gives intervals, plots and the rest."""

    family: str = "gaussian"
    noise_sd: float | None = None
    power: float | None = None
    df: float | None = None
    trials: str | None = None

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """`y` is the formula's target, and `sample_weight` how often each row occurred."""
        return self._fit(X, validation.column_or_1d(y, dtype=float, warn=True), sample_weight)

    def predict(self, X: Any) -> Any:
        return self._predict(X)


class Classifier(ClassifierMixin, _Estimator):  # type: ignore[misc]
    """MAP logistic regression for two classes. The second of `classes_` is the success."""

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """`y` is the formula's target, and `sample_weight` how often each row occurred."""
        y = validation.column_or_1d(y, warn=True)
        multiclass.check_classification_targets(y)
        self.classes_, codes = np.unique(y, return_inverse=True)
        if len(self.classes_) != 2:
            raise ValueError(
                f"Only binary classification is supported, and y has {len(self.classes_)} "
                "class(es). For more than two, use OneVsRestClassifier."
            )
        return self._fit(X, codes, sample_weight, family="binomial")

    def predict_proba(self, X: Any) -> NDArray[Any]:
        success = self._predict(X)
        return np.column_stack([1 - success, success])

    def predict(self, X: Any) -> Any:
        likelier = self.predict_proba(X).argmax(axis=1)
        return self.classes_[likelier]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags


def _folds(cv: Any, X: Any, y: NDArray[Any]) -> NDArray[Any]:
    """Each row's fold, from a splitter or its splits."""
    tests = [test for _, test in check_cv(cv).split(X, y)]
    rows = np.concatenate(tests)
    if not np.array_equal(np.sort(rows), np.arange(len(y))):
        raise ValueError("The splits of `cv` must hold out each row exactly once.")
    return np.repeat(np.arange(len(tests)), list(map(len, tests)))[np.argsort(rows)]
