"""The probability that a normal vector lies in a box."""

from functools import cache

import numpy as np

from jaxdens.engine.arrays import Array, constant, namespace
from jaxdens.engine.special import special


def box_probability(lower: Array, upper: Array, correlation: Array, coarse: bool = False) -> Array:
    """``P(lower <= Z <= upper)`` for unit variances, by Genz's separation of variables.

    Each variable in turn is confined to its interval given those before it, which leaves a smooth
    integral over a cube of one dimension fewer. The ends have shape ``(..., d)``.
    """
    xp, functions = namespace(lower, upper, correlation), special(lower, upper, correlation)
    lower, upper = xp.broadcast_arrays(lower.clip(-50, 50), upper.clip(-50, 50))
    widths = constant(functions.ndtr(upper) - functions.ndtr(lower))
    order = xp.argsort(widths, axis=-1)  # Narrowest first.
    lower, upper = (xp.take_along_axis(end, order, axis=-1)[..., None] for end in (lower, upper))
    root = xp.linalg.cholesky(xp.asarray(correlation)[order[..., None], order[..., None, :]])
    nodes, mass = (xp.array(a, root.dtype) for a in rule(len(correlation) - 1, coarse))
    info, shifts = np.finfo(root.dtype), xp.zeros_like(lower)
    for k in range(len(correlation)):
        low, high = (
            (end[..., k, :] - shifts[..., 0, :]) / root[..., k, k, None] for end in (lower, upper)
        )
        # Mirror an interval in the upper tail, where the cdf has rounded to one.
        side = xp.where(low + high > 0, -1, 1)
        first, last = functions.ndtr(side * low), functions.ndtr(side * high)
        mass = mass * (side * (last - first)).clip(0)
        if k < len(nodes):
            level = (first * (1 - nodes[k]) + last * nodes[k]).clip(info.tiny, 1 - info.eps)
            value = side * functions.ndtri(level)
            shifts = shifts[..., 1:, :] + root[..., k + 1 :, k, None] * value[..., None, :]
    return mass.sum(axis=-1)


@cache
def rule(dim: int, coarse: bool) -> tuple[Array, Array]:
    """``(dim, n)`` nodes in the unit cube and their weights: tanh-sinh, or Sobol's in many axes."""
    if dim == 0:
        return np.zeros((0, 1)), np.ones(1)
    sides = (192, 48) if coarse else (2048, 256, 48)
    if dim > len(sides):
        nodes = sobol(dim, 12 if coarse else 16)
        return nodes.T, np.full(len(nodes), 1 / len(nodes))
    t = np.linspace(-3, 3, sides[dim - 1])
    nodes = 1 / (1 + np.exp(-np.pi * np.sinh(t)))
    weights = np.cosh(t) * nodes * nodes[::-1]
    picks = np.indices((len(t),) * dim).reshape(dim, -1)
    return nodes[picks], (weights / weights.sum())[picks].prod(axis=0)


def sobol(dim: int, power: int) -> Array:
    """``(2^power, dim)`` points that fill the open unit cube evenly, the same each time."""
    from scipy.stats import qmc

    return qmc.Sobol(dim, rng=0).random_base2(power) + 2.0**-31
