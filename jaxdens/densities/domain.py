"""Where a kernel estimate lives: a box whose sides may be open, mirrors, or joined in a circle."""

from typing import Any, Self

import numpy as np

from jaxdens.boundary.arrays import as_floats, subtract
from jaxdens.boundary.checks import bound_pairs, require
from jaxdens.boundary.pytree import Pytree
from jaxdens.boundary.samples import Sample, extent
from jaxdens.engine.arrays import Array, is_traced, matmul, namespace

# What an axis has, as bits.
LOW, HIGH, PERIODIC = 1, 2, 4
CLOSED = LOW | HIGH


class Domain(Pytree):
    """Methods take points of shape ``(..., d)``.

    Reflections in the walls and shifts by the periods tile all space with copies of the box. Along
    one axis they are numbered by the whole numbers, with the box itself at zero.
    """

    _leaves, _static = ("low", "high", "span"), ("kinds",)
    low: Array  # An open side has a finite stand-in, which keeps derivatives finite.
    high: Array
    span: Array
    kinds: tuple[int, ...]

    def __init__(self, low: Array, high: Array, span: Array, kinds: tuple[int, ...]) -> None:
        self._set(low=low, high=high, span=span, kinds=kinds)

    @classmethod
    def open(cls, dim: int) -> Self:
        zeros = np.zeros(dim, np.float32)
        return cls(zeros, zeros, zeros + 1, (0,) * dim)

    def has(self, bits: int) -> Array:
        return np.array(self.kinds) & bits == bits

    @property
    def mirrored(self) -> Array:
        return np.array(self.kinds, bool) & ~self.has(PERIODIC)

    @property
    def folds(self) -> int:
        """How many axes are not open at both ends."""
        return sum(map(bool, self.kinds))

    @property
    def ends(self) -> tuple[Array, Array]:
        xp = namespace(self.low, self.high)
        return xp.where(self.has(LOW), self.low, -np.inf), xp.where(
            self.has(HIGH), self.high, np.inf
        )

    def take(self, axes: Array) -> Self:
        kinds, axes = tuple(self.kinds[k] for k in axes), np.array(axes)
        return type(self)(self.low[axes], self.high[axes], self.span[axes], kinds)

    def less(self, origin: Array) -> Self:
        return self._with({"low": subtract(self.low, origin), "high": subtract(self.high, origin)})

    def holds(self, points: Array) -> Array:
        """For each coordinate, whether it is finite and between the walls."""
        low, high = self.ends
        return ((points >= low) & (points <= high) | self.has(PERIODIC)) & (abs(points) < np.inf)

    def wrap(self, points: Array) -> Array:
        """Finite points, with periodic coordinates brought into the box."""
        if not self.has(PERIODIC).any():
            return points
        xp = namespace(points, self.low, self.span)
        stays = (points >= self.low) & (points < self.high) | ~self.has(PERIODIC)
        return xp.where(stays, points, self.low + (self.remainder(points) - self.low) % self.span)

    def remainder(self, points: Array) -> Array:
        """Points less whole spans. Known ones keep their digits beside a float32 trace."""
        if is_traced(points) or not is_traced(self.span):
            return points % self.span
        coarse = points.astype(self.span.dtype)
        return namespace(self.span).mod(coarse, self.span) + (points - coarse)

    def fold(self, points: Array) -> Array:
        """The places in the box of which finite points are copies."""
        xp, (low, high), points = namespace(points, self.low), self.ends, self.wrap(points)
        bounced = self.high - abs((points - self.low) % (2 * self.span) - self.span)
        once = 2 * xp.where(self.has(LOW), self.low, self.high) - points
        moved = xp.clip(xp.where(self.has(CLOSED), bounced, once), low, high)
        return xp.where((points >= low) & (points <= high), points, moved)

    def copy(self, points: Array, numbers: Array) -> Array:
        """The points' copies with these numbers, which broadcast against them."""
        xp = namespace(points, numbers, self.low)
        steps = numbers * self.span
        twice = xp.where(
            numbers < 0, 2 * self.low + (steps + self.span), 2 * self.high + (steps - self.span)
        )
        return xp.where((numbers % 2 == 1) & self.mirrored, twice - points, points + steps)

    def exists(self, numbers: Array) -> Array:
        """Whether there are copies with these known numbers."""
        single = (numbers == -1) & self.has(LOW) | (numbers == 1) & self.has(HIGH)
        return (numbers == 0) | self.has(CLOSED) | single

    def unroll(self, sample: Sample) -> Sample:
        """The sample with each circle cut open opposite its mean direction."""
        if not self.has(PERIODIC).any():
            return sample
        points, periodic = sample.points, self.has(PERIODIC)
        xp, turn = namespace(points, sample.shares, self.span), self.span / (2 * np.pi)
        angles = xp.where(periodic, points - self.low, 0) / turn
        sine, cosine = (matmul(sample.shares, f(angles)) for f in (xp.sin, xp.cos))
        # Rounding, which has no derivative, picks the turn.
        turns = (
            (angles - xp.arctan2(sine, xp.where(sine == 0, xp.sign(cosine) + 0.5, cosine)))
            / (2 * np.pi)
        ).round()
        return sample._replace(points=points - turns * self.span)


