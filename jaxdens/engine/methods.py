"""The ways to take a log kernel sum, from the quickest to the most careful.

Each method gives NaN for the queries that it cannot answer to rounding accuracy, and the next takes
those. The last answers all of them.
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxdens.engine import plans
from jaxdens.engine.arrays import Array, middle
from jaxdens.engine.elementary import polynomial_exp
from jaxdens.engine.pairs import End, binary_gaussian, log_height, over_axes, unless_skipped
from jaxdens.engine.profiles import Profile
from jaxdens.engine.sources import Sources, whiten, with_whitened
from jaxdens.engine.tensor_cores import log_gaussian_sums
from jaxdens.engine.tiling import Used, reduce_pairs

# How many rounding steps whitening may cost a log sum: 1e-4 in float32 and 1.5e-11 in float64.
_LOSS_ALLOWED = {"float32": 2.0**10, "float64": 2.0**16}
_LIFT = 80
_HALF_LOG2_E = math.log2(math.e) / 2


class Queries(NamedTuple):
    """Finite points in the sources' units, and optionally the source that each leaves out."""

    points: Array
    skip: Array = None


@dataclass(frozen=True)
class Method:
    """One way to sum.

    ``whitened`` takes distances between points that were centred and whitened beforehand, which is
    quicker but loses digits far from the centre. ``shifted`` first finds each query's largest
    term, so that the sum cannot underflow.
    """

    profile: Profile
    platform: plans.Platform
    whitened: bool
    shifted: bool
    reverse: bool = False  # Tile for a reverse derivative.
    checked: bool = True  # Give NaN where whitening loses digits.

    def __call__(self, queries: Queries, sources: Sources, used: Used) -> Array:
        if self._suits_tensor_cores(queries.points, sources):
            values, sources = _on_tensor_cores(queries, sources, used)
        else:
            add_up = self._shifted_sum if self.shifted else self._plain_sum
            values = add_up(queries, sources, used)
            if not (self.whitened and self.checked):
                return values
        # A sum far below one has lost as many digits by any method.
        depth = jnp.where(jnp.isfinite(values), abs(values), 0)
        return jnp.where(loses_digits(queries, sources, depth), jnp.nan, values)

    def total(self, queries: Queries, sources: Sources, used: Used, lift: int = 0) -> Array:
        """The sum itself, times ``2^lift``, which may underflow."""
        near, far, metric, tile = self._arrange(queries, sources, used)
        profile = self.profile
        binary = tile is None and profile.gaussian and near.point.dtype == np.float32
        binary = binary and far.narrowing is None
        # The hardware raises two to a power, and the factor for that need not be paid by each pair.
        if binary and metric is None:
            near, far = (end._replace(point=end.point * _HALF_LOG2_E**0.5) for end in (near, far))
        elif binary:
            metric = (metric * _HALF_LOG2_E) ** (0.5 if metric.ndim else 1)

        def term(query: End, source: tuple[End, Array], metric: Array) -> Array:
            end, weight = source
            if profile.compact:
                height = over_axes(profile.shape, profile, query, end, metric, multiply=True)
            elif binary:
                height = binary_gaussian(query, end, metric)
            else:
                height = self._exp(log_height(profile, query, end, metric), lift)
            return unless_skipped(query, end, height * weight, 0)

        return reduce_pairs(term, near, (far, sources.rows.weights), metric, tile, used)

    def _suits_tensor_cores(self, points: Array, sources: Sources) -> bool:
        first = self.profile.gaussian and self.checked and not self.shifted
        first = first and sources.rows.narrowing is None
        return first and plans.uses_tensor_cores(self.platform, points, len(sources.rows.points))

    def _arrange(
        self, queries: Queries, sources: Sources, used: Used
    ) -> tuple[End, End, Array, plans.Tile | None]:
        """The two ends of the pairs, the metric still to be applied to them, and their tile."""
        rows, points, metric = sources.rows, queries.points, sources.metric
        numbers = rows.numbers
        if numbers is None and queries.skip is not None:
            numbers = jnp.arange(len(rows.points), dtype=np.int32)
        turned = metric.ndim == 2 and not self.whitened
        fused = plans.fuses(self.platform, points, len(rows.points)) and not turned
        fused = fused and self.profile.distance == "euclidean"
        products = self.whitened and rows.half_norms is not None and not fused
        near, far = End(points, None, queries.skip), End(rows.points, None, numbers)
        if self.whitened:
            points, metric = whiten(points - sources.centre, metric), None
            half_norms = (points * points).sum(axis=1) / 2 if products else None
            near = End(points, half_norms, queries.skip)
            far = End(rows.whitened, rows.half_norms if products else None, numbers)
        far = far._replace(narrowing=rows.narrowing)
        if fused:
            return near, far, metric, None
        tile = plans.choose_tile(
            self.platform,
            points,
            len(rows.points),
            products=products,
            turned=turned,
            shifted=self.shifted,
            reverse=self.reverse,
            padded=used.sources is not None,
        )
        return near, far, metric, tile

    def _exp(self, x: Array, lift: int = 0) -> Array:
        native = self.platform.native_exp and x.dtype == np.float32
        return jnp.exp(x) if native else polynomial_exp(x, lift)

    def _plain_sum(self, queries: Queries, sources: Sources, used: Used) -> Array:
        profile, rows = self.profile, sources.rows
        # The polynomial can raise every term for nothing, which puts off underflow.
        lift = 0 if profile.compact or self.platform.native_exp else _LIFT
        total = self.total(queries, sources, used, lift)
        info = np.finfo(total.dtype)
        lightest = rows.log_weights.min() - float(np.log(info.tiny))
        # A weight that has itself underflowed gains nothing by the lift.
        floor = least_sure(sources) * jnp.where(lightest > 0, 1.0, 2.0**lift)
        sure = total > floor
        if profile.compact:
            # Zero is the true sum unless a term inside the support could have underflowed.
            factors = queries.points.shape[1] if profile.product else 1
            least = 0 if profile.coefficients[0] else factors * float(np.log(info.eps))
            sure |= (total == 0) & (lightest + least > 0)
        if sources.least is not None:
            sure |= sources.least > jnp.log(2 * floor) - lift * math.log(2)
        lowered = total * 2.0**-lift
        logs = jnp.where(total > 1, jnp.log(lowered), jnp.log(total) - lift * math.log(2))
        return jnp.where(sure, logs, jnp.nan)

    def _shifted_sum(self, queries: Queries, sources: Sources, used: Used) -> Array:
        near, far, metric, tile = self._arrange(queries, sources, used)
        rows = (far, sources.rows.log_weights, sources.rows.presence)
        # A source of zero weight may be far nearer than all others. Its term must stay finite.
        ceiling = float(np.log(np.finfo(near.point.dtype).max)) / 2

        def exponent(query: End, end: End, log_weight: Array, metric: Array) -> Array:
            value = log_height(self.profile, query, end, metric, guard=True) + log_weight
            return unless_skipped(query, end, value, -jnp.inf)

        def candidate(query: End, source: tuple[End, Array, Array], metric: Array) -> Array:
            return jnp.where(source[2] > 0, exponent(query, *source[:2], metric), -jnp.inf)

        def term(query: Any, source: tuple[End, Array, Array], metric: Array) -> Array:
            value = exponent(query[0], *source[:2], metric) - query[1]
            return source[2] * self._exp(jnp.where(value < ceiling, value, ceiling))

        fixed = lax.stop_gradient((near, rows, metric))
        peak = reduce_pairs(candidate, *fixed, tile, used, largest=True)
        shift = jnp.where(peak > -jnp.inf, peak, 0)
        total = reduce_pairs(term, (near, shift), rows, metric, tile, used)
        return peak + jnp.log(jnp.where(total > 0, total, 1))


