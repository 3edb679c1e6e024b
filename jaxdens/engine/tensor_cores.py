"""Gaussian log sums in many dimensions, by float16 products that keep float32's accuracy.

A float32 number is the sum of a high and a low float16, and of the four products of two such
numbers the smallest is below rounding. So the exponent ``q . x - |x|^2 / 2 + log w`` is one product
of rows that are three times as long.
"""

import math

import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxdens.engine.arrays import Array

_LOG2_E = math.log2(math.e)

# float16 ends at 65,504, so a source beyond 280 bandwidths from the centre is given this exponent.
# It is then over 140 from any query that is answered, and far below the least sum that is.
_VOID = -60_000.0
_FURTHEST, _LEAST = 140, -5000


def log_gaussian_sums(
    near: Array, far: Array, log_weights: Array, skip: Array, counts: Array
) -> Array:
    """``log sum_j w_j exp(-|near_i - far_j|^2 / 2)``, or NaN if that is out of float16's range."""
    from jaxdens.engine.hopper import log2_sum_of_products

    offsets = (log_weights - (far * far).sum(axis=1) / 2)[:, None] * _LOG2_E
    present = offsets > _VOID
    far, offsets = jnp.where(present, far, 0), jnp.where(present, offsets, _VOID)
    (near_high, near_low), (far_high, far_low) = _pieces(near * _LOG2_E, 2), _pieces(far, 2)
    # The tensor cores truncate as they add, so the small terms go first.
    left = near_low, near_high, near_high
    right = far_high, far_low, far_high
    left = _join(left, [np.ones((len(near), 3), np.float16)])
    right = _join(right, _pieces(offsets, 3)[::-1])
    squared = (near * near).sum(axis=1)
    values = log2_sum_of_products(counts, left, right, skip, _VOID) / _LOG2_E - squared / 2
    return jnp.where((squared < _FURTHEST**2) & (values > _LEAST), values, jnp.nan)


def _pieces(values: Array, count: int) -> list[Array]:
    """float16 arrays, largest first, that add up to the values."""
    pieces = []
    for _ in range(count):
        # XLA would drop a cast to float16 and back, and leave no remainder.
        piece = lax.reduce_precision(values, exponent_bits=8, mantissa_bits=10)
        pieces.append(piece.astype(np.float16))
        values = values - piece
    return pieces


def _join(first: Array, last: Array) -> Array:
    """The columns side by side, with zeros between them up to a multiple of 16."""
    spare = -sum(part.shape[1] for part in (*first, *last)) % 16
    return jnp.hstack([*first, jnp.zeros((len(first[0]), spare), np.float16), *last])
