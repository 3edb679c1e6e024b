"""Draw each kind of picture, from Fisher's irises."""

import sys

import matplotlib.pyplot as plt
from sklearn.datasets import load_iris

import jaxdens as jd


def main(path="gallery.png"):
    iris = load_iris(as_frame=True)
    petals, widths = iris.data.iloc[:, 2:], iris.data["sepal width (cm)"]
    figure = plt.figure(figsize=(11, 6.4), layout="constrained")
    axes = figure.subplots(2, 3)

    jd.plot(jd.Histogram(petals.iloc[:, 0], 20), axes[0, 0], color="0.6", label="histogram")
    jd.plot(jd.KDE(petals.iloc[:, 0], "sheather-jones"), axes[0, 0], label="KDE").legend()
    jd.plot(jd.KDE(petals, "plugin"), axes[0, 1])
    jd.plot(jd.fit_classifier(petals, iris.target_names[iris.target]), axes[0, 2])
    jd.plot(jd.fit_mle(jd.Normal, widths), axes[1, :2])
    prior = {"loc": jd.Normal(3, 1), "scale": jd.LogNormal(0, 1)}
    jd.plot(jd.grid_posterior(jd.Normal, widths[:12], prior), axes[1, 2], columns="scale")
    figure.savefig(path, dpi=80)


if __name__ == "__main__":
    main(*sys.argv[1:])
