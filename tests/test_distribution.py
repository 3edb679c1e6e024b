"""A kernel estimate's tails, quantiles, boxes, marginals, conditionals and contours."""

import jax
import mpmath
import numpy as np
import oracles
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, special, stats

import jaxdens as jd

ROWS = np.random.default_rng(0).beta(1, 2, size=(8, 3))
LINES = [{}, {"bounds": (0, None)}, {"bounds": (None, 1)}, {"bounds": (0, 1)}, {"period": 1}]


def test_far_tails():
    kde = jd.KDE([-1, 0, 1], "scott")
    assert_allclose([kde.sf(10), kde.cdf(-10), kde.integrate(10)], 5.9625986926e-30, rtol=1e-10)
    expected = mpmath.log(sum(mpmath.ncdf((x - 100) / kde.bandwidth) for x in (-1, 0, 1)) / 3)
    assert_allclose([kde.logsf(100), kde.logcdf(-100)], float(expected), rtol=1e-12)
    assert_allclose(kde.ppf(5.9625986926e-30), -10)
    x = np.linspace(0, 200, 8001)
    assert_allclose(jax.jit(kde.logsf)(x), kde.logsf(x), rtol=1e-5)
    assert_array_equal(kde.cdf([-np.inf, np.inf, np.nan]), [0, 1, np.nan])
    assert_array_equal(kde.ppf([0, 1, np.nan]), [-np.inf, np.inf, np.nan])
    assert kde.cdf([]).shape == kde.ppf([]).shape == (0,)


def test_tails_at_a_bound_keep_their_digits():
    kde = jd.KDE(ROWS[:, 0], 0.2, bounds=(0, 1))
    x = np.array([1e-200, 1e-12, 1e-6])
    assert_allclose(kde.cdf(x), x * kde.pdf(0), rtol=1e-9)
    assert_allclose(kde.ppf(kde.cdf(x)), x, rtol=1e-9)
    assert_allclose(kde.sf(1 - 2.0**-40), 2.0**-40 * kde.pdf(1), rtol=1e-9)
    assert_array_equal([kde.cdf([-1, 0, 1, 2]), kde.sf([2, 1, 0, -1])], [[0, 0, 1, 1]] * 2)


@given(
    st.sampled_from(oracles.KERNELS), st.sampled_from(LINES), st.booleans(), st.floats(0.05, 0.4)
)
def test_tails_are_integrals_and_quantiles_invert_them(kernel, line, varied, width):
    factors, weights = np.linspace(0.5, 1.5, 8) if varied else np.ones(8), np.arange(8)
    kde = jd.KDE(ROWS[:, 0], width, kernel=kernel, weights=weights, adaptive=factors, **line)
    x = np.linspace(0.1, 0.6, 20_001)
    lists = {name: [value] for name, value in line.items()}
    heights = np.exp(
        oracles.folded_logpdf(
            x, ROWS[:, 0], width, factors=factors, weights=weights, kernel=kernel, turns=6, **lists
        )
    )
    tolerance = 2e-4 if kernel in ("box", "tophat") else 2e-5 if kernel == "exponential" else 1e-7
    assert_allclose(
        [np.diff(kde.cdf([0.1, 0.6]))[0], kde.integrate(0.1, 0.6)],
        np.trapezoid(heights, x),
        atol=tolerance,
    )
    assert_allclose(kde.cdf(0.3) + kde.sf(0.3), 1, atol=1e-7)
    q = np.array([1e-7, 0.2, 0.5, 0.9])
    assert_allclose(kde.cdf(kde.ppf(q)), q, rtol=1e-6)


@pytest.mark.parametrize("options", [{}, {"bounds": (0, None)}, {"period": 3.0, "adaptive": True}])
@pytest.mark.slow
def test_many_tails_keep_the_tolerance(options, rng):
    data = abs(rng.standard_t(2, 4000))
    kde = jd.KDE(data, 0.1, **options)
    exact = jd.KDE(data, 0.1, **options | {"adaptive": kde.factors, "rtol": 0})
    x = np.r_[data, np.linspace(-4.5, data.max() + 4.5, 300), 1e-30, np.inf, -np.inf, np.nan]
    for name in ("logcdf", "logsf"):
        assert_allclose(
            getattr(kde, name)(x)[-400:], getattr(exact, name)(x[-400:]), atol=1e-6, rtol=0
        )
    q = np.r_[rng.uniform(size=2000), 1e-100, 1 - 1e-9]
    found = kde.ppf(q)[-50:]
    assert_allclose(
        np.minimum(exact.cdf(found), exact.sf(found)), np.minimum(q, 1 - q)[-50:], rtol=2e-6
    )


