"""Helpers that let one formula run on NumPy arrays and under a JAX trace.

Work that is linear in the data runs in NumPy when its values are known: that needs no compilation
and has float64 on every machine. The same lines run in ``jax.numpy`` when they meet a tracer.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import reduce
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

# A NumPy array, a JAX array or a tracer. The two libraries' stubs share no usable supertype.
Array: TypeAlias = Any

_NUMPY = (np.ndarray, np.generic)  # Much quicker to test for than `jax.Array`.
_KNOWN = {np.ndarray, np.float64, type(None)}


def namespace(*arrays: Array) -> Any:
    """``jax.numpy`` if any of the arrays belongs to JAX, else ``numpy``."""
    for array in arrays:
        if not isinstance(array, _NUMPY) and isinstance(array, jax.Array):
            return jnp
    return np


def is_traced(*arrays: Any) -> bool:
    """Whether any of the values is hidden by ``jit``, ``vmap`` or ``grad``."""
    kinds = set(map(type, arrays)) - _KNOWN
    return bool(kinds) and any(issubclass(kind, jax.core.Tracer) for kind in kinds)


@contextmanager
def standard_promotion() -> Iterator[None]:
    """Broadcast and promote as NumPy does, even if the caller has made JAX stricter."""
    config: Any = jax.config
    if (
        config.jax_numpy_rank_promotion == "allow"
        and config.jax_numpy_dtype_promotion == "standard"
    ):
        yield
    else:
        with jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"):
            yield


def widen(array: Array) -> Array:
    """Known values in float64, perhaps without a copy. A tracer keeps its type."""
    return array if is_traced(array) else array.astype(np.float64, copy=False)


def constant(array: Array) -> Array:
    """The same values with no derivative."""
    return array if namespace(array) is np else lax.stop_gradient(array)


@jax.custom_jvp
def slope_only(array: Array) -> Array:
    """Zeros that have the derivative of a traced array, whatever its values."""
    return jnp.zeros_like(array)


slope_only.defjvps(lambda tangent, *_: tangent)


def without_derivative(result: Array, inputs: Any) -> Array:
    """``result``, with NaN derivatives in the traced ``inputs``. Zero would pass for an answer."""
    sums = [leaf.sum() for leaf in jax.tree.leaves(inputs) if is_traced(leaf)]
    return result + slope_only(np.nan * sum(sums)) if sums else result


def fold(step: Callable[[Any, Array], Any], state: Any, items: Array) -> Any:
    """``step(state, item)`` for each item in turn. Under a trace, it compiles only once."""
    if not is_traced(*jax.tree.leaves(state)):
        return reduce(step, items, state)
    return lax.scan(lambda state, item: (step(state, item), None), state, items)[0]


def add_with_carry(total: Array, lost: Array, step: Array) -> tuple[Array, Array]:
    """Kahan's sum: the new total, and what rounding has dropped from it, for the next step."""
    step = step + lost
    new = total + step
    return new, constant(namespace(new).where(abs(new) < np.inf, step - (new - total), 0))


def log_positive(x: Array) -> Array:
    """``log(x)``, or else minus infinity with a zero derivative."""
    xp = namespace(x)
    return xp.where(x > 0, xp.log(xp.where(x > 0, x, 1)), -np.inf)


def sqrt_positive(x: Array) -> Array:
    """``sqrt(x)``, or else zero with a zero derivative."""
    xp = namespace(x)
    return xp.where(x > 0, xp.sqrt(xp.where(x > 0, x, 1)), 0)


def log_total(logs: Array, axis: int = 0) -> Array:
    """`logsumexp`, with a zero derivative where it is minus infinity."""
    xp = namespace(logs)
    top = constant(logs).max(axis=axis, keepdims=True)  # Across devices, this may pass over a NaN.
    empty, shift = top.squeeze(axis) == -np.inf, xp.where(top == -np.inf, 0, top)
    return top.squeeze(axis) + xp.log(empty + xp.exp(logs - shift).sum(axis=axis))


def log_add(first: Array, second: Array) -> Array:
    """`log_total` of two arrays."""
    return log_total(namespace(first, second).stack([first, second]))


def log_total_runs(logs: Array, starts: Array) -> Array:
    """`log_total` of each run of known rows."""
    peaks = np.maximum.reduceat(logs, starts)
    peaks = np.where(peaks > -np.inf, peaks, 0)
    scaled = np.exp(logs - peaks.repeat(np.diff(starts, append=len(logs)), axis=0))
    return peaks + np.log(np.add.reduceat(scaled, starts))


def matmul(left: Array, right: Array) -> Array:
    """A matrix product at full precision, which GPUs and TPUs do not give by default."""
    if namespace(left, right) is jnp:
        return jnp.matmul(left, right, precision="highest")
    if max(left.ndim, right.ndim) < 3 and 2**13 < left.size * right.size // len(right) < 2**25:
        # BLAS would wake threads that go on spinning, on the cores that XLA is about to need.
        rule = "ij,j...->i..." if left.ndim == 2 else "j,j...->..."
        tall = left.flags.f_contiguous and left.size > right.size  # Keep the long axis contiguous.
        return np.einsum(rule, left, right, order="F" if tall else "C")
    return left @ right


def pad_rows(array: Array, rows: int) -> Array:
    """A copy of ``array``, lengthened with zeros to ``rows`` rows."""
    if namespace(array) is jnp:
        return jnp.pad(array, [(0, rows - len(array))] + [(0, 0)] * (array.ndim - 1))
    padded = np.zeros((rows, *array.shape[1:]), array.dtype)
    padded[: len(array)] = array
    return padded


def pad_each(tree: Any, rows: int) -> Any:
    return jax.tree.map(lambda array: pad_rows(array, rows), tree)


def repeat_last(tree: Any, rows: int) -> Any:
    """Each array, lengthened to ``rows`` rows by copies of its last."""

    def lengthen(array: Array) -> Array:
        xp, missing = namespace(array), rows - len(array)
        return xp.concatenate([array, xp.repeat(array[-1:], missing, 0)]) if missing else array

    return jax.tree.map(lengthen, tree)


def power_of_two(size: Array) -> Array:
    """The power of two just above ``size``. Dividing by it changes units with no rounding."""
    xp = namespace(size)
    return xp.ldexp(np.ones((), size.dtype), xp.frexp(constant(size))[1])


def middle(points: Array) -> Array:
    """A central point that outliers do not move: the median of a few evenly spaced rows."""
    few = constant(points[:: len(points) // 32 + 1])
    return namespace(few).sort(few, axis=0)[len(few) // 2]
