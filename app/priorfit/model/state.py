"""A fitted model. It never changes: an update makes another."""

from dataclasses import dataclass, fields, is_dataclass, replace
from typing import Any

import numpy as np

from priorfit.core.arrays import Floats
from priorfit.core.families import FAMILIES, Family
from priorfit.core.gram import StoredGram
from priorfit.core.lazy import cached_property
from priorfit.model.report import Report, describe
from priorfit.model.spec import Spec
from priorfit.tables.design.centring import Design

BYTES_A_NAME = 400


@dataclass(frozen=True)
class Predictor:
    """`weights` has a row for each column of the design and a last one of zeros.

    Its columns are the MAP θ and, with a posterior, its mean and a root of its covariance.
    """

    weights: Floats
    unseen: Floats  # by part: a new level's prior peak, middle and sd; NaN if its prior is flat
    noise: float | None
    df: float | None  # None where the noise is known
    shape: float


@dataclass(frozen=True)
class Deviance:
    """A `Quadratic`, as it is stored."""

    point: Floats
    value: float
    slope: Floats
    gram: StoredGram
    pearson: float


@dataclass(frozen=True)
class Memory:
    """What an update needs of the earlier rows."""

    deviance: Deviance
    null: Deviance
    plain: StoredGram | None
    shape_scores: tuple[float, ...]


@dataclass(frozen=True, repr=False, eq=False)
class Model:
    spec: Spec
    design: Design
    report: Report
    predictor: Predictor
    memory: Memory | None
    id: str | None = None
    version: int = 1

    def named(self, id: str | None, version: int) -> "Model":  # noqa: A002
        return replace(self, id=id, version=version)

    @cached_property
    def family(self) -> Family:
        return FAMILIES[self.spec.family](self.predictor.shape)

    @cached_property
    def columns(self) -> tuple[str, ...]:
        """What a prediction needs."""
        layout = self.design.layout
        offsets = [variable.column for variable in layout.offsets]
        return tuple(dict.fromkeys([*layout.features, *layout.categories, *offsets]))

    @cached_property
    def nbytes(self) -> int:
        arrays = sum(map(_array_bytes, (self.predictor, self.memory)))
        return arrays + BYTES_A_NAME * (self.design.layout.size + 20)

    def to_dict(self) -> dict[str, Any]:
        described = describe(self.spec, self.design.layout, self.report, self.family)
        return {"id": self.id, "version": self.version, **described}


def _array_bytes(value: Any) -> int:
    if is_dataclass(value):
        return sum(_array_bytes(getattr(value, field.name)) for field in fields(value))
    return value.nbytes if isinstance(value, np.ndarray) else 0
