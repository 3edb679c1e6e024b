"""The histogram as a density."""

import math
from functools import partial, reduce
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from jaxdens.boundary import calls
from jaxdens.boundary.arrays import fresh, is_jax, on_host, result_type, to_caller, to_jax
from jaxdens.boundary.chunks import add_chunks, map_chunks
from jaxdens.boundary.samples import Sample, extent, read_more, read_sample
from jaxdens.densities import bins as rules
from jaxdens.densities.cells import CellDensity, Cells
from jaxdens.engine import plans, sharding
from jaxdens.engine.arrays import Array, is_traced, namespace, pad_each
from jaxdens.engine.binning import cell_of, is_even, tally
from jaxdens.engine.entry import entry


@partial(jax.jit, static_argnums=2, compiler_options=plans.COMPILER_OPTIONS)
def _cell_of(edges: Any, points: Array, even: Any) -> Array:
    return sharding.by_rows(lambda points, edges, _: cell_of(edges, points, even), points, edges)


class Histogram(CellDensity):
    """``p(x) = count / (N volume)`` for the cell that holds x, and zero outside the edges.

    As in NumPy, a bin holds its low edge, and the last bin its high edge too.

    Parameters
    ----------
    data : (n,) or (n, d) array
    bins : str, int or array, or a list with one for each axis
        A number of bins, their edges, or one of NumPy's rules: ``"auto"``, ``"fd"``, ``"doane"``,
        ``"scott"``, ``"stone"``, ``"rice"``, ``"sturges"`` or ``"sqrt"``.
    range : ``(low, high)`` or one pair per axis, optional
        An end that is ``None`` is the data's. Rows beyond the edges are counted in `outside`,
        and not in N.
    weights, counts : (n,) array, optional
        Each row adds its weight times its count.
    dtype : {"float32", "float64"}, optional
        Of densities and samples.

    Examples
    --------
    >>> histogram = Histogram([0.5, 1.0, 1.5, 2.0], bins=[0, 1, 2])
    >>> histogram.counts, histogram.update([0.2, 0.3]).pdf([0.5, 3.0])
    (array([1, 3]), array([0.5, 0. ]))
    """

    _leaves = ("_edges", "_totals", "_zero")
    _static = ("_layout", "_free")
    _edges: tuple[Array, ...]
    _totals: Array  # Of each cell in turn, and then of the outside.
    _zero: Array
    _free: tuple[tuple[bool, bool], ...]  # The ends that may grow.

    @entry
    def __init__(
        self,
        data: ArrayLike,
        bins: Any = "auto",
        *,
        range: Any = None,
        weights: ArrayLike | None = None,
        counts: ArrayLike | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        sample = read_sample(data, weights, counts, light=True)
        first = data if isinstance(data, jax.Array) else data[:1]  # type: ignore[index]
        whole = not is_traced(sample.points) and on_host(first).dtype.kind in "biu"
        edges, free = rules.choose_edges(sample, bins, range, whole)
        self._set(_layout=sample.layout, _free=free, _edges=edges)
        self._set(_totals=self._tally(sample), _zero=result_type(dtype, sample.points))
        if isinstance(data, jax.Array):  # Edges and totals keep their 64 bits.
            self._set(_zero=to_jax(self._zero))

    @property
    def edges(self) -> tuple[Array, ...]:
        """One array for each axis."""
        return tuple(to_caller(edges, edges.dtype, is_jax(self)) for edges in self._edges)

    @property
    def counts(self) -> Array:
        """Each cell's total: integers, unless there are weights."""
        totals = self._totals[..., :-1].reshape(*self._totals.shape[:-1], *self._shape)
        fits = is_traced(totals) or bool(on_host(totals).max() < 2**31)
        return to_caller(totals, totals.dtype, is_jax(self) and fits)

    @property
    def outside(self) -> Array:
        """The total of the rows that lie in no cell."""
        return self._totals[..., -1][()]

    @entry
    def update(
        self, data: ArrayLike, *, weights: ArrayLike | None = None, counts: ArrayLike | None = None
    ) -> Self:
        """The histogram of the old rows and these together. A single row may come alone.

        An end that came from the data grows by whole bins to hold new rows, except under a trace.
        """
        sample, host = read_more(self._layout, data, weights, counts, light=True), self._host
        if sample is None:
            return self
        if not is_traced(sample.points, sample.shares, *jax.tree.leaves(host)):
            host = host._grown(sample)
        updated = host._with({"_totals": fresh(host._totals) + host._tally(sample)})
        return updated._with({"_zero": self._zero})

    def __repr__(self) -> str:
        known = hasattr(self._edges[0], "shape")
        return f"Histogram(bins={self._shape})" if known else "Histogram()"

    @property
    def _dtype(self) -> np.dtype[Any]:
        return self._zero.dtype

    @property
    def _batched(self) -> bool:
        return bool(self._totals.ndim > 1)

    @property
    def _shape(self) -> tuple[int, ...]:
        return tuple(edges.shape[-1] - 1 for edges in self._edges)

    @property
    def _support(self) -> tuple[Array, Array]:
        ends = namespace(*self._edges).stack([edges[np.array([0, -1])] for edges in self._edges])
        return tuple(self._layout.write(ends.T) if self.dim > 1 else ends[0])

    @property
    def _even(self) -> tuple[Array, ...]:
        return tuple(map(is_even, self._edges))

    @property
    def _total(self) -> Array:
        total = (1.0 * self._totals[:-1]).sum()
        if not is_traced(total) and not total:
            raise ValueError("no row lies within the edges, so there is no density; widen them")
        return total

    @property
    def _cells(self) -> Cells:
        return Cells(self._edges, (self._totals[:-1] / self._total).reshape(self._shape))

    def _logpdf(self, points: Array) -> Array:
        traced, edges = is_traced(points, *jax.tree.leaves(self)), self._edges
        with np.errstate(all="ignore"):
            tables = self._totals / self._total, [namespace(e).log(e[1:] - e[:-1]) for e in edges]
        if traced and not is_traced(*edges):  # Far from zero, float32 would merge the edges.
            origin = np.float32([e[0] if abs(e[0]) > 64 * np.ptp(e) else 0 for e in edges])
            points = points - origin
            edges = tuple(e - float(o) for e, o in zip(edges, origin, strict=True))
        xp, even = jnp if traced else np, tuple(map(is_even, edges))
        edges, (shares, log_widths) = jax.tree.map(xp.asarray, (edges, tables))

        def evaluate(points: Array) -> Array:
            cells = cell_of(edges, points, even)
            live = (cells < len(shares) - 1) & (shares[cells] != 0)
            values = xp.log(xp.where(live, shares[cells], 1))
            for logs in reversed(log_widths):
                cells, place = xp.divmod(cells, len(logs))
                values -= logs[place]
            unknown = reduce(xp.logical_or, xp.isnan(points).T) | xp.isnan(shares[0])
            return xp.where(unknown, np.nan, xp.where(live, values, -np.inf))

        with np.errstate(all="ignore"):
            return map_chunks(evaluate, points, len(points) if traced else plans.HOST_CHUNK, traced)

    def _tally(self, sample: Sample) -> Array:
        points, masses, size = sample.points, sample.masses, math.prod(self._shape) + 1
        traced = is_traced(points, masses, *self._edges)
        if traced and sample.weights is None and masses is not None:
            masses = masses.astype(int)
        locate, length = partial(cell_of, fresh(self._edges), even=self._even), plans.HOST_CHUNK
        if traced:
            length = calls.platform().rows
        elif len(points) >= plans.COMPILED_BINNING and calls.platform().wide:
            locate, length = self._compiled_locator(), plans.COMPILED_BINNING // 4

        def part(rows: tuple[Array, Array]) -> Array:
            return tally(map_chunks(locate, rows[0], length, traced), rows[1], size)

        def add(rows: tuple[Array, Array], used: None = None) -> Array:
            # Each part fills a whole table, so it must have rows enough to repay that.
            return add_chunks(part, rows, max(length, 2 * size), traced)

        if not traced:
            with np.errstate(over="ignore", invalid="ignore"):
                totals = add((points, masses))
            return totals if sample.weights is not None else totals.astype(np.int64, copy=False)
        if masses is None and sharding.mesh_for(points):
            masses = jnp.ones(len(points), int)
        totals = sharding.add_up(add, (points, masses), None, pad_each)
        # Integers cannot be NaN, but with no rows at all the density is.
        return totals * (jnp.isfinite(points).all() & (sample.size > 0))

    def _compiled_locator(self) -> Any:
        edges, even, length = calls.to_device(self._edges), self._even, plans.COMPILED_BINNING // 4

        def locate(points: Array) -> Array:
            if len(points) < length:
                return cell_of(self._edges, points, even)
            with calls.host_scope():
                return on_host(_cell_of(edges, points, even))

        return locate

    def _grown(self, sample: Sample) -> Self:
        if not np.any(self._free):
            return self
        edges, added = rules.grow(self._edges, self._free, extent(sample))
        totals = np.append(np.pad(self._totals[:-1].reshape(self._shape), added), self._totals[-1])
        return self._with({"_edges": edges, "_totals": totals})
