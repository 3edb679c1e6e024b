"""A few weighted rows that have the same likelihood as many, at every value of the parameters.

A family with sufficient statistics sees its data only through those, so any rows that match them
serve. Each rule declines where its rows would hold fewer digits than the data.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from jaxdens import densities as families
from jaxdens.densities import moments
from jaxdens.engine.arrays import Array, matmul
from jaxdens.inference.chunks import Rows
from jaxdens.inference.model import Model
from jaxdens.inference.rows import fill_out

_FEW = 256  # No more rows than these are as quick to sum as to replace.
Weighted = tuple[Array, Array]


def condense(family: Any, x: Any, mass: Array) -> Weighted:
    """Rows and masses to stand for these exact ones, which are kept unless known and many."""
    known = isinstance(x, np.ndarray) and isinstance(mass, np.ndarray)
    if family not in _RULES or not known or mass.ndim > 1 or len(mass) <= _FEW:
        return x, mass
    live = x if mass.all() else x[mass > 0]
    if mass.dtype == bool:
        total, shares = len(live), np.broadcast_to(1 / max(1, len(live)), len(live))
    else:
        total, shares = mass.sum(), mass[mass > 0] / mass.sum()
    with np.errstate(all="ignore"):
        found = _RULES[family](live, shares) if len(live) > _FEW else None
    return (x, mass) if found is None else (found[0], found[1] * (total / found[1].sum()))


def condensed(model: Model) -> Model:
    """The same log posterior. Whatever depends on single rows needs the model itself."""
    rows = model.case.groups["exact"]
    if not isinstance(rows.used, np.ndarray) or rows.used.ndim or model.family not in _RULES:
        return model
    x, mass = condense(model.family, rows.data[: rows.used], rows.mass[: rows.used])
    if len(mass) == rows.used:
        return model
    rows = fill_out(Rows(x, mass, None, None, np.array(len(mass))), 0, model.form.chunk, True)
    return model.with_case(groups=model.case.groups | {"exact": rows})


def _evenly(points: Any) -> Weighted:
    return np.array(points), np.ones(len(points))


def _mean(values: Array, shares: Array) -> float:
    return values.mean() if shares.strides == (0,) else matmul(shares, values)


def _normal(x: Array, shares: Array) -> Weighted | None:
    """Two points on each axis of the covariance's root."""
    columns = x.reshape(len(x), -1).T
    mean, units, matrix = moments.summary(columns, shares)
    widths = np.diagonal(matrix) ** 0.5
    if not ((units * widths > 1e-3 * abs(mean)).all() and 2 * len(mean) < len(x)):
        return None
    if np.linalg.eigvalsh(matrix / widths / widths[:, None])[0] < 1e-4:
        return None
    steps = np.linalg.cholesky(matrix).T * units * len(mean) ** 0.5
    return _evenly((mean + np.r_[steps, -steps]).reshape(-1, *x.shape[1:]))


def _lognormal(x: Array, shares: Array) -> Weighted | None:
    found = _normal(np.log(x), shares)
    return found and (_evenly(np.exp(found[0])) if 1e-3 < np.ptp(found[0]) < 100 else None)


def _gamma(x: Array, shares: Array) -> Weighted | None:
    """Two points with the arithmetic and geometric means."""
    mean = _mean(x, shares)
    gap = np.log(mean) - _mean(np.log(x), shares)
    if not 1e-4 < gap < 30:
        return None
    high = 1 + math.sqrt(-math.expm1(-2 * gap))
    return _evenly([mean * math.exp(-2 * gap) / high, mean * high])


def _beta(x: Array, shares: Array) -> Weighted | None:
    """The two roots of a quadratic, which have the geometric means of ``x`` and ``1 - x``."""
    product, rest = math.exp(2 * _mean(np.log(x), shares)), 2 * _mean(np.log1p(-x), shares)
    total = product - math.expm1(rest)
    square = total**2 - 4 * product
    if not (square > 1e-3 * total**2 and rest > -9 and product > 1e-30):
        return None
    high = (total + math.sqrt(square)) / 2
    return _evenly([product / high, high])


def _counts(x: Array, shares: Array) -> Weighted | None:
    if np.ptp(x) > len(x) / 2 or x.max() > 2**53:
        return None
    least, even = x.min(), shares.strides == (0,)
    totals = np.bincount((x - least).astype(np.intp), None if even else shares)
    return least + np.flatnonzero(totals), totals[totals > 0]


_RULES: dict[Any, Callable[[Array, Array], Weighted | None]] = {
    families.Normal: _normal,
    families.MultivariateNormal: _normal,
    families.LogNormal: _lognormal,
    families.Exponential: lambda x, shares: _evenly([_mean(x, shares)]),
    families.Uniform: lambda x, _: _evenly([x.min(), x.max()]),
    families.Gamma: _gamma,
    families.Beta: _beta,
    families.Bernoulli: _counts,
    families.Binomial: _counts,
    families.Poisson: _counts,
}
