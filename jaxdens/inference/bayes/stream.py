"""Data that arrive in batches: reading each, and keeping those that may be needed again."""

from typing import Any

import jax
import numpy as np

from jaxdens.boundary import calls
from jaxdens.boundary.arrays import fresh
from jaxdens.boundary.layout import Layout
from jaxdens.boundary.observations import split_arrays
from jaxdens.engine.arrays import Array, is_traced, namespace, repeat_last
from jaxdens.inference import reading
from jaxdens.inference.chunks import Rows
from jaxdens.inference.model import Model
from jaxdens.inference.running import stage
from jaxdens.inference.sufficient import condense

Batch = dict[str, tuple[Any, Array]]  # For each group, standardised rows and their masses.
History = tuple[Batch, ...]

ROW_OPTIONS = "weights", "counts", "right_censored", "left_censored"


def open_model(source: Any, data: Any, prior: Any, **options: Any) -> tuple[Model, History]:
    """The model without its data, and those data. Each free parameter must have a prior."""
    if prior is None:
        raise TypeError("prior must be a dict of densities or a function log_prior(params)")
    unknown = options.keys() - {"init", "fixed", "constraints", "truncated", *ROW_OPTIONS}
    if unknown:
        raise TypeError(f"{unknown.pop()!r} is not an option of this posterior")
    history: History = ()
    if _is_empty(data):
        options = {name: value for name, value in options.items() if name not in ROW_OPTIONS}
        model = reading.read_prior(source, prior, **options)
    else:
        model = reading.read_model(source, data, prior, **options)
        history = (_as_batch(model, model.case.groups, model.case.size),)
    for name in model.free if not callable(prior) else ():
        if name not in model.priors:
            raise ValueError(f"{name} has no prior; give it one, or hold it with fixed=")
    for name in model.priors.keys() - model.free:
        raise ValueError(f"{name} has a prior, but is also fixed; drop one of the two")
    return _without_rows(model), history


def read_batch(model: Model, data: Any, **options: Any) -> tuple[Model, Batch | None]:
    """Further rows, or one alone, and the model with what they teach it of a row's form."""
    counts = options.get("counts")
    if _is_empty(data) or not (
        counts is None or is_traced(*jax.tree.leaves(counts)) or np.any(counts)
    ):
        return model, None
    function = model.functions.get("logpdf")
    if function and isinstance(function.examples[1], dict) and hasattr(data, "loc"):
        data = {name: data[name] for name in function.examples[1]}
    layout, known = model.form.layout, _row_shapes(model)
    data = layout.align(data, "data") if layout else data
    leaves, tree = split_arrays(data)
    shapes = [np.shape(leaf) for leaf in leaves]
    if model.family and len(shapes) > 1:
        known = None  # Reading it gives the better message.
    if shapes == known or () in shapes:
        data, options = tree.unflatten(map(_as_row, leaves)), jax.tree.map(_as_row, options)
        shapes = [(1, *shape) for shape in shapes]
    found = [shape[1:] for shape in shapes]
    if known and found != known and not (model.family and {*found, *known} == {(), (1,)}):
        raise ValueError(
            f"each row of data must have shape {str(known)[1:-1]}, not {str(found)[1:-1]}"
        )
    groups, size = reading.read_more(model, data, **options)
    batch = _as_batch(model, groups, size)
    if model.family and layout and not (layout.flat or layout.columns):
        model = model.replace(form=model.form._replace(layout=Layout.of(data, (layout.dim,))))
    if not (model.family or function):
        form = model.form._replace(layout=reading.layout_of(data, batch["exact"][0], 0))
        model = _without_rows(stage(model.replace(form=form).with_case(groups=groups)))
    return model, batch


def from_jax(data: Any) -> bool:
    return any(isinstance(leaf, jax.Array) for leaf in split_arrays(data)[0])


def append(history: History, batch: Batch) -> History:
    """The history with one more batch. Merging as in a binary counter keeps it short and cheap."""
    history = (*history, fresh(batch))
    while len(history) > 1 and _length(history[-2]) < 2 * _length(history[-1]):
        history = (*history[:-2], merge(history[-2:]))
    return history


def merge(history: History) -> Batch:
    def join(*parts: Array) -> Array:
        return namespace(*parts).concatenate(parts) if len(parts) > 1 else parts[0]

    names = dict.fromkeys(group for batch in history for group in batch)
    return {g: jax.tree.map(join, *(batch[g] for batch in history if g in batch)) for g in names}


def count(*batches: Batch) -> Array:
    """The total mass."""
    return sum((mass.sum() for batch in batches for _, mass in batch.values()), np.float64(0))


def with_history(model: Model, history: History, tight: bool = False) -> Model:
    """The model of all the rows. ``tight`` pads them less, for many passes."""
    if not history:
        return model
    groups = {}
    for group, (data, mass) in merge(history).items():
        length = calls.snug(len(mass), 8) if tight else len(mass)
        padded = namespace(mass).pad(mass, (0, length - len(mass)))
        groups[group] = Rows(repeat_last(data, length), padded, None, None, np.array(len(mass)))
    return reading.with_rows(model, groups, count(*history), pad=not tight)


def _without_rows(model: Model) -> Model:
    function = model.functions.get("logpdf")
    if function:
        for name, used in zip(sorted(dict(model.form.shapes)), function.reads, strict=False):
            if name in model.priors and not used:
                raise ValueError(
                    f"prior names {name!r}, which is no parameter of the model: it is never read"
                )
    return model.with_case(groups={}, stand_ins={}, size=np.zeros(()))


def _as_batch(model: Model, groups: dict[str, Rows], size: Array) -> Batch:
    def cut(group: str, rows: Rows) -> Any:
        data, mass = jax.tree.map(lambda leaf: leaf[: rows.used], rows[:2])
        data, mass = condense(model.family, data, mass) if group == "exact" else (data, mass)
        return data, mass * (1.0 + 0 * size if is_traced(size) else 1.0)  # Bad input made it NaN.

    return {group: cut(group, rows) for group, rows in groups.items()}


def _length(batch: Batch) -> int:
    return sum(len(mass) for _, mass in batch.values())


def _is_empty(data: Any) -> bool:
    def has_no_rows(leaf: Any) -> bool:
        return not leaf if isinstance(leaf, list) else getattr(leaf, "shape", ())[:1] == (0,)

    return data is None or all(map(has_no_rows, split_arrays(data)[0]))


def _as_row(value: Any) -> Any:
    return value[None] if isinstance(value, np.ndarray | np.generic | jax.Array) else [value]


def _row_shapes(model: Model) -> list[tuple[int, ...]] | None:
    """Of each array in one observation, if they are known yet."""
    if model.family:
        return [model.case.frame.offset.shape]
    function = model.functions.get("logpdf")
    return [leaf.shape for leaf in jax.tree.leaves(function.examples[1])] if function else None
