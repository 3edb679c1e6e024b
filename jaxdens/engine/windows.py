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
        counts = xp.minimum(counts, k).astype(int)
        totals = xp.cumsum(counts)
        last = xp.searchsorted(totals, totals - counts + k)
        starts, ends = ordered, xp.append(ordered, np.inf)[last]
    starts, ends = xp.asarray(starts), xp.asarray(ends)
    middles = starts + ends

    def radii(queries: Array) -> Array:
        first, last = 0, len(middles)
        if xp is np:  # Queries that come in order need search only a little.
            first, last = middles.searchsorted([2 * queries.min(), 2 * queries.max()])
        after = xp.searchsorted(middles[first:last], 2 * queries) + first
        reaches = (
            xp.maximum(queries - starts.take(k, mode="clip"), ends.take(k, mode="clip") - queries)
            for k in (after, xp.maximum(after - 1, 0))
        )
        return xp.minimum(*reaches)

    if xp is not np:
        return radii(queries)
    return np.concatenate([radii(queries[k : k + 2**13]) for k in range(0, len(queries), 2**13)])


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
