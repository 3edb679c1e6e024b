"""Calling a function of one fit: compiled, in float64 on known values, and over a batch."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxdens.boundary import calls
from jaxdens.boundary.arrays import fresh, on_host
from jaxdens.boundary.functions import Staged
from jaxdens.engine import plans, sharding
from jaxdens.engine.arrays import Array, is_traced, standard_promotion
from jaxdens.inference.model import Model


def stage(model: Model) -> Model:
    """The model with the caller's functions traced: in float64, unless they meet a tracer."""
    return _in_scope(partial(_with_functions, model), model)


def stage_beside(
    others: Any, function: Any, name: str, *arguments: Any, shape: tuple[int, ...] = ()
) -> Staged:
    """A further function of the caller's, for a run with ``others``.

    Its ``arguments`` are pairs of a shape and a dtype, or dicts of them.
    """

    def trace() -> Staged:
        examples = jax.tree.map(lambda pair: _example(*pair), list(arguments), is_leaf=_is_pair)
        return Staged(function, name, *examples, shape=shape)

    return _in_scope(trace, others)


def run(function: Callable[..., Any], model: Model, *arguments: Any, long: bool = False) -> Any:
    """``function(model, *arguments)`` for each fit. The arguments have the batch's axis too.

    A ``long`` run is compiled to be quick, rather than to be ready soon.
    """
    if is_traced(*jax.tree.leaves((model, arguments))):
        with standard_promotion():
            model = _with_functions(model).replace(traced=True)
            return _in_trace(function, calls.platform(), *fresh(_widen((model, arguments))))
    wide = calls.platform().wide and all(f.x64 for f in model.functions.values())
    calls.lacks(model.form.dtype)
    with calls.host_scope(), jax.enable_x64(wide):
        call = _at_length if long else _on_host
        return jax.tree.map(on_host, call(function, calls.platform(), *_widen((model, arguments))))


def _in_scope(trace: Callable[[], Any], others: Any) -> Any:
    if not is_traced(*jax.tree.leaves(others)):
        with calls.host_scope():
            staged = trace()
        if not is_traced(*jax.tree.leaves(staged)):
            return staged
    with standard_promotion():
        return trace()


def _is_pair(node: Any) -> bool:
    return isinstance(node, tuple)


def _example(shape: tuple[int, ...], dtype: Any = float) -> jax.ShapeDtypeStruct:
    widest = float if np.dtype(dtype).kind == "f" else dtype
    return jax.ShapeDtypeStruct(shape, jax.dtypes.canonicalize_dtype(widest))


def _widen(tree: Any) -> Any:
    """Floats in the widest type that JAX has at present."""
    dtype = jax.dtypes.canonicalize_dtype(float)
    leaves, structure = jax.tree.flatten(tree)
    arrays = map(on_host, leaves)
    return jax.tree.unflatten(
        structure, [a.astype(dtype, copy=False) if a.dtype.kind == "f" else a for a in arrays]
    )


def _with_functions(model: Model) -> Model:
    def staged(key: str, function: Any, name: str, *examples: Any) -> dict[str, Staged]:
        kept = model.functions.get(key)
        try:
            return {key: kept.at(*examples) if kept else Staged(function, name, *examples)}
        except KeyError as error:
            raise ValueError(
                f"{name} reads {error}, which is no column of the data and has no prior, init or "
                f"fixed value; the parameters are {', '.join(params)}"
            ) from error

    form, axes = model.form, model.case.size.ndim + 1
    functions = dict(model.functions)
    params = {name: _example(shape) for name, shape in form.shapes}
    if not model.family and model.case.groups:
        data = model.case.groups["exact"].data
        row = jax.tree.map(lambda leaf: _example(leaf.shape[axes:], leaf.dtype), data)
        functions |= staged("logpdf", form.source, "model(params, row)", params, row)
    if form.prior:
        functions |= staged("prior", form.prior, "prior(params)", params)
    return model.replace(functions=functions)


def _each(
    function: Callable[..., Any], platform: plans.Platform, model: Model, arguments: Any
) -> Any:
    size = model.case.size
    if size.ndim > model.form.batch:  # This came out of `vmap`, which has batched every leaf.
        return jax.vmap(partial(_each, function, platform))(model, arguments)
    groups = {k: r._replace(mass=r.mass.astype(size.dtype)) for k, r in model.case.groups.items()}
    model = model.with_case(groups=groups)
    if not model.form.batch:
        return function(model, *arguments)

    rows = min(model.form.chunk, model.case.groups["exact"].mass.shape[1])

    def some(fits: Any, *_: None) -> Any:
        def one(k: Array) -> Any:
            case, own = jax.tree.map(lambda leaf: leaf[k], fits)
            return function(model.replace(case=case), *own)

        count = len(fits[0].size)
        together = plans.fits_together(platform, count, rows * model.unknowns)
        members = jnp.minimum(jnp.arange(count + -count % together), count - 1)
        return jax.tree.map(lambda leaf: leaf[:count], lax.map(one, members, batch_size=together))

    return sharding.by_rows(some, (model.case, arguments), closed=False)


_in_trace = jax.jit(_each, static_argnums=(0, 1))
_on_host = jax.jit(_each, static_argnums=(0, 1), compiler_options=plans.FIT_COMPILER_OPTIONS)
_at_length = jax.jit(_each, static_argnums=(0, 1), compiler_options=plans.COMPILER_OPTIONS)
