"""Other libraries' interfaces over this one's estimators."""

from jaxdens.compat.scipy_kde import gaussian_kde

__all__ = ["gaussian_kde"]
