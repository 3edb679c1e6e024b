"""The density interface and the estimators that follow it."""

from jaxdens.densities.bounded import Beta, Exponential, Gamma, LogNormal, Uniform, Weibull
from jaxdens.densities.discrete import Bernoulli, Binomial, Poisson
from jaxdens.densities.location_scale import GEV, Cauchy, Laplace, Logistic, Normal, StudentT
from jaxdens.densities.multivariate import MultivariateNormal

__all__ = [
    "GEV",
    "Bernoulli",
    "Beta",
    "Binomial",
    "Cauchy",
    "Exponential",
    "Gamma",
    "Laplace",
    "LogNormal",
    "Logistic",
    "MultivariateNormal",
    "Normal",
    "Poisson",
    "StudentT",
    "Uniform",
    "Weibull",
]
