"""Data for a likelihood: one array or several, for one fit or a batch."""

from typing import Any, NamedTuple

import jax
import numpy as np

from jaxdens.boundary.arrays import as_floats, on_host
from jaxdens.boundary.checks import require
from jaxdens.boundary.samples import check_weights, normalise, read_column
from jaxdens.engine.arrays import Array, is_traced, namespace


class Observations(NamedTuple):
    """Checked rows. Each array starts with the axes of ``mass``: ``(n,)``, or ``(fits, n)``."""

    data: Any
    mass: Array  # Weight times count, summing to `size`. Ones are kept as booleans.
    counts: Array  # None for one each.
    size: Array  # Kish's effective number of observations.
    masked: Array

    @property
    def live(self) -> Array:
        """Which rows have mass."""
        return self.mass if self.mass.dtype == bool else self.mass != 0


def split_arrays(data: Any) -> Any:
    """The arrays in a tuple or dict, and its structure. A list is one array."""
    return jax.tree.flatten(data, is_leaf=lambda node: not isinstance(node, tuple | dict))


def read_observations(data: Any, weights: Any, counts: Any, batch: bool) -> Observations:
    """Check an array, or a tuple or dict of arrays. Whole numbers stay so, to serve as indices."""
    given, tree = split_arrays(data)
    arrays = list(map(_as_numbers, given))
    shapes, axes = [array.shape for array in arrays], 1 + batch
    shape: tuple[int, ...] = shapes[0][:axes] if shapes else ()
    if len(shape) < axes or any(other[:axes] != shape for other in shapes):
        layout = "(fits, n, ...)" if batch else "(n, ...)"
        raise ValueError(
            f"data must be an array of shape {layout}, or a tuple or dict of such arrays with the "
            f"same n, but it has shapes {str(shapes[:4])[1:-1]}; pass plain numbers as a list"
        )
    if not all(array.size for array in arrays):
        raise ValueError(f"data is empty, with shape {shapes[0]}; pass at least one row")
    options = {"weights": weights, "counts": counts}
    options = {name: value for name, value in options.items() if value is not None}
    columns = {name: read_column(value, name, given[0], shape) for name, value in options.items()}

    masked: Array = np.False_
    for array in filter(np.ma.isMaskedArray, given):
        masked = masked | np.ma.getmaskarray(array).reshape(*shape, -1).any(axis=-1)
    for array in filter(np.ma.isMaskedArray, options.values()):
        masked = masked | read_column(np.ma.getmaskarray(array), "mask", None, shape).astype(bool)
    columns = check_weights(columns, masked)
    if masked.any():
        columns = {"counts": np.float64(1)} | columns
        columns = {name: namespace(a).where(masked, 0, a) for name, a in columns.items()}
    for k, array in enumerate(arrays):
        if array.dtype.kind == "f":
            good = namespace(array).isfinite(array)
            good = (good.T | masked.T).T if masked.any() else good
            arrays[k] = require(array, good, "data", "finite", "drop, mask or fill in such rows")

    mass, size = np.ones(shape, bool), np.full(shape[:-1], float(shape[-1]))
    if columns:
        shares, size = normalise(shape, **columns)
        mass = shares * size[..., None]
    return Observations(
        jax.tree.unflatten(tree, arrays),
        mass,
        columns.get("counts"),
        size,
        np.broadcast_to(masked, shape),
    )


def read_mask(value: Any, name: str, data: Any, shape: tuple[int, ...]) -> Array:
    """One or zero for each row."""
    column = read_column(value, name, data, shape)
    remedy = "pass a boolean mask with one entry for each row"
    return require(column, (column == 0) | (column == 1), name, "true or false", remedy)


def _as_numbers(value: Any) -> Array:
    floats = as_floats(value, "data")
    if isinstance(value, list) and is_traced(floats):
        return floats
    array = on_host(value)
    return array if array.dtype.kind in "biu" else floats
