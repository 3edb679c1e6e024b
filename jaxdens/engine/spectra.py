"""The power spectrum of a sample, in which a Gaussian sum over all its pairs is one product."""

import itertools
import math
from typing import NamedTuple

import numpy as np

from jaxdens.engine.arrays import Array, constant, matmul, namespace
from jaxdens.engine.binning import tally


class Spectrum(NamedTuple):
    """``sum_ij w_i w_j f(x_i - x_j)`` is the sum of ``power`` times the transform of ``f``."""

    frequencies: tuple[Array, ...]  # Along each axis. The last has none below zero.
    power: Array
    own: Array  # The part that pairs each observation with itself.

    def moments(self, widths: Array, order: int, others: bool = False) -> Array:
        """Entry ``[p, q, ...]`` is that sum for ``k_1^p k_2^q ... exp(-|widths k|^2 / 2)``."""
        total = self.power - self.own if others else self.power
        for k, width in zip(self.frequencies, widths, strict=True):
            xp, shape = namespace(k, width, total), total.shape[1:]
            if xp is np and len(self.frequencies) == 1:  # The Gaussian ends before the rest.
                k = k[: k.searchsorted(12 / width) + 1]
                total = total[: len(k)]
            powers = itertools.accumulate(
                [k] * order, xp.multiply, initial=xp.exp((k * width) ** 2 / -2)
            )
            total = matmul(xp.stack(list(powers)), total.reshape(len(k), -1)).T.reshape(*shape, -1)
        return total


def spectrum(
    points: Array, shares: Array, owns: Array, lengths: Array, mirrored: Array, nodes: int
) -> Spectrum:
    """Of ``(n, d)`` points wrapped round a torus, from a grid with so many ``nodes`` a side.

    Along a ``mirrored`` axis each point has an image about zero. ``owns`` is each row's weight in
    the pairs of an observation with itself.
    """
    xp, dim = namespace(points, shares, owns, lengths), points.shape[1]
    places, own = points.T / lengths[:, None] * nodes, owns.sum()
    masses = _spread(places, shares, nodes)
    # An observation also pairs with its own images, at twice its distance from the mirrors.
    images: Array = _spread(2 * places * mirrored[:, None], owns, nodes) if mirrored.any() else None
    for axis in np.flatnonzero(mirrored).tolist():
        masses, both = (a + xp.roll(xp.flip(a, axis), 1, axis) for a in (masses, images))
        origin = (np.arange(nodes) == 0).reshape(-1, *[1] * (dim - 1 - axis))
        masses, images = masses * 0.5**0.5, both / 2 + origin * images.sum(axis, keepdims=True)
    transform = xp.fft.rfftn(masses)

    # Sharing a point between nodes blurs all pairs alike, but aliases those of a point with itself.
    cycles = [np.fft.fftfreq(nodes)] * (dim - 1) + [np.fft.rfftfreq(nodes)]
    cycles = [axis.astype(masses.dtype) for axis in cycles]
    blur = math.prod(np.ix_(*(np.square(np.sinc(axis) ** 2) for axis in cycles)))
    aliased = math.prod(np.ix_(*(1 - np.sin(np.pi * axis) ** 2 * (2 / 3) for axis in cycles)))
    power = (transform.real**2 + transform.imag**2 - own * aliased) / blur + own
    own = own if images is None else xp.fft.rfftn(images).real
    measure = np.where(cycles[-1] % 0.5, 2, 1).astype(masses.dtype) / lengths.prod()
    frequencies = tuple(2 * np.pi * nodes * axis / lengths[k] for k, axis in enumerate(cycles))
    return Spectrum(frequencies, power.clip(0) * measure, own * measure)


def _spread(places: Array, weights: Array, nodes: int) -> Array:
    """Linear binning of ``(d, n)`` places, counted in nodes. Their number is a power of two."""
    xp, dim = namespace(places, weights), len(places)
    first = xp.floor(constant(places))
    parts = 1 - (places - first), places - first
    first, masses = (
        (first - nodes * xp.floor(first / nodes)).astype(np.int32),
        xp.zeros((), places.dtype),
    )
    for corner in itertools.product((0, 1), repeat=dim):
        steps = list(enumerate(corner))
        cells = sum((first[k] + step & nodes - 1) * nodes ** (dim - 1 - k) for k, step in steps)
        shares = math.prod((parts[step][k] for k, step in steps), start=weights)
        masses = masses + tally(cells, shares, nodes**dim)
    return masses.reshape((nodes,) * dim)
