"""Replies as JSON, NumPy values included. Workers use this, so it loads no web framework."""

from typing import Any

import msgspec
import numpy as np

JSON = "application/json"


def _from_numpy(value: np.ndarray[Any, Any] | np.generic) -> Any:
    return value.tolist()


encode_json = msgspec.json.Encoder(enc_hook=_from_numpy).encode
