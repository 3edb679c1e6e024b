"""Grid posteriors beside a NumPy loop over the rows. The answer is the posterior mean."""

from functools import partial

import numpy as np

from benchmarks.harness import Case, Contender

_HELD = {"Normal": None, "StudentT": {"df": 4.0}, "function": None}


def problem(name, side, rows):
    x = 1 + 2 * np.random.default_rng(0).standard_t(4 if name == "StudentT" else 1e9, rows)
    reach = 20 / rows**0.5
    grid = {"loc": np.linspace(1 - reach, 1 + reach, side)}
    return name, x, grid | {"scale": np.linspace(2 - 0.8 * reach, 2 + reach, side)}


def _function(params, x):
    from jax.scipy.stats import norm

    return norm.logpdf(x, params["loc"], params["scale"])


def _posterior(name, x, grid):
    import jaxdens as jd

    model = _function if name == "function" else getattr(jd, name)
    prior = {"loc": jd.Normal(0, 10), "scale": jd.Exponential(1)}
    return jd.grid_posterior(model, x, prior, grid=grid, fixed=_HELD[name])


def _means(posterior):
    means = posterior.mean()
    return [means["loc"], means["scale"]]


def ours(name, x, grid):
    return lambda: _means(_posterior(name, x, grid))


def placed(name, x, grid):
    return ours(name, x, None)


def ours_jitted(name, x, grid):
    import jax

    jax.config.update("jax_enable_x64", True)
    return partial(jax.jit(lambda x: _means(_posterior(name, x, grid))), jax.device_put(x))


def one_by_one(name, x, grid):
    def call():
        posterior = _posterior(name, None, grid)
        for value in x:
            posterior = posterior.update(value)
        return _means(posterior)

    return call


def placed_one_by_one(name, x, grid):
    return one_by_one(name, x, None)


def scanned(name, x, grid):
    import jax

    jax.config.update("jax_enable_x64", True)
    scan = jax.jit(partial(jax.lax.scan, lambda posterior, x: (posterior.update(x), None)))
    return lambda: _means(scan(_posterior(name, None, grid), x)[0])


def numpy_loop(name, x, grid, normalise=False):
    """What does not depend on the row is computed once."""

    def call():
        loc, scale = np.meshgrid(grid["loc"], grid["scale"], indexing="ij")
        logs, log_scale, rate = -(loc**2) / 200 - scale, np.log(scale), 1 / scale
        for value in x:
            z = (value - loc) * rate
            logs -= log_scale + (2.5 * np.log1p(z * z / 4) if name == "StudentT" else 0.5 * z * z)
            if normalise:
                logs -= np.log(np.exp(logs).sum())
        weights = np.exp(logs - logs.max())
        return [np.average(loc, weights=weights), np.average(scale, weights=weights)]

    return call


def _batch(name, side, rows):
    contenders = (
        Contender("jaxdens", ours, ("jaxdens",)),
        Contender("jaxdens, jit", ours_jitted, ("jaxdens",)),
        Contender("jaxdens, placed", placed, ("jaxdens",)),
        Contender("NumPy loop", numpy_loop),
    )
    label = f"posterior, {name}, {side}x{side} nodes, n={rows}"
    return Case(label, partial(problem, name, side, rows), contenders, 1e-6, side * side * rows)


def _updates(side):
    contenders = (
        Contender("jaxdens, scan", scanned, ("jaxdens",)),
        Contender("jaxdens, loop", one_by_one, ("jaxdens",)),
        Contender("jaxdens, placed", placed_one_by_one, ("jaxdens",)),
        Contender("NumPy loop", partial(numpy_loop, normalise=True)),
    )
    label = f"1000 updates, {side}x{side} nodes"
    return Case(label, partial(problem, "Normal", side, 1000), contenders, 1e-6)


CASES = [
    *(_batch(name, 256, 2048) for name in _HELD),
    _batch("Normal", 91, 37_123),
    _batch("Normal", 50, 200),
    _updates(64),
    _updates(256),
]