@pytest.mark.parametrize("dim", [2, 3, 5])
@pytest.mark.slow
def test_gaussian_boxes(dim, rng):
    data, matrix = rng.normal(size=(6, dim)), oracles.bandwidth_of("matrix", dim)
    lower, upper = np.r_[-np.inf, -np.ones(dim - 1)], np.ones(dim)
    law = stats.multivariate_normal(cov=matrix, abseps=1e-7 if dim < 4 else 1e-5, releps=0, seed=0)
    expected = law.cdf(upper - data, lower_limit=lower - data).mean()
    assert_allclose(
        jd.KDE(data, matrix).integrate(lower, upper), expected, atol=2e-7 if dim < 4 else 3e-5
    )


def test_a_far_box_and_the_shapes_of_boxes():
    kde, tail = jd.KDE([[0, 0]], [[1, 0.5], [0.5, 1]]), special.ndtr
    expected = integrate.quad(
        lambda x: stats.norm.pdf(x) * tail((x / 2 - 9) / 0.75**0.5), 9, 20, epsabs=0
    )[0]
    assert_allclose(kde.integrate(9), expected, rtol=1e-8)
    assert_allclose(kde.integrate([[0, 0], [0, -np.inf], [np.nan, 0]]), [1 / 3, 1 / 2, np.nan])
    assert_allclose(kde.integrate([0, None], [None, 0]), 1 / 6)
    assert kde.integrate([1, 0], [0, 1]) == kde.integrate([1, 0], [1, 1]) == 0


@pytest.mark.parametrize(
    "kernel", ["epanechnikov", "tophat", "triangular", "exponential", "cosine", "box"]
)
@pytest.mark.parametrize("dim", [2, 3])
def test_other_kernels_in_boxes(kernel, dim):
    matrix = oracles.bandwidth_of("matrix", dim, 0.4)
    lower, upper = np.full(dim, 0.05), np.full(dim, 0.55)
    x = lower + 0.5 * stats.qmc.Sobol(dim, rng=1).random_base2(17)
    expected = np.exp(oracles.logpdf(x, ROWS[:, :dim], matrix, kernel)).mean() * 0.5**dim
    assert_allclose(
        jd.KDE(ROWS[:, :dim], matrix, kernel=kernel).integrate(lower, upper), expected, atol=3e-4
    )


@pytest.mark.parametrize("kernel", ["epanechnikov", "exponential", "box"])
@pytest.mark.slow
def test_other_kernels_in_many_dimensions(kernel, rng):
    kde = jd.KDE(0.3 * rng.normal(size=(4, 9)), oracles.bandwidth_of("matrix", 9), kernel=kernel)
    upper = np.r_[0.3, 0.5, np.full(7, 2.0)]
    assert_allclose(
        kde.integrate(None, upper),
        (kde.sample(10**6, seed=0) < upper).all(axis=1).mean(),
        atol=3e-3,
    )


SECTIONS = {
    "tilted": {"bandwidth": oracles.bandwidth_of("matrix", 3, 0.2)},
    "folded": {
        "bandwidth": oracles.bandwidth_of("matrix", 3, 0.2),
        "period": [None, None, 1],
        "bounds": [(0, 1), (0, None), None],
    },
    "product": {
        "bandwidth": [0.5, 0.6, 0.7],
        "kernel": "triangular",
        "product": True,
        "bounds": (0, 1),
    },
    "epanechnikov": {"bandwidth": oracles.bandwidth_of("matrix", 3, 0.2), "kernel": "epanechnikov"},
    "triangular": {
        "bandwidth": 0.6,
        "kernel": "triangular",
        "bounds": [(0, None), None, (0, None)],
    },
    "exponential": {"bandwidth": 0.06, "kernel": "exponential"},
}


