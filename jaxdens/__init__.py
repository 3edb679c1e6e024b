"""Fast density estimation on JAX, for NumPy and JAX callers alike."""

from jaxdens.boundary.warnings import ConvergenceWarning
from jaxdens.decision.classifier import BayesClassifier
from jaxdens.decision.experiment import estimate_error
from jaxdens.decision.fitting import fit_classifier
from jaxdens.decision.theory import bayes_error, bhattacharyya_bound, chernoff_bound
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
from jaxdens.densities.histogram import Histogram
from jaxdens.densities.kde.estimate import KDE
from jaxdens.densities.knn import KNNDensity
from jaxdens.densities.running import Moments
from jaxdens.densities.series import SeriesDensity
from jaxdens.engine.entry import devices
from jaxdens.inference.bayes.conjugate import conjugate_posterior
from jaxdens.inference.bayes.grid import grid_posterior
from jaxdens.inference.bayes.laplace import laplace_posterior
from jaxdens.inference.bayes.mcmc import mcmc_posterior
from jaxdens.inference.bayes.posterior import Posterior
from jaxdens.inference.fit import Fit
from jaxdens.inference.point import fit_map, fit_mle, fit_moments
from jaxdens.plotting import plot

__all__ = [
    "GEV",
    "KDE",
    "BayesClassifier",
    "Bernoulli",
    "Beta",
    "Binomial",
    "Cauchy",
    "ConvergenceWarning",
    "Density",
    "Exponential",
    "Fit",
    "Gamma",
    "Histogram",
    "KNNDensity",
    "Laplace",
    "LogNormal",
    "Logistic",
    "Moments",
    "MultivariateNormal",
    "Normal",
    "Poisson",
    "Posterior",
    "ProperDensity",
    "SeriesDensity",
    "StudentT",
    "Uniform",
    "Weibull",
    "__version__",
    "bayes_error",
    "bhattacharyya_bound",
    "chernoff_bound",
    "conjugate_posterior",
    "devices",
    "estimate_error",
    "fit_classifier",
    "fit_map",
    "fit_mle",
    "fit_moments",
    "grid_posterior",
    "laplace_posterior",
    "mcmc_posterior",
    "plot",
]
__version__ = "0.5.0"
