"""What every selector starts from: standardised, distinct rows, and the edges of its search."""

import math
from typing import NamedTuple

import numpy as np

from jaxdens.boundary.arrays import subtract
from jaxdens.boundary.samples import Sample, extent
from jaxdens.densities.bandwidth import rules, ties
from jaxdens.densities.domain import CLOSED, PERIODIC, Domain
from jaxdens.engine import spectra
from jaxdens.engine.arrays import Array, constant, is_traced, namespace

_FLOOR = 0.6  # In rounding steps. A kernel so wide leaves a ripple of 0.2%.
_BLOCK = 64


class Problem(NamedTuple):
    """Lengths are in ``units``, which are robust standard deviations."""

    sample: Sample
    domain: Domain
    units: Array
    floors: Array
    ceilings: Array

    @property
    def dim(self) -> int:
        return self.sample.layout.dim

    @property
    def reference(self) -> Array:
        """Scott's bandwidth, within the edges."""
        width = rules.scott_factor(self.sample.size, self.dim)
        return namespace(width, self.floors, self.ceilings).clip(width, self.floors, self.ceilings)

    def spectrum(self, nodes: int, most: Array, margin: Array) -> tuple[spectra.Spectrum, Array]:
        """The spectrum of the rows in a box at ``most`` so long, and the spacing of its grid.

        Rows beyond it are wrapped or reflected in. They are few and spread thinly, so they add a
        background that has no roughness of its own.
        """
        sample, domain, mirrored = self.sample, self.domain, self.domain.mirrored
        low, high = constant(extent(sample)).T
        xp = namespace(low, sample.size, domain.low, domain.span, most, margin)
        walls = [
            xp.where(mirrored, end, far)
            for end, far in zip(domain.ends, (-np.inf, np.inf), strict=True)
        ]
        low, high = xp.maximum(low - margin, walls[0]), xp.minimum(high + margin, walls[1])
        lengths = xp.minimum(high - low, most / (1 + mirrored))
        low = xp.clip(-lengths / 2, low, high - lengths)
        lengths = xp.where(domain.has(PERIODIC), xp.minimum(lengths, domain.span), lengths) * (
            1 + mirrored
        )
        owns = sample.shares**2 / (1 if sample.counts is None else sample.counts)
        found = spectra.spectrum(sample.points - low, sample.shares, owns, lengths, mirrored, nodes)
        return found, constant(lengths) / nodes

    def line_spectrum(self) -> tuple[spectra.Spectrum, Array]:
        """`spectrum` in one dimension, where one grid resolves any bandwidth that is likely."""
        points, size = self.sample.points, self.sample.size
        length = 128 if is_traced(points) else min(128, float(np.ptp(points)) + 12)
        # Even on data that are all spikes, a pilot is about `size^(-1/2)` wide.
        fineness = max(256, (len(points) if is_traced(size) else size) ** 0.5)
        return self.spectrum(2 ** min(18, math.ceil(math.log2(length * fineness))), 128.0, 6.0)


def pose(sample: Sample, domain: Domain) -> Problem:
    if (
        not is_traced(sample.points, sample.shares)
        and not sample.uniform
        and not sample.shares.all()
    ):
        sample = sample.take(sample.shares > 0)
    blocks = _in_blocks(sample)
    sample = blocks or sample
    centre, units = rules.robust_scales(sample)
    points = subtract(sample.points, constant(centre)) / units
    sample = sample._replace(points=points)
    found = ties.none(sample) if blocks else ties.merge(sample)
    sample, steps, heaps = found
    if sample.counts is not None and not blocks:  # Cutting an atom down changes the scale.
        change = rules.robust_scales(sample)[1]
        sample = sample._replace(points=sample.points / change)
        steps, heaps, units = steps / change, heaps / change, units * change
    local = domain.less(constant(centre))
    domain = Domain(local.low / units, local.high / units, local.span / units, domain.kinds)

    xp = namespace(steps, units, domain.span)
    floors = xp.maximum(_FLOOR * steps, heaps * rules.scott_factor(sample.size, len(units)) / 2)
    # Wider kernels than these fold to much the same, nearly flat, density.
    ceilings = xp.where(
        domain.has(CLOSED), domain.span / np.where(domain.has(PERIODIC), 4, 2), np.inf
    )
    return Problem(sample, domain, units, xp.minimum(floors, ceilings), ceilings)


def _in_blocks(sample: Sample) -> Sample | None:
    """For a long, known line with few ties: the rows, with tight blocks merged at their means."""
    points = sample.points
    if points.shape[1] > 1 or len(points) < 2**17 or not sample.uniform or is_traced(points):
        return None
    ordered = np.sort(points[:, 0]).astype(np.float64, copy=False)
    scale = ordered[len(points) * 3 // 4] - ordered[len(points) // 4]
    if not ties.nearly_distinct(ordered, scale):
        return None
    blocks = ordered[len(points) % _BLOCK :].reshape(-1, _BLOCK)
    tight = blocks[:, -1] - blocks[:, 0] < scale / 512
    parts = blocks.mean(axis=1)[tight], blocks[~tight].ravel(), ordered[: len(points) % _BLOCK]
    values = np.concatenate(parts)
    counts = np.where(np.arange(len(values)) < len(parts[0]), float(_BLOCK), 1)
    return Sample(values[:, None], counts / len(points), counts, sample.size, None, sample.layout)
