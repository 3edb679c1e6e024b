"""Conversion between what callers hold and the arrays that formulas work on.

Inside the package an array is a NumPy array if its values are known, and a tracer if not.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import DTypeLike

from jaxdens.engine.arrays import Array, is_traced, namespace


class NotRealError(TypeError, ValueError):
    """An array of the wrong kind. SciPy's callers catch that as a `ValueError`."""


def is_jax(*trees: Any) -> bool:
    """Whether any leaf is a JAX array or a tracer."""
    return namespace(*jax.tree.leaves(trees)) is not np


def on_host(array: Array) -> Array:
    if type(array) is np.ndarray or is_traced(array):
        return array
    if getattr(array, "is_fully_addressable", True) or array.is_fully_replicated:
        return np.asarray(array)
    from jax.experimental.multihost_utils import process_allgather

    with jax.core.eval_context(), jax.set_mesh(None), jax.enable_x64(array.dtype.itemsize > 4):
        return process_allgather(array, tiled=True)


def fresh(tree: Any) -> Any:
    """New copies of the NumPy leaves, for use beside tracers.

    JAX remembers an array that it once rounded with x64 off, and hands back that rounding when the
    same array meets a tracer with x64 on.
    """
    return jax.tree.map(lambda leaf: leaf.copy() if isinstance(leaf, np.ndarray) else leaf, tree)


def subtract(points: Array, origin: Array) -> Array:
    """``points - origin``, where known float64 points keep their digits beside a float32 tracer."""
    if is_traced(points):
        return points - origin.copy()  # See `fresh`.
    if not is_traced(origin):
        # NumPy is slow along rows of a few elements, and slower still at transposing long ones.
        return np.subtract(points, origin, order="F" if points.shape[-1] <= 8 else "K")
    with np.errstate(over="ignore", invalid="ignore"):
        coarse = points.astype(origin.dtype)
        rest = np.where(np.isfinite(coarse), points - coarse, 0).astype(origin.dtype)
    # The barrier keeps XLA from adding the two parts back together first.
    return jax.lax.optimization_barrier(coarse - origin) + rest


def to_jax(tree: Any) -> Any:
    """Known values as JAX arrays that stay known inside a surrounding ``jit``."""
    with jax.core.eval_context():
        return jax.tree.map(lambda leaf: leaf if is_traced(leaf) else jnp.asarray(leaf), tree)


def to_caller(result: Array, dtype: DTypeLike, as_jax: bool) -> Array:
    """A result in the caller's kind of array. A NumPy result of shape ``()`` becomes a scalar."""
    if is_traced(result):
        return result.astype(jax.dtypes.canonicalize_dtype(dtype))
    result = np.array(result, dtype)
    return to_jax(result) if as_jax else result[()]


def keep(array: Array, like: Any) -> Array:
    """A parameter to store: a copy that cannot be written to, or JAX's if it was given so."""
    if is_traced(array) or isinstance(like, jax.Array):
        return to_jax(array)
    array = array.copy()
    if array.ndim:
        array.flags.writeable = False
    return array[()]


def describe(value: Any) -> str:
    """A short text for an array, or for whatever JAX has put in its place."""
    if is_traced(value) or not isinstance(value, int | np.ndarray | np.generic | jax.Array):
        return f"<array {getattr(value, 'shape', '')}>"
    options: Any = {
        "separator": ", ",
        "threshold": 16,
        "formatter": {"float_kind": "{:.6g}".format},
    }
    return " ".join(np.array2string(np.asarray(value), **options).split())


def as_floats(value: Any, name: str) -> Array:
    """Real numbers as float32 if they were that narrow, else float64. Missing ones become NaN."""
    if value is None:
        raise TypeError(f"{name} must hold real numbers, not None")
    if isinstance(value, list | tuple) and _holds_tracer(value):
        value = jnp.asarray(value)
    elif isinstance(value, list | tuple) and value and np.ma.isMaskedArray(value[0]):
        value = np.ma.array(value)
    try:
        array = on_host(value)
    except ValueError as error:
        raise ValueError(f"{name} has rows of different lengths; make it rectangular") from error
    if array.dtype == object:
        array = _from_objects(value, array, name)
    floating = array.dtype.kind == "f" or jnp.issubdtype(array.dtype, jnp.floating)
    if not floating and array.dtype.kind not in "biu":
        remedy = {
            "c": "pass the real and imaginary parts as two columns",
            "M": "subtract a start time and divide by a unit, such as np.timedelta64(1, 's')",
            "m": "divide by a unit, such as np.timedelta64(1, 's')",
        }.get(array.dtype.kind, "convert it to numbers first")
        raise NotRealError(f"{name} must hold real numbers, not {array.dtype}; {remedy}")
    dtype: DTypeLike = np.float32 if floating and array.dtype.itemsize <= 4 else np.float64
    if is_traced(array):
        return array.astype(jax.dtypes.canonicalize_dtype(dtype))
    array = array.astype(dtype, copy=False)
    return np.where(value.mask, np.nan, array) if np.ma.isMaskedArray(value) else array


def _holds_tracer(values: list[Any] | tuple[Any, ...]) -> bool:
    # Searching a long list of plain numbers would take longer than converting it.
    return is_traced(*jax.tree.leaves(values[:256]))


def _from_objects(value: Any, array: Array, name: str) -> Array:
    if hasattr(value, "isna"):
        array = np.where(value.isna(), np.nan, array)
    try:
        return array.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise TypeError(
            f"{name} must hold real numbers only ({error}); pass an array of numeric columns"
        ) from error


def result_type(dtype: DTypeLike | None, points: Array) -> Array:
    """A zero of the chosen type, or the points'. As a leaf, it leaves a tree's structure alone."""
    return np.zeros((), points.dtype if dtype is None else check_dtype(dtype))


def check_dtype(dtype: DTypeLike) -> np.dtype[Any]:
    chosen = np.dtype(dtype)
    if chosen not in (np.float32, np.float64):
        raise ValueError(f"dtype must be 'float32' or 'float64', not {chosen.name!r}")
    return chosen
