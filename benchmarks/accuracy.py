"""Integrated squared error of each bandwidth on Marron and Wand's (1992) fifteen normal mixtures.

Run it with ``python -m benchmarks.accuracy``. A peer contributes its bandwidth, and one estimator
evaluates them all.
"""

import argparse
import warnings

import numpy as np
from scipy import stats

import jaxdens as jd

# Weights, means and standard deviations.
MIXTURES = {
    "Gaussian": [(1, 0, 1)],
    "skewed": [(1 / 5, 0, 1), (1 / 5, 1 / 2, 2 / 3), (3 / 5, 13 / 12, 5 / 9)],
    "strongly skewed": [(1 / 8, 3 * ((2 / 3) ** k - 1), (2 / 3) ** k) for k in range(8)],
    "kurtotic": [(2 / 3, 0, 1), (1 / 3, 0, 0.1)],
    "outlier": [(0.1, 0, 1), (0.9, 0, 0.1)],
    "bimodal": [(0.5, -1, 2 / 3), (0.5, 1, 2 / 3)],
    "separated bimodal": [(0.5, -1.5, 0.5), (0.5, 1.5, 0.5)],
    "skewed bimodal": [(0.75, 0, 1), (0.25, 1.5, 1 / 3)],
    "trimodal": [(0.45, -1.2, 0.6), (0.45, 1.2, 0.6), (0.1, 0, 0.25)],
    "claw": [(0.5, 0, 1), *((0.1, k / 2 - 1, 0.1) for k in range(5))],
    "double claw": [
        (0.49, -1, 2 / 3),
        (0.49, 1, 2 / 3),
        *((1 / 350, (k - 3) / 2, 0.01) for k in range(7)),
    ],
    "asymmetric claw": [
        (0.5, 0, 1),
        *((2 ** (1 - k) / 31, k + 0.5, 2**-k / 10) for k in range(-2, 3)),
    ],
    "asymmetric double claw": [
        *((0.46, 2 * k - 1, 2 / 3) for k in range(2)),
        *((1 / 300, -k / 2, 0.01) for k in range(1, 4)),
        *((7 / 300, k / 2, 0.07) for k in range(1, 4)),
    ],
    "smooth comb": [(2 ** (5 - k) / 63, (65 - 96 / 2**k) / 21, 32 / 63 / 2**k) for k in range(6)],
    "discrete comb": [
        *((2 / 7, (12 * k - 15) / 7, 2 / 7) for k in range(3)),
        *((1 / 21, 2 * k / 7, 1 / 21) for k in range(8, 11)),
    ],
}
NODES = np.linspace(-7, 7, 7001)


def estimators():
    from KDEpy import FFTKDE
    from statsmodels.nonparametric.kde import KDEUnivariate

    rules = ["auto", "scott", "silverman", "sheather-jones", "plugin", "cv-ml", "cv-ls"]
    peers = {
        "SciPy": lambda x: stats.gaussian_kde(x).covariance.item() ** 0.5,
        "statsmodels": lambda x: KDEUnivariate(x).fit().bw,
        "KDEpy": lambda x: FFTKDE().fit(x).bw,
        "KDEpy, ISJ": lambda x: FFTKDE(bw="ISJ").fit(x).bw,
    }
    return {
        **{rule: lambda x, rule=rule: jd.KDE(x, rule) for rule in rules},
        "sheather-jones, adaptive": lambda x: jd.KDE(x, "sheather-jones", adaptive=True),
        **{name: lambda x, peer=peer: jd.KDE(x, peer(x)) for name, peer in peers.items()},
    }


def errors(mixture, n, repeats, fits):
    """The mean error of each estimator over the same samples."""
    weights, means, deviations = np.transpose(mixture)
    truth, totals = stats.norm.pdf(NODES[:, None], means, deviations) @ weights, 0
    for seed in range(repeats):
        rng = np.random.default_rng(seed)
        picks = rng.choice(len(weights), n, p=weights)
        x = rng.normal(means[picks], deviations[picks])
        totals += np.array([np.trapezoid((fit(x).pdf(NODES) - truth) ** 2, NODES) for fit in fits])
    return totals / repeats


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=10)
    repeats, fits = parser.parse_args().repeats, estimators()
    warnings.simplefilter("ignore", jd.ConvergenceWarning)
    for n in (1000, 100_000):
        table = np.array([errors(parts, n, repeats, fits.values()) for parts in MIXTURES.values()])
        ratios = table / table.min(axis=1, keepdims=True)
        print(f"\n| n = {n:,} | median | median over the best | worst over the best | on |")
        print("|---|--:|--:|--:|---|")
        for name, column, ratio in zip(fits, table.T, ratios.T, strict=True):
            figures = f"{np.median(column):.2e} | {np.median(ratio):.2f} | {ratio.max():.1f}"
            print(f"| {name} | {figures} | {list(MIXTURES)[ratio.argmax()]} |", flush=True)


if __name__ == "__main__":
    main()
