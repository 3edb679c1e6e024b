"""A caller's Python function as a pytree, so that compiled code neither repeats nor goes stale."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import jax

from jaxdens.boundary.pytree import Pytree
from jaxdens.engine.arrays import Array


@dataclass(frozen=True)
class _Program:
    function: Callable[..., Array]
    text: str
    jaxpr: Any = field(compare=False)


class Staged(Pytree):
    """``function`` traced anew at arguments like the ``examples``. It must return one number.

    What it closes over becomes leaves. ``jit`` alone would go on using a global variable's first
    value; this compiles again only if the traced program differs.
    """

    _leaves, _static = ("_constants",), ("_program",)
    _constants: list[Array]
    _program: _Program

    def __init__(self, function: Callable[..., Array], name: str, *examples: Any) -> None:
        traced = jax.make_jaxpr(lambda *arguments: function(*arguments))(*examples)
        shapes = [result.shape for result in traced.out_avals]
        if shapes not in ([()], [(1,)]):
            found = f"shape {shapes[0]}" if len(shapes) == 1 else f"{len(shapes)} arrays"
            raise ValueError(f"{name} must return one number, not {found}; sum its terms")
        program = _Program(function, str(traced.jaxpr), traced.jaxpr)
        self._set(_constants=list(traced.consts), _program=program)

    def __call__(self, *arguments: Any) -> Array:
        jaxpr, leaves = self._program.jaxpr, jax.tree.leaves(arguments)
        return jax.core.eval_jaxpr(jaxpr, self._constants, *leaves)[0].reshape(())
