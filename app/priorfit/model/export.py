"""A whole model as versioned JSON, which is also what the store keeps.

The names of the fields under `Model` are the format: changing one needs a new version.
"""

import base64
import hashlib
import json
from typing import Any, Literal

import msgspec
import numpy as np
from pydantic import BaseModel, Field, TypeAdapter

from priorfit.core.dispersion import LOG_SHAPES
from priorfit.core.priors import AnyPrior, BasePrior
from priorfit.errors import InvalidInput, TooLarge
from priorfit.limits import DEFAULT_LIMITS, Limits
from priorfit.model.state import Model
from priorfit.schemas.base import Schema
from priorfit.schemas.model import ModelReply

FORMAT, FORMAT_VERSION = "priorfit-model", 1
_PRIORS: TypeAdapter[BasePrior] = TypeAdapter(AnyPrior)


class ModelExport(Schema):
    format: Literal["priorfit-model"]
    format_version: int
    id: str | None
    version: int = Field(ge=1, le=2**53)
    checksum: str = Field(description="SHA-256 of `model`, whatever its spacing and key order.")
    model: dict[str, Any] = Field(description="Arrays are little-endian doubles, in base64.")


def dump_model(model: Model) -> bytes:
    content = msgspec.to_builtins(model, enc_hook=_encode)
    identity = {"id": content.pop("id"), "version": content.pop("version")}
    header = {"format": FORMAT, "format_version": FORMAT_VERSION, **identity}
    return msgspec.json.encode({**header, "checksum": _checksum(content), "model": content})


def load_model(body: bytes | memoryview, limits: Limits = DEFAULT_LIMITS) -> Model:
    try:
        document = msgspec.json.decode(body, type=dict[str, Any])
        _check_version(document)
        export = ModelExport.model_validate(document)
        if export.checksum != _checksum(export.model):
            raise _damaged("its content does not match its checksum")
        model = msgspec.convert(export.model, Model, dec_hook=_decode)
        _check_shapes(model, limits)
    except (
        ValueError,
        TypeError,
        LookupError,
        ArithmeticError,
        RecursionError,
        msgspec.MsgspecError,
    ):
        raise _damaged("a part is missing or has the wrong form") from None
    return model.named(export.id, export.version)


def _check_version(document: dict[str, Any]) -> None:
    if document.get("format") != FORMAT:
        raise _damaged(f'it has no "format": "{FORMAT}"')
    if document.get("format_version") != FORMAT_VERSION:
        detail = (
            f"This release reads exports of format version {FORMAT_VERSION}, and this one has "
            "another. Load it with the release that wrote it, or a later one."
        )
        raise InvalidInput("unsupported_version", detail)


def _damaged(cause: str) -> InvalidInput:
    detail = (
        f"This is not a whole export: {cause}. Send the file as GET /models/{{id}}/export gave it."
    )
    return InvalidInput("bad_export", detail)


def _checksum(content: Any) -> str:
    """The same after a trip through any JSON library, which may reorder keys or write 1.0 as 1."""
    digest = hashlib.sha256()

    def add(value: Any) -> None:
        if isinstance(value, dict):
            value = [item for key in sorted(value) for item in (key, value[key])]
        if isinstance(value, list | tuple):
            digest.update(b"[%d" % len(value))
            for item in value:
                add(item)
        elif isinstance(value, str):
            digest.update(b'"%d:' % len(value))
            digest.update(value.encode())
        else:
            digest.update(json.dumps(value if value is None else value + 0.0).encode() + b",")

    add(content)
    return digest.hexdigest()


def _encode(value: Any) -> Any:
    if isinstance(value, BaseModel):
        return value.model_dump(exclude_none=True)
    if isinstance(value, np.ndarray):
        doubles = np.ascontiguousarray(value, dtype="<f8")
        return {"shape": value.shape, "base64": base64.b64encode(doubles.tobytes()).decode()}
    return value.item()


def _decode(kind: Any, value: Any) -> Any:
    if kind is BasePrior:
        return _PRIORS.validate_python(value)
    doubles = np.frombuffer(base64.b64decode(value["base64"], validate=True), "<f8")
    return doubles.reshape(value["shape"])


def _check_shapes(model: Model, limits: Limits) -> None:
    """A checksum finds damage. This finds a document that was made to match its checksum."""
    design, layout, predictor, memory = (
        model.design,
        model.design.layout,
        model.predictor,
        model.memory,
    )
    size, features = layout.size, (len(layout.features),)
    if size - 1 > limits.max_coefficients or sum(part.degree for part in layout.parts) > 1e6:
        raise TooLarge(
            "too_many_coefficients", "The model is over the limit. Raise max_coefficients."
        )
    columns = max(predictor.weights.shape[-1], 2) if model.report.posterior else 1
    numbers = [
        (design.nodes, (len(layout.shifted), layout.degree)),
        (design.center, (layout.dense,)),
        (design.lowest, features),
        (design.highest, features),
        (predictor.weights, (size + 1, columns)),
        (model.report.coefficients[0], (size,)),
    ]
    if memory:
        numbers += [(memory.deviance.point, (size,)), (memory.deviance.slope, (size,))]
        scores = len(LOG_SHAPES) * model.family.has_shape
        numbers += [(np.array(memory.shape_scores), (scores,))]
        numbers += [(array, (1,)) for array in (memory.null.point, memory.null.slope)]
        numbers += [(memory.null.gram.panel, (1, 1)), (memory.null.gram.tail, (0,))]
        for gram in (memory.deviance.gram, memory.plain or memory.deviance.gram):
            numbers += [(gram.panel, (size, size - layout.tail)), (gram.tail, (layout.tail,))]
    sound = all(array.shape == shape and np.isfinite(array).all() for array, shape in numbers)
    if not sound or predictor.unseen.shape != (len(layout.parts), 3):
        raise _damaged("its arrays do not fit its formula")
    ModelReply.model_validate(model.to_dict())
