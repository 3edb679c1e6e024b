"""Draw the posterior of a normal mean as it sharpens, learning from one batch after another."""

import sys
from itertools import pairwise

import matplotlib.pyplot as plt
import numpy as np

import jaxdens as jd


def main(path="sharpening.png"):
    data = jd.Normal(2, 2).sample(300, seed=0)
    posterior = jd.grid_posterior(jd.Normal, None, {"loc": jd.Normal(0, 3)}, fixed={"scale": 2})
    figure, (left, right) = plt.subplots(1, 2, figsize=(9, 3.5), layout="constrained")
    means, points = np.linspace(-2, 5, 700), np.linspace(-8, 10, 300)
    for start, stop in pairwise([0, 0, 10, 50, 100, 300]):
        posterior = posterior.update(data[start:stop])
        print(f"N = {stop:3}: {posterior.mean()['loc']:6.3f} +- {posterior.std()['loc']:.3f}")
        left.plot(means, posterior.marginal("loc").pdf(means), label=f"N = {stop}")
        right.plot(points, posterior.predictive().pdf(points))
    left.set(title="Posterior of the mean", xlabel="mean", ylabel="density")
    right.set(title="Predictive density", xlabel="next observation")
    left.legend()
    figure.savefig(path, dpi=90)


if __name__ == "__main__":
    main(*sys.argv[1:])
