"""Mixtures of any formula for one pair: in NumPy, compiled, or under the caller's trace."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from jaxdens.boundary import calls
from jaxdens.boundary.arrays import fresh
from jaxdens.boundary.chunks import map_chunks
from jaxdens.engine import plans
from jaxdens.engine.arrays import Array, is_traced, log_total, pad_rows, repeat_last
from jaxdens.engine.likelihood import log_mixture
from jaxdens.engine.methods import Queries
from jaxdens.engine.tiling import Used

Formula = Callable[[Any, Any, Queries], Array]  # Of what is shared, one source and one query.


def log_mean(
    formula: Formula,
    shared: Any,
    sources: Any,
    weights: Array,
    queries: Queries,
    *,
    cost: int = 1,
    compiled: bool = True,
) -> Array:
    """``log sum_i weights[i] exp(formula(shared, sources[i], query))`` for each query.

    The formula is hashable, and holds ``cost`` numbers at once. Unless ``compiled``, it receives
    known values as NumPy arrays, whose leading axes it must broadcast.
    """
    points, count = queries.points, len(weights)
    if not len(points):
        return np.zeros(0)
    method = _LogMean(formula, plans.for_cost(calls.platform(), cost))
    if is_traced(points, weights, *jax.tree.leaves((shared, sources))):
        dtype = jax.dtypes.canonicalize_dtype(float)
        everything = fresh((shared, sources, weights.astype(dtype)))
        return _in_trace(method, queries._replace(points=points.astype(dtype)), everything, Used())
    queries = queries._replace(points=points.astype(np.float64))
    if not compiled:
        return _in_numpy(formula, shared, sources, weights, queries, cost)
    size = calls.bucket(count, 1)
    padded = shared, repeat_last(sources, size), pad_rows(weights, size)
    return calls.run([method], queries, padded, count)


@dataclass(frozen=True)
class _LogMean:
    formula: Formula
    platform: plans.Platform

    def __call__(self, queries: Queries, everything: Any, used: Used) -> Array:
        shared, sources, weights = everything

        def logpdf(source: Any, query: Queries) -> Array:
            return self.formula(shared, source, query)

        return log_mixture(logpdf, sources, queries, weights, self.platform, used)


_in_trace = jax.jit(_LogMean.__call__, static_argnums=0)


def _in_numpy(
    formula: Formula, shared: Any, sources: Any, weights: Array, queries: Queries, cost: int
) -> Array:
    pairs = max(1, plans.HOST_CHUNK // cost)

    def at(some: Queries) -> Array:
        def add(part: Any) -> Array:
            logs = formula(shared, part[0], calls.take(some, (slice(None), None)))
            return log_total(np.where(part[1] > 0, logs + np.log(part[1]), -np.inf), axis=1)[None]

        return log_total(map_chunks(add, (sources, weights), pairs, traced=False))

    with np.errstate(all="ignore"):
        return map_chunks(at, queries, max(1, pairs // len(weights)), traced=False)
