"""What a fitted model offers, whether it lives in this process or in a service."""

import os
from abc import ABC, abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from priorfit import display
from priorfit.errors import bad_option

Export = bytes | str | os.PathLike[str]
SIDES = "a", "b"  # the options of a contrast that are tables


class FittedModel(ABC):
    """A fitted model. It prints as a table of its coefficients."""

    @abstractmethod
    def _ask(self, question: str, options: dict[str, Any], *table: Any) -> dict[str, Any]:
        """The reply to a question, with arrays for columns. A table is `data`, `X` and `y`."""

    def predict(self, data: Any = None, *, X: Any = None, **options: Any) -> dict[str, Any]:
        """Arrays of `prediction`, `lower`, `upper`, `mean_lower` and `mean_upper`, and `warnings`.

        `lower` and `upper` bound a new observation, and the other two the fitted curve.
        The options are `level`, `keep`, `missing`, `total`, `draws`, `draws_of`, `seed` and
        `weights`, and those for reading a table, such as `sheet`.
        """
        return self._ask("predict", options, data, X, None)

    def contrast(self, a: Any = None, b: Any = None, **options: Any) -> dict[str, Any]:
        """The `difference`, `ratio` and `probability` of the mean prediction over `a` against `b`.

        A column left out takes a typical value. Or give `coefficients`: the weights of a sum.
        """
        a, b = (Path(side) if isinstance(side, str) else side for side in (a, b))
        return self._ask("contrast", {"a": a, "b": b, **options})

    def effect(self, column: str, **options: Any) -> dict[str, Any]:
        """The curve along one column and its band, with the others at typical values."""
        return self._ask("effect", {"column": column, **options})

    def draws(self, n: int = 1000, seed: int = 0, **options: Any) -> dict[str, Any]:
        """An array for each coefficient, from their joint posterior."""
        return dict(self._ask("draws", {"n": n, "seed": seed, **options})["draws"])

    def score(
        self, data: Any = None, y: Any = None, *, X: Any = None, **options: Any
    ) -> dict[str, Any]:
        """The `loss`, `rmse`, `mae` and `coverage` on rows that hold their target."""
        return self._ask("score", options, data, X, y)

    def coefficients(self, **options: Any) -> dict[str, Any]:
        """All of them, as arrays of `name`, `estimate`, `mean`, `sd`, `lower` and `upper`."""
        return self._ask("coefficients", options)

    def plot(self, column: str | None = None) -> Any:
        """A Plotly figure of the coefficients, or of the `effect` of one column."""
        from priorfit.plotting import coefficient_figure, effect_figure

        model = self.to_dict()
        return effect_figure(model, self.effect(column)) if column else coefficient_figure(model)

    def update(self, data: Any = None, *, X: Any = None, y: Any = None, **options: Any) -> Self:
        """Add rows, with the options of the route `update`. Changes this model and returns it.

        With `dry_run`, this model stays as it is, and the one returned describes the result.
        """
        if (is_dry := options.get("dry_run")) not in (None, False, True):
            raise bad_option("invalid_option", "/dry_run", "`dry_run` is True or False.")
        updated = self._updated(options, data, X, y)
        return updated if is_dry else self._become(updated)

    @abstractmethod
    def _updated(self, options: dict[str, Any], data: Any, X: Any, y: Any) -> Self: ...

    def _become(self, written: Self) -> Self:
        vars(self).update(vars(written))
        return self

    @abstractmethod
    def to_dict(self) -> dict[str, Any]:
        """The model as the service describes it in JSON."""

    @abstractmethod
    def export(self, *, rows: bool = False) -> bytes:
        """The model as JSON for `priorfit.load` or `Client.load`; with `rows`, those it holds."""

    @property
    def id(self) -> str | None:
        return self.to_dict()["id"]  # type: ignore[no-any-return]

    @property
    def estimates(self) -> dict[str, float]:
        """The MAP value of each coefficient."""
        reply = self.to_dict()
        if any(warning["code"] == "coefficients_left_out" for warning in reply["warnings"]):
            table = self.coefficients()
            return dict(zip(table["name"], table["estimate"].tolist(), strict=True))
        return {name: row["estimate"] for name, row in reply["coefficients"].items()}

    def __repr__(self) -> str:
        return display.as_text(self.to_dict())

    def _repr_html_(self) -> str:
        return display.as_html(self.to_dict())


def plain_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """Options as JSON would carry them. One that is None is left out."""
    given = {name: value for name, value in options.items() if value is not None}
    return {name: value if name in SIDES else _plain(value) for name, value in given.items()}


def export_bytes(export: Export) -> bytes:
    """An export that is given as itself, or as the path of its file."""
    return export if isinstance(export, bytes) else Path(export).read_bytes()


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return value.tolist() if hasattr(value, "tolist") else value
