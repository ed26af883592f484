"""Compile or load every kernel, so that no request pays for it."""

import numpy as np

from priorfit.core.kernels.compiled import load_kernels
from priorfit.core.likelihood.families import FAMILIES
from priorfit.core.linalg.passes import on_blocks
from priorfit.model.export import dump_model
from priorfit.model.fitting import fit_model
from priorfit.schemas.fit import FitOptions
from priorfit.tables.read import from_python


def warm_up() -> None:
    rows = np.arange(12.0)
    table = {"a": rows % 3, "b": rows % 2, "u": rows, "v": rows % 5, "y": rows**2 % 11}
    options = {
        "formula": "y ~ u + v + C(a) + C(b)",
        "family": "negative_binomial",
        "prior": {"type": "laplace", "lambda": 0.01},
    }
    dump_model(fit_model(from_python(table), FitOptions.model_validate(options)))
    load_kernels()
    for family in FAMILIES.values():
        on_blocks(family.derivatives)
