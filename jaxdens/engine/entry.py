"""What every public function does about its caller's JAX settings and meshes."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import wraps
from typing import Any, TypeVar, cast

import jax
import numpy as np
from jax.sharding import AbstractMesh, AxisType, Mesh, NamedSharding, PartitionSpec

from jaxdens.engine import sharding
from jaxdens.engine.arrays import Array, is_traced, namespace, standard_promotion

Function = TypeVar("Function", bound=Callable[..., Any])


@contextmanager
def devices(chosen: str | Sequence[jax.Device] | Mesh = "all") -> Iterator[None]:
    """Spread the calls in this block over several devices.

    It serves calls on NumPy arrays. Under ``jit``, shard the arrays instead. With several
    processes, each makes the same calls on the same arrays.

    Parameters
    ----------
    chosen : "all", a list of devices, or a mesh

    Examples
    --------
    >>> import jaxdens as jd
    >>> with jd.devices("all"):
    ...     print(jd.KDE([0.0], bandwidth=1.0).pdf(0.0).round(4))
    0.3989
    """
    listed: Any = jax.devices() if isinstance(chosen, str) and chosen == "all" else chosen
    listed = np.ravel(listed.devices if isinstance(listed, Mesh) else listed)
    if not all(isinstance(one, jax.Device) for one in listed):
        raise TypeError(f"devices must be 'all', a list of JAX devices or a mesh, not {chosen!r}")
    if not 0 < len(set(listed)) == len(listed):
        raise ValueError(f"devices must be one or more distinct devices, not {chosen!r}")
    token = sharding.CHOSEN.set(Mesh(listed, ("devices",), (AxisType.Auto,)))
    try:
        yield
    finally:
        sharding.CHOSEN.reset(token)


def entry(function: Function) -> Function:
    """Run with standard promotion, on the devices that the arguments are spread over.

    A mesh with explicit axes is made automatic for the call, and the results are brought back.
    """
    building = function.__name__ == "__init__"

    @wraps(function)
    def call(*arguments: Any, **options: Any) -> Any:
        given = arguments[building:], options
        arrays = [a for a in jax.tree.leaves(given, _is_opaque) if namespace(a) is not np]
        with standard_promotion():
            if not arrays:
                return function(*arguments, **options)
            if not is_traced(*arrays):
                spread = [a.sharding for a in arrays if len(a.sharding.device_set) > 1]
                if not spread or sharding.CHOSEN.get() or not isinstance(spread[0], NamedSharding):
                    return function(*arguments, **options)
                with devices(cast(Mesh, spread[0].mesh)):
                    return function(*arguments, **options)
            found = sharding.meshes(arrays)
            if not found or not found[0].explicit_axes or found[0].manual_axes:
                return function(*arguments, **options)
            return _with_automatic_axes(function, found[0], arrays, arguments[:building], *given)

    return cast(Function, call)


def _is_opaque(node: Any) -> bool:
    """A long list holds plain numbers, and a dict with unlike keys cannot be put in order."""
    if isinstance(node, dict):
        return len(set(map(type, node))) > 1
    return isinstance(node, list) and len(node) > 256


def _with_automatic_axes(
    function: Any, mesh: AbstractMesh, arrays: list[Array], built: Any, *given: Any
) -> Any:
    automatic = mesh.update_axis_types(dict.fromkeys(mesh.axis_names, AxisType.Auto))
    specs = {len(a): jax.typeof(a).sharding.spec[0] for a in arrays if a.ndim}
    specs = {length: axes for length, axes in specs.items() if axes}

    def move(tree: Any, onto: AbstractMesh) -> Any:
        def one(leaf: Array) -> Array:
            if not is_traced(leaf):
                return leaf
            # A result as long as a divided argument is divided likewise.
            axes = specs.get(len(leaf)) if leaf.ndim and onto is mesh else None
            return jax.sharding.reshard(
                leaf, NamedSharding(onto, PartitionSpec(*[axes] * bool(axes)))
            )

        return jax.tree.map(one, tree, is_leaf=_is_opaque)

    # If no argument is divided, the mesh may belong to a `vmap` around this call.
    with (
        jax.sharding.use_abstract_mesh(automatic),
        nullcontext() if specs else sharding.undivided(),
    ):
        arguments, options = move(given, automatic)
        result = function(*built, *arguments, **options)
    for target in built:
        vars(target).update(vars(move(target, mesh)))
    return move(result, mesh)
