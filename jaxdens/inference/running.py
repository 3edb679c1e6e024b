"""Calling a function of one fit: compiled, in float64 on known values, and over a batch."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxdens.boundary import calls
from jaxdens.boundary.arrays import fresh, on_host
from jaxdens.boundary.functions import Staged
from jaxdens.engine import plans
from jaxdens.engine.arrays import Array, is_traced, standard_promotion
from jaxdens.inference.model import Model


def run(function: Callable[..., Any], model: Model, *arguments: Any) -> Any:
    """``function(model, *arguments)`` for each fit. The arguments have the batch's axis too."""
    if not is_traced(*jax.tree.leaves((model, arguments))):
        with calls.host_scope():
            staged = _stage(model, arguments, traced=False)
            if not is_traced(*jax.tree.leaves(staged[0].functions)):
                return jax.tree.map(np.asarray, _on_host(function, calls.platform(), *staged))
    with standard_promotion():
        return _in_trace(function, calls.platform(), *fresh(_stage(model, arguments, traced=True)))


def _stage(model: Model, arguments: Any, traced: bool) -> tuple[Model, Any]:
    """Everything in JAX's widest float, with the caller's functions traced in it."""
    dtype = jax.dtypes.canonicalize_dtype(float)

    def widen(leaf: Array) -> Array:
        leaf = on_host(leaf)
        return leaf.astype(dtype, copy=False) if leaf.dtype.kind == "f" else leaf

    def example(leaf: Array) -> Any:
        return jax.ShapeDtypeStruct(leaf.shape[axes:], jax.dtypes.canonicalize_dtype(leaf.dtype))

    model, arguments = jax.tree.map(widen, (model, arguments))
    form, axes, functions = model.form, model.case.size.ndim + 1, {}
    params = {name: jax.ShapeDtypeStruct(shape, dtype) for name, shape in form.shapes}
    if not model.family:
        row = jax.tree.map(example, model.case.groups["exact"].data)
        functions["logpdf"] = Staged(form.source, "model(params, x), for one row x,", params, row)
    if form.prior:
        functions["prior"] = Staged(form.prior, "prior(params)", params)
    return model.replace(functions=functions, traced=traced), arguments


def _each(
    function: Callable[..., Any], platform: plans.Platform, model: Model, arguments: Any
) -> Any:
    size = model.case.size
    if size.ndim > model.form.batch:  # This came out of `vmap`, which has batched the priors too.

        def member(case: Any, priors: Any, arguments: Any) -> Any:
            return _each(function, platform, model.replace(case=case, priors=priors), arguments)

        return jax.vmap(member)(model.case, model.priors, arguments)
    groups = {k: r._replace(mass=r.mass.astype(size.dtype)) for k, r in model.case.groups.items()}
    model = model.replace(case=model.case._replace(groups=groups))
    if not model.form.batch:
        return function(model, *arguments)

    def one(k: Array) -> Any:
        case, own = jax.tree.map(lambda leaf: leaf[k], (model.case, arguments))
        return function(model.replace(case=case), *own)

    rows = min(model.form.chunk, model.case.groups["exact"].mass.shape[1])
    together = plans.fits_together(platform, len(size), rows * model.unknowns)
    members = jnp.minimum(jnp.arange(len(size) + -len(size) % together), len(size) - 1)
    return jax.tree.map(lambda leaf: leaf[: len(size)], lax.map(one, members, batch_size=together))


_in_trace = jax.jit(_each, static_argnums=(0, 1))
_on_host = jax.jit(_each, static_argnums=(0, 1), compiler_options=plans.FIT_COMPILER_OPTIONS)
