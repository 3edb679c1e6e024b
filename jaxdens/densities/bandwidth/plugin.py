"""Selectors that estimate the density's roughness, and minimise the asymptotic squared error.

That error is ``|H|^(-1/2) / (n (4 pi)^(d/2)) + sum H_ab H_cd psi_abcd / 4``, where ``psi`` is the
mean fourth derivative of the density. A Gaussian sum over all pairs, with a pilot width ``g``,
estimates it. Each pilot is such that the pairs of a row with itself cancel the smoothing's bias.
"""

import itertools
import math
from functools import partial

import numpy as np

from jaxdens.boundary.chunks import add_chunks
from jaxdens.boundary.samples import Sample
from jaxdens.densities.bandwidth import rules
from jaxdens.densities.bandwidth.problem import Problem
from jaxdens.densities.domain import Domain
from jaxdens.engine import plans, roots
from jaxdens.engine.arrays import Array, fold, matmul, namespace
from jaxdens.engine.elementary import polynomial
from jaxdens.engine.search import solve_increasing
from jaxdens.engine.spectra import Spectrum

MOST_DIM = 32
_LONGEST = {2: (512, 32.0), 3: (128, 16.0)}  # A grid's nodes and length.


def sheather_jones(problem: Problem) -> tuple[Array, Array]:
    """The root of ``h = (2 sqrt(pi) n psi(g(h)))^(-1/5)``, with ``g`` proportional to ``h^(5/7)``.

    The constants are those of Sheather and Jones (1991), for a scale of one.
    """
    if problem.dim != 1:
        raise ValueError(
            f"'sheather-jones' serves one dimension, not {problem.dim}; pass 'plugin' for a "
            "matrix, or 'cv-ml' or 'cv-ls' for one bandwidth an axis"
        )
    (spectrum, spacing), size = problem.line_spectrum(), problem.sample.size
    xp, start = namespace(spectrum.power), problem.reference

    def log_roughness(pilot: Array, order: int) -> Array:
        total = spectrum.moments(_usable(pilot, spacing, problem), order)[order]
        return xp.log(xp.maximum(total, 1e-20) / (1 - 1 / size))

    ratio = log_roughness(1.24 * size ** (-1 / 7), 4) - log_roughness(1.23 * size ** (-1 / 9), 6)

    def pilot(width: Array) -> Array:
        return 1.357 * xp.exp(ratio / 7) * width ** (5 / 7)

    def excess(t: Array) -> Array:
        width = start * xp.exp(t / 2)
        return (
            xp.log(width) + (xp.log(2 * math.pi**0.5 * size) + log_roughness(pilot(width), 4)) / 5
        )

    width = start * xp.exp(solve_increasing(excess, xp.asarray(start), limit=100, close=1e-9) / 2)
    return width, pilot(width) < 1.5 * spacing


