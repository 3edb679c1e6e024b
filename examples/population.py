"""Fit a population from each event's posterior samples, through a weighted, bounded KDE.

Each simulated event has a spin in [0, 1], measured with noise. Its samples were drawn under a prior
that is not flat, so weights turn their KDE into the event's likelihood.
"""

import jax
import jax.numpy as jnp
import numpy as np
from scipy import stats

import jaxdens as jd

TRUTH = {"a": 2.0, "b": 4.0}
PRIOR = jd.Beta(1.0, 1.5)
NODES = (np.arange(100) + 0.5) / 100


def simulate(events=200, samples=1000, noise=0.08):
    random = np.random.default_rng(0)
    measured = random.beta(*TRUTH.values(), events) + random.normal(0, noise, events)
    spins = np.linspace(0, 1, 2001)[:-1]
    posteriors = stats.norm.pdf(spins, measured[:, None], noise) * PRIOR.pdf(spins)
    return np.array([random.choice(spins, samples, p=row / row.sum()) for row in posteriors])


def likelihood(samples):
    """One event's likelihood at the nodes, up to a factor."""
    return jd.KDE(samples, weights=1 / PRIOR.pdf(samples), bounds=(0, 1)).pdf(NODES)


def log_evidence(params, curve):
    """One event's likelihood, averaged over the population."""
    return jnp.log(jnp.mean(curve * jd.Beta(params["a"], params["b"]).pdf(NODES)))


def main():
    samples = simulate()
    curves = jax.jit(jax.vmap(likelihood))(samples)
    positive = dict.fromkeys(TRUTH, "positive")
    fit = jd.fit_mle(log_evidence, curves, init={"a": 1.0, "b": 1.0}, constraints=positive)
    print(fit)
    assert all(abs(fit.params[name] - TRUTH[name]) < 3 * fit.stderr[name] for name in TRUTH)

    # Derivatives also pass through the estimates: here, to every sample of every event.
    def total(samples):
        each = jax.vmap(lambda samples: log_evidence(fit.params, likelihood(samples)))
        return each(samples).sum()

    pulls = jax.jit(jax.grad(total))(samples).sum(axis=1)
    print(f"Shifting event {abs(pulls).argmax()} changes the log likelihood fastest.")


if __name__ == "__main__":
    main()
