"""A float64 logarithm that XLA's CPU back end vectorises, as it does its own only from jax 0.12."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxdens.engine.arrays import Array
from jaxdens.engine.elementary import polynomial
from jaxdens.engine.plans import Platform


@partial(jax.custom_jvp, nondiff_argnums=(1,))
def polynomial_log(x: Array, offset: int) -> Array:
    """``log(offset + x)`` in float64, for an offset of zero or one, within a few rounding steps.

    With ``offset + x = 2^k (1 + f)``, it is ``k log 2 + 2 atanh(f / (2 + f))``. Past 1e308 it
    is infinite.
    """
    whole = x + offset if offset else x
    bits = lax.bitcast_convert_type(whole, np.int64) - np.float64(0.5**0.5).view(np.int64)
    k = bits >> 52
    half = lax.bitcast_convert_type((1024 - k) << 52, np.float64)  # 2^(1 - k)
    f = x * half * 0.5 + (offset * half * 0.5 - 1)
    s = f / (2 + f)
    value = s * polynomial([2 / (2 * n + 1) for n in range(10)], s * s) + k * math.log(2)
    rest = jnp.where(whole == 0, -np.inf, jnp.where(whole < 0, np.nan, whole * np.inf))
    return jnp.where((whole > 0) & (whole <= 1e308), value, rest)


polynomial_log.defjvp(lambda offset, x, dx: (polynomial_log(*x, offset), dx[0] / (offset + x[0])))


def with_quick_logs(function: Callable[..., Array], platform: Platform) -> Callable[..., Array]:
    """``function``, which returns one array, with `polynomial_log` wherever that is quicker."""

    def rewritten(*arguments: Any) -> Array:
        traced = jax.make_jaxpr(function)(*arguments)
        program = _swap_logs(traced.jaxpr)
        return jax.core.eval_jaxpr(program, traced.consts, *jax.tree.leaves(arguments))[0]

    return rewritten if platform.scalar_log else function


def _swap_logs(program: Any) -> Any:
    if hasattr(program, "jaxpr") and program.jaxpr is not program:
        return program.replace(jaxpr=_swap_logs(program.jaxpr))

    def swap(step: Any) -> Any:
        offset = {"log": 0, "log1p": 1}.get(step.primitive.name)
        if offset is not None and step.invars[0].aval.dtype == np.float64:
            (call,) = jax.make_jaxpr(lambda x: polynomial_log(x, offset))(step.invars[0].aval).eqns
            return step.replace(primitive=call.primitive, params=call.params)
        inner = {k: _swap_logs(step.params[k]) for k in ("jaxpr", "call_jaxpr") if k in step.params}
        return step.replace(params=step.params | inner)

    return program.replace(eqns=list(map(swap, program.eqns)))
