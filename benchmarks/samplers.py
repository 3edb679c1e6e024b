"""Samplers beside emcee and NumPyro. The time is that of 1,000 effective draws, warm-up included.

The effective size is the least over the parameters, by one estimator for all. Each model is a log
density of one row, and its unconstrained parameters have N(0, 5^2) priors.
"""

from functools import partial

import numpy as np

from benchmarks.harness import Case, Contender

CHAINS, DRAWS, WARMUP = 4, 2000, 1000


def schools(xp, theta, row):
    """Rubin's eight schools, with the schools' own effects integrated out."""
    variance = row[..., 1] ** 2 + xp.exp(2 * theta[1])
    return -((row[..., 0] - theta[0]) ** 2 / variance + xp.log(variance)) / 2


def student(xp, theta, row):
    z = (row[..., 0] - theta[0]) * xp.exp(-theta[1])
    return -2.5 * xp.log1p(z * z / 4) - theta[1]


def logistic(xp, theta, row):
    """Each row is the covariates times the label's sign."""
    score = row @ theta if theta.ndim == 1 else theta[..., 0].T @ row.T
    return xp.minimum(score, 0) - xp.log1p(xp.exp(-abs(score)))


def problem(model, dim, n):
    random = np.random.default_rng(0)
    if model is schools:
        rows = np.transpose([[28, 8, -3, 7, -1, 1, 18, 12], [15, 10, 16, 11, 9, 11, 10, 18.0]])
    elif model is student:
        rows = 1 + 2 * random.standard_t(4, (n, 1))
    else:
        x = random.normal(size=(n, dim)) + random.normal(size=(n, 1))
        rows = (
            x * np.sign(x @ random.normal(size=dim) / dim**0.5 + random.logistic(size=n))[:, None]
        )
    return model, dim, rows


def ours(model, dim, rows, sampler="metropolis"):
    import jax.numpy as jnp

    import jaxdens as jd

    def logpdf(params, row):
        return model(jnp, params["theta"], row)

    prior = {"theta": jd.Normal(np.zeros(dim), 5)}
    options = {"chains": CHAINS, "draws": DRAWS, "warmup": WARMUP, "sampler": sampler, "seed": 0}
    return lambda: jd.mcmc_posterior(logpdf, rows, prior, **options).draws["theta"]


def ensemble(model, dim, rows):
    """With the log density vectorised over the walkers, which is emcee's quickest way."""
    import emcee

    def log_posterior(points):
        return model(np, points.T[..., None], rows).sum(axis=1) - (points**2).sum(axis=1) / 50

    def call():
        np.random.seed(0)
        walkers = max(32, 4 * dim)
        sampler = emcee.EnsembleSampler(walkers, dim, log_posterior, vectorize=True)
        sampler.run_mcmc(0.1 * np.random.normal(size=(walkers, dim)), WARMUP + 2 * DRAWS)
        return sampler.get_chain(discard=WARMUP).swapaxes(0, 1)

    return call


def numpyro_nuts(model, dim, rows):
    """Compiled as a whole, since NumPyro would otherwise trace its loop again at each run."""
    import jax
    import jax.numpy as jnp
    from numpyro.infer import MCMC, NUTS

    jax.config.update("jax_enable_x64", True)

    def potential(theta):
        return (theta**2).sum() / 50 - model(jnp, theta, rows).sum()

    def chain(key):
        kernel = NUTS(potential_fn=potential)
        run = MCMC(kernel, num_warmup=WARMUP, num_samples=DRAWS, progress_bar=False)
        run.run(key, init_params=jnp.zeros(dim))
        return run.get_samples()

    return partial(
        jax.jit(partial(jax.lax.map, chain)), jax.random.split(jax.random.key(0), CHAINS)
    )


def _digest(draws):
    from jaxdens.inference.bayes.diagnostics import diagnose

    summary = np.concatenate([draws.mean(axis=(0, 1)), draws.std(axis=(0, 1))])
    return summary, diagnose(draws.transpose(2, 0, 1))[1].min() / 1000


def _case(model, dim, n):
    contenders = (
        Contender("jaxdens", ours, ("jaxdens",)),
        Contender("jaxdens, Gibbs", partial(ours, sampler="gibbs"), ("jaxdens",)),
        Contender("jaxdens, NUTS", partial(ours, sampler="nuts"), ("jaxdens", "blackjax")),
        Contender("emcee", ensemble, ("emcee",)),
        Contender("NumPyro", numpyro_nuts, ("numpyro",)),
    )
    label = f"MCMC, {model.__name__}, d={dim}, n={n}"
    return Case(label, partial(problem, model, dim, n), contenders, tolerance=0.1, digest=_digest)


CASES = [
    _case(schools, 2, 8),
    _case(student, 2, 1000),
    _case(logistic, 10, 1000),
    _case(logistic, 30, 700),
]
