"""What a route on models finds in its request."""

from typing import NamedTuple

from fastapi import Request

from priorfit.server.pool import Pool
from priorfit.server.settings import Settings
from priorfit.store import Store
from priorfit.store.models import unknown_model


class State(NamedTuple):
    settings: Settings
    store: Store
    pool: Pool


def state_of(request: Request) -> State:
    state = request.app.state
    return State(state.settings, state.store, state.pool)


def model_id(request: Request) -> str:
    name: str = request.path_params["id"]
    # No ID holds such a character, and PostgreSQL takes a NUL for an error.
    if not name.isprintable():
        raise unknown_model()
    return name
