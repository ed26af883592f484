"""Format 2 of the export, as docs/export.md describes it. These fields are the stored format.

Each kind of term adds its own record. Nothing here depends on how a model is held in memory.
"""

from typing import Any, Literal

import msgspec
import numpy as np
from msgspec import Struct
from numpy.typing import ArrayLike
from scipy import sparse

from priorfit.core.arrays import Floats
from priorfit.core.priors.stated import BasePrior

Array = np.ndarray[Any, Any]  # {"shape": [..], "base64": ..}, of little-endian doubles


class TargetRecord(Struct):
    response: str
    weights: str | None
    trials: str | None
    classes: tuple[str, str] | None
    shares: bool = False
    frequency: str | None = None
    cluster: str | None = None


class ConventionsRecord(Struct):
    legacy: bool
    date_order: Literal["dmy", "mdy"] | None = None
    missing_values: tuple[str, ...] = ()
    times: dict[str, Literal["dmy", "mdy"] | None] = {}
    zones: dict[str, str] = {}
    marks: dict[str, Literal[".", ","]] = {}
    labels: dict[str, Literal["words", "numbers"]] = {}
    versions: tuple[str, ...] = ()
    width: int | None = None


class SpecRecord(Struct):
    formula: str
    family: str
    target: TargetRecord
    prior: BasePrior
    priors: dict[str, BasePrior]
    noise_sd: float | None
    level: float
    searched: float
    conventions: ConventionsRecord
    keep_rows: int = 0
    df: float = 0.0
    covariance: Literal["auto", "model", "scaled", "robust"] = "model"
    deferred: dict[str, Any] | None = None


class TermRecord(Struct):
    kind: str
    place: int
    spellings: tuple[str, ...]
    cells: str  # a line of JSON for each
    learnt: dict[str, Any]


class TypicalRecord(Struct):
    weight: float
    features: Array
    extras: dict[str, float]
    shares: dict[str, dict[str, float]]


class DesignRecord(Struct):
    intercept: bool
    plain: tuple[str, ...]
    plain_places: tuple[int, ...]
    terms: list[TermRecord]
    offsets: list[str]
    nodes: Array
    center: Array
    lowest: Array
    highest: Array
    typical: TypicalRecord


class ReportRecord(Struct):
    rows: float
    coefficients: Array
    applied: Array
    noise: float | None
    metrics: dict[str, float | None]
    posterior: str | None
    warnings: list[dict[str, str]]
    extras: dict[str, Any]


class NewLevelRecord(Struct):
    peak: float
    middle: float
    root: Array


class PosteriorRecord(Struct):
    mean: Array
    shared: Array
    own: Array
    level: Array
    sample: Array | None = None
    links: sparse.csr_array | None = None


class SharedNoiseRecord(Struct):
    correlation: float
    column: str
    reach: float
    others: float


class SmearingRecord(Struct, frozen=True):
    shift: float = 0.0
    doubt: float = 0.0
    spread: float = 0.0


class PredictorRecord(Struct):
    theta: Array
    posterior: PosteriorRecord | None
    new_levels: list[NewLevelRecord | None]
    noise: float | None
    df: float | None
    shape: float
    noise_df: float | None = None
    shared_noise: SharedNoiseRecord | None = None
    noise_slopes: Array | None = None
    smearing: SmearingRecord = SmearingRecord()


class GramRecord(Struct):
    panel: Array
    tail: Array
    links: sparse.csr_array | None = None
    middle: tuple[tuple[int, int], ...] = ()


class QuadraticRecord(Struct):
    point: Array
    value: float
    slope: Array
    gram: GramRecord
    pearson: float


class SummaryRecord(Struct):
    deviance: QuadraticRecord
    null: QuadraticRecord
    plain: GramRecord | None
    shape_scores: Array


class HeldRecord(Struct):
    dense: Array
    codes: Array
    values: Array | None
    lines: dict[str, Array]  # the target, the weights and whatever else has a number for each row
    fades: Array
    priorities: Array
    seen: int


class RowScoresRecord(Struct, tag="rows"):
    products: GramRecord


class ClustersRecord(Struct, tag="clusters"):
    sums: sparse.csr_array
    tallies: Array
    labels: tuple[str, ...]


class PeriodsRecord(ClustersRecord, tag="periods"):
    pass


class StandInRecord(Struct):
    quadratic: QuadraticRecord
    drift: Array
    rows: float
    noise: float
    pool: int
    efficiency: float


class TracesRecord(Struct, frozen=True):
    scores: RowScoresRecord | ClustersRecord | None = None
    periods: PeriodsRecord | None = None
    moments: Array | None = None
    df: float | None = None
    stand_in: StandInRecord | None = None
    weighings: Array | None = None


class ModelRecord(Struct):
    spec: SpecRecord
    design: DesignRecord
    report: ReportRecord
    predictor: PredictorRecord
    summary: SummaryRecord | None = None
    held: HeldRecord | None = None
    traces: TracesRecord = TracesRecord()


def encode_array(values: ArrayLike) -> dict[str, Any]:
    """JSON writes its bytes in base64, and MessagePack as they are."""
    doubles = np.ascontiguousarray(values, dtype="<f8")
    return {"shape": doubles.shape, "base64": doubles.ravel().view(np.uint8).data}


def decode_array(encoded: dict[str, Any]) -> Floats:
    return np.frombuffer(msgspec.convert(encoded["base64"], bytes), "<f8").reshape(encoded["shape"])


def encode_sparse(matrix: sparse.csr_array) -> dict[str, Any]:
    """Compressed rows: where each starts, and then each value's column, as 32-bit integers."""
    places = np.concatenate([matrix.indptr, matrix.indices], dtype="<i4").tobytes()
    return {"shape": matrix.shape, "values": encode_array(matrix.data), "places": places}


def decode_sparse(encoded: dict[str, Any]) -> sparse.csr_array:
    values = decode_array(encoded["values"])
    places = np.frombuffer(msgspec.convert(encoded["places"], bytes), "<i4").copy()
    starts, columns = np.split(places, [len(places) - len(values)])
    matrix = sparse.csr_array((values.copy(), columns, starts), tuple(encoded["shape"]))
    matrix.check_format()
    return matrix
