"""Maximum likelihood fits beside SciPy's. The answer is the log likelihood that each reaches."""

from functools import partial

import numpy as np

from benchmarks.harness import Case, Contender

# Each family's SciPy name, the parameters to draw from, and those that SciPy must hold fixed.
_POSITIVE = {"floc": 0}
FAMILIES = {
    "Normal": ("norm", (3, 2), {}),
    "LogNormal": ("lognorm", (0.5, 0, 3), _POSITIVE),
    "Exponential": ("expon", (0, 5), _POSITIVE),
    "Uniform": ("uniform", (0, 4), {}),
    "Gamma": ("gamma", (3, 0, 10), _POSITIVE),
    "Weibull": ("weibull_min", (1.5, 0, 20), _POSITIVE),
    "Beta": ("beta", (2, 5), {"floc": 0, "fscale": 1}),
    "StudentT": ("t", (4, 1, 3), {}),
    "Laplace": ("laplace", (1, 2), {}),
    "Cauchy": ("cauchy", (5, 0.1), {}),
    "Logistic": ("logistic", (1, 2), {}),
    "GEV": ("genextreme", (-0.2, 1, 3), {}),
    "Bernoulli": ("bernoulli", (0.3,), {"p": (0, 1)}),
    "Binomial": ("binom", (10, 0.3), {"n": (10, 10), "p": (0, 1)}),
    "Poisson": ("poisson", (4,), {"mu": (0, 100)}),
}


def drawn(name, shape):
    from scipy import stats

    peer, parameters, _ = FAMILIES[name]
    return name, getattr(stats, peer).rvs(*parameters, size=shape, random_state=1).astype(float)


def _fit(name, x):
    import jaxdens as jd

    fixed = {"n": 10} if name == "Binomial" else None
    return jd.fit_mle(getattr(jd, name), x, fixed=fixed, batch=x.ndim == 2).loglik


def ours(name, x):
    import warnings

    warnings.simplefilter("ignore")  # In a large batch, a few samples have no heavy tail.
    return partial(_fit, name, x)


def ours_jitted(name, x):
    import jax

    jax.config.update("jax_enable_x64", True)
    return partial(jax.jit(partial(_fit, name)), jax.device_put(x))


def scipy_fit(name, x):
    """Only the first call sums the log likelihood, so that the warm time is the fit's alone."""
    from scipy import stats

    law, held, answer = getattr(stats, FAMILIES[name][0]), FAMILIES[name][2], []

    def one(row):
        if isinstance(law, stats.rv_discrete):
            return stats.fit(law, row, held).params
        return law.fit(row, **held)

    def call():
        rows = np.atleast_2d(x)
        found = list(map(one, rows))
        if not answer:
            answer.extend(-law.nnlf(*pair) for pair in zip(found, rows, strict=True))
        return answer

    return call


def _case(name, *shape):
    contenders = [Contender("jaxdens", ours, ("jaxdens",))]
    if name == "StudentT":
        contenders.append(Contender("jaxdens, jit", ours_jitted, ("jaxdens",)))
    contenders.append(Contender("SciPy", scipy_fit, ("scipy.stats",)))
    label = f"fit, {name}, n={'x'.join(map(str, shape))}"
    return Case(label, partial(drawn, name, shape), tuple(contenders), tolerance=1e-4)


CASES = [
    *(_case(name, n) for n in (100, 10**6) for name in FAMILIES),
    _case("StudentT", 37_123),
    _case("StudentT", 2000, 200),
]
