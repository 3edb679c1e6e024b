"""Warnings."""

import inspect
import warnings

_OURS = "jaxdens", "contextlib", "numpy"  # The last two wrap calls.


class ConvergenceWarning(RuntimeWarning):
    """A fit or a bandwidth search did not reach an optimum, or a posterior failed its checks."""


def warn(message: str, kind: type[Warning] = ConvergenceWarning) -> None:
    """A warning at the caller's own line."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").split(".")[0] in _OURS:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, kind, stacklevel=level)
