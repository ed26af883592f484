"""From each released format of an export's `model` to the next."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from priorfit.design.syntax import quote
from priorfit.design.terms.cells import Cells
from priorfit.model.export.schema import decode_array, encode_array

Content = dict[str, Any]


def _from_format_1(model: Content) -> Content:
    spec, design, old, memory = (model[key] for key in ("spec", "design", "predictor", "memory"))
    layout, weights = design["layout"], decode_array(old["weights"])[:-1]
    target = spec["target"] | {"response": _variable(*spec["target"]["response"])}
    spec = spec | spec["beliefs"] | {"target": target, "conventions": {"legacy": True}}
    offsets = [_variable(*offset) for offset in layout["offsets"]]
    design = design | layout | {"terms": list(map(_monomial, layout["parts"])), "offsets": offsets}
    # It kept no typical values, but it centred its plain columns, unless they were so already.
    means = (decode_array(design["lowest"]) + decode_array(design["highest"])) / 2
    means[: len(layout["plain"])] = decode_array(design["center"])[: len(layout["plain"])]
    typical = {"features": encode_array(means), "extras": {}, "shares": {}}
    design["typical"] = typical | {"weight": model["report"]["rows"]}
    posterior = None
    if model["report"]["posterior"]:
        parts = weights[:, 1], weights[:, 2:], weights[:, :0], np.zeros(len(weights))
        names = "mean", "shared", "own", "level"
        posterior = dict(zip(names, map(encode_array, parts), strict=True))
    new_levels = [
        None if math.isnan(peak) else {"peak": peak, "middle": middle, "root": encode_array([[sd]])}
        for peak, middle, sd in decode_array(old["unseen"]).tolist()
    ]
    theta = encode_array(weights[:, 0])
    predictor = old | {"theta": theta, "posterior": posterior, "new_levels": new_levels}
    if memory:
        memory["shape_scores"] = encode_array(memory["shape_scores"])
        grams = memory["deviance"]["gram"], memory["null"]["gram"], memory["plain"]
        for gram in filter(None, grams):
            gram["tail"]["shape"] += [1, 1]
    applied = np.pad(decode_array(model["report"]["applied"]), ((0, 1), (0, 0)))
    model["report"]["applied"] = encode_array(applied)
    return model | {"spec": spec, "design": design, "predictor": predictor, "summary": memory}


def _variable(column: str, log: bool) -> str:
    return f"log({quote(column)})" if log else quote(column)


def _monomial(part: Content) -> Content:
    variables = [_variable(*name) for name, power in part["pieces"] if power]
    categories = [_variable(*name) for name, power in part["pieces"] if not power]
    factors = [power for _, power in part["pieces"]]
    learnt = part | {"reads": [variables, categories], "factors": factors, "raw": False}
    named = {"kind": "monomial", "place": part["place"], "spellings": part["term"]}
    return named | {"cells": Cells.of(part["cells"]).text.decode(), "learnt": learnt}


# By the version that each starts from.
MIGRATIONS: dict[int, Callable[[Content], Content]] = {1: _from_format_1}
