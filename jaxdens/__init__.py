"""Fast density estimation on JAX, for NumPy and JAX callers alike."""

from jaxdens.densities.base import Density, ProperDensity
from jaxdens.densities.kde import KDE

__version__ = "0.1.0"

__all__ = ["KDE", "Density", "ProperDensity", "__version__"]
