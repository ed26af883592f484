"""Fixed points of a map that is smooth but for a few jumps."""

from collections.abc import Callable

import numpy as np
from scipy.linalg import lapack

from priorfit.core.arrays import Floats
from priorfit.core.failures import NotConverged

ACCELERATED_ROUNDS, MEMORY = 30, 5
COLLINEAR, LARGEST_JUMP = 1e-8, 0.05  # of the last moves; and in the unknowns, which are logs
CLOSING_ROUNDS, ONWARD, BACK = 100, 1.2, 0.4  # factors on a stride, as it goes on or turns back
PAST_THE_JUMP = 1e-6
PAST_A_BRACKET = 2  # rounds without a turn, after which it is doubled in each

Improver = Callable[[Floats], Floats]


def fixed_point(improve: Improver, at: Floats, tolerance: float, rounds: int = 0) -> bool:
    """Call `improve` until it returns its argument, by Anderson's method (1965), or jumps there.

    Returns whether it did not stand still. With a number of `rounds`, it then goes no further.
    """
    results: list[Floats] = []
    moves: list[Floats] = []
    for _ in range(rounds or ACCELERATED_ROUNDS):
        result = improve(at)
        move = result - at
        if np.abs(move).max() < tolerance:
            return False
        first = max(len(moves) - min(int(np.count_nonzero(move)), MEMORY), 0)
        if moves and move @ move > moves[-1] @ moves[-1]:
            # The past misleads, but for a step that overshot: the point lies within that.
            first = len(moves) - int(move @ moves[-1] < 0)
        results, moves = [*results[first:], result], [*moves[first:], move]
        at = result
        if len(moves) > 1:
            turns, steps = np.diff([moves, results], axis=1)
            leap = -lapack.dgelss(turns.T, move, cond=COLLINEAR)[1][: len(turns)] @ steps
            if (move + leap) @ move > 0:
                at = result + leap / max(1.0, np.abs(leap).max())
    if not rounds:
        _close_in(improve, at, tolerance)
    return True


def one_by_one(improve: Improver, at: Floats, tolerance: float) -> bool:
    """The same for many unknowns that hardly interact, of which some overshoot or jump.

    One that turns back goes no further than the secant of its last two moves, nor half way.
    """
    brackets, (step, earlier, onward) = np.full(len(at), np.inf), np.zeros((3, len(at)))
    for _ in range(CLOSING_ROUNDS):
        move = improve(at) - at
        move[np.abs(move) < tolerance] = 0  # or one that overshoots would start to swing again
        turned = move * earlier < 0
        secants = np.maximum(np.abs(step) * np.minimum(move / (move - earlier), 0.5), tolerance / 2)
        onward = np.where(turned, 0, onward + 1)
        brackets = np.where(turned, secants, brackets * (1 + (onward > PAST_A_BRACKET)))
        if np.minimum(brackets, np.abs(move)).max() < tolerance:
            break
        step, earlier = np.clip(move, -brackets, brackets), move
        at = at + step
    return bool(move.any())


def _close_in(improve: Improver, at: Floats, tolerance: float) -> None:
    """There may be no fixed point, only a jump over it: close in on that."""
    move = improve(at) - at
    strides = np.maximum(np.abs(move), tolerance)
    for _ in range(CLOSING_ROUNDS):
        if (np.minimum(strides, np.abs(move)) < tolerance).all():
            break
        at = at + np.sign(move) * np.minimum(strides, 10 * np.abs(move))
        earlier, move = move, improve(at) - at
        strides = np.minimum(strides * np.where(move * earlier > 0, ONWARD, BACK), 1.0)
    if np.minimum(strides, np.abs(move)).max() > LARGEST_JUMP:
        raise NotConverged
    if move[0] > tolerance:
        # End on the side where the first coordinate is at least its image.
        at[0] += max(10 * strides[0], min(100 * tolerance, PAST_THE_JUMP))
        improve(at)
