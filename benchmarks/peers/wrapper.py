"""scikit-learn behind FastAPI, as tutorials write it."""

from pathlib import Path

import joblib
import numpy as np
from fastapi import FastAPI
from pydantic import BaseModel
from sklearn.linear_model import Ridge

app = FastAPI()
models: dict[str, Ridge] = {}


class Rows(BaseModel):
    X: list[list[float]]


class Training(Rows):
    y: list[float]


@app.post("/fit")
def fit(rows: Training) -> dict[str, list[float]]:
    models["served"] = Ridge().fit(np.array(rows.X), np.array(rows.y))
    return {"coefficients": models["served"].coef_.tolist()}


@app.post("/predict")
def predict(rows: Rows) -> dict[str, list[float]]:
    return {"prediction": models["served"].predict(np.array(rows.X)).tolist()}


@app.get("/health")
async def health() -> None:
    return None


def save_model(X: np.ndarray, y: np.ndarray, path: Path) -> None:
    """The same model, as the file that MLServer loads."""
    joblib.dump(Ridge().fit(X, y), path)
