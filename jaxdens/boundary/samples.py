"""Observations and their weights."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxdens.boundary import streams
from jaxdens.boundary.arrays import as_floats
from jaxdens.boundary.checks import require
from jaxdens.boundary.layout import TRANSPOSE_HINT, Layout
from jaxdens.engine.arrays import Array, constant, is_traced, middle, namespace


class Sample(NamedTuple):
    """Checked observations."""

    points: Array  # (n, d)
    shares: Array  # (n,), summing to one: each row's weight times its count.
    counts: Array  # (n,), or None for one each.
    size: Array  # Kish's effective number of observations.
    weights: Array  # (n,), as they were given, or None.
    layout: Layout
    kept: Array = None  # Which of the caller's rows these are, if some were masked.

    @property
    def uniform(self) -> bool:
        return self.weights is None and self.counts is None

    @property
    def streamed(self) -> bool:
        """Whether summaries of the rows must take little memory. Weights have taken it already."""
        return self.uniform and streams.is_streamed(self.points)

    @property
    def masses(self) -> Array:
        """Each row's weight times its count, or None for one each."""
        if self.weights is None or self.counts is None:
            return self.counts if self.weights is None else self.weights
        return self.weights * self.counts

    def take(self, rows: Array) -> "Sample":
        numbers = np.flatnonzero(rows) if rows.dtype == bool else rows
        points = self.points.take(numbers, axis=0)  # Indexing is slower, for short rows.
        weights, counts = (a if a is None else a[rows] for a in (self.weights, self.counts))
        shares, size = normalise(points.shape[:1], weights, counts)
        return Sample(points, shares, counts, size, weights, self.layout)


def read_sample(data: Any, weights: Any = None, counts: Any = None, light: bool = False) -> Sample:
    """Check data with optional weights and counts. Rows with a masked entry are dropped.

    If ``light``, many equal shares take no memory.
    """
    points = as_floats(data, "data")
    if points.ndim not in (1, 2):
        raise ValueError(f"data must have shape (n,) or (n, d), not {points.shape}; reshape it")
    if not points.size:
        raise ValueError(f"data is empty, with shape {points.shape}; pass at least one row")
    given = {"weights": weights, "counts": counts}
    given = {name: value for name, value in given.items() if value is not None}
    columns = {
        name: read_column(value, name, data, points.shape[:1], points.shape[1:])
        for name, value in given.items()
    }

    masks = [np.ma.getmaskarray(a) for a in (data, *given.values()) if np.ma.isMaskedArray(a)]
    masked = np.column_stack(masks).any(axis=1) if masks else np.False_
    if masked.all():
        raise ValueError("every row of data is masked; pass at least one row that is not")
    # A file's sum is finite unless a value is not, or the values are huge.
    if not is_traced(points) and not (streams.is_streamed(points) and np.isfinite(points.sum())):
        good = np.isfinite(points)
        good = (good.T | masked).T if masks else good
        require(points, good, "data", "finite", "drop or fill in such rows")
    columns = check_weights(columns, masked)
    if masks:
        points, columns = points[~masked], {name: a[~masked] for name, a in columns.items()}

    layout, points = Layout.of(data, points.shape[1:]), points.reshape(len(points), -1)
    if light and not columns and len(points) > 4096:
        shares, size = np.broadcast_to(1 / len(points), len(points)), np.float64(len(points))
    else:
        shares, size = normalise(points.shape[:1], **columns)
    kept = ~masked if masks else None
    return Sample(points, shares, columns.get("counts"), size, columns.get("weights"), layout, kept)


def read_more(
    layout: Layout, data: Any, weights: Any, counts: Any, **options: Any
) -> Sample | None:
    """Further rows in this layout, or one alone. None if there are none."""
    rows: Any = layout.align(data, "data")
    points, shape = layout.read(rows, "data")
    if np.ma.isMaskedArray(rows):
        points = np.ma.array(points, mask=np.ma.getmaskarray(rows).reshape(points.shape))
    if not shape:
        weights, counts = (a if a is None or np.ndim(a) else [a] for a in (weights, counts))
    return read_sample(points, weights, counts, **options) if len(points) else None


def thin(sample: Sample) -> Sample:
    """Some random rows of a streamed sample, by which to choose a bandwidth or bins."""
    return sample.take(streams.some_rows(sample.points))


