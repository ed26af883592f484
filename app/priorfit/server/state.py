"""The parts of the running application, with their types."""

from typing import NamedTuple

from fastapi import Request

from priorfit.server.pool import Pool
from priorfit.server.settings import Settings
from priorfit.store import Store


class State(NamedTuple):
    settings: Settings
    store: Store
    pool: Pool


def state_of(request: Request) -> State:
    state = request.app.state
    return State(state.settings, state.store, state.pool)
