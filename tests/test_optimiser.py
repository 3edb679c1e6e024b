"""`minimize`, on functions whose minima are known."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from jaxdens.engine import Status, minimize


def rosenbrock(x, a, units):
    x = x / units
    return (a - x[0]) ** 2 + 100 * (x[1] - x[0] ** 2) ** 2


def test_rosenbrock_from_many_starts_in_any_units(x64, rng):
    units = 10.0 ** rng.integers(-6, 7, (64, 2))
    starts = rng.uniform(-5, 5, (64, 2)) * units
    found = jax.vmap(lambda x, units: minimize(rosenbrock, x, (1.5, units)))(starts, units)
    assert found.converged.all()
    assert_allclose(found.x / units, np.tile([1.5, 2.25], (64, 1)), rtol=1e-10)


def test_two_derivatives_pass_through_a_minimum(jax_dtype):
    def place(a):
        return minimize(lambda p: jnp.exp(p["x"]) - a * p["x"], {"x": -20.0}).x["x"]

    found = jax.jit(lambda a: (*jax.value_and_grad(place)(a), jax.hessian(place)(a)))(4.0)
    assert_allclose(found, [np.log(4), 1 / 4, -1 / 16], rtol=100 * np.finfo(jax_dtype).eps)


def test_thousands_of_unknowns_without_a_dense_hessian(x64, rng):
    size = 5000
    best, units = rng.normal(size=size), 10 ** rng.uniform(-2, 2, size)

    def chain(x, best):
        errors = x / units - best
        return jnp.mean(jnp.cosh(errors)) + 5 * jnp.mean(jnp.diff(errors) ** 2)

    def total(best):
        found = minimize(chain, np.zeros(size), (best,))
        return found.x.sum(), found

    compiled = jax.jit(jax.grad(total, has_aux=True)).lower(best).compile()
    slopes, found = compiled(best)
    assert found.converged
    assert_allclose(found.x / units, best, atol=1e-10)
    assert_allclose(slopes, units, rtol=1e-7)
    assert compiled.memory_analysis().temp_size_in_bytes < size**2


def test_a_flat_direction_among_many_unknowns(x64, rng):
    found = minimize(lambda x: jnp.mean((jnp.diff(x) - 1) ** 2), rng.normal(size=200))
    assert found.status == Status.FLAT


CASES = {
    "saddle": (lambda x, y: x**2 + (y**2 - 1) ** 2, (0, 0), Status.CONVERGED, (0, 1)),
    "kink": (lambda x, y: abs(x - 2) + (y - x / 4) ** 2, (0, 0), Status.CONVERGED, (2, 0.5)),
    "cliff": (
        lambda x, y: jnp.where(x < 3, np.inf, x + (y - 1) ** 2),
        (9, 0),
        Status.CONVERGED,
        (3, 1),
    ),
    "slanted kink": (lambda x, y: 5 * abs(x - y) + abs(x + y - 7), (0, 0), Status.STALLED, None),
    "slanted cliff": (
        lambda x, y: jnp.where(x + y < 1, np.inf, x * x + 9 * y * y),
        (3, 3),
        Status.STALLED,
        None,
    ),
    "levels off": (lambda x, y: jnp.exp(-x) + y * y, (0, 1), Status.RUNAWAY, None),
    "ridge": (lambda x, y: (x + y - 1) ** 2, (0, 0), Status.FLAT, None),
    "curved ridge": (lambda x, y: (x * y - 2) ** 2, (1, 3), Status.FLAT, None),
    "pole": (lambda x, y: jnp.log(x) + y * y, (1, 1), Status.STALLED, None),
    "bad start": (lambda x, y: jnp.log(x) + y, (-1, 1), Status.BAD_START, None),
}


def any_case(x, k):
    return jax.lax.switch(k, [function for function, *_ in CASES.values()], *x)


@pytest.mark.parametrize("name", CASES)
def test_the_verdict_is_honest(x64, name):
    _, start, status, best = CASES[name]
    found = minimize(any_case, np.array(start, float), (list(CASES).index(name),))
    assert Status(int(found.status)) == status
    if best:
        assert_allclose(abs(found.x), best, atol=1e-10)


def test_a_long_valley_in_many_unknowns(x64):
    def valley(x):
        return jnp.mean(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)

    found = minimize(valley, -np.ones(150), max_steps=2000)
    assert found.converged
    assert_allclose(found.x[50:], 1, atol=1e-10)
