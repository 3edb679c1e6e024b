"""Choosing a histogram's edges: from a number of bins, or by one of NumPy's rules."""

import math
from collections.abc import Callable
from itertools import islice
from typing import Any

import numpy as np

from jaxdens.boundary.arrays import as_floats
from jaxdens.boundary.checks import bound_pairs, check_choice, check_size, read_bounds, require
from jaxdens.boundary.samples import Sample, extent, thin
from jaxdens.densities import moments
from jaxdens.engine.arrays import Array, is_traced, matmul, namespace

MOST_CELLS = 2**28
_MOST_BY_RULE = 2**22


class _Column:
    """The values within the range on one axis, scaled to a span of one."""

    def __init__(self, x: Array, sample: Sample) -> None:
        self.span, self.size, self.uniform = np.ptp(x), sample.size, sample.uniform
        self.x, self.shares = (x - x.min()) / self.span, sample.shares
        self.rounding = 16 * np.finfo(sample.points.dtype).eps * abs(x).max() / self.span

    def moment(self, order: int) -> float:
        return matmul(self.shares, (self.x - matmul(self.shares, self.x)) ** order)

    def by_quartiles(self) -> float:
        weighting = () if self.uniform else (self.shares, self.size)
        (low,), (high,) = moments.quantiles(self.x[None], (0.25, 0.75), *weighting)
        return (
            2 * (high - low) / self.size ** (1 / 3) if high - low > min(self.rounding, 1e-9) else 0
        )

    def by_skewness(self) -> float:
        n = self.size
        if n <= 2:
            return 0
        error = (6 * (n - 2) / (n + 1) / (n + 3)) ** 0.5
        return 1 / (1 + math.log2(n * (1 + abs(self.moment(3)) / self.moment(2) ** 1.5 / error)))

    def by_cross_validation(self) -> float:
        order, n = self.x.argsort(), self.size
        ordered, totals = self.x[order], np.append(0, self.shares[order].cumsum())

        def risk(bins: int) -> float:
            cuts = np.append(ordered.searchsorted(np.linspace(0, 1, bins + 1)[:-1]), len(order))
            return (2 - (n + 1) * (np.diff(totals[cuts]) ** 2).sum()) * bins

        return 1 / min(range(1, max(100, min(int(n**0.5), 4096)) + 1), key=risk)


# Each gives a bin's width as a share of the data's span, or zero for one bin.
RULES: dict[str, Callable[[_Column], float]] = {
    "auto": lambda c: min(max(c.by_quartiles(), c.size**-0.5 / 2), RULES["sturges"](c)),
    "fd": _Column.by_quartiles,
    "doane": _Column.by_skewness,
    "scott": lambda c: (24 * math.pi**0.5 / c.size) ** (1 / 3) * c.moment(2) ** 0.5,
    "stone": _Column.by_cross_validation,
    "rice": lambda c: 1 / (2 * c.size ** (1 / 3)),
    "sturges": lambda c: 1 / (math.log2(c.size) + 1),
    "sqrt": lambda c: c.size**-0.5,
}


