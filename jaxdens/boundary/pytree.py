"""The base class that makes objects immutable pytrees."""

from collections.abc import Callable
from typing import Any, ClassVar, Self

import jax
import numpy as np

from jaxdens.boundary.arrays import to_jax
from jaxdens.engine.arrays import is_traced


class Pytree:
    """An immutable object that passes through ``jit``, ``vmap``, ``grad`` and ``pickle``.

    A subclass lists its array attributes in ``_leaves`` and its hashable ones in ``_static``, and
    sets them with `_set`. Cached properties are left behind when the object is flattened.
    """

    _leaves: ClassVar[tuple[str, ...]] = ()
    _static: ClassVar[tuple[str, ...]] = ()

    def __init_subclass__(cls) -> None:
        jax.tree_util.register_pytree_node(cls, cls._flatten, cls._unflatten)

    def _set(self, **attributes: Any) -> None:
        vars(self).update(attributes)

    def _set_leaves(self, *leaves: Any, like: Any) -> None:
        """All of them in order: as JAX arrays, if ``like`` is one."""
        leaves = to_jax(leaves) if isinstance(like, jax.Array) else leaves
        vars(self).update(zip(self._leaves, leaves, strict=True))

    def _keep(self, name: str, compute: Callable[[], Any]) -> Any:
        """A result, computed once. A traced one is not kept: it belongs to the trace that asked."""
        kept = vars(self).setdefault("_results", {})
        value = kept[name] if name in kept else compute()
        if name not in kept and not is_traced(*jax.tree.leaves(value)):
            kept[name] = value
        return value

    def _with(self, changes: dict[str, Any]) -> Self:
        """A copy with these attributes changed, and unchecked."""
        leaves, static = self._flatten()
        changed = self._unflatten(static, leaves)
        changed._set(**changes)
        return changed

    def _flatten(self) -> tuple[list[Any], tuple[Any, ...]]:
        state = vars(self)
        return [state[name] for name in self._leaves], tuple(state[name] for name in self._static)

    @classmethod
    def _unflatten(cls, static: tuple[Any, ...], leaves: Any) -> Self:
        # JAX passes placeholders as leaves, which a constructor's checks would refuse.
        self = object.__new__(cls)
        vars(self).update(zip(cls._leaves + cls._static, (*leaves, *static), strict=True))
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        # A float64 JAX array would be loaded as float32 wherever x64 is off.
        leaves, static = self._flatten()
        return self._unflatten, (static, jax.tree.map(np.asarray, leaves))

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError(f"{type(self).__name__} is immutable; build a new one instead")

    def __delattr__(self, name: str) -> None:
        self.__setattr__(name, None)
