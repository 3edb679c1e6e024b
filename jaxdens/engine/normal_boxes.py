"""The probability that a normal vector lies in a box."""

from functools import cache

import numpy as np

from jaxdens.engine.arrays import Array, constant, matmul, namespace
from jaxdens.engine.special import special


def box_probability(lower: Array, upper: Array, correlation: Array) -> Array:
    """``P(lower <= Z <= upper)`` for unit variances, by Genz's separation of variables.

    Each variable in turn is confined to its interval given those before it, which leaves a smooth
    integral over a cube of one dimension fewer.
    """
    xp, functions = namespace(lower, upper, correlation), special(lower, upper, correlation)
    lower, upper, correlation = (
        xp.asarray(a) for a in (lower.clip(-50, 50), upper.clip(-50, 50), correlation)
    )
    order = xp.argsort(constant(functions.ndtr(upper) - functions.ndtr(lower)))  # Narrowest first.
    lower, upper, root = (
        lower[order],
        upper[order],
        xp.linalg.cholesky(correlation[order][:, order]),
    )
    nodes, mass = (xp.array(a, root.dtype) for a in _rule(len(root) - 1))
    info, values = np.finfo(root.dtype), xp.zeros((0, len(mass)), root.dtype)
    for k in range(len(root)):
        shift = matmul(root[k, :k], values) if k else 0 * mass
        low, high = (lower[k] - shift) / root[k, k], (upper[k] - shift) / root[k, k]
        # Mirror an interval in the upper tail, where the cdf has rounded to one.
        side = xp.where(low + high > 0, -1, 1)
        first, last = functions.ndtr(side * low), functions.ndtr(side * high)
        mass = mass * (side * (last - first)).clip(0)
        if k < len(nodes):
            level = (first * (1 - nodes[k]) + last * nodes[k]).clip(info.tiny, 1 - info.eps)
            values = xp.vstack([values, side * functions.ndtri(level)])
    return mass.sum()


@cache
def _rule(dim: int) -> tuple[Array, Array]:
    """``(dim, n)`` nodes in the unit cube and their weights: tanh-sinh, or Sobol's past 3-D."""
    if dim == 0:
        return np.zeros((0, 1)), np.ones(1)
    if dim > 3:
        from scipy.stats import qmc

        return qmc.Sobol(dim, rng=0).random_base2(16).T, np.full(2**16, 2.0**-16)
    t = np.linspace(-3, 3, (2048, 256, 48)[dim - 1])
    nodes = 1 / (1 + np.exp(-np.pi * np.sinh(t)))
    weights = np.cosh(t) * nodes * nodes[::-1]
    picks = np.indices((len(t),) * dim).reshape(dim, -1)
    return nodes[picks], (weights / weights.sum())[picks].prod(axis=0)
