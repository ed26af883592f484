"""A whole model as versioned JSON, and the packed form that the store keeps."""

import hashlib
import json
import struct
from dataclasses import replace
from functools import reduce
from typing import Any, Literal
from zlib import crc32

import msgspec
import numpy as np
import pyarrow as pa
from msgspec import MsgspecError
from pydantic import BaseModel, Field, TypeAdapter
from scipy import sparse

from priorfit.core.priors.stated import AnyPrior, BasePrior
from priorfit.core.threads import in_parallel
from priorfit.errors import InvalidInput, TooLarge
from priorfit.limits import DEFAULT_LIMITS, Limits
from priorfit.model.export.migrations import MIGRATIONS
from priorfit.model.export.records import from_record, to_record
from priorfit.model.export.schema import (
    ModelRecord,
    decode_array,
    decode_sparse,
    encode_array,
    encode_sparse,
)
from priorfit.model.state import Model
from priorfit.schemas.base import Schema
from priorfit.schemas.model import ModelReply

FORMAT, FORMAT_VERSION = "priorfit-model", 2
_PACKED, _HEADER = b"priorfit %3d" % FORMAT_VERSION, struct.Struct("<12sIQ")
_FRAME_BYTES = 2**20  # Frames are made side by side, and read as one.
_QUICK = "zstd", -1  # Without entropy coding, which saves a twentieth in twice the time.
_MALFORMED = ValueError, TypeError, LookupError, ArithmeticError, RecursionError, MsgspecError
_PRIORS: TypeAdapter[BasePrior] = TypeAdapter(AnyPrior)


class ModelExport(Schema):
    format: Literal["priorfit-model"]
    format_version: int
    id: str | None
    version: int = Field(ge=1, le=2**53)
    rows_left_out: int = Field(0, ge=0, description="Held rows that `rows=true` would add.")
    checksum: str = Field(description="SHA-256 of `model`, whatever its spacing and key order.")
    model: dict[str, Any] = Field(description="Arrays are little-endian doubles, in base64.")


def dump_model(model: Model, rows: bool = True) -> bytes:
    """Without `rows`, any that the model holds are left out."""
    left_out = 0 if rows or not model.held else len(model.held.fades)
    model = replace(model, held=None) if left_out else model
    content = msgspec.to_builtins(to_record(model), enc_hook=_encode)
    identity = {"id": model.id, "version": model.version, "rows_left_out": left_out}
    header = {"format": FORMAT, "format_version": FORMAT_VERSION, **identity}
    return msgspec.json.encode({**header, "checksum": _checksum(content), "model": content})


def pack_model(model: Model) -> bytes:
    """The export's `model` as MessagePack in Zstandard, since a commit's time goes by its size."""
    plain = memoryview(msgspec.msgpack.encode(to_record(model), enc_hook=_encode))
    pieces = [plain[at : at + _FRAME_BYTES] for at in range(0, len(plain), _FRAME_BYTES)]
    frames = in_parallel(lambda piece: pa.Codec(*_QUICK).compress(piece, asbytes=True), pieces)
    checksum = reduce(lambda so_far, frame: crc32(frame, so_far), frames, 0)
    return b"".join([_HEADER.pack(_PACKED, checksum, len(plain)), *frames])


def unpack_model(body: bytes, limits: Limits) -> Model:
    """From `pack_model`, or from the export that earlier releases stored."""
    if not body.startswith(_PACKED) or len(body) < _HEADER.size:
        return load_model(body, limits)
    (_, checksum, size), packed = _HEADER.unpack_from(body), memoryview(body)[_HEADER.size :]
    if checksum != crc32(packed):
        raise _damaged("its content does not match its checksum")
    plain = pa.decompress(packed, size, "zstd")
    return from_record(msgspec.msgpack.decode(plain, type=ModelRecord, dec_hook=_decode))


def load_model(body: bytes | memoryview, limits: Limits = DEFAULT_LIMITS) -> Model:
    try:
        document = msgspec.json.decode(body, type=dict[str, Any])
        _check_version(document)
        export = ModelExport.model_validate(document)
        if export.checksum != _checksum(export.model):
            raise _damaged("its content does not match its checksum")
        content = export.model
        for version in range(export.format_version, FORMAT_VERSION):
            content = MIGRATIONS[version](content)
        model = from_record(msgspec.convert(content, ModelRecord, dec_hook=_decode))
        if model.design.layout.head - 1 > limits.max_coefficients:
            detail = "The model is over the limit. Raise max_coefficients."
            raise TooLarge("too_many_coefficients", detail)
        ModelReply.model_validate(model.to_dict())
    except _MALFORMED:
        raise _damaged("a part is missing or has the wrong form") from None
    return model.named(export.id, export.version)


def _check_version(document: dict[str, Any]) -> None:
    if document.get("format") != FORMAT:
        raise _damaged(f'it has no "format": "{FORMAT}"')
    if document.get("format_version") not in (*MIGRATIONS, FORMAT_VERSION):
        detail = (
            f"This release reads exports up to format version {FORMAT_VERSION}, and this one has "
            "another. Load it with the release that wrote it, or a later one."
        )
        raise InvalidInput("unsupported_version", detail)


def _damaged(cause: str) -> InvalidInput:
    mend = "Send the file as GET /models/{id}/export gave it."
    return InvalidInput("bad_export", f"This is not a whole export: {cause}. {mend}")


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
    if isinstance(value, sparse.csr_array):
        return encode_sparse(value)
    return encode_array(value) if isinstance(value, np.ndarray) else value.item()


def _decode(kind: Any, value: Any) -> Any:
    if kind is sparse.csr_array:
        return decode_sparse(value)
    return _PRIORS.validate_python(value) if kind is BasePrior else decode_array(value)
