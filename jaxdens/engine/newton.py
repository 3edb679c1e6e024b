"""Newton's method within a trust radius, and its verdict on where it stopped."""

from enum import IntEnum
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxdens.engine.arrays import Array
from jaxdens.engine.curvature import Local, Objective, examine, flatness


class Status(IntEnum):
    """Why a search ended."""

    CONVERGED = 0
    RUNAWAY = 1  # The objective levels off towards infinity.
    FLAT = 2  # It does not change along some direction.
    STALLED = 3  # Steps fail although there is a slope: a cliff, a kink, or no lower bound.
    EXHAUSTED = 4  # The steps ran out.
    BAD_START = 5  # The objective or a derivative is not finite at the start.


class Descent(NamedTuple):
    at: Local
    status: Array  # EXHAUSTED until something else ends the search.
    steps: Array
    radius: Array
    failures: Array
    small_steps: Array


def descend(
    objective: Objective, x: Array, free: Array, steps: Array, max_steps: int, patience: int
) -> Descent:
    """Descend until the count of ``steps`` reaches its limit or ``patience`` recent steps fail.

    A small gradient is not enough to stop, since a slope that levels off has one too. At a true
    minimum the curvature also stays the same from one step to the next.
    """
    eps, floor = float(np.finfo(x.dtype).eps), flatness(x.dtype)
    units = jnp.maximum(abs(x), 1)

    def advance(state: Descent) -> Descent:
        old = state.at
        length = (abs(old.step) / units).max()
        share = jnp.minimum(1, state.radius / length)
        new = examine(objective, old.x + share * old.step, free)
        # So near a minimum, rounding may hide the gain in value. The gradient still leads.
        convex = old.least > -floor
        slack = jnp.where(convex & (old.decrease < eps**0.5), eps**0.5 * (1 + abs(old.value)), 0)
        finite = jnp.isfinite(new.value) & jnp.isfinite(new.step + new.scale).all()
        accepted = finite & (new.value < old.value + slack)
        good = accepted & (old.value - new.value + slack > 0.1 * share * old.decrease)
        radius = jnp.where(good, jnp.maximum(state.radius, 3 * share * length), share * length / 4)

        small = accepted & convex & (share == 1) & (old.decrease < eps**0.7)
        small_steps = jnp.where(small, state.small_steps + 1, 0)
        change, last = abs(new.scale / old.scale - 1).max(), small_steps >= 4
        steady = (abs(new.least / old.least - 1) < 0.1) & (new.least > floor)
        steady &= change < jnp.where(last, 0.05, eps ** (1 / 3))
        # A well no wider than the spacing of floats is made by rounding.
        coarse = (eps * new.x * new.scale * free).max() > 3e-3
        failures = 0.97 * state.failures + ~good  # Old ones fade.
        status = jnp.select(
            [
                ~finite & (old.value == np.inf),
                (small & coarse) | (failures > patience),
                small & (old.least < floor) & (new.least < floor),
                small & steady,
                last,
            ],
            [Status.BAD_START, Status.STALLED, Status.FLAT, Status.CONVERGED, Status.RUNAWAY],
            Status.EXHAUSTED,
        ).astype(np.int32)
        at = jax.tree.map(partial(jnp.where, accepted), new, old)
        radius = jnp.where(old.value == np.inf, state.radius, radius)
        return Descent(at, status, state.steps + 1, radius, failures, small_steps)

    def goes_on(state: Descent) -> Array:
        return (state.status == Status.EXHAUSTED) & (state.steps < max_steps)

    zeros, one = jnp.zeros_like(x), jnp.ones((), x.dtype)
    unseen = Local(x, one * np.inf, zeros, one, zeros + 1, one, zeros)
    start = Descent(unseen, np.int32(Status.EXHAUSTED), steps, 2 * one, -one, np.int32(0))
    return lax.while_loop(goes_on, advance, start)
