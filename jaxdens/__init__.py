"""Fast density estimation on JAX, for NumPy and JAX callers alike."""

from jaxdens.densities import (
    GEV,
    Bernoulli,
    Beta,
    Binomial,
    Cauchy,
    Exponential,
    Gamma,
    Laplace,
    Logistic,
    LogNormal,
    MultivariateNormal,
    Normal,
    Poisson,
    StudentT,
    Uniform,
    Weibull,
)
from jaxdens.densities.base import Density, ProperDensity
from jaxdens.densities.kde import KDE
from jaxdens.densities.running import Moments
from jaxdens.inference.fit import Fit
from jaxdens.inference.point import fit_map, fit_mle, fit_moments
from jaxdens.inference.reports import ConvergenceWarning

__all__ = [
    "GEV",
    "KDE",
    "Bernoulli",
    "Beta",
    "Binomial",
    "Cauchy",
    "ConvergenceWarning",
    "Density",
    "Exponential",
    "Fit",
    "Gamma",
    "Laplace",
    "LogNormal",
    "Logistic",
    "Moments",
    "MultivariateNormal",
    "Normal",
    "Poisson",
    "ProperDensity",
    "StudentT",
    "Uniform",
    "Weibull",
    "__version__",
    "fit_map",
    "fit_mle",
    "fit_moments",
]
__version__ = "0.2.0"
