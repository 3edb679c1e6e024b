"""One kernel at one point, as a formula for `jaxdens.boundary.formulas`."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from jaxdens.densities.domain import Domain
from jaxdens.densities.kde import integrals
from jaxdens.engine import roots
from jaxdens.engine.arrays import Array, constant, log_positive, namespace
from jaxdens.engine.methods import Queries
from jaxdens.engine.profiles import Profile


class Bump(NamedTuple):
    """One kernel, as a formula for one pair sees it."""

    point: Array
    factor: Array
    lift: Array
    log_mass: Array  # Of its shape.
    number: Array


class Shared(NamedTuple):
    """What such a formula knows of all the kernels."""

    root: Array  # One width an axis if the kernels are separable, else a matrix.
    domain: Domain


def standardise(ends: Array, bump: Bump, widths: Array) -> Array:
    """``(..., d)`` places, which may be infinite, in a kernel's own units."""
    xp, finite = namespace(ends, bump.point, widths), abs(ends) != np.inf
    offsets = xp.where(finite, ends, 0) - bump.point
    return xp.where(finite, offsets * (1 / widths) * (1 / bump.factor[..., None]), ends)


def over_copies(
    logs_at: Callable[..., Array], shared: Shared, bump: Bump, places: Any, numbers: Any
) -> Array:
    """``logs_at(root, bump, *places)``; with ``numbers``, summed over those copies on each axis.

    The first places are copied. One after them in a box, its lengths, is not.
    """
    if not numbers:
        return logs_at(shared.root, bump, *places)
    total = 0
    for k in range(len(shared.root)):
        line, root = shared.domain.take([k]), shared.root[k, None]
        own, parts = (
            bump._replace(point=bump.point[..., k, None]),
            [a[..., k, None] for a in places],
        )
        terms = [
            logs_at(root, own, *(line.copy(part, number) for part in parts[:2]), *parts[2:])
            for number in np.array(numbers)[line.exists(np.array(numbers))]
        ]
        xp = namespace(*terms)
        top = constant(reduce(xp.maximum, terms))
        shift = xp.where(top > -np.inf, top, 0)
        total = total + shift + log_positive(sum(xp.exp(term - shift) for term in terms))
    return total


@dataclass(frozen=True)
class Height:
    """One kernel's log density: for a product, perhaps with these copies along each axis."""

    profile: Profile
    hidden: int
    numbers: tuple[int, ...] | None

    def __call__(self, shared: Shared, bump: Bump, query: Queries) -> Array:
        xp, dim = namespace(query.points, bump.point), len(shared.root)
        logs = over_copies(self._log_shape, shared, bump, [query.points], self.numbers)
        logs = logs - bump.log_mass - dim * xp.log(bump.factor) - roots.log_volume(shared.root, dim)
        return logs if query.skip is None else xp.where(query.skip == bump.number, -np.inf, logs)

    def _log_shape(self, root: Array, bump: Bump, x: Array) -> Array:
        u = standardise(x, bump, root if root.ndim == 1 else 1)
        if root.ndim == 2:
            u = (u[..., None, :] * roots.whitening(root, len(root)).T).sum(axis=-1)
        if root.ndim == 1 or self.profile.product:
            return self.profile.log_shape(u * u).sum(axis=-1)
        return integrals.log_section(self.profile, bump.lift + (u * u).sum(axis=-1), self.hidden)
