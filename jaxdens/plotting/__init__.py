"""Pictures, by matplotlib, which is imported only when one is drawn."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from jaxdens.boundary.checks import check_masses
from jaxdens.boundary.extras import import_extra
from jaxdens.decision.classifier import BayesClassifier
from jaxdens.densities.base import Density
from jaxdens.inference.bayes.posterior import Posterior
from jaxdens.inference.fit import Fit
from jaxdens.plotting.decisions import draw_classifier
from jaxdens.plotting.densities import draw_density
from jaxdens.plotting.fits import draw_fit
from jaxdens.plotting.panels import Request, read_style
from jaxdens.plotting.posteriors import draw_posterior

_DRAW: dict[type, Any] = {
    Density: draw_density,
    Fit: draw_fit,
    Posterior: draw_posterior,
    BayesClassifier: draw_classifier,
}


def plot(
    obj: Any,
    ax: Any = None,
    *,
    columns: Any = None,
    bounds: Any = None,
    mass: ArrayLike = (0.5, 0.8, 0.95),
    at: Mapping[Any, float] | None = None,
    **style: Any,
) -> Any:
    """Draw a density, a fit, a posterior or a classifier. It needs the ``plot`` extra.

    Parameters
    ----------
    obj : Density, Fit, Posterior or BayesClassifier
    ax : matplotlib Axes, or an array of them, optional
        The default is a new figure. Pass an earlier result to draw over it.
    columns : numbers or names, optional
        The axes to show, or a posterior's parameters.
    bounds : ``(low, high)``, one pair for each axis shown, or a dict of them, optional
        The default holds nearly all the mass.
    mass : float or sequence
        The share of the mass within each contour. The greatest is that of an interval.
    at : dict, optional
        Where a classifier's other columns are held. The default is their medians.
    **style
        For matplotlib's lines or filled contours, such as ``color``, ``label`` or ``cmap``.

    Returns
    -------
    Axes, or an array of them if there are several panels

    Examples
    --------
    >>> import jaxdens as jd
    >>> from matplotlib.figure import Figure
    >>> jd.plot(jd.Gamma(3, 1), Figure().subplots(), color="black").get_ylabel()
    'density'
    """
    obj = getattr(obj, "classifier_", getattr(obj, "density_", obj))  # As scikit-learn holds them.
    draw = next((draw for kind, draw in _DRAW.items() if isinstance(obj, kind)), None)
    if draw is None:
        raise TypeError(
            f"obj must be a density, fit, posterior or classifier, not a {type(obj).__name__}; "
            "to see data, plot jd.KDE(data)"
        )
    if at is not None and draw is not draw_classifier:
        raise TypeError("at is for classifiers; for a density, plot its conditional()")
    import_extra("matplotlib", "plot", "plot")
    masses, held = np.unique(check_masses(mass)), {} if at is None else dict(at)
    with np.errstate(all="ignore"):
        return draw(obj, Request(ax, columns, bounds, masses, held, read_style(style)))
