"""Grid posteriors: placement, given nodes, and recursive learning."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import oracles
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import integrate, stats

import jaxdens as jd
from jaxdens.engine import grid_log_likelihood
from jaxdens.engine.interpolation import quadrature_weights
from jaxdens.engine.logarithm import polynomial_log

MEAN = {"prior": {"loc": jd.Normal(0, 100)}, "fixed": {"scale": 2.0}}
on_grid = partial(jd.grid_posterior, jd.Normal, **MEAN)
exactly = partial(jd.conjugate_posterior, jd.Normal, **MEAN)


def agrees(post, name, law):
    """To five digits of the law's width, or of the distance from its middle."""
    middle, width = law.median(), np.diff(law.interval(0.68))[0] / 2
    close = partial(assert_allclose, rtol=1e-5, atol=1e-5 * width)
    close(post.median()[name] - middle, 0)
    close(np.subtract(post.interval()[name], middle), np.subtract(law.interval(0.95), middle))
    if np.isfinite(law.std()):
        close([post.mean()[name] - middle, post.std()[name]], [law.mean() - middle, law.std()])
    x = law.ppf([0.02, 0.4, 0.9])
    assert_allclose(post.marginal(name).pdf(x), law.pdf(x), rtol=1e-4)


def jeffreys(params):
    return -jnp.log(params["scale"])


@pytest.mark.parametrize(
    ("n", "shift", "unit"), [(2, 0, 1), (4, 0, 1), (6, 1.7e9, 30), (90, 0, 1e-25)]
)
def test_skewed_and_heavy_tailed(n, shift, unit, rng):
    x = shift + unit * rng.normal(size=n)
    post, width = jd.grid_posterior(jd.Normal, x, jeffreys), x.std(ddof=1)
    agrees(post, "loc", stats.t(n - 1, x.mean(), width / n**0.5))
    with np.errstate(all="ignore"):
        if n > 3:
            agrees(post, "scale", stats.gengamma((n - 1) / 2, -2, scale=x.std() * (n / 2) ** 0.5))
    assert_allclose(post.mode()["scale"], width * ((n - 1) / (n + 1)) ** 0.5, rtol=2e-5)
    law, points = stats.t(n - 1, x.mean(), width * (1 + 1 / n) ** 0.5), shift + unit * np.arange(4)
    assert_allclose(post.predictive().pdf(points), law.pdf(points), rtol=1e-4)
    if n == 2:  # The moments do not exist.
        assert np.isnan(post.mean()["loc"])
        assert post.mean()["scale"] == post.std()["loc"] == np.inf


@pytest.mark.parametrize(
    ("prior", "law"),
    [
        (jd.Cauchy(1, 5), stats.cauchy(1, 5)),
        (jd.LogNormal(0, 3), stats.lognorm(3)),
        (jd.Beta(0.5, 0.5), stats.beta(0.5, 0.5)),
        (jd.Laplace(), stats.laplace()),
    ],
)
def test_no_data_gives_the_prior(prior, law):
    post = jd.grid_posterior(jd.Normal, None, {"loc": prior}, fixed={"scale": 1})
    agrees(post, "loc", law)
    assert_allclose(post.log_evidence, 0, atol=1e-5)


def polynomial(params, row):
    centre = jnp.polyval(params["terms"], row["x"])
    return jd.Normal(centre, params["scale"]).logpdf(row["y"])


@pytest.mark.parametrize(
    ("terms", "start"), [(2, 2000), pytest.param(3, 20, marks=pytest.mark.slow)]
)
def test_nearly_collinear_parameters(terms, start, rng):
    x = start + 3 * rng.normal(size=40)
    y, design = x / 2 + rng.normal(size=40), np.vander(x, terms)
    best, (squares,), *_ = np.linalg.lstsq(design, y)
    matrix = np.linalg.inv(design.T @ design) * squares / (40 - terms)
    options = {"init": {"terms": np.zeros(terms), "scale": 1}, "constraints": {"scale": "positive"}}
    post = jd.grid_posterior(polynomial, {"x": x, "y": y}, jeffreys, **options)
    law = stats.t(40 - terms, best, np.diag(matrix) ** 0.5)
    found = [post.mean()["terms"], post.mode()["terms"], *post.interval()["terms"]]
    assert_allclose((found - np.array([best, best, *law.interval(0.95)])) / law.std(), 0, atol=1e-5)
    draws = post.sample(100_000, seed=0)["terms"]
    assert_allclose(
        np.linalg.slogdet(np.cov(draws.T))[1],
        np.linalg.slogdet(matrix * (40 - terms) / (38 - terms))[1],
        atol=0.03,
    )


