"""scikit-learn's interfaces over this library's estimators. They need the ``sklearn`` extra."""

from jaxdens.boundary.extras import import_extra

import_extra("sklearn", "sklearn", __name__)

from jaxdens.compat.sklearn.classifier import BayesClassifier  # noqa: E402
from jaxdens.compat.sklearn.densities import KernelDensity, KNNDensity  # noqa: E402

__all__ = ["BayesClassifier", "KNNDensity", "KernelDensity"]
