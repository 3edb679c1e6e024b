"""Series densities, and the rates at which all the non-parametric estimates converge."""

from functools import partial

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import jaxdens as jd
from jaxdens.engine.bases import BASES

# The j-th function of each basis.
FUNCTIONS = {
    "hermite": lambda j, z: (
        special.eval_hermite(j, z)
        * np.exp(-z * z / 2)
        / (2.0**j * special.factorial(j) * np.pi**0.5) ** 0.5
    ),
    "laguerre": lambda j, z: special.eval_laguerre(j, z) * np.exp(-z / 2),
    "legendre": lambda j, z: special.eval_sh_legendre(j, z) * (2 * j + 1) ** 0.5,
    "cosine": lambda j, z: np.cos(j * np.pi * z) * (1 + (j > 0)) ** 0.5,
    "fourier": lambda j, z: (
        np.cos(2 * np.pi * ((j + 1) // 2) * z - np.pi / 2 * ((j > 0) & (j % 2 == 0)))
        * (1 + (j > 0)) ** 0.5
    ),
}


@pytest.mark.parametrize("basis", BASES)
def test_coefficients_and_the_raw_series(basis, rng):
    x, counts = rng.uniform(1, 4, size=(60, 2)), rng.integers(3, size=60)
    rows, bounds = x.repeat(counts, axis=0), None if basis in ("hermite", "laguerre") else (1, 5)
    frames = {"hermite": (rows.mean(0), rows.std(0)), "laguerre": (0, rows.mean(0) / 2)}
    origin, unit = frames.get(basis, (1, np.full(2, 4.0)))

    def functions(points):
        z = ((points - origin) / unit).T
        return [
            FUNCTIONS[basis](np.arange(n)[:, None], z[k]) / unit[k] ** 0.5
            for k, n in enumerate((6, 9))
        ]

    expected = np.einsum("in,jn->ij", *functions(rows)) / len(rows)
    series = jd.SeriesDensity(x, basis, (6, 9), bounds=bounds, counts=counts)
    assert_allclose(series.coefficients, expected, atol=1e-13)
    raw = np.einsum("in,jn,ij->n", *functions(x), expected)
    assert_allclose(series.series(x), raw, atol=1e-13)
    assert_allclose(jax.jit(series.series)(x), raw, atol=1e-5)


def test_a_hermite_function_of_high_order():
    assert_allclose(BASES["hermite"].values(np.ones(1), 301)[300], 0.1308116575, rtol=1e-9)


@pytest.mark.parametrize("basis", BASES)
def test_the_density_is_the_part_above_a_level(basis, rng):
    series = jd.SeriesDensity(np.r_[rng.normal(2, 0.2, 50), rng.normal(6, 0.5, 50)], basis, 15)
    low, high = (
        far if end is None else end for end, far in zip(series._support, (-20, 300), strict=True)
    )
    cuts, step = np.linspace(low, high, 400_001, retstep=True)
    x = cuts[1:] - step / 2
    raw, values = series.series(x), series.pdf(x)
    assert raw.min() < 0
    level = optimize.brentq(lambda level: (raw - level).clip(0).sum() - raw.sum(), 0, 1)
    assert_allclose(values, (raw - level).clip(0) / (raw.sum() * step), atol=1e-5)
    assert_allclose(values.sum() * step, 1, atol=1e-5)
    assert_allclose(series.cdf(cuts[1::999]), values.cumsum()[::999] * step, atol=2e-5)
    assert_allclose(series.cdf(series.ppf([0.1, 0.8])), [0.1, 0.8])
    assert_allclose(series.mean(), x @ values * step, rtol=1e-4)
    assert not series.pdf([low - 99, high + 1e4]).any()


@pytest.mark.parametrize("dim", [3, 4])
def test_mass_in_more_dimensions(dim, rng):
    series = jd.SeriesDensity(rng.beta(3, 5, size=(300, dim)), "legendre", 4, bounds=(0, 1))
    points = stats.qmc.Sobol(dim, seed=0).random_base2(17)
    assert_allclose(series.pdf(points).mean(), 1, atol=2e-3)


def test_the_number_of_terms_follows_the_data(rng):
    bell = jd.SeriesDensity(rng.normal(size=5000))
    assert bell.terms == (1,)
    assert_allclose(bell.logpdf(20), stats.norm(bell.mean(), bell.var() ** 0.5).logpdf(20), 1e-4)
    x = np.column_stack([rng.random(5000), rng.beta(2, 2, 5000)])
    choose = partial(jd.SeriesDensity, basis="legendre", bounds=(0, 1))
    assert choose(x).terms == (1, 3)
    assert_allclose(jax.jit(lambda x: choose(x).pdf(x[:5]))(x), choose(x).pdf(x[:5]), rtol=1e-4)
    heavy = jd.SeriesDensity(stats.cauchy.ppf((np.arange(1000) + 0.5) / 1000))
    assert_allclose(heavy.pdf(0), 1 / np.pi, rtol=0.15)


def test_ripples_and_distant_clusters(rng):
    assert_allclose(jd.SeriesDensity(rng.random(5000)).var(), 1 / 12, rtol=0.05)
    ridge = rng.multivariate_normal([0, 0], [[1, 0.95], [0.95, 1]], 5000)
    assert_allclose(jd.SeriesDensity(ridge).cov(), np.cov(ridge.T), atol=0.15)
    x = rng.normal(size=2000)
    assert_allclose(jd.SeriesDensity(np.r_[x, x[:400] + 30]).sf(15), 1 / 6, atol=0.02)
    with pytest.raises(ValueError, match="17% of the data lie too far out"):
        jd.SeriesDensity(np.r_[x, x[:400] + 3000])


def test_refusals():
    for data, options, message in [
        ([1, 2], {"basis": "haar"}, "basis must be one of"),
        ([1, 2], {"terms": 0}, "terms must be from 1"),
        ([1, 2], {"bounds": (0, 3)}, "cannot have these bounds"),
        ([1, -2], {"basis": "laguerre"}, "within bounds, but row 1"),
        ([1, 4], {"basis": "cosine", "bounds": (0, 3)}, "within bounds, but row 1"),
        ([[1, 3], [2, 3]], {}, "column 1 of data is constant"),
        (np.eye(5), {}, "up to 4 dimensions"),
    ]:
        with pytest.raises(ValueError, match=message):
            jd.SeriesDensity(data, **options)


@pytest.mark.parametrize(
    ("estimate", "rate"),
    [
        (partial(jd.Histogram, bins="scott"), 2 / 3),
        (jd.KDE, 4 / 5),
        (jd.KNNDensity, 1 / 2),  # With k near the root of n, the variance leads.
        (lambda x: jd.KNNDensity(x, round(len(x) ** 0.8 / 3)), 4 / 5),
        (jd.SeriesDensity, 1),  # Up to a logarithm, for so smooth a density.
    ],
)
def test_squared_error_falls_at_its_rate(estimate, rate, rng):
    parts, x = stats.norm([-1, 1.5], [0.8, 0.6]), np.linspace(-2, 2.2, 200)
    truth = parts.pdf(x[:, None]).mean(axis=1)

    def error(n):
        samples = (parts.rvs((n // 2, 2), random_state=rng).ravel() for _ in range(12))
        return np.mean([(estimate(sample).pdf(x) - truth) ** 2 for sample in samples])

    assert_allclose(np.log(error(1000) / error(64_000)) / np.log(64), rate, atol=0.13)