def direct(problem: Problem) -> tuple[Array, Array]:
    """Each roughness sets the pilot for the next lower one, starting from a normal reference.

    A line takes two such stages. Sphered data take three, and are not folded.
    """
    sample, dim = problem.sample, problem.dim
    if dim > MOST_DIM:
        raise ValueError(
            f"'plugin' serves up to {MOST_DIM} dimensions, not {dim}; pass 'auto' or 'cv-ml'"
        )
    size, top = sample.size, 8 if dim == 1 else 10
    roughness = _radial_moment(dim, top) / 2 ** (top / 2) / (4 * np.pi) ** (dim / 2)
    sphere, spacing = np.ones((1, 1), np.float32), np.zeros(1)
    if dim > 1:
        # No pilot may be so narrow that it sees the steps of a rounded column.
        widest = _pilot(roughness, top - 2, dim, size)
        sphere = roots.widen(rules.robust_root(sample), 4 * problem.floors / widest)
        sample = sample._replace(points=matmul(sample.points, roots.whitening(sphere, dim)))
        problem = Problem(sample, Domain.open(dim), problem.units, np.zeros(1), np.full(1, np.inf))
    estimate = partial(_from_pairs, sample)
    if dim == 1 or (dim in _LONGEST and len(sample.shares) > plans.EXACT_ROWS // 2):
        spectrum, spacing = (
            problem.line_spectrum() if dim == 1 else problem.spectrum(*_LONGEST[dim], 3 * widest)
        )
        estimate = partial(_from_spectrum, spectrum)
    for order in range(top - 2, 2, -2):
        pilot = _pilot(roughness, order, dim, size)
        roughness = estimate(_usable(pilot, spacing, problem)[0], order)
    root = matmul(sphere, namespace(roughness).linalg.cholesky(_least_error(roughness, size)))
    return root[0] if dim == 1 else root, pilot < 1.5 * spacing.max()


def _usable(pilot: Array, spacing: Array, problem: Problem) -> Array:
    """``(1,)``: a pilot that the grid resolves, and that sees neither rounding nor a whole fold."""
    xp = namespace(pilot, spacing, problem.floors, problem.ceilings)
    return xp.clip(pilot, xp.maximum(1.5 * spacing.max(), 2 * problem.floors), 2 * problem.ceilings)


def _radial_moment(dim: int, order: int) -> int:
    """The mean of ``|Z|^order`` for a standard normal ``Z``."""
    return math.prod(range(dim, dim + order, 2))


def _pilot(rougher: Array, order: int, dim: int, size: Array) -> Array:
    """For the roughness of this order, from that of the next."""
    own = _radial_moment(dim, order) / (2 * np.pi) ** (dim / 2) / size
    return (2 * own / namespace(rougher).maximum(rougher, 1e-30)) ** (1 / (dim + order + 2))


def _from_spectrum(spectrum: Spectrum, pilot: Array, order: int) -> Array:
    """`psi` for order four, and else the mean of minus the Laplacian, to half that power."""
    dim, times = len(spectrum.frequencies), 1 if order == 4 else 2
    axes = np.indices((dim,) * (order // times))
    powers = tuple(times * (axes == axis).sum(axis=0) for axis in range(dim))
    moments = spectrum.moments([pilot] * dim, order)[powers]
    return moments if order == 4 else moments.sum()


def _from_pairs(sample: Sample, pilot: Array, order: int) -> Array:
    """The same by matrix products, in which a pair's powers expand into those of its two ends."""
    shares, dim, half = sample.shares, sample.layout.dim, order // 2
    u = ((sample.points + 32) % 64 - 32) / pilot  # Outliers would cost those products digits.
    xp, numbers, norms = namespace(u, shares), np.arange(len(shares)), (u * u).sum(axis=1)
    eye = np.eye(dim, dtype=np.float32).ravel()
    # Laguerre's polynomial in the squared distance.
    series = [
        (-1) ** k * math.comb(half, k) * _radial_moment(dim + 2 * k, order - 2 * k)
        for k in range(half + 1)
    ]
    features = (
        xp.concatenate([xp.ones_like(u[:, :1]), u, _outer(u, u)], axis=1) if order == 4 else None
    )

    def of_chunk(chunk: tuple[Array, ...]) -> Array:
        near, near_norms, weights, rows = chunk
        squares = near_norms[:, None] + norms - matmul(2 * near, u.T)
        heights = xp.exp(squares / -2) * xp.where(rows[:, None] == numbers, 0, shares)
        if order > 4:
            return matmul(
                weights, (heights * polynomial(list(map(float, series)), squares)).sum(axis=1)
            )
        sums, own = matmul(heights, features) * weights[:, None], _outer(near, near)
        plain, mixed, far = (
            sums[:, :1] * own,
            _outer(near, sums[:, 1 : dim + 1]),
            sums[:, dim + 1 :],
        )
        lower = 3 * sums[:, 0].sum() * eye - 12 * (plain - mixed).sum(axis=0)
        return matmul(own.T, 2 * plain - 8 * mixed + 6 * far) + eye[:, None] * lower

    size = max(16, plans.HOST_CHUNK // len(u))
    total = add_chunks(of_chunk, (u, norms, shares, numbers), size, xp is not np)
    total = total + (shares**2).sum() * (3 * eye[:, None] * eye if order == 4 else float(series[0]))
    if order == 4:
        turns = itertools.permutations(range(4))
        total = sum(total.reshape((dim,) * 4).transpose(turn) for turn in turns) / 24
    return total / (2 * np.pi) ** (dim / 2) / pilot ** (dim + order)


def _outer(first: Array, second: Array) -> Array:
    return (first[:, :, None] * second[:, None]).reshape(len(first), -1)


def _least_error(psi: Array, size: Array) -> Array:
    """At the minimum, ``psi`` applied to ``H`` is a multiple of the inverse of ``H``."""
    xp, dim = namespace(psi), len(psi)
    unit = xp.maximum(abs(psi).max(), 1e-30)
    psi = psi / unit + 1e-12 * np.eye(dim * dim, dtype=np.float32).reshape(psi.shape)

    def advance(shape: Array, _: Array) -> Array:
        # The inverse alone would overshoot. Its mean with the old shape halves the error each time.
        pull = (psi * shape).sum(axis=(2, 3))
        shape = shape + xp.linalg.inv(pull) * (pull * shape).sum() / dim
        return shape / xp.trace(shape)

    shape = fold(advance, xp.eye(dim, dtype=psi.dtype) + 0 * unit, np.arange(40))
    shape = shape / xp.exp(xp.linalg.slogdet(shape)[1] / dim)
    bias = unit * ((psi * shape).sum(axis=(2, 3)) * shape).sum()
    return shape * (dim / (4 * np.pi) ** (dim / 2) / (size * bias)) ** (2 / (dim + 4))
