"""The table of questions, from which the routes, the workers and the library take theirs."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from priorfit.limits import Limits
from priorfit.model.ask.contrasts import contrast
from priorfit.model.ask.effects import effect
from priorfit.model.ask.predictions import predict
from priorfit.model.ask.sampling import coefficient_draws
from priorfit.model.ask.scores import score
from priorfit.model.report import SUMMARIES
from priorfit.model.state import Model
from priorfit.schemas import ask
from priorfit.schemas.base import Schema
from priorfit.schemas.fit import PredictOptions


class Question(NamedTuple):
    answer: Callable[..., dict[str, Any]]  # of the model, any table, the options and the limits
    options: type[Schema]
    takes_table: bool = False
    gives_table: bool = False


def coefficient_table(model: Model, options: Schema, limits: Limits) -> dict[str, Any]:
    layout = model.design.layout
    columns = dict(zip(SUMMARIES, model.summaries[:, layout.order], strict=True))
    names = np.array(layout.names_of(layout.order), object)
    about = {"id": model.id, "version": model.version, "level": model.spec.level}
    return {**about, "name": names, **columns, "warnings": []}


QUESTIONS = {
    "predict": Question(predict, PredictOptions, takes_table=True, gives_table=True),
    "score": Question(score, ask.ScoreOptions, takes_table=True),
    "contrast": Question(contrast, ask.ContrastOptions),
    "effect": Question(effect, ask.EffectOptions, gives_table=True),
    "draws": Question(coefficient_draws, ask.DrawOptions),
    "coefficients": Question(coefficient_table, Schema, gives_table=True),
}