def read_domain(bounds: Any, period: Any, sample: Sample) -> Domain | None:
    """The domain, if it is not all space. Bounds on a periodic axis say where its circle is cut."""
    if bounds is None and period is None:
        return None
    layout, dtype = sample.layout, sample.points.dtype
    pairs = bound_pairs(layout.by_axis(bounds), layout.dim)
    periods = layout.by_axis(period)
    periods = (
        periods if isinstance(periods, list | tuple) or np.ndim(periods) else [periods] * layout.dim
    )
    if len(periods) != layout.dim:
        raise ValueError(
            f"period must be a number, or {layout.dim} numbers or Nones, not {period!r}"
        )
    kinds, rows = zip(
        *(_read_axis(pair, p, dtype) for pair, p in zip(pairs, periods, strict=True)), strict=True
    )
    if not any(kinds):
        return None
    xp = namespace(*(value for row in rows for value in row))
    low, high, span = (xp.stack(column) for column in zip(*rows, strict=True))
    return Domain(low, high, span, kinds)


def check_inside(sample: Sample, domain: Domain) -> Array:
    """One, or NaN under a trace if some row that has weight lies outside the walls."""
    if sample.streamed and domain.holds(extent(sample).T).all():
        return 1
    good = domain.holds(sample.points) | (sample.shares == 0)[:, None]
    if is_traced(good):
        return namespace(good).where(good.all(), 1, np.nan)
    if not good.all():
        row, column = np.argwhere(~good)[0]
        ends = ", ".join(str(end[column]) for end in domain.ends)
        place = f"row {row if sample.kept is None else np.flatnonzero(sample.kept)[row]}"
        place += "" if sample.layout.flat else f", column {column}"
        raise ValueError(
            f"data must lie within bounds, but {place} is {sample.points[row, column]}, outside "
            f"({ends}); widen the bounds, or drop such rows"
        )
    return 1


def _read_axis(pair: Any, period: Any, dtype: Any) -> tuple[int, tuple[Array, ...]]:
    def read(value: Any, name: str, nothing: float) -> Array:
        number = as_floats(nothing if value is None else value, name)
        if number.ndim:
            raise ValueError(f"{name} must give single numbers for each axis, not {value!r}")
        return number if is_traced(number) else None if number == nothing else np.float64(number)

    low, high = read(pair[0], "bounds", -np.inf), read(pair[1], "bounds", np.inf)
    period = read(period, "period", np.inf)
    kind = LOW * (low is not None) + HIGH * (high is not None)
    if period is not None:
        period = require(period, period > 0, "period", "positive", "pass None for a straight axis")
        if kind == CLOSED:
            fits = abs(high - low - period) <= 1e-6 * period
            remedy = "pass (start, start + period) or none"
            period = period + 0 * require(
                high - low, fits, "bounds", "one period apart on a periodic axis", remedy
            )
        low = high - period if kind == HIGH else low if kind else np.float64(0)
        return CLOSED | PERIODIC, (low, low + period, period)
    # Float32 data that were clipped to a bound lie at its rounding.
    low, high = (
        np.float64(0)
        if end is None
        else end
        if is_traced(end)
        else outer(end, np.float64(dtype.type(end)))
        for end, outer in ((low, np.minimum), (high, np.maximum))
    )
    span = high - low if kind == CLOSED else 1 + 0 * (low + high)
    good = (span > 0) & (span < np.inf)
    if not is_traced(good) and not good:
        raise ValueError(
            f"bounds must be increasing numbers, not ({low}, {high}); None is an open side"
        )
    return kind, (low, high, span * namespace(good).where(good, 1, np.nan))
