"""Optional dependencies."""

from importlib import import_module
from typing import Any


def import_extra(module: str, extra: str, user: str) -> Any:
    """The module, or an error that gives the command to install it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise ImportError(
            f'{user} needs {module.split(".")[0]}; pip install "jaxdens[{extra}]"'
        ) from error
