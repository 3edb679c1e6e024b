"""An exponential that XLA's CPU back end vectorises into fewer instructions than its own."""

import math
from collections.abc import Sequence
from functools import cache, partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxdens.engine.arrays import Array


def polynomial(coefficients: Sequence[float], x: Array) -> Array:
    """Horner's rule, unrolled, with the constant term first."""
    total = coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        total = total * x + coefficient if coefficient else total * x
    return total


@cache
def _exp2_coefficients(degree: int) -> list[float]:
    """A near-minimax polynomial for ``2^f`` on ``[-1/2, 1/2]`` that is exactly one at zero."""
    # Economising the Taylor series, unlike fitting sampled values, loses no digits.
    slope = [math.log(2) ** k / math.factorial(k) for k in range(1, 20)]
    series = np.polynomial.Polynomial(slope).convert([-0.5, 0.5], np.polynomial.Chebyshev)
    return [1.0, *series.truncate(degree).convert(kind=np.polynomial.Polynomial).coef.tolist()]


@partial(jax.custom_jvp, nondiff_argnums=(1,))
def polynomial_exp(x: Array, lift: int = 0) -> Array:
    """``2^lift exp(x)``, short of overflow. Underflow, minus infinity and NaN give zero.

    With ``x / log 2 = k + f``, a polynomial gives ``2^f``, and ``k`` is written straight into a
    float's exponent bits. The relative error is within ``(4 + |x|)`` rounding steps.
    """
    info = np.finfo(x.dtype)
    bias = info.maxexp - 1 + lift
    x = x * (1 / math.log(2))
    x = lax.select(x > -bias, x, lax.full_like(x, -bias))  # `maximum` would also test for NaN.
    whole = lax.round(x, lax.RoundingMethod.TO_NEAREST_EVEN)
    # Adding 2^mantissa leaves the biased exponent in the lowest bits.
    bits = lax.bitcast_convert_type(whole + (2.0**info.nmant + bias), f"int{info.bits}")
    power = lax.bitcast_convert_type(bits << info.nmant, x.dtype)
    return polynomial(_exp2_coefficients(10 if x.dtype == jnp.float64 else 5), x - whole) * power


@polynomial_exp.defjvp
def _polynomial_exp_jvp(lift: int, primals: tuple[Array], tangents: tuple[Array]) -> Array:
    value = polynomial_exp(*primals, lift)
    return value, tangents[0] * value
