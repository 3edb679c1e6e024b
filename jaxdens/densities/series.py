"""The orthogonal-series density."""

import math
from functools import reduce
from typing import Any

import jax
import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from jaxdens.boundary import calls
from jaxdens.boundary.arrays import fresh, result_type, subtract
from jaxdens.boundary.checks import check_choice, check_size
from jaxdens.boundary.chunks import add_chunks, map_chunks
from jaxdens.boundary.samples import Sample, read_sample
from jaxdens.densities.cells import CellDensity, Cells
from jaxdens.densities.frames import check_reach, choose_frame
from jaxdens.engine.arrays import (
    Array,
    constant,
    fold,
    is_traced,
    matmul,
    namespace,
    widen,
)
from jaxdens.engine.bases import BASES, Basis
from jaxdens.engine.entry import entry

# For each number of dimensions, on each axis.
_MOST_TERMS = {1: 512, 2: 128, 3: 24, 4: 10}
_MOST_TRIED = {1: 128, 2: 40, 3: 16, 4: 8}
_CELLS = {1: 2**15, 2: 512, 3: 112, 4: 44}
_CHUNK = 2**19  # Values of basis functions in memory at once.


class SeriesDensity(CellDensity):
    """``sum_j c_j f_j(x)`` for orthonormal ``f_j``, where ``c_j`` is the sample mean of ``f_j``.

    That series can be negative. The density is the part of it above a small level, of mass one. Up
    to four dimensions use products of the functions.

    Parameters
    ----------
    data : (n,) or (n, d) array
    basis : {"hermite", "laguerre", "legendre", "cosine", "fourier"}
        On the whole line; on a half line; and the last three on an interval.
    terms : "auto", int or one int per axis
        How many functions. ``"auto"`` minimises an estimate of the integrated squared error.
    bounds : ``(low, high)`` or one pair per axis, optional
        The interval, whose default is a little wider than the data; or ``(low, None)`` for
        Laguerre's half line, whose default starts at zero.
    weights, counts, dtype
        As for `KDE`. Outside a trace, the work is always in float64.

    Examples
    --------
    >>> series = SeriesDensity([0.25, 0.5], "legendre", terms=2, bounds=(0, 1))
    >>> series.coefficients.round(3), series.pdf([0.0, 1.0]).round(3)
    (array([ 1.   , -0.433]), array([1.75, 0.25]))
    """

    _leaves = ("_standard", "_origin", "_unit", "_zero")
    _static = ("_layout", "basis")
    _standard: Array  # The coefficients for the standardised data.
    _origin: Array
    _unit: Array
    _zero: Array
    basis: str

    @entry
    def __init__(
        self,
        data: ArrayLike,
        basis: str = "hermite",
        terms: Any = "auto",
        *,
        bounds: Any = None,
        weights: ArrayLike | None = None,
        counts: ArrayLike | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        sample = read_sample(data, weights, counts)
        self._set(_layout=sample.layout, basis=check_choice(basis, "basis", BASES))
        shape, zero = _read_terms(terms, sample), result_type(dtype, sample.points)
        sample = sample._replace(points=widen(sample.points))
        origin, unit = choose_frame(sample, basis, bounds, shape)
        if isinstance(terms, str) and np.isinf(BASES[basis].high):
            unit = check_reach(sample, basis, shape, origin, unit)
        self._set(_origin=origin, _unit=unit)
        automatic, traced = isinstance(terms, str), is_traced(sample.points, sample.shares, unit)

        def sums(rows: tuple[Array, Array]) -> list[Array]:
            (first, *rest), shares = self._functions(rows[0], shape), rows[1]
            others = _products(rest, shares)
            powers = [(first, others), (first * first, others * others)][: 1 + automatic]
            return [matmul(left * shares, right.T).reshape(shape) for left, right in powers]

        means, *squares = add_chunks(
            sums, (sample.points, sample.shares), _rows(shape, traced), traced
        )
        means = _truncate(means, constant(squares[0]), sample.size, basis) if automatic else means
        self._set_leaves(means, origin, unit, zero, like=data)

    @property
    def coefficients(self) -> Array:
        """One axis a dimension, for functions that are orthonormal in the data's units."""
        return self._compute(lambda host: host._standard / (host._unit**0.5).prod())

    @property
    def terms(self) -> tuple[int, ...]:
        """The number of functions on each axis."""
        return self._standard.shape[-self.dim :]

    def series(self, x: ArrayLike) -> Array:
        """The series itself, which may be negative and need not have mass one."""
        return self._evaluate(lambda host, points: host._sum(points) / host._unit.prod(), x)

    def __repr__(self) -> str:
        terms = f", terms={self.terms}" if hasattr(self._standard, "shape") else ""
        return f"SeriesDensity(basis={self.basis!r}{terms})"

    @property
    def _dtype(self) -> np.dtype[Any]:
        return self._zero.dtype

    @property
    def _batched(self) -> bool:
        return bool(self._unit.ndim > 1)

    @property
    def _support(self) -> tuple[Array, Array]:
        origin, unit = (a[0] if self.dim == 1 else a for a in (self._origin, self._unit))
        low, high = (None if np.isinf(t) else origin + unit * t for t in BASES[self.basis][1:3])
        return low, high

    def _functions(self, points: Array, shape: tuple[int, ...]) -> list[Array]:
        """``(terms, m)`` for each axis."""
        basis, z = BASES[self.basis], subtract(points, self._origin) / fresh(self._unit)
        xp, slack = namespace(z), 4 * np.finfo(z.dtype).eps
        inside = ~((z < basis.low) | (z > basis.high + slack))
        z = xp.where(inside, z, 0).T
        return [basis.values(z[j], terms) * inside[:, j] for j, terms in enumerate(shape)]

    def _sum(self, points: Array) -> Array:
        """In standardised units."""
        shape, traced = self._standard.shape, is_traced(points, *jax.tree.leaves(self))
        matrix = fresh(self._standard).reshape(shape[0], -1).T

        def evaluate(points: Array) -> Array:
            first, *rest = self._functions(points, shape)
            return (matmul(matrix, first) * _products(rest, first[0])).sum(axis=0)

        points = widen(points)
        return (
            map_chunks(evaluate, points, _rows(shape, traced), traced)
            if len(points)
            else np.zeros(0)
        )

    def _logpdf(self, points: Array) -> Array:
        _, level, mass = self._table
        values = self._sum(points) - level
        xp, empty = namespace(values, mass), values <= 0
        logs = xp.log(xp.where(empty, 1, values)) - xp.log(mass) - xp.log(self._unit).sum()
        return xp.where(empty, -np.inf, logs)

    @property
    def _cells(self) -> Cells:
        return self._table[0]

    @property
    def _table(self) -> tuple[Cells, Array, Array]:
        return self._keep("table", self._tabulate)

    def _tabulate(self) -> tuple[Cells, Array, Array]:
        """The density on fine cells, the level, and the mass above that level."""
        masses, edges, volumes = self._standard, [], np.ones(())
        for j, terms in enumerate(self._standard.shape):
            count = min(_CELLS[self.dim], max(2**12, 256 * terms))
            cuts, integrals = _integrate(BASES[self.basis], terms, count)
            # Each product takes off the first axis, and adds one for the cells at the end.
            masses = matmul(masses.reshape(terms, -1).T, integrals).reshape(
                *masses.shape[1:], count
            )
            volumes = volumes[..., None] * np.diff(cuts)
            edges.append(self._origin[j] + self._unit[j] * cuts)
        level = _level(masses, volumes)
        masses = (masses - level * volumes).clip(0)
        return Cells(tuple(edges), masses / masses.sum()), level, masses.sum()


def _level(masses: Array, volumes: Array) -> Array:
    """The level above which the series has its own total mass (Glad, Hjort and Ushakov, 2003).

    Merely dropping the troughs of a ripple would keep its crests, and put mass far from the data.
    """
    total = namespace(masses).maximum(masses.sum(), masses.clip(0).sum() / 2)
    fixed = constant(masses)

    def raised(level: Array, masses: Array, total: Array) -> Array:
        kept = fixed > level * volumes
        return (masses.sum() - total - (masses * ~kept).sum()) / (volumes * kept).sum()

    level = fold(
        lambda level, _: raised(level, fixed, constant(total)), 0 * fixed.sum(), np.arange(8)
    )
    return raised(level, masses, total).clip(0)


def _integrate(basis: Basis, terms: int, count: int) -> tuple[Array, Array]:
    """The edges of so many cells, which crowd at a finite end, and each function's integrals."""
    t, reach = np.linspace(0, 1, count + 1), basis.reach(terms)
    if basis.low == 0:
        cuts = t**2 * reach if np.isinf(basis.high) else (t + np.sin(t * math.pi / 2) ** 2) / 2
    else:
        cuts = reach * np.sinh(3 * t - 1.5) / math.sinh(1.5)
    roots, weights = np.polynomial.legendre.leggauss(2 if count > 1024 else 6)
    widths = np.diff(cuts)
    parts = (
        w * basis.values(cuts[:-1] + widths * (r + 1) / 2, terms)
        for r, w in zip(roots, weights, strict=True)
    )
    return cuts, sum(parts) * widths / 2


def _products(functions: list[Array], like: Array) -> Array:
    """Every product of one function from each axis, with one column for each point."""
    ones = namespace(like).ones_like(like)[None]
    return reduce(
        lambda left, right: (left[:, None] * right).reshape(-1, len(like)), functions, ones
    )


def _rows(shape: tuple[int, ...], traced: bool) -> int:
    terms = max(_CHUNK, 4 * calls.platform().rows) if traced else _CHUNK
    return terms // (shape[0] + math.prod(shape[1:]))


def _read_terms(terms: Any, sample: Sample) -> tuple[int, ...]:
    dim = sample.layout.dim
    if dim not in _MOST_TERMS:
        raise ValueError(f"a series serves up to 4 dimensions, not {dim}; use KDE or KNNDensity")
    if isinstance(terms, str):
        check_choice(terms, "terms", ["auto"])
        return (_MOST_TRIED[dim],) * dim
    shape = tuple(check_size(n, "terms") for n in (terms if np.ndim(terms) else [terms] * dim))
    if len(shape) != dim or not 1 <= min(shape) <= max(shape) <= _MOST_TERMS[dim]:
        raise ValueError(
            f"terms must be from 1 to {_MOST_TERMS[dim]} on each of {dim} axes, not {terms}"
        )
    return shape


def _truncate(means: Array, squares: Array, size: Array, basis: str) -> Array:
    """The leading coefficients of least estimated error. Under a trace the rest become zero.

    Keeping a term adds its variance and takes off its square. Counting the variance three times,
    where twice would be unbiased, guards against a run of chance terms.
    """
    xp, squared = namespace(means), constant(means) ** 2
    risks = 3 * (squares - squared) / xp.maximum(constant(size) - 1, 1) - squared
    places = np.ix_(*map(range, means.shape))
    for axis in range(means.ndim):
        risks = risks.cumsum(axis=axis)
    for place in places if basis == "fourier" else ():  # A cosine and its sine go together.
        risks = xp.where(place % 2, np.inf, risks)
    last = xp.unravel_index(risks.argmin(), means.shape)
    if xp is np:
        return means[tuple(slice(k + 1) for k in last)].copy()
    return means * math.prod(place <= k for place, k in zip(places, last, strict=True))
