"""Direct float64 formulas that share no code with the package."""

import itertools
from functools import cache

import mpmath
import numpy as np
from scipy import stats
from scipy.special import logsumexp, ndtri

import jaxdens as jd

KERNELS = ["gaussian", "box", "triangular", "epanechnikov", "exponential", "cosine", "tophat"]

# The shape within the support, and the support's radius.
SHAPES = {
    "gaussian": (lambda r, m: m.exp(-r * r / 2), np.inf),
    "box": (lambda r, m: 1 + 0 * r, 0.5),
    "triangular": (lambda r, m: 1 - r, 1),
    "epanechnikov": (lambda r, m: 1 - r * r / 5, 5**0.5),
    "exponential": (lambda r, m: m.exp(-r), np.inf),
    "cosine": (lambda r, m: m.sin(m.pi * (1 - r) / 2), 1),
    "tophat": (lambda r, m: 1 + 0 * r, 1),
}


def normal_scores(n):
    return ndtri((np.arange(n) + 0.5) / n)


@cache
def log_mass(kernel, dim):
    """By quadrature over the radius."""
    shape, radius = SHAPES[kernel]
    ends = [0, dim**0.5, dim, 3 * dim, np.inf] if radius == np.inf else [0, 0.9 * radius, radius]
    radial = mpmath.quad(lambda r: r ** (dim - 1) * shape(r, mpmath), ends)
    return float(mpmath.log(2 * mpmath.pi ** (dim / 2) / mpmath.gamma(dim / 2) * radial))


def log_shape(kernel, r):
    shape, radius = SHAPES[kernel]
    if radius == np.inf:
        return -r * r / 2 if kernel == "gaussian" else -r
    with np.errstate(divide="ignore"):
        return np.log(np.where(r <= radius, np.maximum(shape(r, np), 0), 0))


def logpdf(x, data, bandwidth, kernel="gaussian", product=False, weights=None):
    data = np.asarray(data, float).reshape(len(data), -1)
    dim = data.shape[1]
    offsets = np.asarray(x, float).reshape(-1, 1, dim) - data
    bandwidth = np.asarray(bandwidth, float)
    if bandwidth.ndim == 2:
        values, vectors = np.linalg.eigh(bandwidth)
        u, log_volume = offsets @ (vectors / values**0.5) @ vectors.T, np.log(values).sum() / 2
    else:
        u, log_volume = offsets / bandwidth, np.log(bandwidth).mean() * dim
    if product or kernel == "box":
        logs = log_shape(kernel, abs(u)).sum(-1) - dim * log_mass(kernel, 1)
    else:
        logs = log_shape(kernel, np.linalg.norm(u, axis=-1)) - log_mass(kernel, dim)
    weights = np.ones(len(data)) if weights is None else np.asarray(weights, float)
    with np.errstate(divide="ignore"):
        return logsumexp(logs + np.log(weights) - np.log(weights.sum()), axis=1) - log_volume


def folded_logpdf(
    x, data, bandwidth, bounds=None, period=None, factors=None, weights=None, turns=4, **kernel
):
    """Every kernel on its own, at every image of each point. Bounds and periods are lists."""
    data = np.asarray(data, float).reshape(len(data), -1)
    x = np.asarray(x, float).reshape(-1, data.shape[1])
    inside, axes = np.ones(len(x), bool), []
    for k, column in enumerate(x.T):
        low, high = (bounds and bounds[k]) or (None, None)
        if period and period[k]:
            axes.append([column % period[k] + j * period[k] for j in range(-turns, turns + 1)])
            continue
        inside &= (low is None or column >= low) & (high is None or column <= high)
        walls = [end for end in (low, high) if end is not None]
        shifts = 2 * (high - low) * np.arange(-turns, turns + 1) if len(walls) == 2 else [0]
        axes.append([c + s for c in [column] + [2 * w - column for w in walls[:1]] for s in shifts])
    images = np.stack([np.column_stack(image) for image in itertools.product(*axes)])
    factors = np.ones(len(data)) if factors is None else factors
    power = 2 if np.ndim(bandwidth) == 2 else 1
    logs = [
        logpdf(images, row[None], np.multiply(bandwidth, factor**power), **kernel)
        for row, factor in zip(data, factors, strict=True)
    ]
    weights = np.ones(len(data)) if weights is None else np.asarray(weights, float)
    logs = np.reshape(logs, (len(data), -1, len(x)))
    return np.where(
        inside, logsumexp(logs, (0, 1), (weights / weights.sum())[:, None, None]), -np.inf
    )


