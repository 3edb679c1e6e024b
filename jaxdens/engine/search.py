"""Where an increasing function crosses zero, for each element of an array."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jax import lax

from jaxdens.engine.arrays import Array, constant, namespace

_MOST_STEPS = 200


class Bracket(NamedTuple):
    """The function is negative at ``low`` and not at ``high``. An end not found is infinite."""

    low: Array
    high: Array
    at_low: Array
    at_high: Array


def bracket_root(
    function: Callable[[Array], Array],
    first: Array,
    *,
    width: Array,
    limit: Array,
    close: Array = -1,
    growth: float = 4,
) -> Bracket:
    """Search outwards from zero in steps that grow from ``first``, then narrow the bracket.

    The search ends at a bracket of about ``width``, at ``limit`` from zero, or with both ends on a
    point where the function is within ``close`` of zero. NaN counts as having gone too far.
    """
    xp = namespace(first)
    eps = np.finfo(first.dtype).eps

    def is_open(bracket: Bracket) -> Array:
        low, high = bracket[:2]
        within = high - low <= width + 4 * eps * xp.minimum(abs(low), abs(high))
        return (~within | (high - low == np.inf)) & (low < limit) & (high > -limit)

    def advance(state: tuple[Array, Bracket]) -> tuple[Array, Bracket]:
        count, bracket = state
        low, high, at_low, at_high = bracket
        # The secant is quick on a smooth function, and halving makes sure on any other.
        share = at_low / (at_low - at_high)
        smooth = xp.isfinite(at_low - at_high) & (count % 3 > 0)
        t = low + (high - low) * xp.where(smooth, share.clip(1e-3, 1 - 1e-3), 0.5)
        t = xp.where(high == np.inf, xp.maximum(first, growth * low), t)
        t = xp.where(low == -np.inf, xp.minimum(-first, growth * high), t)
        t = xp.where((count > 0) & is_open(bracket), t, 0)
        value = function(t)
        value = xp.where(xp.isnan(value), xp.where(t < 0, -np.inf, np.inf), value)
        hit = abs(value) <= close
        raises, lowers = (is_open(bracket) & (side | hit) for side in (value < 0, value >= 0))
        changes = zip((raises, lowers) * 2, (t, t, value, value), bracket, strict=True)
        return count + 1, Bracket(*(xp.where(*change) for change in changes))

    def goes_on(state: tuple[Array, Bracket]) -> Array:
        return (state[0] < _MOST_STEPS) & is_open(state[1]).any()

    far = xp.full(first.shape, np.inf, first.dtype)
    state = 0, Bracket(-far, far, -far, far)
    if xp is not np:
        return lax.while_loop(goes_on, advance, state)[1]
    with np.errstate(invalid="ignore", divide="ignore"):
        while goes_on(state):
            state = advance(state)
    return state[1]


def solve_increasing(
    function: Callable[[Array], Array], like: Array, limit: float, close: float = 0
) -> Array:
    """The roots, shaped ``like`` an array and NaN past ``limit``, with implicit derivatives.

    A value within ``close`` of zero counts as a root.
    """
    xp, eps = namespace(like), np.finfo(like.dtype).eps

    def solve(function: Callable[[Array], Array], ones: Array) -> Array:
        low, high, *values = bracket_root(
            function, ones, width=eps, limit=limit, close=max(close, eps)
        )
        found = xp.isfinite(high - low) & (xp.isfinite(values[0]) | xp.isfinite(values[1]))
        return xp.where(found, (low + high) / 2, np.nan)

    ones = xp.ones_like(constant(like))
    if xp is np:
        return solve(function, ones)
    return lax.custom_root(function, ones, solve, lambda linear, y: y / linear(ones))
