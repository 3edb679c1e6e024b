"""Each kernel as a density: its mass, its variance and its sampler, in any dimension.

A radial kernel is a uniform direction times a radius. With ``p`` the profile's power, ``r^p / p``
follows a gamma law for the unbounded kernels, and ``(r / R)^p`` a mixture of beta laws for the
compact ones, so every moment is a sum of gamma functions.
"""

import math
from functools import cache

import numpy as np

from jaxdens.boundary.random import Random
from jaxdens.densities.moments import choose
from jaxdens.engine.arrays import Array, namespace
from jaxdens.engine.profiles import Profile


@cache
def log_mass(profile: Profile, dim: int) -> float:
    """The log of the shape's integral over ``dim`` dimensions."""
    if profile.product:
        return dim * log_mass(profile.radial, 1)
    return log_sphere(dim) + _log_moment(profile, dim)


def log_sphere(dim: int) -> float:
    """The log area of the unit sphere in ``dim`` dimensions."""
    return math.log(2) + dim / 2 * math.log(math.pi) - math.lgamma(dim / 2)


@cache
def variance(profile: Profile, dim: int) -> float:
    """The variance along any one axis at a bandwidth of one."""
    if profile.gaussian:
        return 1.0
    dim = 1 if profile.product else dim
    return math.exp(_log_moment(profile, dim + 2) - _log_moment(profile, dim)) / dim


def draw(profile: Profile, n: int, dim: int, random: Random) -> Array:
    """``(n, dim)`` draws at a bandwidth of one."""
    if profile.product:
        return draw(profile.radial, n * dim, 1, random).reshape(n, dim)
    normals = random.standard_normal((n, dim))
    if profile.gaussian:
        return normals
    xp, power = namespace(normals), profile.power
    squared = (normals * normals).sum(axis=1)
    # Half the squared length is itself a gamma variate, independent of the direction.
    gamma = squared / 2 if power == 2 else random.standard_gamma(dim / power, (n,))
    if profile.compact:
        terms = np.flatnonzero(profile.coefficients)
        k = terms[0]
        if len(terms) > 1:
            k += choose(beta_weights(profile, dim)[terms], random.random((n,)))
        share = gamma / (gamma + random.standard_gamma(k + 1.0, (n,)))
        radius = profile.reach**0.5 * share ** (1 / power)
    else:
        radius = (power * gamma) ** (1 / power)
    return normals * (radius / xp.sqrt(xp.where(squared > 0, squared, 1)))[:, None]


def beta_weights(profile: Profile, order: int) -> Array:
    """``coefficients[k] B(order / p, k + 1)`` for each k."""
    k = np.arange(len(profile.coefficients))
    return profile.coefficients * np.cumprod(np.maximum(k, 1) / (order / profile.power + k))


def _log_moment(profile: Profile, order: int) -> float:
    """The log of the integral of ``r^(order - 1) shape(r)`` over all radii."""
    power = profile.power
    if profile.compact:
        total = beta_weights(profile, order).sum() / power
        return order / 2 * math.log(profile.reach) + math.log(total)
    return (order / power - 1) * math.log(power) + math.lgamma(order / power)
