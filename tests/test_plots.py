"""Pictures hold the right numbers."""

import subprocess
import sys

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from scipy import stats

import jaxdens as jd
from jaxdens.plotting.empirical import empirical

matplotlib.use("Agg")


@pytest.fixture(autouse=True)
def rendered():
    yield
    for number in pyplot.get_fignums():
        pyplot.figure(number).canvas.draw()
    pyplot.close("all")


@pytest.fixture
def table(rng):
    mixing = np.triu(np.ones((3, 3)))
    return pd.DataFrame(rng.normal(size=(200, 3)) @ mixing, columns=["mass", "age", "size"])


def normal_row(params, x):
    return jd.Normal(params["loc"], 0.01).logpdf(x)


@pytest.mark.parametrize(
    "build",
    [jd.KDE, jd.Histogram, jd.SeriesDensity, lambda x: jd.KDE(abs(x), bounds=(0, None))],
)
def test_a_curve_is_the_density_and_holds_its_mass(table, build):
    density = build(table["age"])
    ax = jd.plot(density, color="red", label="ours")
    ((x, y),) = [line.get_data() for line in ax.lines]
    np.testing.assert_allclose(y, density.pdf(x), rtol=1e-6)
    assert np.trapezoid(y, x) == pytest.approx(1, abs=3e-3)
    assert (ax.get_xlabel(), ax.lines[0].get_color(), ax.get_ylim()[0]) == ("age", "red", 0)


@pytest.mark.parametrize(
    "density", [jd.Normal(1e9, 1e-3), jd.Cauchy(0, 1e-20), jd.Gamma(0.5), jd.Uniform(2, 3)], ids=str
)
def test_the_window_follows_the_mass(density):
    x, y = jd.plot(density).lines[0].get_data()
    assert density.cdf(x[-1]) - density.cdf(x[0]) > 0.96
    assert np.isfinite(y).all()


def test_counts_are_drawn_at_whole_numbers():
    x, y = jd.plot(jd.Poisson(4), bounds=(0, 6)).lines[0].get_data()
    np.testing.assert_array_equal(x, range(7))
    np.testing.assert_allclose(y, stats.poisson(4).pmf(x))


def test_a_function_is_found_far_from_zero():
    density = jd.fit_mle(normal_row, [4999.99, 5000.01], init={"loc": 4999.0}).density
    x, y = jd.plot(density).lines[0].get_data()
    assert np.trapezoid(y, x) == pytest.approx(1, abs=1e-2)
    assert np.ptp(x) < 0.2


@pytest.mark.parametrize(
    "build", [jd.KDE, jd.SeriesDensity, jd.KNNDensity, lambda x: jd.Moments(x).normal()]
)
def test_contours_hold_their_masses(table, build):
    density = build(table[["mass", "size"]])
    ax = jd.plot(density, mass=[0.9, 0.5])
    points = density.sample(20_000, 1) if hasattr(density, "sample") else table
    filled = ax.collections[0]
    held = [np.mean(density.pdf(points) >= level) for level in filled.levels[:-1]]
    assert filled.filled
    assert held == pytest.approx([0.9, 0.5], abs=0.015)
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("mass", "size")


def test_a_corner_plot_has_each_marginal_and_takes_another(table):
    kde = jd.KDE(table)
    axes = jd.plot(kde)
    assert [ax.get_xlabel() for ax in axes[-1]] == list(table)
    assert [ax.get_visible() for ax in axes[0]] == [True, False, False]
    x, y = axes[1, 1].lines[0].get_data()
    np.testing.assert_allclose(y, kde.marginal("age").pdf(x))
    jd.plot(jd.Histogram(table + 20), axes)
    assert len({line.get_color() for line in axes[0, 0].lines}) == 2
    assert np.ptp(axes[0, 0].get_xlim()) > 20
    assert jd.plot(kde, columns="size", bounds={"size": (0, 1)}).lines[0].get_xdata()[-1] == 1
    assert jd.plot(kde, pyplot.subplots()[1]).shape == (3, 3)


def test_a_fit_lies_over_its_data_beside_a_qq_plot(rng):
    x = pd.Series(rng.gamma(3, size=150), name="wait")
    fit = jd.fit_mle(jd.Gamma, x)
    main, side = jd.plot(fit)
    heights, edges, _ = main.patches[0].get_data()
    np.testing.assert_allclose(heights, np.histogram(x, edges)[0] / 150 / np.diff(edges))
    law = stats.gamma(fit.params["shape"], scale=1 / fit.params["rate"])
    expected = law.ppf((np.arange(150) + 0.5) / 150), np.sort(x)
    np.testing.assert_allclose(side.lines[1].get_data(), expected)
    assert main.get_xlabel() == "wait"
    _, ax = pyplot.subplots()
    assert jd.plot(fit, ax) is ax
    assert len(ax.child_axes) == 1


def test_censored_and_truncated_data_follow_the_diagonal(rng):
    x = rng.exponential(2, 20_000) + 1
    limits = rng.uniform(1, 12, len(x))
    fit = jd.fit_mle(
        jd.Exponential, x.clip(max=limits), right_censored=x > limits, truncated=(1, None)
    )
    main, side = jd.plot(fit)
    np.testing.assert_allclose(*np.array(side.lines[1].get_data())[:, :-100], rtol=0.04)
    assert main.lines[0].get_ydata()[0] == pytest.approx(0.5, rel=0.03)


