"""Fit a two-component normal mixture, written as a plain JAX function, to simulated data."""

import jax
import jax.numpy as jnp
import numpy as np

import jaxdens as jd


def mixture(params, x):
    """The log density of one observation."""
    components = jd.Normal(params["means"], params["widths"]).logpdf(x)
    return jax.nn.logsumexp(jnp.log(params["shares"]) + components)


def main():
    random = np.random.default_rng(0)
    first = random.random(2000) < 0.35
    data = np.where(first, random.normal(55, 6, 2000), random.normal(80, 5, 2000))

    fit = jd.fit_mle(
        mixture,
        data,
        init={"shares": [0.5, 0.5], "means": np.quantile(data, [0.25, 0.75]), "widths": [10, 10]},
        constraints={"shares": "simplex", "widths": "positive"},
    )
    print(fit)
    print("95% interval for the means:", np.transpose(fit.interval()["means"]).round(2).tolist())
    print(f"AIC gained over one normal: {jd.fit_mle(jd.Normal, data).aic - fit.aic:.0f}")


if __name__ == "__main__":
    main()
