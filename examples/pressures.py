"""Compare four estimates of the blood pressures in the diabetes data of Efron and others (2004)."""

import sys

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_diabetes

import jaxdens as jd


def main(path="pressures.png"):
    pressures = load_diabetes(scaled=False).data[:, 3]  # Most are whole numbers, so ties abound.
    estimates = {
        "Histogram": jd.Histogram(pressures),
        "Parzen windows": jd.KDE(pressures),
        "60 nearest neighbours": jd.KNNDensity(pressures, k=60),
        "Hermite series": jd.SeriesDensity(pressures),
    }
    x = np.linspace(50, 145, 1000)
    figure, axes = plt.subplots(
        2, 2, figsize=(8, 5), sharex=True, sharey=True, layout="constrained"
    )
    for ax, (name, density) in zip(axes.flat, estimates.items(), strict=True):
        print(f"{density!r}: p(95) = {density.pdf(95):.4f}")
        ax.plot(x, density.pdf(x))
        ax.plot(pressures, 0 * pressures, "k|", alpha=0.2)
        ax.set_title(name)
    figure.supxlabel("mean blood pressure, mm Hg")
    figure.savefig(path, dpi=90)


if __name__ == "__main__":
    main(*sys.argv[1:])
