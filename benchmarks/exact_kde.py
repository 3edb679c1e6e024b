"""Exact kernel sums. Unless a case says "fitted", each timed call fits and then evaluates.

Libraries are imported inside the functions, so that a process holds only its own contender's.
"""

from functools import partial
from importlib import import_module

import numpy as np

from benchmarks.harness import Case, Contender


def correlated(n, m, dim, dtype="float64"):
    random = np.random.default_rng(dim)
    points = random.normal(size=(n + m, dim)) @ (np.eye(dim) + 0.3 / dim**0.5)
    return points[:n].astype(dtype), points[n:].astype(dtype)


def ours(data, x, method="pdf", bandwidth="scott", **options):
    import jaxdens as jd

    return lambda: getattr(jd.KDE(data, bandwidth, rtol=0, **options), method)(x)


def ours_fitted(data, x):
    import jaxdens as jd

    return partial(jd.KDE(data, "scott", rtol=0).pdf, x)


def _scipy_class(module):
    return import_module(module).gaussian_kde


def scipy_style(data, x, module, method="pdf"):
    return lambda: getattr(_scipy_class(module)(data.T), method)(x.T)


def scipy_fitted(data, x):
    return partial(_scipy_class("scipy.stats")(data.T).pdf, x.T)


def keops(data, x):
    import pykeops
    from pykeops.numpy import LazyTensor

    pykeops.set_verbose(False)
    n, dim = data.shape

    def call():
        root = np.linalg.cholesky(np.atleast_2d(np.cov(data.T))) * n ** (-1 / (dim + 4))
        whiten = (np.linalg.inv(root).T / 2**0.5).astype(data.dtype)
        offsets = LazyTensor((x @ whiten)[:, None]) - LazyTensor((data @ whiten)[None])
        total = (-offsets.sqnorm2()).exp().sum(axis=1)[:, 0]
        return total / (n * np.diag(root).prod() * (2 * np.pi) ** (dim / 2))

    return call


def _ours_traced(data, x, method):
    import jaxdens as jd

    return getattr(jd.KDE(data, "scott"), method)(x)


def _jax_scipy(data, x, method):
    return getattr(_scipy_class("jax.scipy.stats")(data.T), method)(x.T)


def jitted(data, x, function, gradient=None):
    """``function`` under ``jit``, or the gradient of its sum in argument ``gradient``."""
    import jax

    jax.config.update("jax_enable_x64", data.dtype == np.float64)
    call = function
    if gradient is not None:
        call = jax.grad(lambda data, x: function(data, x).sum(), gradient)
    return partial(jax.jit(call), *jax.device_put((data, x)))


def mapped(data, x, function, count):
    """``count`` estimates under ``vmap``, each with its own rows and queries."""
    import jax

    parts = (array.reshape(count, -1, array.shape[1]) for array in (data, x))
    return jitted(*parts, jax.vmap(partial(function, method="logpdf")))


def sklearn_kde(data, x, kernel, bandwidth):
    from sklearn.neighbors import KernelDensity

    estimator = KernelDensity(kernel=kernel, bandwidth=bandwidth)
    return lambda: np.exp(estimator.fit(data).score_samples(x))


def many_sizes(data, x, setup):
    return lambda: [setup(data[:n], x[:n])().sum() for n in range(100, 3100, 30)]


def _ours(setup=ours, name="jaxdens", **options):
    return Contender(name, partial(setup, **options), ("jaxdens",))


def _scipy(setup=scipy_style, **options):
    options = {"module": "scipy.stats"} | options if setup is scipy_style else options
    return Contender("SciPy", partial(setup, **options), ("scipy.stats",))


def _jitted(**options):
    method = "logpdf" if "gradient" in options else "pdf"
    peer = partial(jitted, function=partial(_jax_scipy, method=method), **options)
    return (
        _ours(jitted, "jaxdens, jit", function=partial(_ours_traced, method=method), **options),
        Contender("jax.scipy, jit", peer, ("jax.scipy.stats",)),
    )


def _case(name, n, m, dim, *contenders, dtype="float64", tolerance=1e-10):
    name = f"{name}, {dtype}, d={dim}, {n}x{m}"
    return Case(name, partial(correlated, n, m, dim, dtype), contenders, tolerance, n * m)


def _cases():
    drop_in = _ours(scipy_style, "jaxdens.compat", module="jaxdens.compat")
    pykeops = Contender("PyKeOps", keops, ("pykeops.numpy",))
    single = {"dtype": "float32", "tolerance": 2e-4}
    for dim in (1, 2, 8, 32):
        yield _case("pdf", 15_000, 7000, dim, _ours(), drop_in, _jitted()[0], _scipy(), pykeops)
        yield _case("logpdf", 10_000, 5000, dim, _ours(method="logpdf"), _scipy(method="logpdf"))
        yield _case("pdf", 10_000, 5000, dim, _ours(), *_jitted(), pykeops, **single)
    for dim in (5, 20):
        yield _case("other sizes", 7919, 6007, dim, _ours(), _scipy(), pykeops)
    for n, m in [(1_000_000, 1), (1_000_000, 30), (50, 1_000_000), (1000, 1000)]:
        yield _case("fitted", n, m, 2, _ours(ours_fitted), _scipy(scipy_fitted))
    for dim in (1, 2):
        yield _case("small, fitted", 100, 100, dim, _ours(ours_fitted), _scipy(scipy_fitted))
        yield _case("small", 100, 100, dim, _ours(), drop_in, _scipy())
    loops = [
        Contender(one.name, partial(many_sizes, setup=one.setup), one.modules)
        for one in (_ours(), _scipy())
    ]
    yield Case("100 sizes, float64, d=1", partial(correlated, 3100, 3100, 1), tuple(loops))
    for dim in (1, 2, 8):
        for k, name in enumerate(("data", "queries")):
            yield _case(f"gradient in {name}", 6000, 3000, dim, *_jitted(gradient=k), **single)
    for count, n, m, dim in [(200, 1000, 100, 1), (70, 4000, 500, 3), (2000, 300, 1, 2)]:
        ours_mapped = _ours(mapped, "jaxdens, jit", function=_ours_traced, count=count)
        setup = partial(mapped, function=_jax_scipy, count=count)
        both = ours_mapped, Contender("jax.scipy, jit", setup, ("jax.scipy.stats",))
        inputs = partial(correlated, count * n, count * m, dim, "float32")
        yield Case(f"vmap, float32, d={dim}, {count} of {n}x{m}", inputs, both, 2e-4, count * n * m)
    for kernel, reach in [("epanechnikov", 5**0.5), ("exponential", 1)]:
        setup = partial(sklearn_kde, kernel=kernel, bandwidth=0.2 * reach)
        peer = Contender("scikit-learn", setup, ("sklearn.neighbors",))
        yield _case(kernel, 15_000, 7000, 2, _ours(bandwidth=0.2, kernel=kernel), peer)
    yield _case("memory", 200_000, 200_000, 2, _ours())
    yield _case("memory of the gradient", 200_000, 5000, 2, _jitted(gradient=0)[0], **single)


CASES = list(_cases())
