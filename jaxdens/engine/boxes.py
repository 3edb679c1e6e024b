"""Spatial order, and bounding boxes that tell which tiles of points can matter to which.

This runs in NumPy: the sizes of its results depend on the values, and XLA sorts slowly.
"""

import math
from typing import NamedTuple, Self

import numpy as np

from jaxdens.engine.arrays import Array
from jaxdens.engine.profiles import Profile


def spatial_order(columns: Array, size: int) -> Array:
    """An order of ``(d, n)`` points in which each run of ``size`` lies close together.

    It cuts the widest axis into slabs of equal count, then each slab likewise. Counts, unlike a
    lattice of cells, are not upset by skew or outliers. Up to three axes are each cut once; more
    are halved as often as they are the widest.
    """
    halving = len(columns) > 3

    def arrange(rows: Array, axes: list[int]) -> Array:
        tiles = -(-len(rows) // size)
        if tiles <= 1:
            return rows
        axis = axes[np.ptp(columns[np.ix_(axes, rows[:: len(rows) // 32])], axis=1).argmax()]
        rows = rows[columns[axis, rows].argsort()]
        if len(axes) == 1:
            return rows
        slabs = 2 if halving else math.ceil(tiles ** (1 / len(axes)))
        step, rest = size * -(-tiles // slabs), [k for k in axes if halving or k != axis]
        return np.concatenate(
            [arrange(rows[k : k + step], rest) for k in range(0, len(rows), step)]
        )

    return arrange(np.arange(columns.shape[1]), list(range(len(columns))))


def rough_order(points: Array) -> Array:
    """An order of ``(n, d)`` finite doubles along a Z curve, which is quick and serves a cache."""
    if points.shape[1] == 1:  # Sorting is several times quicker with the rows in the lowest bits.
        mask = 2 ** len(points).bit_length() - 1
        tagged = (points[:, 0] - points[:, 0].min()).view(np.int64) & ~mask | np.arange(len(points))
        tagged.sort()
        return tagged & mask
    axes = min(points.shape[1], 8)
    bits, few = 16 // axes, points[:: len(points) // 4096 + 1]
    keys, levels = np.zeros(len(points), np.uint16), np.arange(4096)
    for axis in range(axes):
        # A table of ranks evens out skewed data.
        ordered = np.sort(few[:, axis])
        low, high = ordered[[len(few) // 500, -1 - len(few) // 500]]
        scale = 4095 / (high - low) if high > low else 0
        ranks = (
            ordered.searchsorted(np.linspace(low, high, len(levels))) * 2**bits // (len(few) + 1)
        )
        codes = sum((ranks >> bit & 1) << (bit * axes + axis) for bit in range(bits))
        places = ((points[:, axis].clip(low, high) - low) * scale).astype(np.intp)
        keys |= np.uint16(codes).take(places, mode="clip")
    return keys.argsort(kind="stable")


class Boxes(NamedTuple):
    """The ``(d, tiles)`` corners of boxes, in bandwidths."""

    low: Array
    high: Array

    @classmethod
    def around(cls, columns: Array, size: int) -> Self:
        """One box for each run of ``size`` points, widened to cover their rounding."""
        starts = np.arange(0, columns.shape[1], size)
        low, high = (end.reduceat(columns, starts, axis=1) for end in (np.minimum, np.maximum))
        slack = 2.0**-44 * np.maximum(-low, high).max(axis=0)
        return cls(low - slack, high + slack)

    def take(self, index: Array) -> Self:
        return type(self)(self.low.take(index, axis=1), self.high.take(index, axis=1))

    def hull(self) -> Self:
        return type(self)(self.low.min(axis=1, keepdims=True), self.high.max(axis=1, keepdims=True))

    def gaps(self, other: Self) -> Array:
        """``(d, ours, theirs)``: the least distance along each axis."""
        ahead = other.low[:, None] - self.high[..., None]
        np.maximum(ahead, self.low[..., None] - other.high[:, None], out=ahead)
        return np.maximum(ahead, 0, out=ahead)

    def spans(self, other: Self) -> Array:
        """``(d, ours, theirs)``: the greatest distance along each axis."""
        ahead = other.high[:, None] - self.low[..., None]
        return np.maximum(ahead, self.high[..., None] - other.low[:, None])


def log_bound(profile: Profile, distances: Array, factors: Array, least: bool = False) -> Array:
    """The greatest log height of widened kernels at ``(d, ...)`` distances, or else the ``least``.

    Anywhere in a compact kernel's support, it is zero.
    """
    if profile.distance == "chebyshev" or (profile.product and profile.compact):
        squared = distances.max(axis=0) ** 2
    elif profile.distance == "manhattan" or profile.product:
        squared = distances.sum(axis=0) ** 2
    else:
        squared = (distances * distances).sum(axis=0)
    if least and profile.distance == "haversine":  # An arc is up to pi / 2 times its chord.
        squared *= 2.5
    if profile.compact:
        # The margin covers points that float32 would place on the edge.
        return np.where(squared <= profile.reach * 1.001 * factors**2, 0.0, -np.inf)
    return squared / (-2 * factors**2) if profile.power == 2 else np.sqrt(squared) / -factors