def choose_edges(sample: Sample, bins: Any, bounds: Any, whole: bool) -> tuple[Any, Any]:
    """For each axis: the edges, and whether each end came from the data.

    ``whole`` says that the data are integers, whose bins no rule makes narrower than one.
    """
    dim = sample.layout.dim
    asked = _per_axis(bins, dim)
    given = [not isinstance(own, str | int) for own in asked]
    free = [(low is None, high is None) for low, high in bound_pairs(bounds, dim, "range")]
    free = [
        (False, False) if is_given else ends for ends, is_given in zip(free, given, strict=True)
    ]
    box: Array = (
        None if all(given) else read_bounds(bounds, dim, lambda: _data_range(sample), "range")
    )
    counts: list[Any] = [
        _apply(own, sample, axis, box[axis], whole) if isinstance(own, str) else own
        for axis, own in enumerate(asked)
    ]
    ruled = [axis for axis, own in enumerate(asked) if isinstance(own, str)]
    # A rule serves one axis, and knows nothing of outliers or of the other axes.
    most = min(max(sample.size, 16) * 4.0 ** min(dim - 1, 20), _MOST_BY_RULE) if ruled else 0
    while math.prod(counts[axis] for axis in ruled) > max(most, 1):
        axis = max(ruled, key=counts.__getitem__)
        counts[axis] = min(int(most), counts[axis] * 15 // 16)
    _check_cells([len(c) - 1 if is_given else c for c, is_given in zip(counts, given, strict=True)])
    edges = tuple(
        own if given[axis] else _even(box[axis], own, sample, all(free[axis]), axis in ruled)
        for axis, own in enumerate(counts)
    )
    return edges, tuple(free)


def grow(edges: tuple[Array, ...], free: Any, box: Array) -> tuple[Any, Any]:
    """Edges whose ``free`` ends hold the ``(d, 2)`` box, and how many bins each end has gained."""
    widths = np.array([np.ptp(own) / (len(own) - 1) for own in edges])
    gaps = np.array(
        [(own[0] - low, high - own[-1]) for own, (low, high) in zip(edges, box, strict=True)]
    )
    enough = np.where(
        np.array(free) & (gaps > 0), np.minimum(gaps / widths[:, None] + 2, 2.0**62), 0
    )
    if enough.any():
        shape = [len(own) - 1 + int(more.sum()) for own, more in zip(edges, enough, strict=True)]
        _check_cells(shape, max(_MOST_BY_RULE, 4 * math.prod(map(len, edges))))
    grown, added = [], []
    for own, (before, after), width, (low, high) in zip(
        edges, enough.astype(int), widths, box, strict=True
    ):
        below = own[0] - width * np.arange(before + 1)
        # The last bin holds its high edge. So that the next ones do too, theirs lie just beyond.
        above = own[-1] + width * np.arange(after + 1)
        above = np.nextafter(above, np.inf) if after else above
        before, after = min(before, (below > low).sum()), min(after, (above < high).sum())
        grown.append(np.concatenate([below[before:0:-1], own[:-1], above[: after + 1]]))
        added.append((before, after))
    return tuple(grown), added


def _check_cells(shape: list[int], most: int = MOST_CELLS) -> None:
    if math.prod(shape) > most:
        raise ValueError(
            f"the histogram would have {math.prod(shape):,} cells, and the most is {most:,}; "
            "pass fewer bins or a range, or use KDE or KNNDensity"
        )


def _per_axis(bins: Any, dim: int) -> list[Any]:
    """A rule's name, an int or an array of edges for each axis."""
    if isinstance(bins, str) or not (isinstance(bins, list | tuple) or np.ndim(bins)):
        bins = [bins] * dim
    elif len(bins) != dim and not any(isinstance(b, str) or np.ndim(b) for b in islice(bins, 1)):
        bins = [bins] * dim  # The same edges on each axis.
    if len(bins) != dim:
        raise ValueError(f"bins has {len(bins)} entries, but the data have {dim} columns")
    return list(map(_read_axis, bins))


def _read_axis(bins: Any) -> Any:
    if isinstance(bins, str):
        return check_choice(bins, "bins", RULES)
    if not (isinstance(bins, list | tuple) or np.ndim(bins)):
        if check_size(bins, "bins") < 1:
            raise ValueError("bins must be at least 1, not 0")
        return int(bins)
    edges = as_floats(bins, "bins")
    if edges.ndim != 1 or len(edges) < 2:
        raise ValueError(f"edges in bins must be two or more numbers, not of shape {edges.shape}")
    xp, edges = namespace(edges), edges if is_traced(edges) else edges.astype(np.float64)
    good = xp.isfinite(edges) & xp.append(True, edges[1:] > edges[:-1])
    return require(edges, good, "bins", "finite and increasing", "pass the edges in order")


def _data_range(sample: Sample) -> Array:
    box = extent(sample)
    margin = namespace(box).maximum(0.5, abs(box[:, :1]) * 2.0**-20) * (box[:, :1] == box[:, 1:])
    return box + margin * np.array([-1, 1])


def _apply(rule: str, sample: Sample, axis: int, ends: Array, whole: bool) -> int:
    if is_traced(sample.points, sample.shares, ends):
        raise TypeError(f"the rule {rule!r} cannot be traced; pass bins as a number or as edges")
    gain = 1.0
    if sample.streamed:
        span, size, sample = extent(sample)[axis].clip(*ends), sample.size, thin(sample)
        gain = size / sample.size
        # Several rules divide the whole span, so its ends join in, with their true shares.
        sample.points[[0, -1], axis], sample.shares[[0, -1]] = span, 1 / size
    x = sample.points[:, axis].astype(np.float64)
    kept = (x >= ends[0]) & (x <= ends[1]) & (sample.shares > 0)
    if not kept.all():
        x, sample = x[kept], sample.take(kept) if kept.any() else sample
    if len(x) < 2 or not np.ptp(x):
        return 1
    column = _Column(x, sample._replace(size=sample.size * gain))
    width = RULES[rule](column) * column.span
    if rule == "auto":  # The best width shrinks more slowly in more dimensions.
        width *= column.size ** (1 / 3 - 1 / (2 + sample.layout.dim))
    return math.ceil(min((ends[1] - ends[0]) / max(width, whole), 2**62)) if width else 1


def _even(ends: Array, bins: int, sample: Sample, free: bool, ruled: bool) -> Array:
    if is_traced(ends):
        return namespace(ends).linspace(*ends, bins + 1)
    # For float32 data, edges that are rounded as NumPy's are put each value in the same bin.
    for dtype in (sample.points.dtype if free or sample.layout.dim == 1 else float, float):
        low, high = ends.astype(dtype) if free else ends
        edges = np.linspace(low, high, bins + 1, dtype=dtype).astype(np.float64)
        if (np.diff(edges) > 0).all():
            return edges
    if ruled:
        return np.unique(edges)
    raise ValueError(f"floats cannot split {ends[0]} to {ends[1]} into {bins:,} bins; pass fewer")