@pytest.mark.parametrize("name", SECTIONS)
def test_marginals_and_conditionals(name):
    options = SECTIONS[name] | {"weights": np.arange(8), "adaptive": np.linspace(0.8, 1.2, 8)}
    kde = jd.KDE(ROWS, **options)
    low, high = kde._bumps.box.ends
    edges = [np.linspace(max(a, -1.6), min(b, 2.4), 601) for a, b in zip(low, high, strict=True)]
    (x, y, _), (dx, dy, _) = [(e[1:] + e[:-1]) / 2 for e in edges], [e[1] - e[0] for e in edges]

    def joint(*axes):
        return kde.pdf(np.stack(np.broadcast_arrays(*axes), axis=-1))

    assert_allclose(kde.marginal([2, 0]).pdf([0.2, 0.3]), joint(0.3, y, 0.2).sum() * dy, rtol=1e-4)
    plane = joint(x[:, None], y, 0.2)
    assert_allclose(kde.marginal(-1).pdf(0.2), plane.sum() * dx * dy, rtol=1e-4)
    given = kde.conditional({2: 0.2})
    assert_allclose(given.pdf([x[300], y[270]]), plane[300, 270] / plane.sum() / dx / dy, rtol=1e-4)
    for line, masses in [
        (given.marginal(0), plane.sum(axis=1)),
        (kde.conditional({2: 0.2, 1: 0.3}), joint(x, 0.3, 0.2)),
    ]:
        masses = masses / masses.sum()
        assert_allclose(line.pdf(x), masses / dx, atol=2e-4 * masses.max() / dx)
        assert_allclose(line.cdf(edges[0][[200, 300]]), masses.cumsum()[[199, 299]], atol=2e-4)
        assert_allclose(
            [line.mean(), line.var()], [masses @ x, masses @ x**2 - (masses @ x) ** 2], atol=1e-4
        )
        assert (
            stats.kstest(
                line.sample(3000, seed=0),
                lambda x, m=masses: np.interp(x, edges[0][1:], m.cumsum()),
            ).pvalue
            > 1e-3
        )


def test_sections_by_name_and_their_refusals():
    frame = pd.DataFrame(ROWS, columns=list("abc"))
    kde = jd.KDE(frame, 0.3, kernel="tophat")
    assert_array_equal(
        kde.marginal(["c", "a"]).pdf(frame), kde.marginal([2, 0]).pdf(ROWS[:, [2, 0]])
    )
    assert kde.conditional({"b": 0.3}).marginal("c").sample(4).shape == (4,)
    for action, message in [
        (lambda: kde.marginal([0, 0]), "distinct"),
        (lambda: kde.conditional({0: 9.0}), "zero wherever"),
        (lambda: jd.KDE(ROWS, bounds=(0, 1)).conditional({0: 1.1}), "zero wherever"),
        (lambda: kde.conditional({0: 0, 1: 0, 2: 0}), "not all"),
        (lambda: kde.cdf(0), "one dimension"),
        (lambda: kde.marginal(0).ppf(2), "between 0 and 1"),
        (lambda: kde.hdr_level(95), "0.95"),
        (lambda: jd.KDE(ROWS, kernel="box").marginal(0), "one bandwidth for each axis"),
    ]:
        with pytest.raises(ValueError, match=message):
            action()
    assert_allclose(jd.KDE([[0, 0], [1, 5]], 0.1).conditional({0: 500}).mean(), 5)


def test_highest_density_levels():
    masses = np.array([0.05, 0.5, 0.95, 1 - 1e-5])
    for dim in (1, 2, 6):
        levels = jd.KDE(np.zeros((1, dim)), 1.0).hdr_level(masses)
        held = stats.chi2(dim).cdf(-2 * np.log(levels) - dim * np.log(2 * np.pi))
        assert_allclose(held, masses, atol=2e-3)
        assert_allclose(1 - held, 1 - masses, rtol=0.15)
    kde = jd.KDE(ROWS[:, :2], 0.1, bounds=(0, 1), kernel="epanechnikov", adaptive=True)
    heights = kde.pdf((np.indices((400, 400)).T + 0.5) / 400)
    held = [heights[heights >= level].sum() / 400**2 for level in kde.hdr_level(masses)]
    assert_allclose(held, masses, atol=2e-3)


