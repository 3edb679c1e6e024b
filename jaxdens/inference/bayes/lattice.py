"""A tensor grid with quadrature weights, and what can be read from a log density on it."""

import itertools
from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import jax
import numpy as np
from jax import lax

from jaxdens.engine.arrays import Array, constant, fold, is_traced, matmul, namespace, slope_only
from jaxdens.engine.interpolation import interpolate_logs, quadrature_weights, subdivide

_GENERATOR = 1, 5, 7, 13  # Of a lattice of shifts within one cell.


class Axis(NamedTuple):
    nodes: Array
    weights: Array
    surplus: Array  # The weights of a rule on every other node, less these.
    room: Array  # From the first and last node to the parameter's bounds.

    @classmethod
    def of(cls, nodes: Array, room: Array) -> "Axis":
        """For any increasing nodes."""
        xp, weights, places = namespace(nodes), quadrature_weights(nodes), np.arange(len(nodes))
        kept = (places % 2 == 0) | (places == places[-1])
        coarse = xp.where(kept, quadrature_weights(nodes[kept])[kept.cumsum() - 1], 0)
        return cls(nodes, weights, coarse - weights, room)


class Health(NamedTuple):
    """Shares of the mass that a grid gets wrong."""

    cut: Array  # (d, 2): about how much lies beyond each end of each axis.
    rough: Array  # (d,): how much changes if an axis loses every other node.