def extent(sample: Sample) -> Array:
    """``(d, 2)``: the least and greatest values among the rows that have weight."""
    points, dim = sample.points, sample.layout.dim
    if is_traced(points, sample.shares):
        live = True if sample.uniform else sample.shares[:, None] > 0
        low, high = (jnp.where(live, points, far) for far in (np.inf, -np.inf))
        return jnp.stack([low.min(axis=0), high.max(axis=0)], axis=1)
    points = points if sample.uniform or sample.shares.all() else points[sample.shares > 0]
    cut = len(points) // 512 * 512 * points.flags.c_contiguous
    if cut:  # NumPy is slow along rows of a few elements, so first fold them into long ones.
        folded = points[:cut].reshape(-1, 512 * dim)
        parts = folded.min(axis=0).reshape(-1, dim), folded.max(axis=0).reshape(-1, dim)
        points = np.concatenate([*parts, points[cut:]])
    return np.stack([points.min(axis=0), points.max(axis=0)], axis=1).astype(np.float64)


def check_weights(columns: dict[str, Array], masked: Array) -> dict[str, Array]:
    """The ``weights`` and ``counts`` that were given, if they are valid where not ``masked``."""
    checked = {}
    for name, column in columns.items():
        good = (column >= 0) & (column < np.inf) | masked
        checked[name] = require(
            column, good, name, "finite and not negative", "use 0 to omit a row"
        )
    if "counts" in checked:
        counts, remedy = checked["counts"], "pass fractions as weights="
        checked["counts"] = require(
            counts, (counts.round() == counts) | masked, "counts", "whole numbers", remedy
        )
    return checked


def read_column(
    value: Any, name: str, data: Any, rows: tuple[int, ...], across: tuple[int, ...] | None = None
) -> Array:
    """One number for each of the data's ``rows``: ``(n,)``, or ``(fits, n)`` in a batch."""
    column = as_floats(value, name)
    column = column[..., 0] if column.shape == (*rows, 1) else column
    if column.shape not in (rows, rows[-1:]):
        hint = f"; {TRANSPOSE_HINT}" if column.shape == across else ""
        raise ValueError(
            f"{name} has shape {column.shape}, but data has {' x '.join(map(str, rows))} rows and "
            f"needs one value for each{hint}"
        )
    check_index(value, name, data)
    column = column if column.shape == rows else namespace(column).broadcast_to(column, rows)
    return column if is_traced(column) else column.astype(np.float64)


def check_index(value: Any, name: str, data: Any) -> None:
    """Refuse a pandas column that has the data's rows in another order."""
    ours, theirs = getattr(data, "index", None), getattr(value, "index", None)
    labelled = hasattr(ours, "equals") and hasattr(theirs, "equals")
    if labelled and not ours.equals(theirs) and ours.isin(theirs).all():  # type: ignore[union-attr]
        raise ValueError(
            f"{name} has the index of data in another order; align it with {name}.loc[data.index], "
            f"or pass {name}.to_numpy() to match rows by position"
        )


def normalise(
    rows: tuple[int, ...], weights: Array = None, counts: Array = None
) -> tuple[Array, Array]:
    """Each row's share of the total, and the effective size, along the last axis."""
    if weights is None and counts is None:
        return np.full(rows, 1 / rows[-1]), np.full(rows[:-1], float(rows[-1]))[()]
    repeats = 1 if counts is None else counts
    weights = np.ones(rows) if weights is None else weights
    largest = constant(weights * (repeats > 0)).max(axis=-1, keepdims=True)
    if not is_traced(largest) and not largest.all():
        raise ValueError("weights or counts are zero in every row; at least one must be positive")
    weights = weights / largest
    shares = weights * repeats
    total = shares.sum(axis=-1)
    shares = shares / total[..., None]
    return shares, total / (shares * weights).sum(axis=-1)


def choose_origin(sample: Sample, widths: Array, dtype: np.dtype[Any]) -> Array:
    """A point to subtract from data and queries before they are rounded to ``dtype``.

    It is zero on axes where subtracting would itself round and no cast calls for it. It is a
    float32 number unless those lie hundreds of kernel ``widths`` apart, so that it survives a
    ``jit`` with x64 off.
    """
    points = sample.points
    narrowing = dtype.itemsize < points.dtype.itemsize
    if is_traced(points):
        return middle(points) if narrowing else np.zeros(points.shape[1], points.dtype)
    if not sample.uniform and not is_traced(sample.shares):
        points = points[sample.shares > 0]
    centre = middle(points)
    with np.errstate(over="ignore"):
        coarse = centre.astype(np.float32)
    if is_traced(widths):
        origin = np.where(np.isfinite(coarse), coarse, 0).astype(points.dtype)
    else:
        origin = np.where(abs(coarse - centre) <= 256 * widths, coarse, centre)
    if narrowing:
        return origin

    def is_exact(axis: Array, origin: Array) -> bool:
        # Floats within a factor of two have an exact difference. A few rows usually rule that out.
        return all((abs(part - origin) <= abs(origin) / 2).all() for part in (axis[:16], axis))

    return np.where(list(map(is_exact, points.T, origin)), origin, 0)
