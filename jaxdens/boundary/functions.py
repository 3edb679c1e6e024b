"""A caller's Python function as a pytree, so that compiled code neither repeats nor goes stale."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxdens.boundary.arrays import fresh, on_host
from jaxdens.boundary.pytree import Pytree
from jaxdens.engine.arrays import Array, is_traced


@dataclass(frozen=True)
class _Program:
    function: Callable[..., Array]
    text: str
    x64: bool
    name: str = field(compare=False)
    examples: Any = field(compare=False)
    shape: tuple[int, ...] = field(compare=False)
    jaxpr: Any = field(compare=False)

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (self.function, self.text, self.x64, self.name, self.examples, self.shape)


def _restore(function: Any, text: str, x64: bool, name: str, examples: Any, shape: Any) -> _Program:
    with jax.enable_x64(x64):
        program = Staged(function, name, *examples, shape=shape)._program
    if program.text != text:
        raise _changed(name)
    return program


def _changed(name: str) -> ValueError:
    return ValueError(f"{name}, or a variable that it reads, has changed since the fit; fit again")


class Staged(Pytree):
    """``function`` as it is now, traced at arguments like the ``examples``.

    It must return an array of this ``shape``. The arrays that it closes over become leaves. So
    later changes to its variables have no effect, and only a different program is compiled again.
    """

    _leaves, _static = ("_constants",), ("_program",)
    _constants: list[Array]
    _program: _Program

    def __init__(
        self, function: Callable[..., Array], name: str, *examples: Any, shape: tuple[int, ...] = ()
    ) -> None:
        # JAX would recognise the function itself, and give back its first trace.
        traced = jax.make_jaxpr(lambda *arguments: function(*arguments))(*examples)
        shapes = [result.shape for result in traced.out_avals]
        if shapes not in ([shape], [shape or (1,)]):
            found = f"shape {shapes[0]}" if len(shapes) == 1 else f"{len(shapes)} arrays"
            if shape:
                raise ValueError(f"{name} must return an array of shape {shape}, not {found}")
            raise ValueError(f"{name} must return one number, not {found}; sum its terms")
        text, x64 = str(traced.jaxpr), jax.config.jax_enable_x64
        program = _Program(function, text, x64, name, examples, shape, traced.jaxpr)
        self._set(_constants=fresh(list(map(on_host, traced.consts))), _program=program)

    @property
    def x64(self) -> bool:
        """Whether it was traced with 64-bit numbers."""
        return self._program.x64

    @property
    def examples(self) -> Any:
        return self._program.examples

    @property
    def reads(self) -> list[bool]:
        """Whether it uses each array among its arguments."""
        jaxpr = self._program.jaxpr
        used = {id(v) for part in (*(e.invars for e in jaxpr.eqns), jaxpr.outvars) for v in part}
        return [id(variable) in used for variable in jaxpr.invars]

    def at(self, *examples: Any) -> "Staged":
        """The same function for these arguments. It is traced again only if it has to be."""
        old = self._program
        pairs = zip(jax.tree.leaves(examples), jax.tree.leaves(old.examples), strict=True)
        if (
            all(a.dtype.kind == b.dtype.kind for a, b in pairs)
            and old.x64 <= jax.config.jax_enable_x64
        ):
            return self
        with jax.enable_x64(old.x64):
            now = Staged(old.function, old.name, *old.examples, shape=old.shape)
        both = zip(now._constants, self._constants, strict=False)
        if now._program != old or not all(
            is_traced(a, b) or np.allclose(a, b, 1e-6, 0, True) for a, b in both
        ):
            raise _changed(old.name)
        return Staged(old.function, old.name, *examples, shape=old.shape)

    def __call__(self, *arguments: Any) -> Array:
        jaxpr, given = self._program.jaxpr, self._constants + jax.tree.leaves(arguments)
        pairs = zip(given, jaxpr.constvars + jaxpr.invars, strict=True)
        values = [jnp.asarray(value, variable.aval.dtype) for value, variable in pairs]
        count = len(self._constants)
        (result,) = jax.core.eval_jaxpr(jaxpr, values[:count], *values[count:])
        return jnp.reshape(result, self._program.shape)