@pytest.mark.parametrize("side", ["right", "left"])
def test_the_empirical_law_is_kaplan_and_meiers(rng, side):
    x, censored = rng.integers(20, size=300).astype(float), rng.random(300) < 0.3
    if side == "right":
        law = stats.ecdf(stats.CensoredData.right_censored(x, censored)).cdf.evaluate
    else:  # At most x is less than x + 1/2.
        mirror = stats.ecdf(stats.CensoredData.right_censored(-x - censored / 2, censored)).sf

        def law(t):
            return mirror.evaluate(-t - 0.25)

    groups = {"exact": x[~censored], "above" if side == "right" else "below": x[censored]}
    values, masses, _ = empirical({name: (a, np.ones(len(a))) for name, a in groups.items()})
    np.testing.assert_allclose(masses[1:], (law(values) - law(values - 0.5))[1:], atol=1e-3)


@pytest.mark.slow
def test_other_fits_have_pictures(rng, table):
    fit = jd.fit_mle(jd.MultivariateNormal, table)
    expected, seen = jd.plot(fit)[0, -1].lines[1].get_data()
    np.testing.assert_allclose(seen, np.sort(fit.density.mahalanobis(table)))
    np.testing.assert_allclose(expected, stats.chi(3).ppf((np.arange(200) + 0.5) / 200))
    assert jd.plot(fit, columns=["age", "size"])[0].get_xlabel() == "age"

    own = jd.fit_mle(normal_row, rng.normal(7, 0.01, 2000), init={"loc": 6.0})
    np.testing.assert_allclose(*jd.plot(own)[1].lines[1].get_data(), atol=0.005)
    batch = jd.fit_mle(jd.Normal, rng.normal(size=(5, 50)), batch=True)
    segments = np.array(jd.plot(batch, columns="scale").collections[0].get_segments())
    np.testing.assert_allclose(segments[..., 0].T, batch.interval()["scale"])


def test_a_posterior_is_shaded_over_its_interval():
    ax = jd.plot(jd.conjugate_posterior(jd.Poisson, [3, 5], {"rate": jd.Gamma(2, 1)}), mass=0.9)
    x = ax.collections[0].get_paths()[0].vertices[:, 0]
    assert [x.min(), x.max()] == pytest.approx(stats.gamma(10, scale=1 / 3).interval(0.9))
    assert (ax.get_xlabel(), ax.get_title()) == ("rate", "90%: 1.81 to 5.24")


@pytest.mark.parametrize("dim", [2, 12])
def test_a_posterior_of_several_numbers(rng, dim):
    prior, fixed = jd.MultivariateNormal(np.zeros(dim), np.eye(dim)), {"covariance": np.eye(dim)}
    rows = rng.normal(size=(9, dim))
    post = jd.conjugate_posterior(jd.MultivariateNormal, rows, {"loc": prior}, fixed=fixed)
    if dim > 2:
        np.testing.assert_allclose(jd.plot(post).lines[0].get_xdata(), rows.sum(axis=0) / 10)
    axes = jd.plot(post, columns=["loc[1]", "loc[0]"])
    assert (axes[1, 0].get_xlabel(), axes[1, 0].get_ylabel()) == ("loc[1]", "loc[0]")


@pytest.mark.parametrize("dim", [1, 2, 3])
def test_regions_are_the_decisions(table, dim):
    labels, loss = (
        np.where(table["size"] + table["mass"] > 0, "up", "down"),
        [[0, 1], [1, 0], [0.2] * 2],
    )
    classifier = jd.fit_classifier(table.iloc[:, :dim], labels, loss=loss)
    ax = jd.plot(classifier, at={"size": 0.5} if dim == 3 else None)
    corners, choices = ax.collections[0].get_coordinates(), ax.collections[0].get_array()
    centres = (corners[1:, 1:] + corners[:-1, :-1]) / 2
    points = np.dstack([centres, np.full(choices.shape, 0.5)])[..., :dim]
    assert np.mean(choices == classifier.decide(points)) > 0.999
    assert [text.get_text() for text in ax.get_legend().texts] == ["down", "up", "reject"]
    assert ax.get_xlabel() == "mass"


def test_what_cannot_be_drawn_is_explained(rng):
    with pytest.raises(TypeError, match=r"plot jd.KDE\(data\)"):
        jd.plot(np.zeros(3))
    with pytest.raises(ValueError, match="pick up to 8 with columns="):
        jd.plot(jd.KDE(rng.normal(size=(50, 9))))
    with pytest.raises(ValueError, match="between 0 and 1"):
        jd.plot(jd.Normal(), mass=95)


@pytest.mark.parametrize(
    ("module", "use", "extra"),
    [
        ("matplotlib", "jd.plot(jd.Normal())", "plot"),
        ("sklearn", "import jaxdens.compat.sklearn", "sklearn"),
    ],
)
def test_a_missing_extra_gives_the_command(module, use, extra):
    code = f"import sys; sys.modules[{module!r}] = None; import jaxdens as jd; {use}"
    error = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    assert f'pip install "jaxdens[{extra}]"' in error.splitlines()[-1]