@pytest.mark.slow
@pytest.mark.parametrize(
    "options", [{"period": [None, 1]}, {"kernel": "epanechnikov", "bounds": [(0, None), None]}]
)
def test_gradients(options, x64):
    def results(step):
        data, matrix = ROWS[:, :2] * (1 + step), oracles.bandwidth_of("matrix", 2, 0.2) * (1 + step)
        kde = jd.KDE(data, matrix, weights=1 + np.arange(8) * (1 + step), rtol=1e-11, **options)
        line = kde.conditional({1: 0.3 + step})
        return [
            kde.integrate(0.1, [np.inf, 0.6 + step]),
            kde.marginal(0).sf(0.5 + step),
            line.pdf(0.2),
            line.mean(),
            line.ppf(0.3 + step),
            kde.hdr_level(0.8),
        ]

    values, slopes = (
        jax.jit(lambda step: jax.vjp(lambda s: jax.numpy.stack(results(s)), step)[0])(0.0),
        jax.jit(jax.jacrev(results))(0.0),
    )
    assert_allclose(values, results(0.0), rtol=1e-7)
    assert_allclose(slopes[:-1], np.subtract(results(1e-6), results(-1e-6))[:-1] / 2e-6, atol=1e-5)
    # These are differences of the level on a grid of a million cells. Ours rests on draws.
    assert_allclose(slopes[-1], -0.608 if "period" in options else -0.836, rtol=0.1)


@pytest.mark.slow
def test_an_estimate_as_a_bounded_prior():
    prior = jd.KDE([0.5, 1.0, 3.0], 1.0)
    options = {"fixed": {"scale": 1.0}, "constraints": {"loc": (0, 2)}}
    x = np.linspace(0, 2, 2001)
    expected = np.trapezoid(stats.norm.pdf(x - 1.2) * prior.pdf(x), x) / np.trapezoid(
        prior.pdf(x), x
    )
    posterior = jd.grid_posterior(jd.Normal, [1.2], {"loc": prior}, **options)
    assert_allclose(posterior.log_evidence, np.log(expected), atol=1e-5)
    fit = jd.fit_map(
        jd.Normal, [-5.0], {"loc": jd.KDE([0.5, 1.0], 1.0, bounds=(0, None))}, fixed={"scale": 1.0}
    )
    assert_allclose(fit.params["loc"], 0, atol=1e-9)


def test_the_ends_of_the_tails():
    assert_allclose(jd.KDE([0.0], 1.0).logcdf(10), -special.ndtr(-10), rtol=1e-12)
    assert_allclose(jd.KDE([0.0], 1.0).logsf(1e9), special.log_ndtr(-1e9), rtol=1e-15)
    assert_allclose(jd.KDE([0.0], 1.0, kernel="exponential").logsf(1e9), -1e9 - np.log(2))
    assert_allclose(jd.KDE([0, 10], 1.0, kernel="box").ppf([0, 0.5, 1]), [-0.5, 0.5, 10.5])
    assert_allclose(jd.KDE([0, 0], 1.0, bounds=(0, None)).cdf(1e-30), 2e-30 * stats.norm.pdf(0))


@pytest.mark.parametrize(
    "fold", [{"period": {1: 1}}, {"bounds": {1: (0, 1)}}, {"bounds": {1: (0, None)}}]
)
def test_slices_that_a_tilt_carries_out_of_the_box(fold):
    matrix = np.array([[1, 0.09, 0], [0.09, 0.01, 0.001], [0, 0.001, 0.01]])
    given = jd.KDE(ROWS, matrix, **fold).conditional({0: -60.0})
    line = given.marginal(0)
    assert_allclose(
        [given.integrate(), line.integrate(), 2 * line.cdf(line.ppf(0.5))], 1, rtol=1e-6
    )
    assert_allclose(given.sample(20_000, seed=0).mean(axis=0), given.mean(), atol=0.01)
    assert given.grid(30)[1].max() > 0.1


@pytest.mark.slow
@pytest.mark.parametrize("fold", [{"bounds": (1.7e9 - 20, 1.7e9 + 100)}, {"period": 86400}])
def test_a_far_estimate_passed_into_jit(fold):
    def results(kde):
        x = 1.7e9 + np.array([-30, 30])
        return [*kde.pdf(x), *kde.cdf(x), kde.hdr_level(0.5), kde.var()]

    kde = jd.KDE(1.7e9 + 100 * ROWS[:, 0], 10.0, **fold)
    assert_allclose(jax.jit(results)(kde), results(kde), rtol=2e-3, atol=1e-7)


@pytest.mark.slow
def test_a_traced_quantile_of_bad_data_is_nan():
    quantile = jax.jit(lambda data: jd.KDE(data, 0.1, bounds=(0, 1)).ppf(0.3))
    assert_allclose(
        [quantile(np.array([0.5, last])) for last in (0.5, 1.5)],
        [0.5 + 0.1 * special.ndtri(0.3), np.nan],
        1e-5,
    )
