"""Bandwidth selectors beside statsmodels' and KDEpy's, and the options of a large estimate."""

from functools import partial

import numpy as np

from benchmarks.harness import Case, Contender


def normal(n, dim):
    return (np.random.default_rng(0).normal(size=(n, dim)),)


def ours(rule, x):
    import jaxdens as jd

    return lambda: jd.KDE(x, rule).bandwidth


def with_statsmodels(rule, x):
    from statsmodels.nonparametric.kernel_density import KDEMultivariate

    return lambda: KDEMultivariate(x, "c" * x.shape[1], rule.replace("-", "_")).bw


def with_kdepy(x):
    from KDEpy.bw_selection import improved_sheather_jones

    return lambda: improved_sheather_jones(x)


def option(method, options, x):
    import jaxdens as jd

    x = abs(x) if "bounds" in options else x
    queries = np.linspace(0, 1, len(x) + 2)[1:-1] if method == "ppf" else x
    return lambda: getattr(jd.KDE(x, **options), method)(queries)


def _selector(rule, n, dim, *peers):
    contenders = Contender("jaxdens", partial(ours, rule), ("jaxdens",)), *peers
    return Case(f"selector, {rule}, d={dim}, n={n}", partial(normal, n, dim), contenders, 1e-2)


def _statsmodels(rule):
    modules = ("statsmodels.nonparametric.kernel_density",)
    return Contender("statsmodels", partial(with_statsmodels, rule), modules)


def _option(method, dim, **options):
    contender = Contender("jaxdens", partial(option, method, options), ("jaxdens",))
    label = ", ".join(["option", method, *options, f"d={dim}, n=1000000"])
    return Case(label, partial(normal, 10**6, dim), (contender,))


# It is another selector, so its bandwidth only has the order of ours.
_ISJ = Contender("KDEpy, ISJ", with_kdepy, ("KDEpy",), tolerance=1.0)
CASES = [
    _selector("cv-ml", 1500, 2, _statsmodels("cv-ml")),
    _selector("cv-ml", 700, 4, _statsmodels("cv-ml")),
    _selector("cv-ls", 500, 2, _statsmodels("cv-ls")),
    _selector("sheather-jones", 10**6, 1, _ISJ),
    _selector("sheather-jones", 30_000, 1, _ISJ),
    *(_selector(rule, 10**6, dim) for rule in ("plugin", "cv-ml", "cv-ls") for dim in (1, 2, 3)),
    *(
        _option("pdf", dim, **options)
        for options in ({"bounds": (0, None)}, {"period": 3.0}, {"adaptive": True})
        for dim in (1, 2)
    ),
    _option("cdf", 1),
    _option("ppf", 1),
]
