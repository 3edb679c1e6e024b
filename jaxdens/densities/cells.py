"""A density that is constant on each cell of a rectangular grid, and zero outside it."""

import itertools
import math
from abc import abstractmethod
from typing import NamedTuple

import jax
import numpy as np
from numpy.typing import ArrayLike

from jaxdens.boundary.arrays import as_floats, fresh, to_caller
from jaxdens.boundary.checks import check_probabilities
from jaxdens.boundary.chunks import map_chunks
from jaxdens.boundary.random import Random
from jaxdens.densities import moments
from jaxdens.densities.base import ProperDensity
from jaxdens.engine.arrays import Array, matmul, namespace
from jaxdens.engine.entry import entry
from jaxdens.engine.interpolation import find_cell


class Cells(NamedTuple):
    edges: tuple[Array, ...]
    masses: Array  # They sum to one.

    def beside(self, array: Array) -> "Cells":
        """In JAX's arrays, if they will be indexed by a tracer."""
        xp = namespace(array, *self.edges, self.masses)
        return self if xp is np else jax.tree.map(xp.asarray, fresh(self))

    def mirrored(self) -> "Cells":
        return Cells(
            tuple(-edges[::-1] for edges in self.edges),
            self.masses[(slice(None, None, -1),) * len(self.edges)],
        )

    def below(self, points: Array) -> Array:
        """The mass at or below each point on every axis."""
        xp, sides = namespace(points, self.masses), []
        if len(self.edges) > 5:  # There are too many corners to interpolate between.
            size, traced = max(1, 2**22 // self.masses.size), xp is not np
            return map_chunks(self._covered, points, size, traced)
        totals = xp.pad(self.masses, [(1, 0)] * len(self.edges))
        for axis, (edges, x) in enumerate(zip(self.edges, points.T, strict=True)):
            totals, cell = totals.cumsum(axis=axis), find_cell(edges, x)
            share = ((x - edges[cell]) / (edges[cell + 1] - edges[cell])).clip(0, 1)
            sides.append([(cell, 1 - share), (cell + 1, share)])
        corners = (zip(*corner, strict=True) for corner in itertools.product(*sides))
        return (
            sum(totals[cells] * math.prod(shares) for cells, shares in corners) / totals.ravel()[-1]
        )

    def _covered(self, points: Array) -> Array:
        totals = self.masses.reshape(-1, 1)
        for edges, x in zip(self.edges, points.T, strict=True):
            shares = ((x - edges[:-1, None]) / (edges[1:] - edges[:-1])[:, None]).clip(0, 1)
            totals = (totals.reshape(len(shares), -1, totals.shape[1]) * shares[:, None]).sum(
                axis=0
            )
        return totals[0]

    def quantile(self, q: Array) -> Array:
        xp, (edges,) = namespace(q, self.masses), self.edges
        totals = xp.append(0, self.masses.cumsum())
        totals = totals / totals[-1]
        first = xp.searchsorted(totals, 0, side="right")
        cell = xp.maximum(xp.searchsorted(totals, q), first).clip(1, len(edges) - 1) - 1
        share = (q - totals[cell]) / (totals[cell + 1] - totals[cell])
        return edges[cell] + share.clip(0, 1) * (edges[cell + 1] - edges[cell])


class CellDensity(ProperDensity):
    """A density that takes its sampler, its moments and its tails from `Cells`."""

    @property
    @abstractmethod
    def _cells(self) -> Cells: ...

    def cdf(self, x: ArrayLike) -> Array:
        """``P(X <= x)``, on every axis at once if there are several."""
        return self._evaluate(lambda host, points: host._cells.beside(points).below(points), x)

    def sf(self, x: ArrayLike) -> Array:
        """``P(X > x)``, on every axis at once if there are several."""
        return self._evaluate(lambda host, x: host._cells.beside(x).mirrored().below(-x), x)

    @entry
    def ppf(self, q: ArrayLike) -> Array:
        """The least ``x`` with ``cdf(x) >= q``, in one dimension."""
        if self.dim != 1:
            raise ValueError(f"ppf() needs one dimension, not {self.dim}")
        shares = check_probabilities(as_floats(q, "q"))
        values = self._host._cells.beside(shares).quantile(shares)
        return to_caller(values, self._dtype, isinstance(q, jax.Array))

    def _sample(self, n: int, random: Random) -> Array:
        """Each axis in turn, by the inverse of its cdf within the cells drawn so far."""
        uniforms = 1 - random.random((self.dim, n))
        cells = self._cells.beside(uniforms)
        xp, columns = namespace(uniforms, cells.masses), []
        slab = xp.zeros(n, int)
        for axis, (edges, u) in enumerate(zip(cells.edges, uniforms, strict=True)):
            bins = len(edges) - 1
            masses = cells.masses.sum(axis=tuple(range(axis + 1, self.dim))).reshape(-1, bins)
            totals = xp.pad(masses.cumsum(axis=1), [(0, 0), (1, 0)])
            goal, cell = u * totals[slab, -1], 0 * slab
            for step in 2 ** np.arange(bins.bit_length())[::-1]:
                further = xp.minimum(cell + int(step), bins - 1)
                cell = xp.where(totals[slab, further] < goal, further, cell)
            share = (goal - totals[slab, cell]) / (totals[slab, cell + 1] - totals[slab, cell])
            columns.append(edges[cell] + share * (edges[cell + 1] - edges[cell]))
            slab = slab * bins + cell
        return xp.stack(columns, axis=1)

    def _margin(self, *axes: int) -> Array:
        return self._cells.masses.sum(axis=tuple(k for k in range(self.dim) if k not in axes))

    def _offsets(self, axis: int) -> tuple[Array, Array]:
        """The mean on one axis, and the offsets of the cells' middles from it."""
        edges = self._cells.edges[axis]
        mean, offsets = moments.deviations(
            (edges[1:] / 2 + edges[:-1] / 2)[None], self._margin(axis)
        )
        return mean[0], offsets[0]

    def _mean(self) -> Array:
        means = [self._offsets(axis)[0] for axis in range(self.dim)]
        return namespace(*means).stack(means)

    def _cov(self) -> Array:
        offsets = [self._offsets(axis)[1] for axis in range(self.dim)]
        xp = namespace(*offsets)

        def entry(i: int, j: int) -> Array:
            if i == j:
                return matmul(
                    self._margin(i), offsets[i] ** 2 + xp.diff(self._cells.edges[i]) ** 2 / 12
                )
            return matmul(offsets[min(i, j)], matmul(self._margin(i, j), offsets[max(i, j)]))

        return xp.array([[entry(i, j) for j in range(self.dim)] for i in range(self.dim)])