def test_eight_schools():
    post = jd.grid_posterior(*oracles.SCHOOLS, constraints={"tau": "positive"})
    assert_allclose([post.mean()["mu"], post.mean()["tau"]], [4.397, 3.598], atol=5e-4)
    y, errors = oracles.SCHOOLS[1]

    def joint(tau):
        law = stats.multivariate_normal(cov=25 + np.diag(errors**2 + tau**2))
        return law.pdf(y) * stats.halfcauchy(scale=5).pdf(tau)

    evidence = integrate.quad(joint, 0, np.inf, epsabs=0)[0]
    assert_allclose(post.log_evidence, np.log(evidence), atol=1e-7)
    expected = [0, joint(0) / evidence, joint(9) / evidence]
    assert_allclose(post.marginal("tau").pdf([-1, 0, 9]), expected, rtol=1e-5)
    assert post.interval(method="hdi")["tau"][0] == 0


def square(params, x):
    return jd.Normal(params["root"] ** 2).logpdf(x)


@pytest.mark.slow
def test_two_narrow_peaks_far_apart(rng):
    arguments = square, 25 + rng.normal(size=200), {"root": jd.Normal(1, 4)}
    share = jd.grid_posterior(*arguments).marginal("root").cdf(0)
    assert_allclose(share, 1 / (1 + np.exp(arguments[1].mean() ** 0.5 / 8)), rtol=1e-5)
    with pytest.warns(jd.ConvergenceWarning, match="several peaks"):
        jd.laplace_posterior(*arguments)


def test_the_end_of_a_uniform_law():
    post = jd.grid_posterior(jd.Uniform, None, {"high": jd.Uniform(0, 10)}, fixed={"low": 0})
    for x in (4, 7, 2, 8):
        post = post.update(x)
    agrees(post, "high", stats.truncpareto(3, 10 / 8, scale=8))
    mass = (8.0**-3 - 1e-3) / 3
    expected = [(8.0**-4 - 1e-4) / 4 / mass, (9.0**-4 - 1e-4) / 4 / mass, 0]
    assert_allclose(post.predictive().pdf([1, 9, 11]), expected, rtol=1e-3)


def test_a_predictive_narrower_than_the_nodes_are_apart():
    x = np.linspace(-200, 200, 41) + 0.3
    assert_allclose(on_grid(None).predictive().pdf(x), exactly(None).predictive().pdf(x), 1e-5)


@pytest.mark.slow
def test_a_predictive_that_needs_more_components():
    vague = partial(jd.grid_posterior, jd.Normal, None)
    x, law = np.array([0, 1, 2, 30.0]), stats.norm(0, 100)
    post = vague({"loc": jd.Normal(0, 100), "scale": jd.Uniform(0.1, 0.2)})
    assert_allclose(post.predictive().pdf(x), law.pdf(x), rtol=1e-2)
    post = vague({"loc": jd.Normal(0, 100)}, fixed={"scale": 0.01})
    assert_allclose(post.predictive().pdf(x), law.pdf(x), rtol=1e-4)
    with pytest.warns(jd.ConvergenceWarning, match="ragged"):
        vague({"loc": jd.Normal(0, 100)}, fixed={"scale": 1e-6}).predictive()


@pytest.mark.slow
def test_a_marginal_as_the_prior_of_rows_that_disagree(rng):
    x = rng.normal(size=20)
    post = jd.grid_posterior(
        jd.Normal, x + 12, {"loc": on_grid(x).marginal("loc")}, fixed={"scale": 2}
    )
    both = exactly(np.r_[x, x + 12])
    agrees(post, "loc", stats.norm(both.mean()["loc"], both.std()["loc"]))


@pytest.mark.slow
def test_censored_rows_and_a_marginal_as_the_next_prior():
    x, open_ended = np.array([2.0, 0.5, 4, 4, 1]), np.array([0, 0, 1, 1, 0], bool)
    first = jd.grid_posterior(jd.Exponential, x[:2], {"rate": jd.Gamma(2, 1)})
    law = stats.gamma(5, scale=1 / 12.5)
    agrees(first.update(x[2:], right_censored=open_ended[2:]), "rate", law)
    prior = {"rate": first.marginal("rate")}
    agrees(
        jd.grid_posterior(jd.Exponential, x[2:], prior, right_censored=open_ended[2:]), "rate", law
    )