class Lattice(NamedTuple):
    """The points ``origin + shear @ z``, for ``z`` on the axes. The shear keeps volumes."""

    axes: tuple[Axis, ...]
    origin: Array
    shear: Array  # Lower triangular, or None for none.

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(axis.nodes) for axis in self.axes)

    def place(self, z: Array) -> Array:
        return self.origin + (z if self.shear is None else matmul(z, self.shear.T))

    def points(self) -> Array:
        """``(nodes, d)``, with the last axis running fastest."""
        return self.place(_mesh([axis.nodes for axis in self.axes]))

    def masses(self, logs: Array) -> Array:
        """The density times each node's weight."""
        return _exp(logs) * _outer([axis.weights for axis in self.axes])

    def assess(self, masses: Array) -> Health:
        xp, dims = namespace(masses), range(len(self.axes))
        masses = constant(masses) / constant(masses).sum()
        cut, table = [], masses
        for j, axis in enumerate(self.axes):
            shares, places = sum_to(masses, j), np.arange(len(axis.nodes), dtype=masses.dtype)
            ends = [(shares[::s], axis.weights[::s], axis.nodes[::s]) for s in (1, -1)]
            cut.append(
                xp.stack([_tail(*end, room) for end, room in zip(ends, axis.room, strict=True)])
            )
            # A peak midway between two nodes fools the coarse rule's mass, but not its mean.
            places = places - (places * shares).sum()
            places = places / (3 * ((places**2 * shares).sum() + 0.1) ** 0.5)
            signs = axis.surplus / axis.weights
            rules = xp.stack([xp.ones_like(places), signs, places, places * signs])
            table = matmul(rules, table.reshape(len(shares), -1)).T
        # Thinning several axes at once shows a ridge that runs between the nodes.
        kinds = np.array(list(itertools.product(range(4), repeat=len(dims))))
        used = (kinds % 2 == 1) & ((kinds > 1).sum(axis=1, keepdims=True) < 2)
        return Health(xp.stack(cut), (abs(table).reshape(-1, 1) * used).max(axis=0))

    def resample(self, logs: Array, nodes: Sequence[Array]) -> Array:
        """The log density on other axes."""
        for axis, new in zip(self.axes, nodes, strict=True):
            logs = interpolate_logs(axis.nodes, logs, new)
            logs = namespace(logs).moveaxis(logs, 0, -1)
        return logs

    def refine(self, logs: Array, size: int) -> tuple[Array, Array, Array]:
        """Points ``z``, their masses and their cells' widths, for a rule of about this ``size``.

        They are copies of the grid, each shifted within the cells in its own way.
        """
        xp = namespace(logs, *(axis.nodes for axis in self.axes))
        copies = 2 ** max(4 if logs.size < 2**20 else 2, (size // logs.size).bit_length() - 1)
        if len(self.axes) == 1:
            (axis,), shares = self.axes, (np.arange(copies) + 0.5) / copies
            z = subdivide(axis.nodes, shares).ravel()
            widths = xp.repeat(xp.diff(axis.nodes), copies) / copies
            return z[:, None], _exp(self.resample(logs, [z])) * widths, widths[:, None]
        cells = [xp.diff(axis.nodes) for axis in self.axes]
        volumes, widths = _outer(cells).ravel(), _mesh(cells) / copies
        shifts = (np.arange(copies)[:, None] * _GENERATOR[: logs.ndim] % copies + 0.5) / copies

        def shifted(shares: Array) -> tuple[Array, Array, Array]:
            nodes = [subdivide(a.nodes, s)[:, 0] for a, s in zip(self.axes, shares, strict=True)]
            return _mesh(nodes), _exp(self.resample(logs, nodes)).ravel() * volumes, widths

        if xp is not np:
            z, masses, widths = (a.reshape(-1, *a.shape[2:]) for a in lax.map(shifted, shifts))
            return z, masses, widths
        least = 1e-14 * self.masses(logs).sum()
        parts = ([a[~(part[1] < least)] for a in part] for part in map(shifted, shifts))
        z, masses, widths = map(np.concatenate, zip(*parts, strict=True))
        return z, masses, widths

    def summit(self, logs: Array) -> Array:
        """The point where the interpolated log density is highest."""
        xp, logs = namespace(logs), logs - constant(logs.max())
        offsets = np.linspace(-2, 2, 17 if logs.ndim < 3 else 9, dtype=logs.dtype)

        def nodes(places: Array) -> list[Array]:
            pairs = zip(self.axes, places, strict=True)
            return [xp.interp(place, np.arange(len(a.nodes)), a.nodes) for a, place in pairs]

        def zoom(places: Array, scale: Array) -> Array:
            values = self.resample(constant(logs), nodes(places[:, None] + scale * offsets))
            best = xp.stack(xp.unravel_index(values.argmax(), values.shape))
            return places + scale * xp.asarray(offsets)[best]

        first = xp.stack(xp.unravel_index(logs.argmax(), logs.shape)).astype(logs.dtype)
        places = fold(zoom, first, 0.4 ** np.arange(16, dtype=logs.dtype))
        z = xp.stack(nodes(places))
        if xp is np:
            return self.place(z)

        def height(z: Array) -> Array:
            return self.resample(logs, z[:, None]).sum()

        # A Newton step has the derivative of the summit's place, though its value is not needed.
        free, z = (places > 0) & (places < np.array(logs.shape) - 1), constant(z)
        curvature = xp.where(free & free[:, None], constant(jax.hessian(height)(z)), np.eye(len(z)))
        step = xp.linalg.solve(curvature, xp.where(free, jax.grad(height)(z), 0))
        return self.place(z - slope_only(step))

    def project(self, logs: Array, k: int) -> tuple[Array, Array]:
        """Nodes for one coordinate of the points, and its density there, up to a factor."""
        xp, masses = namespace(logs), self.masses(logs)
        if self.shear is None or k == 0:
            axis = self.axes[k]
            return self.origin[k] + axis.nodes, sum_to(masses, k) / axis.weights
        # Each line is read along the axis that moves this coordinate most, in steps of a node.
        steps = [(sum_to(masses, j) * self.axes[j].weights).sum() for j in range(k + 1)]
        leading = constant(abs(self.shear[k, : k + 1]) * xp.stack(steps)).argmax()
        nodes = self._cover(masses, k)
        if not is_traced(leading):
            return self.origin[k] + nodes, self._sweep(logs, k, int(leading), nodes)
        densities = xp.stack([self._sweep(logs, k, j, nodes) for j in range(k + 1)])
        return self.origin[k] + nodes, densities[leading]

    def _cover(self, masses: Array, k: int) -> Array:
        """Nodes as dense as the grid's own where the mass is, which reach as far as it does."""
        xp, masses = namespace(masses), constant(masses)
        count, parts, shares = 2 * max(self.shape[: k + 1]), [], np.array([0.16, 0.5, 0.84])
        for j, axis in enumerate(self.axes[: k + 1]):
            own = sum_to(masses, j) / masses.sum()
            low, middle, high = xp.interp(shares, own.cumsum() - own / 2, axis.nodes)
            ends = xp.sort(self.shear[k, j] * axis.nodes[np.array([0, -1])])
            parts.append(
                xp.stack([*ends, self.shear[k, j] * middle, (self.shear[k, j] * (high - low)) ** 2])
            )
        low, high, centre, square = xp.stack(parts).sum(axis=0)
        ends = [stretch((end - centre) / square**0.5) for end in (low, high)]
        return centre + square**0.5 * unstretch(xp.linspace(*ends, count))

    def _sweep(self, logs: Array, k: int, j: int, nodes: Array) -> Array:
        """The density of coordinate ``k`` less its origin, from the lines along axis ``j``."""
        xp, others = namespace(logs, nodes), [i for i in range(logs.ndim) if i != j]
        lines = xp.moveaxis(logs, j, 0).reshape(logs.shape[j], -1)
        weights = _outer([self.axes[i].weights for i in others]).ravel()
        rest = matmul(_mesh([self.axes[i].nodes for i in others]), self.shear[k, np.array(others)])
        if not is_traced(lines, weights, rest):
            masses = matmul(self.axes[j].weights, _exp(lines)) * weights
            kept = masses > 1e-15 * masses.sum()
            lines, weights, rest = lines[:, kept], weights[kept], rest[kept]
        slope = xp.where(self.shear[k, j] == 0, 1, self.shear[k, j])
        parts = xp.array_split(nodes, 1 if xp is not np else 1 + len(nodes) * len(rest) // 2**16)
        values = (
            interpolate_logs(self.axes[j].nodes, lines, (part[:, None] - rest) / slope)
            for part in parts
        )
        return xp.concatenate([matmul(_exp(part), weights) for part in values])


def stretch(z: Array) -> Array:
    """A map that is about the identity within one of zero, and grows as ``log log z``."""
    return 3 * namespace(z).arcsinh(namespace(z).arcsinh(z) / 3)


def unstretch(t: Array) -> Array:
    return namespace(t).sinh(3 * namespace(t).sinh(t / 3))


def sum_to(masses: Array, axis: int) -> Array:
    return masses.sum(axis=tuple(j for j in range(masses.ndim) if j != axis))


def _exp(logs: Array) -> Array:
    """Without the subnormal numbers that would slow every later step."""
    xp, least = namespace(logs), 0.8 * float(np.log(np.finfo(logs.dtype).tiny))
    return xp.exp(xp.maximum(logs, least)) * (logs > least)


def _outer(vectors: Sequence[Array]) -> Array:
    return reduce(lambda total, vector: total[..., None] * vector, vectors)


def _mesh(vectors: Sequence[Array]) -> Array:
    xp = namespace(*vectors)
    return xp.stack(xp.meshgrid(*vectors, indexing="ij")).reshape(len(vectors), -1).T


def _tail(shares: Array, weights: Array, nodes: Array, room: Array) -> Array:
    """The mass past the first node, if the density goes on falling as it does there."""
    xp, tiny = namespace(shares), np.finfo(shares.dtype).tiny
    outer, inner = shares[:2] / weights[:2]
    fall = xp.log(inner + tiny) - xp.log(outer + tiny)
    span = abs(nodes[-1] - nodes[0])
    return outer * xp.minimum(room, 1 / xp.maximum(fall / abs(nodes[1] - nodes[0]), 1 / span))
