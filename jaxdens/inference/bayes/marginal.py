"""The posterior density of one number, from a table."""

from typing import Any

import numpy as np

from jaxdens.boundary.arrays import describe
from jaxdens.boundary.random import Random
from jaxdens.densities.kde.estimate import KDE
from jaxdens.densities.univariate import Univariate
from jaxdens.engine.arrays import Array, constant, namespace
from jaxdens.engine.interpolation import find_cell, interpolate_logs, subdivide
from jaxdens.engine.special import expm1_ratio, log1p_ratio
from jaxdens.inference.bayes.lattice import stretch, unstretch
from jaxdens.inference.constraints import Interval
from jaxdens.inference.model import Frame

_PIECES = 2**15
_ORDER = 8
_LOWEST = -600.0


class Marginal(Univariate):
    """The law of ``frame.restore(space.place(u))``, where the density of ``u`` is tabulated.

    Its tails and quantiles come from a far finer table, on each piece of which it is exponential.
    Past an end where it has died away, the log density goes on as a parabola.
    """

    _leaves = "_coarse", "_fine", "_masses", "_space", "_frame", "_limits", "_known"
    _static = ("_precision",)
    _coarse: tuple[Array, Array]  # Nodes, and the log density less its peak.
    _fine: tuple[Array, Array]
    _masses: tuple[Array, Array, Array]  # Below and above each fine node, and in all.
    _space: Interval
    _frame: Frame
    _limits: tuple[Array, Array]
    _known: tuple[Array, Array] | None  # The mean and variance, where the table could miss them.
    _precision: np.dtype[Any]

    def __init__(
        self,
        nodes: Array,
        density: Array,
        space: Interval,
        bounds: Interval,
        frame: Frame,
        dtype: Any,
        known: Any,
    ) -> None:
        """``bounds`` are the standardised parameter's."""
        xp = namespace(nodes, density)
        if xp is np and (density > 0).any():  # A wide grid may be empty for most of its length.
            first, last = np.flatnonzero(density > 0)[[0, -1]]
            nodes, density = (a[max(0, first - 1) : last + 2] for a in (nodes, density))
        parts = min(128, max(2, (_PIECES if xp is np else 8 * _PIECES) // len(nodes)))
        live, nodes = density > 0, xp.asarray(nodes)
        logs = xp.where(live, xp.log(xp.where(live, density / density.max(), 1)), -np.inf)
        fine = xp.append(subdivide(nodes, np.arange(parts) / parts).astype(nodes.dtype), nodes[-1])
        lowest = max(_LOWEST, 0.8 * float(np.log(np.finfo(nodes.dtype).tiny)))
        values = xp.maximum(interpolate_logs(nodes, logs, fine, _ORDER), lowest)
        pieces = _piece(values[:-1], values[1:]) * xp.diff(fine)
        below, above = (xp.cumsum(xp.append(0 * pieces[0], pieces[::s]))[::s] for s in (1, -1))
        self._set(_coarse=(nodes, logs), _fine=(fine, values), _space=space, _frame=frame)
        self._set(_masses=(below, above, below[-1]), _known=known, _precision=np.dtype(dtype))
        self._set(_limits=tuple(None if end is None else frame.restore(end) for end in bounds))

    @classmethod
    def of_draws(cls, draws: Array, bounds: Interval, frame: Frame, dtype: Any) -> "Marginal":
        """A kernel estimate from standardised draws, reflected at the bounds."""
        xp, kde = namespace(draws), KDE(draws, bounds=bounds)
        width, centre = constant(kde.bandwidth), constant(xp.median(draws))
        low, high = constant(draws.min()) - 6 * width, constant(draws.max()) + 6 * width
        low = low if bounds.low is None else xp.maximum(low, bounds.low)
        high = high if bounds.high is None else xp.minimum(high, bounds.high)
        ends = (stretch((end - centre) / (32 * width)) for end in (low, high))
        inner = centre + 32 * width * unstretch(xp.linspace(*ends, 1025)[1:-1])
        nodes = xp.concatenate([low[None], inner, high[None]])
        return cls(nodes, kde.pdf(nodes), Interval(), bounds, frame, dtype, None)

    def __repr__(self) -> str:
        if not hasattr(self._masses[2], "shape") or self._batched:
            return "Marginal()"
        return f"Marginal(mean={describe(self.mean())}, std={describe(self.var() ** 0.5)})"

    @property
    def _dtype(self) -> np.dtype[Any]:
        return self._precision

    @property
    def _batched(self) -> bool:
        return bool(self._masses[2].ndim)

    @property
    def _support(self) -> tuple[Array, Array]:
        return self._limits

    def _place(self, u: Array) -> Array:
        return self._frame.restore(self._space.place(u))

    def _locate(self, x: Array) -> tuple[Array, Array]:
        """The nearest coordinate within the table, and how far the true one is past it."""
        xp, nodes, x = namespace(x), self._coarse[0], self._frame.standardise(x)
        u = self._space.locate(xp.clip(x, *self._space) if self._space.bounded else x)
        near = xp.clip(u, nodes[0], nodes[-1])
        return near, xp.where(xp.isinf(u), 5 * xp.sign(u), u - near)

    def _log_density(self, x: Array) -> Array:
        xp, (u, past), (nodes, logs) = namespace(x), self._locate(x), self._coarse
        values = interpolate_logs(nodes, logs, u.ravel(), _ORDER).reshape(u.shape)
        for side in (1, -1):
            step = _fall(nodes[::side][:3] * -side, logs[::side][:3], abs(past))
            values = values + xp.where(past * side < 0, step, 0)
        log_total = xp.log(self._masses[2]) + xp.log(self._frame.factor)
        return values - self._space.log_slope(u + past) - log_total

    def _log_tail(self, x: Array, upper: bool) -> Array:
        (nodes, logs), (u, _) = self._fine, self._locate(x)
        cell = find_cell(nodes, u)
        here = logs[cell] + (logs[cell + 1] - logs[cell]) * (u - nodes[cell]) / (
            nodes[cell + 1] - nodes[cell]
        )
        end = cell + upper
        mass = self._masses[upper][end] + _piece(logs[end], here) * abs(u - nodes[end])
        return namespace(x).log(mass / self._masses[2]).clip(max=0)

    def _quantile(self, q: Array) -> Array:
        (nodes, logs), (below, above, total) = self._fine, self._masses
        xp, upper = namespace(q, total), q > 0.5
        mass = xp.where(upper, 1 - q, q) * total
        cell = xp.where(upper, find_cell(-above, -mass), find_cell(below, mass))
        start, stop = cell + upper, cell + ~upper
        width, rise = nodes[stop] - nodes[start], logs[stop] - logs[start]
        left = mass - xp.where(upper, above[start], below[start])
        share = left / (abs(width) * xp.exp(logs[start]))
        share = share * log1p_ratio((share * rise).clip(np.finfo(share.dtype).eps - 1))
        return self._place(nodes[start] + width * share.clip(0, 1))

    def _draw(self, size: tuple[int, ...], random: Random) -> Array:
        return self._quantile(random.random(size))

    def _moments(self) -> tuple[Array, Array]:
        if self._known is not None:
            return self._known
        (nodes, _), (below, _, total) = self._fine, self._masses
        shares = namespace(below).diff(below) / total
        values = self._place((nodes[1:] + nodes[:-1]) / 2)
        mean = (shares * values).sum()
        return mean, (shares * (values - mean) ** 2).sum()


def _fall(nodes: Array, logs: Array, distance: Array) -> Array:
    """The change in the log density past the first and greatest of three nodes."""
    xp, faded = namespace(nodes, logs), (logs[0] < -12) & (logs > -np.inf).all()
    slopes = xp.diff(xp.where(faded, logs, 0)) / xp.diff(nodes)
    bend = xp.minimum((slopes[0] - slopes[-1]) / (nodes[0] - nodes[-1]), 0)
    slope = slopes[0] + bend * (nodes[0] - nodes[1])
    return xp.where(slope < 0, distance * (slope + bend * distance), -np.inf)


def _piece(left: Array, right: Array) -> Array:
    """The mean of an exponential between these two logs."""
    xp = namespace(left, right)
    return xp.exp(xp.maximum(left, right)) * expm1_ratio(-abs(left - right))
