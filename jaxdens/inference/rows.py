"""Arranging observations for a likelihood: checked against a family, standardised and padded."""

from typing import Any

import jax
import numpy as np

from jaxdens import densities
from jaxdens.boundary import calls
from jaxdens.boundary.checks import require
from jaxdens.boundary.observations import Observations
from jaxdens.densities import moments
from jaxdens.densities.family import Kind
from jaxdens.engine.arrays import Array, constant, is_traced, namespace, power_of_two
from jaxdens.inference.chunks import Rows
from jaxdens.inference.constraints import Interval
from jaxdens.inference.model import Frame, Params


def check_support(
    family: Any, rows: Observations, censored: Array, fixed: Params, truncation: Interval
) -> Array:
    """The data, if the family and the truncation allow every row that has mass."""
    x, (low, high), name = rows.data, family._range, family.__name__

    def need(good: Array, problem: str, remedy: str) -> Array:
        return require(x, good | ~rows.live, "data", problem, remedy)

    if family._discrete:
        x = need(x == x.round(), f"whole numbers for {name}", "choose a continuous family")
    # At an end of the range, these densities are zero or infinite, so no maximum exists.
    closed = family._discrete or family is densities.Exponential or censored
    high = fixed["n"][..., None] if family is densities.Binomial else high
    remedy = "drop or censor such rows, or choose another family"
    if low is not None:
        problem = f"{'at least' if closed is True else 'above'} {low} for {name}"
        x = need((x > low) | (closed & (x == low)), problem, remedy)
    if high is not None:
        bound = "n" if family is densities.Binomial else high
        problem = f"{'at most' if closed is True else 'below'} {bound} for {name}"
        x = need((x < high) | (closed & (x == high)), problem, remedy)
    for end, side in zip(truncation, (1, -1), strict=True):
        if end is not None:
            good = side * (x - end[..., None]) >= 0
            x = need(good, "within truncated=(low, high)", "drop such rows or widen the bounds")
    return x


def choose_frame(family: Any, rows: Observations, axis: int) -> Frame:
    """A centre and a unit for the data, where the family can follow a change in them.

    The unit is a power of two, and the centre is zero unless there is a location to absorb it.
    """
    kinds, x = set(family._kinds.values()), rows.data
    xp, shape = namespace(x, rows.mass), x.shape[:axis] + x.shape[axis + 1 :]
    if not any(kind.power or kind is Kind.LOG_SCALE for kind in kinds):
        return Frame(np.zeros(shape), np.ones(shape))
    # A few hundred rows will do, but Laplace's search is far quicker from the exact median.
    x = select(rows, rows.live, axis, compress=True).data
    step = 1 if family is densities.Laplace else x.shape[axis] // 512 + 1
    x = constant(x[:, ::step] if axis else x[::step])
    columns = xp.moveaxis(x, axis, -1).reshape(-1, x.shape[axis])
    low, median, high = moments.quantiles(columns, (0.25, 0.5, 0.75))
    origin = median if family._kinds.keys() & {"loc", "low"} else 0 * median
    unit = xp.maximum(high - origin, origin - low)
    unit = xp.where(unit > 0, unit, abs(columns - origin[:, None]).max(axis=1))
    centre = median if Kind.LOCATION in kinds else 0 * median
    return Frame(centre.reshape(shape), power_of_two(xp.where(unit > 0, unit, 1)).reshape(shape))


def frame_of(kind: Kind, data: Frame) -> Frame:
    """How a parameter follows the data's frame."""
    centre, unit = data
    if kind is Kind.COVARIANCE:
        return Frame(0 * unit[..., None] * unit[..., None, :], unit[..., None] * unit[..., None, :])
    if kind is Kind.LOG_SCALE:
        return Frame(namespace(unit).log(unit), unit**0)
    return Frame(centre if kind is Kind.LOCATION else 0 * centre, unit**kind.power)


def select(rows: Observations, chosen: Array, axis: int, compress: bool) -> Rows:
    """The chosen rows. The others are dropped if they can be, or else become copies of no mass."""
    data, mass, counts, *_ = rows
    xp, length = namespace(chosen, *jax.tree.leaves(rows)), mass.shape[-1]
    if not is_traced(chosen) and chosen.all():
        return Rows(data, mass, counts, None, np.full(mass.shape[:-1], length))
    if compress and not axis and not is_traced(chosen) and chosen.any():
        numbers = np.flatnonzero(chosen)
        data, mass, counts = calls.take((data, mass, counts), numbers)
        return Rows(data, mass, counts, numbers, np.array(len(numbers)))
    spare = (2 * chosen + rows.live).argmax(axis=-1)[..., None]
    numbers = xp.where(chosen, np.arange(length), spare)
    counts = None if counts is None else counts * chosen
    return Rows(
        _take(data, numbers, axis), mass * chosen, counts, numbers, np.full(mass.shape[:-1], length)
    )


def stand_in(rows: Rows, axis: int) -> Any:
    """The row of most mass."""
    return jax.tree.map(
        lambda leaf: leaf.squeeze(axis),
        _take(rows.data, rows.mass.argmax(axis=-1)[..., None], axis),
    )


def _take(data: Any, numbers: Array, axis: int) -> Any:
    def take(leaf: Array) -> Array:
        index = numbers.reshape(numbers.shape + (1,) * (leaf.ndim - axis - 1))
        return namespace(leaf, index).take_along_axis(leaf, index, axis)

    return jax.tree.map(take, data)


def fill_out(rows: Rows, axis: int, chunk: int, bucketed: bool) -> Rows:
    """Copies of the arrays, lengthened to whole chunks by rows of no mass.

    ``bucketed`` lengths are few, so that a fit of another size seldom compiles.
    """
    length = rows.mass.shape[-1]
    total = calls.bucket(length, 1) if bucketed else length
    total += -total % min(chunk, total)

    def pad(leaf: Array, mode: str) -> Array:
        widths = [(0, (total - length) * (k == axis)) for k in range(leaf.ndim)]
        return namespace(leaf).pad(leaf, widths, mode)

    data, numbers = jax.tree.map(lambda leaf: pad(leaf, "edge"), (rows.data, rows.numbers))
    mass, counts = jax.tree.map(lambda leaf: pad(leaf, "constant"), (rows.mass, rows.counts))
    return Rows(data, mass, counts, numbers, rows.used)
