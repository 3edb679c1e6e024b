"""Minima at a kink or a cliff, which Newton's method cannot reach: one unknown at a time."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxdens.engine.arrays import Array
from jaxdens.engine.curvature import Objective, gradient
from jaxdens.engine.search import bracket_root


class Sweep(NamedTuple):
    x: Array
    value: Array
    kinked: Array  # The unknowns that rest on a kink or a cliff.
    cliffs: Array  # How many rest on a cliff.
    sound: Array  # No kink runs across the axes, and no cliff is a pole or an overflow.


def sweep(
    objective: Objective, x: Array, value: Array, chosen: Array, rough: Array, units: Array
) -> Sweep:
    """Move each ``chosen`` unknown to where its derivative changes sign.

    A point that is least along each axis is a minimum only if the kinks lie along the axes, so
    that is checked. ``rough`` unknowns stay put on a level stretch; others go to its end.
    """
    eps, order = float(np.finfo(x.dtype).eps), jnp.argsort(~chosen, stable=True)

    def move(rank: Array, state: Sweep) -> Sweep:
        x, k = state.x, order[rank]
        size, ceiling = abs(x[k]) + units[k], state.value + eps**0.5 * (1 + abs(state.value))

        def slope(t: Array) -> Array:
            value, slopes = gradient(objective, x.at[k].add(t))
            return jnp.where(value <= ceiling, slopes[k], np.nan)

        close = jnp.where(rough[k], 64 * eps / size, -1)
        ends = bracket_root(
            slope, eps * size, width=eps * units[k], limit=size / eps, close=close, growth=16
        )
        t = jnp.where(jnp.isfinite(ends.at_high), ends.high, ends.low)
        # A slope that has died away before an overflow is a runaway, which Newton's method names.
        gentler, steeper = jnp.sort(abs(jnp.stack([ends.at_low, ends.at_high])))
        fades = (steeper == np.inf) & (gentler * (size + abs(t)) < eps)
        x = x.at[k].add(jnp.where(jnp.isfinite(ends.high - ends.low) & ~fades, t, 0))

        # A smooth gradient changes a thousand times less over the near pair than over the wide.
        near = 16 * eps * (size + abs(x[k]))
        offsets = near * jnp.array([-1, 1, -1000, 1000, 0], x.dtype)
        values, slopes = lax.map(lambda t: gradient(objective, x.at[k].add(t)), offsets)
        jump, wide = abs(slopes[1] - slopes[0]), abs(slopes[3] - slopes[2])
        jumps = (jump > 0.1 * wide) & (jump * (abs(x) + units) > eps ** (2 / 3))
        wall = (values[:2] > values[4] + eps**0.25 * (1 + abs(values[4]))).any()
        cliff = wall | ~(jnp.isfinite(values[:2]).all() & jnp.isfinite(jump[k]))
        bounded = wall & (abs(slopes[4, k]) * near < eps**0.3)
        sound = jnp.where(cliff, bounded, jumps.sum() == jumps[k])
        kinked = state.kinked.at[k].set(cliff | jumps[k])
        return Sweep(x, values[4], kinked, state.cliffs + cliff, state.sound & sound)

    start = Sweep(x, value, jnp.zeros(len(x), bool), np.int32(0), np.True_)
    result = lax.fori_loop(0, chosen.sum(), move, start)
    # Two cliffs may be one that runs across the axes.
    return result._replace(sound=result.sound & (result.cliffs < 2))