def numerical_gradient(function, value, step=1e-6):
    value = np.asarray(value, float)
    steps = np.eye(value.size).reshape(-1, *value.shape) * step
    slopes = [(function(value + s) - function(value - s)) / (2 * step) for s in steps]
    return np.reshape(slopes, value.shape)


def bandwidth_of(form, dim, scale=1.0):
    """A bandwidth of each form that `KDE` accepts."""
    widths = scale * np.linspace(0.8, 1.3, dim)
    matrix = np.outer(widths, widths) * (0.6 * np.eye(dim) + 0.4)
    return {"scalar": scale, "axes": widths, "matrix": matrix}[form]


# A member of each family, and SciPy's version of it.
FAMILIES = {
    "Normal": (jd.Normal(3, 2), stats.norm(3, 2)),
    "LogNormal": (jd.LogNormal(1, 0.5), stats.lognorm(0.5, scale=np.e)),
    "Exponential": (jd.Exponential(0.2), stats.expon(scale=5)),
    "Uniform": (jd.Uniform(0, 4), stats.uniform(0, 4)),
    "Gamma": (jd.Gamma(3, 0.1), stats.gamma(3, scale=10)),
    "Weibull": (jd.Weibull(1.5, 20), stats.weibull_min(1.5, scale=20)),
    "Beta": (jd.Beta(2, 5), stats.beta(2, 5)),
    "StudentT": (jd.StudentT(5, 1, 3), stats.t(5, 1, 3)),
    "Laplace": (jd.Laplace(1, 2), stats.laplace(1, 2)),
    "Cauchy": (jd.Cauchy(5, 0.1), stats.cauchy(5, 0.1)),
    "Logistic": (jd.Logistic(1, 2), stats.logistic(1, 2)),
    "GEV": (jd.GEV(0.2, 10, 3), stats.genextreme(-0.2, 10, 3)),
    "Bernoulli": (jd.Bernoulli(0.3), stats.bernoulli(0.3)),
    "Binomial": (jd.Binomial(10, 0.3), stats.binom(10, 0.3)),
    "Poisson": (jd.Poisson(4), stats.poisson(4)),
}


def quantile_sample(law, n=200):
    return law.ppf((np.arange(n) + 0.5) / n)


def _school(params, row):
    return jd.Normal(params["mu"], (row[1] ** 2 + params["tau"] ** 2) ** 0.5).logpdf(row[0])


# The model, data and prior of Rubin's eight schools (1981).
SCHOOLS = (
    _school,
    (np.array([28.0, 8, -3, 7, -1, 1, 18, 12]), np.array([15.0, 10, 16, 11, 9, 11, 10, 18])),
    {"mu": jd.Normal(0, 5), "tau": jd.Cauchy(0, 5)},
)


_HEIGHTS = """
128.1 144.4 150.3 146.2 140.6 126.0 125.6 127.7 154.4 142.7 141.2 142.7 137.6 136.9 132.3 131.8
147.7 138.4 136.6 136.2 141.6 141.1 133.1 142.8 136.8 133.1 144.5 142.4 140.8 127.7 150.7 160.3
138.8 154.3 147.9 141.3 143.8 138.1 139.7 142.9 144.7 148.5 138.3 135.3 134.5 140.6 138.4 137.3
149.5 142.5 139.3 156.1 152.2 129.8 133.2
"""
HEIGHTS = np.array(_HEIGHTS.split(), float)