def least_sure(sources: Sources) -> float:
    """A plain sum above this has lost nothing to underflow."""
    info = np.finfo(sources.metric.dtype)
    return len(sources.rows.points) * float(info.tiny / info.eps)


def _on_tensor_cores(queries: Queries, sources: Sources, used: Used) -> tuple[Array, Sources]:
    """Log sums by matrix products, and the whitened sources by which to judge them."""
    rows = sources.rows
    counts = used.counts(len(queries.points), len(rows.points))
    real = rows.points[(np.arange(31, dtype=np.float32) / 31 * counts[1]).astype(np.int32)]
    sources = with_whitened(sources, products=True, centre=middle(real))
    near = whiten(queries.points - sources.centre, sources.metric)
    log_weights = jnp.where(rows.presence > 0, rows.log_weights, -jnp.inf)
    values = log_gaussian_sums(near, sources.rows.whitened, log_weights, queries.skip, counts)
    return values, sources


def methods(profile: Profile, platform: plans.Platform, sources: Sources) -> list[Method]:
    """The methods to try, in order."""
    whitened = sources.centre is not None
    ways = dict.fromkeys([(whitened, False), (whitened, True), (False, True)])
    return [Method(profile, platform, *way) for way in ways]


def loses_digits(queries: Queries, sources: Sources, depth: Array = 0) -> Array:
    """Whether whitening could spoil a log sum of about ``-depth`` at each query.

    The sources that matter lie near the query, so its distance from the centre bounds the error.
    That error is linear in the distance for differences, and quadratic for matrix products.
    """
    offsets = queries.points - sources.centre
    loss = 2 * whiten(abs(offsets), abs(sources.metric)).max(axis=1)
    if sources.rows.half_norms is not None:
        loss += (whiten(offsets, sources.metric) ** 2).sum(axis=1)
    return ~(loss <= _LOSS_ALLOWED[loss.dtype.name] + 8 * depth)
