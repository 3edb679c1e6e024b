"""Pictures hold the right numbers."""

import subprocess
import sys

import matplotlib
import numpy as np
import pandas as pd
import pytest
from jax.scipy.stats import poisson
from matplotlib import pyplot
from scipy import stats

import jaxdens as jd
from jaxdens.compat import sklearn as estimators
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
    assert heights @ np.diff(edges) == pytest.approx(1)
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


def test_a_small_distant_peak_is_shown_but_not_a_heavy_tail(rng):
    x = np.r_[rng.normal(size=970), rng.normal(200, 1, 30)]
    for shown in jd.KDE(x, bandwidth=0.3), jd.fit_mle(jd.Normal, x):
        assert np.ravel(jd.plot(shown))[0].get_xlim()[1] > 202
    assert np.ptp(jd.plot(jd.Cauchy()).get_xlim()) < 150


def test_narrow_clusters_have_their_contours():
    kde = jd.KDE([[0.0, 0.0], [333.0, 1000.0]], bandwidth=0.1)
    rings = jd.plot(kde, mass=0.95).collections[1].allsegs[0]
    assert len(rings) >= 2
    radii = np.linalg.norm(np.concatenate(rings)[:, None] - [[0, 0], [333, 1000]], axis=2).min(1)
    np.testing.assert_allclose(radii, 0.1 * stats.chi(2).ppf(0.95), rtol=0.05)


def test_single_precision_far_from_zero_keeps_its_window(rng):
    x, y = jd.plot(jd.KDE(1.7e9 + rng.normal(size=99), dtype="float32")).lines[0].get_data()
    assert np.ptp(x) < 12
    assert np.trapezoid(y, x) == pytest.approx(1, abs=1e-2)


def test_marginals_keep_their_height_at_a_wall(rng):
    kde = jd.KDE(rng.random((3000, 2)), 0.1, kernel="epanechnikov", period=[1, None])
    x, y = jd.plot(kde, columns=0).lines[0].get_data()
    np.testing.assert_allclose(y[(x > 0) & (x < 1)], 1, atol=0.2)


@pytest.mark.parametrize("dim", [2, 3])
def test_an_overlay_takes_the_order_and_panels_of_the_first(table, dim):
    table, (_, whole) = table.iloc[:, :dim], pyplot.subplots()
    first = np.ravel(jd.plot(jd.KDE(table), whole))
    second = np.ravel(jd.plot(jd.KDE(table.iloc[:, ::-1]), whole))
    assert list(first) == list(second)
    panel = first[0 if dim == 2 else 3]
    assert (first[-dim % len(first)].get_xlabel(), panel.get_ylabel()) == ("mass", "age")
    np.testing.assert_allclose(panel.collections[0].levels, panel.collections[2].levels, rtol=0.05)


def test_columns_may_have_numbers_for_names(table):
    years, shifted = (jd.KDE(table.set_axis(names, axis=1)) for names in ([9, 8, 7], [1, 2, 3]))
    assert jd.plot(years, columns=7).get_xlabel() == "7"
    assert jd.plot(shifted)[2, 1].get_xlabel() == "2"
    assert shifted.marginal([3, 1]).mean() == pytest.approx(table.mean()[["size", "mass"]].array)
    with pytest.raises(ValueError, match="could be names or places"):
        shifted.marginal(1)


def test_bars_follow_counts_and_rounding(rng):
    x = rng.normal(size=20_000).round(1)
    values, counts = np.unique(x, return_counts=True)
    axes = jd.plot(jd.fit_mle(jd.Normal, x))
    jd.plot(jd.fit_mle(jd.Normal, values, counts=counts), axes)
    ((heights, edges, _),) = [patch.get_data() for patch in axes[0].patches]
    np.testing.assert_allclose(np.diff(edges), 0.1)
    np.testing.assert_allclose(heights[heights > 0], counts / 2000)
    jd.plot(jd.fit_mle(jd.Normal, x + 3), axes)
    assert len(axes[0].patches) == 2
    assert jd.plot(jd.KDE(x), axes) is axes[0]


def test_a_scatter_follows_the_weights(rng):
    x = rng.normal(size=(4000, 2))
    fit = jd.fit_mle(jd.MultivariateNormal, x, weights=np.exp(x[:, 0]))
    dots = jd.plot(fit)[0].collections[-1].get_offsets()
    assert list(dots.mean(axis=0)) == pytest.approx([1, 0], abs=0.15)
    heights, edges, _ = jd.plot(fit, columns=0).patches[0].get_data()
    assert heights @ np.diff(edges**2) / 2 == pytest.approx(1, abs=0.15)


def test_a_function_of_counts_is_drawn_at_whole_numbers(rng):
    counts = rng.poisson(40, 500)
    fit = jd.fit_mle(lambda p, k: poisson.logpmf(k, p["rate"]), counts, init={"rate": 30.0})
    main, side = jd.plot(fit)
    for ax in main, jd.plot(fit.density):
        x, y = ax.lines[0].get_data()
        np.testing.assert_allclose(y, stats.poisson(counts.mean()).pmf(x), rtol=1e-5)
        assert y.sum() > 0.99
    np.testing.assert_allclose(*side.lines[1].get_data(), atol=5)


def test_a_slice_is_held_at_the_medians_under_the_priors():
    classes = [jd.MultivariateNormal([k, 0, 100 * k], np.eye(3)) for k in (0, 1)]
    classifier = jd.BayesClassifier(classes, priors=[0.01, 0.99])
    assert float(jd.plot(classifier).get_title().split()[-1]) == pytest.approx(100, abs=0.15)
    assert jd.plot(classifier, at=pd.Series({2: 5.0}), lw=2).get_title() == "at x2 = 5"
    with pytest.raises(ValueError, match="column that is shown"):
        jd.plot(classifier, at={0: 1})


def test_scikit_learn_estimators_are_drawn_by_what_they_hold(table):
    rows = table[["mass", "age"]]
    ax = jd.plot(estimators.BayesClassifier().fit(rows, np.where(table["size"] > 0, "up", "down")))
    assert [text.get_text() for text in ax.get_legend().texts] == ["down", "up"]
    for model in estimators.KernelDensity(metric="manhattan"), estimators.KNNDensity():
        assert jd.plot(model.fit(rows)).collections[0].filled
    model = estimators.KernelDensity().fit(rows[["age"]].to_numpy())
    x, y = jd.plot(model).lines[0].get_data()
    np.testing.assert_allclose(np.log(y), model.score_samples(x[:, None]))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::jaxdens.ConvergenceWarning")
def test_intervals_take_bounds_and_mark_a_failed_fit(rng):
    batch = jd.fit_mle(jd.Normal, np.r_[rng.normal(size=(2, 50)), np.ones((1, 50))], batch=True)
    ax = jd.plot(batch, columns="scale", bounds=(-1, 3))
    assert ax.get_xlim() == (-1, 3)
    assert [list(line.get_ydata()) for line in ax.lines] == [[0, 1], [2]]


def test_what_cannot_be_drawn_is_explained(rng):
    with pytest.raises(TypeError, match=r"plot jd.KDE\(data\)"):
        jd.plot(np.zeros(3))
    with pytest.raises(ValueError, match="pick up to 8 with columns="):
        jd.plot(jd.KDE(rng.normal(size=(50, 9))))
    with pytest.raises(ValueError, match="between 0 and 1"):
        jd.plot(jd.Normal(), mass=95)
    with pytest.raises(AttributeError, match="colour"):
        jd.plot(jd.KDE(rng.normal(size=(50, 2))), colour="red")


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