@settings(max_examples=10)
@given(st.lists(st.integers(0, 200), max_size=6), st.integers(0, 99), st.sampled_from([0, 40]))
def test_updates_in_any_order_and_size(cuts, seed, drift):
    random = np.random.default_rng(seed)
    x = random.normal(size=200) + np.linspace(0, drift, 200)
    for grid in (None, {"loc": np.linspace(-700, 700, 14_001)}):
        post = on_grid(None, grid=grid)
        for part in np.split(x, sorted(cuts)):
            post = post.update(part)
        agrees(post, "loc", stats.norm(exactly(x).mean()["loc"], exactly(x).std()["loc"]))
        assert_allclose(post.log_evidence, exactly(x).log_evidence, atol=1e-6)


@pytest.mark.slow
def test_a_placed_grid_finds_a_peak_that_rises_elsewhere(rng):
    x = np.r_[rng.normal(size=70), 50 + rng.normal(size=85)]
    post = jd.grid_posterior(jd.Cauchy, x[:64], **MEAN)
    for value in x[64:]:
        post = post.update(value)
    nodes = np.linspace(47, 53, 2001)
    logs = stats.cauchy(nodes[:, None], 2).logpdf(x).sum(axis=1) + stats.norm(0, 100).logpdf(nodes)
    assert_allclose(post.mean()["loc"], np.average(nodes, weights=np.exp(logs - logs.max())), 1e-7)


@pytest.mark.slow
def test_ten_million_rows(rng):
    x = 1e3 + 2 * rng.normal(size=10**7)
    post = on_grid(x[:1])
    for part in np.split(x[1:], [10, 10**4, 10**6, 9 * 10**6]):
        post = post.update(part)
    agrees(post, "loc", stats.norm(exactly(x).mean()["loc"], exactly(x).std()["loc"]))


def normal(params, x):
    return jax.scipy.stats.norm.logpdf(x, params["loc"], params["scale"])


@pytest.mark.parametrize("model", [jd.Normal, normal])
def test_scan(model, jax_dtype, rng):
    x, grid = 1 + 2 * rng.normal(size=20_000), {"loc": np.linspace(0.8, 1.2, 81)}
    start = jd.grid_posterior(model, None, grid=grid, **MEAN)
    post, _ = jax.lax.scan(lambda post, x: (post.update(x), None), start, jnp.asarray(x))
    assert post.converged
    found = [post.mean()["loc"], post.std()["loc"], post.predictive().pdf(0.0)]
    expected = [exactly(x).mean()["loc"], exactly(x).std()["loc"], exactly(x).predictive().pdf(0)]
    assert_allclose(found, expected, rtol=1e-4 if jax_dtype == np.float32 else 1e-9)


@pytest.mark.slow
def test_updates_keep_their_own_copy_of_the_rows(rng):
    x = rng.normal(size=40)
    buffer, post = np.empty(10), jd.grid_posterior(normal, None, **MEAN)
    for part in x.reshape(4, 10):
        buffer[:] = part
        post = post.update(buffer)
    assert_allclose(post.mean()["loc"], exactly(x).mean()["loc"], rtol=1e-7)


def test_faults_of_a_given_grid(rng):
    x = rng.normal(size=100)
    for nodes, message in [
        (np.linspace(-2, 0.5, 50), "cuts off mass at the high end of loc"),
        (np.linspace(5, 9, 50), "cuts off mass at the low end of loc"),
        (np.linspace(-20, 20, 50), "too coarse in loc"),
        (x.mean() + np.arange(-9.5, 10), "too coarse in loc"),
    ]:
        with pytest.warns(jd.ConvergenceWarning, match=message) as caught:
            assert not on_grid(x, grid={"loc": nodes}).converged
        assert [warning.filename for warning in caught] == [__file__]
    post = on_grid(x, grid={"loc": np.linspace(-2, 2, 50)[::-1]})
    with pytest.warns(jd.ConvergenceWarning, match="too coarse"):
        post.update(x, counts=np.full(100, 1000))
    traced = jax.jit(lambda post, x: post.update(x))(post, x + 9)
    assert not traced.converged
    with pytest.warns(jd.ConvergenceWarning, match="cuts off"):
        traced.mean()


