"""Histograms beside NumPy's and fast-histogram's, and the series fit at growing sizes."""

from functools import partial

import numpy as np

from benchmarks.harness import Case, Contender


def points(n, dim, bins, ranged):
    return np.random.default_rng(0).normal(size=(n, dim)), bins, [(-6, 6)] * dim if ranged else None


def ours(x, bins, bounds):
    import jaxdens as jd

    return lambda: jd.Histogram(x, bins, range=bounds).counts


def ours_jitted(x, bins, bounds):
    import jax

    jax.config.update("jax_enable_x64", True)
    return partial(jax.jit(lambda x: ours(x, bins, bounds)()), jax.device_put(x))


def with_numpy(x, bins, bounds):
    if x.shape[1] == 1:
        return lambda: np.histogram(x[:, 0], bins, bounds and bounds[0])[0]
    return lambda: np.histogramdd(x, bins, bounds)[0]


def fast_histogram(x, bins, bounds):
    from fast_histogram import histogram2d

    return lambda: histogram2d(*x.T, bins, bounds)


def series(x, terms, _):
    import jaxdens as jd

    return lambda: jd.SeriesDensity(x, terms=terms).pdf(x[:100])


def _histogram(n, dim, bins, ranged):
    contenders = [
        Contender("jaxdens", ours, ("jaxdens",)),
        Contender("jaxdens, jit", ours_jitted, ("jaxdens",)),
        Contender("NumPy", with_numpy),
    ]
    if ranged and dim == 2:
        contenders.append(Contender("fast-histogram", fast_histogram, ("fast_histogram",)))
    label = f"histogram, d={dim}, n={n}, {bins} bins{', given range' * ranged}"
    return Case(label, partial(points, n, dim, bins, ranged), tuple(contenders))


def _series(n, dim, terms):
    label, contender = f"series, d={dim}, n={n}", Contender("jaxdens", series, ("jaxdens",))
    return Case(label, partial(points, n, dim, terms, False), (contender,))


CASES = [
    _histogram(10**7, 2, 100, True),
    _histogram(10**7, 2, 100, False),
    _histogram(10**7, 1, 100, False),
    _histogram(712_345, 3, 37, False),
    _histogram(100, 1, 10, False),
    *(_series(n, dim, 20) for dim in (1, 2) for n in (10**5, 10**6, 10**7)),
]
