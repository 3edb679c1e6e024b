import jax
import numpy as np
import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield


@pytest.fixture(params=["float32", "float64"])
def jax_dtype(request):
    """Runs a test with x64 off and on, and gives JAX's default dtype."""
    with jax.enable_x64(request.param == "float64"):
        yield np.dtype(request.param)