@pytest.mark.slow
def test_too_many_rows_for_float32():
    start = on_grid(None, grid={"loc": np.linspace(-0.02, 0.02, 41)})
    post = jax.jit(lambda x: start.update(x, counts=[500_000] * 2))(np.array([-0.1, 0.1]))
    assert not post.converged
    with pytest.warns(jd.ConvergenceWarning, match="float32 is too coarse"):
        post.mean()


def test_a_ridge_between_the_nodes():
    def prior(params):
        return -(params["loc"] ** 2 + (params["loc"] + 9 - params["scale"]) ** 2 * 1e4) / 2

    nodes = np.linspace(-8, 8, 81)
    assert not jd.grid_posterior(
        jd.Normal, None, prior, grid={"loc": nodes, "scale": nodes + 9}
    ).converged


def test_nodes_on_the_bounds():
    grid = {"p": np.linspace(0, 1, 201)}
    post = jd.grid_posterior(jd.Bernoulli, [0] * 9, {"p": jd.Uniform()}, grid=grid)
    agrees(post, "p", stats.beta(1, 10))
    assert post.mode()["p"] == 0


def test_refusals():
    nodes = np.linspace(1, 2, 10**5)
    with pytest.raises(ValueError, match=r"10,000,000,000 nodes.*mcmc_posterior"):
        jd.grid_posterior(jd.Normal, [1.0], jeffreys, grid={"loc": nodes, "scale": nodes})
    with pytest.raises(ValueError, match="use mcmc_posterior"):
        jd.grid_posterior(lambda p, x: p["w"].sum() * x, [1.0], {"w": jd.Normal(np.zeros(5))})
    with pytest.raises(ValueError, match="nodes for each free parameter"):
        jd.grid_posterior(jd.Normal, [1.0], jeffreys, grid={"loc": nodes})
    uniform = partial(jd.grid_posterior, jd.Uniform, fixed={"low": 0}, grid={"high": nodes[::999]})
    with pytest.raises(ValueError, match="impossible under every node"):
        uniform([1.0, 3.0], {"high": jd.Exponential()})
    with pytest.raises(ValueError, match="prior is zero at every node"):
        uniform([1.0], {"high": jd.Uniform(5, 6)})
    with pytest.warns(jd.ConvergenceWarning, match="improper"):
        jd.grid_posterior(jd.Normal, [1.0], jeffreys, fixed={"loc": 1})


def test_the_engine(jax_dtype, rng):
    nodes = {"loc": rng.normal(size=1100), "scale": np.r_[-1, 1 + rng.random(1099)]}
    x, weights = np.r_[np.nan, rng.normal(size=300)], np.r_[0, rng.random(300)]

    def logpdf(params, x):
        return jd.StudentT(3, params["loc"], params["scale"]).logpdf(x)

    terms = stats.t(3, nodes["loc"][1:, None], nodes["scale"][1:, None]).logpdf(x[1:])
    found = grid_log_likelihood(logpdf, nodes, x, weights)
    assert_allclose(found, np.r_[-np.inf, terms @ weights[1:]], rtol=50 * np.finfo(jax_dtype).eps)


@pytest.mark.slow
def test_memory_is_linear():
    def total(nodes, x):
        return grid_log_likelihood(normal, nodes, x).sum()

    column = jax.ShapeDtypeStruct((200_000,), np.float32)
    compiled = jax.jit(jax.value_and_grad(total, 1)).lower({"loc": column, "scale": column}, column)
    assert compiled.compile().memory_analysis().temp_size_in_bytes < 2**27


def test_the_logarithm(x64, rng):
    x = np.r_[10 ** rng.uniform(-307, 307, 999), 1 + rng.normal(size=999) * 1e-9, 0, -1, -2, np.inf]
    x = np.r_[x, rng.uniform(-1, 2, 999), np.nan]
    with np.errstate(all="ignore"):
        for offset, exact in enumerate((np.log, np.log1p)):
            assert_allclose(jax.jit(polynomial_log, static_argnums=1)(x, offset), exact(x), 1e-15)


@given(st.lists(st.floats(0.01, 1), min_size=2, max_size=30))
def test_weights_are_positive_and_exact_for_a_line(steps):
    nodes = np.cumsum([1, *steps])
    weights = quadrature_weights(nodes)
    assert (weights > 0).all()
    assert_allclose(weights @ nodes, (nodes[-1] ** 2 - 1) / 2)
