"""Neighbours on a line, where the nearest points form a window of the sorted data."""

import numpy as np

from jaxdens.engine.arrays import Array, namespace, pad_rows


def window_radius(ordered: Array, counts: Array, queries: Array, k: int) -> Array:
    """The distance to each query's k-th neighbour. ``counts`` are repeats, or None for one each.

    The best window of k points is one of the two whose middles lie on either side of the query.
    """
    xp = namespace(ordered, counts, queries)
    if counts is None:
        starts, ends = ordered[: len(ordered) - k + 1], ordered[k - 1 :]
    else:
        totals = xp.cumsum(counts)
        last = xp.searchsorted(totals, totals - counts + k)
        starts, ends = ordered, xp.append(ordered, np.inf)[last]
    starts, ends = xp.asarray(starts), xp.asarray(ends)
    after = xp.searchsorted(starts / 2 + ends / 2, queries).clip(max=len(starts) - 1)

    def reach(window: Array) -> Array:
        left, right = queries - starts[window], ends[window] - queries
        return xp.maximum(left, right)

    return xp.minimum(reach(after), reach((after - 1).clip(0)))


def range_sums(values: Array, start: Array, stop: Array) -> Array:
    """The sum of ``values[start:stop]`` for each pair of ends.

    Adding whole blocks of a binary tree keeps small values that running totals would round away.
    """
    xp = namespace(values, start, stop)
    levels = len(values).bit_length()
    total, values = xp.zeros(start.shape, values.dtype), pad_rows(xp.asarray(values), 2**levels)
    for _ in range(levels):
        first, last = (end & 1 & (start < stop) for end in (start, stop))
        total = total + first * values[start * first] + last * values[stop - last]
        values, start, stop = values[::2] + values[1::2], (start + first) >> 1, stop >> 1
        if xp is np and (start >= stop).all():
            break
    return total
