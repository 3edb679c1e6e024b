"""The one classifier: priors, any densities and a loss matrix."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import cached_property
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from jaxdens.boundary.arrays import fresh, is_jax, on_host, to_caller
from jaxdens.boundary.chunks import map_chunks
from jaxdens.boundary.layout import Layout
from jaxdens.boundary.pytree import Pytree
from jaxdens.decision import reading, rules
from jaxdens.decision.labels import Labels
from jaxdens.decision.normals import Normals, Scorer, structure_of
from jaxdens.decision.surfaces import Boundary
from jaxdens.densities.base import Density
from jaxdens.engine.arrays import Array, is_traced, matmul
from jaxdens.engine.entry import entry

_CHUNK = 2**18  # Numbers that normal classes work on while they are in the cache.


class BayesClassifier(Pytree):
    """Decides by least error, or by least risk if there is a loss matrix.

    Where every class has zero density, the priors stand in for the posterior. Ties go to the
    earlier class.

    Parameters
    ----------
    densities : sequence of densities, or dict of them by label
        Any of jaxdens's, or other objects that have ``logpdf`` or ``logpmf``, as SciPy's do.
    priors : sequence or dict, optional
        They must sum to one. The default is equal ones.
    loss : (classes, classes) array, optional
        ``loss[i][j]`` is the cost of deciding class i when the truth is class j. One more row is
        the cost of rejecting.
    classes : sequence, optional
        The labels, of any kind. The default is 0, 1 and so on.
    reject : optional
        The label of a rejection. The default is -1 among numbers. Otherwise it is that row's name
        in a pandas table, or ``"reject"``.

    Examples
    --------
    >>> import jaxdens as jd
    >>> clf = BayesClassifier({"low": jd.Normal(0, 1), "high": jd.Normal(2, 1)})
    >>> clf.predict([0.5, 1.5]).tolist(), clf.predict_proba(1.0)
    (['low', 'high'], array([0.5, 0.5]))
    """

    _leaves = ("densities", "_priors", "_loss", "_zero")
    _static = ("_layout", "_labels", "reject", "_structure")
    densities: tuple[Density, ...]
    _priors: Array
    _loss: Array
    _zero: Array  # Of the results' type.
    _layout: Layout
    _labels: Labels
    reject: Hashable
    _structure: str | None

    @entry
    def __init__(
        self,
        densities: Sequence[Any] | Mapping[Any, Any],
        *,
        priors: ArrayLike | Mapping[Any, ArrayLike] | None = None,
        loss: ArrayLike | None = None,
        classes: Any = None,
        reject: Hashable = None,
    ) -> None:
        members, labels, layout = reading.read_densities(densities, classes)
        reject = reading.extra_row(loss, labels) if reject is None else reject
        if reject is not None and reject in labels.values:
            raise ValueError(f"reject is {reject!r}, which is also a class; pass another label")
        self._set(
            densities=members,
            _priors=reading.read_priors(priors, labels),
            _loss=None if loss is None else reading.read_loss(loss, labels),
            _zero=np.zeros((), np.result_type(*(density._dtype for density in members))),
            _layout=layout,
            _labels=labels,
            reject=labels.spare() if reject is None else reject,
            _structure=structure_of(members),
        )

    @property
    def classes(self) -> Array:
        """The labels, in the order of the densities and of the results' last axis."""
        return self._labels.array

    @property
    def decisions(self) -> Array:
        """The label of each row of the loss matrix: the classes, and perhaps a rejection."""
        rejects = self._loss is not None and self._loss.shape[-2] > len(self.densities)
        return (self._labels.and_one(self.reject) if rejects else self._labels).array

    @property
    def dim(self) -> int:
        return self._layout.dim

    @property
    def priors(self) -> Array:
        return self._give(self._priors)

    @property
    def loss(self) -> Array:
        """The loss matrix. If none was given, every mistake costs one."""
        return self._give(self._costs)

    def discriminants(self, X: ArrayLike) -> Array:
        """``log p(x | class) + log P(class)``, with shape ``(..., classes)``."""
        return self._evaluate(
            X, lambda host, logs: (logs + rules.log(host._priors)[:, None]).T, exact=True
        )

    def predict_log_proba(self, X: ArrayLike) -> Array:
        """The log of each class's posterior probability, with shape ``(..., classes)``."""
        return self._evaluate(X, lambda host, logs: rules.log_posterior(logs, host._priors).T)

    def predict_proba(self, X: ArrayLike) -> Array:
        """Each class's posterior probability. A NaN point gives NaN."""
        return self._evaluate(X, lambda host, logs: rules.posterior(logs, host._priors).T)

    def risk(self, X: ArrayLike) -> Array:
        """The expected loss of each decision, with one entry for each row of the loss matrix."""
        return self._evaluate(
            X, lambda host, logs: matmul(host._costs, rules.posterior(logs, host._priors)).T
        )

    def decide(self, X: ArrayLike) -> Array:
        """The row of the loss matrix that has least risk, or -1 for a NaN point."""
        choices = self._choices(X)
        return to_caller(choices, int, isinstance(X, jax.Array))

    def predict(self, X: ArrayLike) -> Array:
        """The label of least risk. A NaN point is refused, or under a trace rejected."""
        choices = self._choices(X)
        values = self._labels.and_one(self.reject).array if is_traced(choices) else self.decisions
        # JAX's integers may be too short for the labels, and its floats may round them.
        numeric = values.dtype.kind in "biuf"
        held = values.astype(jax.dtypes.canonicalize_dtype(values.dtype)) if numeric else None
        exact = numeric and bool((held == values).all())
        if is_traced(choices):
            if not (exact or values.dtype.kind == "f"):
                raise TypeError("JAX cannot hold these labels; use decide() for their places")
            return jnp.asarray(held)[choices]
        if choices.size and choices.min() < 0:
            row = ", ".join(map(str, np.argwhere(choices < 0)[0])) or "0"
            raise ValueError(f"X must not be NaN, but row {row} is; drop or fill in such rows")
        found = values.take(choices)
        return to_caller(found, found.dtype, True) if exact and isinstance(X, jax.Array) else found

    @entry
    def boundary(self, i: Any = 0, j: Any = 1) -> Boundary:
        """Where normal classes ``i`` and ``j`` are equally risky, if the others are set aside.

        An int is a place in `classes`, and anything else is a label.
        """
        host, (first, second) = self._host, (reading.find_class(k, self._labels) for k in (i, j))
        if first == second:
            raise ValueError("a boundary lies between two classes, but i and j are the same")
        normals, costs, priors = host._normals("boundary"), host._costs, host._priors
        regrets = [
            (costs[b, a] - costs[a, a]) * priors[a] for a, b in ((first, second), (second, first))
        ]
        if (
            not is_traced(*regrets) and max(regrets) < 0
        ):  # Each is decided where the other is likely.
            first, second, regrets = second, first, [-regret for regret in regrets[::-1]]
        with np.errstate(all="ignore"):
            odds = rules.log(regrets[0].clip(0)) - rules.log(regrets[1].clip(0))
            return Boundary(normals, first, second, odds, self._give)

    def __repr__(self) -> str:
        kinds = dict.fromkeys(type(density).__name__ for density in self.densities)
        labels = list(self._labels.values)
        shown = labels if len(labels) <= 10 else len(labels)
        return f"BayesClassifier({', '.join(kinds)}, classes={shown}, dim={self.dim})"

    @cached_property
    def _host(self) -> Self:
        if self._zero.ndim:
            raise ValueError(
                "this is a batch of classifiers made by vmap; call its methods under vmap"
            )
        priors, loss = jax.tree.map(on_host, (self._priors, self._loss))
        return self._with({"_priors": priors, "_loss": loss})

    @property
    def _costs(self) -> Array:
        return 1 - np.eye(len(self.densities)) if self._loss is None else self._loss

    def _give(self, result: Array) -> Array:
        return to_caller(result, self._zero.dtype, is_jax(self))

    def _normals(self, purpose: str) -> Normals:
        if self._structure is None:
            raise TypeError(f"{purpose} needs normal classes, not those of {self!r}")
        return Normals.of(self.densities, self._structure)

    @property
    def _scorer(self) -> Scorer:
        return self._keep("scorer", lambda: Scorer.of(self._normals(""), str(self._structure)))

    @entry
    def _choices(self, x: ArrayLike) -> Array:
        host, (points, shape) = self._host, self._layout.read(x, "X")
        plain = host._structure == "shared" and len(host.densities) == 2 and host._loss is None
        if plain and len(points) and not is_traced(points, *jax.tree.leaves(host)):
            with np.errstate(all="ignore"):  # One side of a hyperplane, or the other.
                margins = host._scorer.margins(points, rules.log(host._priors))
            if np.isfinite(margins.sum()):
                return (margins > 0).view(np.int8).reshape(shape)
        choices = self._evaluate(
            points, lambda c, logs: rules.decide(logs, c._priors, c._loss), dtype=int
        )
        return choices.reshape(shape)

    def _log_densities(self, points: Array) -> Array:
        """``(classes, m)``."""
        values = [
            on_host(d.logpdf(points[:, 0] if self.dim == 1 else points)) for d in self.densities
        ]
        return jnp.stack(values) if is_traced(*values) else np.array(values, np.float64)

    @entry
    def _evaluate(
        self,
        x: ArrayLike,
        finish: Callable[[Self, Array], Array],
        exact: bool = False,
        dtype: Any = None,
    ) -> Array:
        """``finish`` of the log densities, which may all be shifted unless ``exact``."""
        host, (points, shape) = self._host, self._layout.read(x, "X")
        hidden = is_traced(*jax.tree.leaves(host))
        with np.errstate(all="ignore"):
            if exact or host._structure is None or not len(points):
                results = finish(host, host._log_densities(points))
            elif hidden or is_traced(points):
                logs = fresh(host._scorer)(points)
                far = jnp.isinf(points).any(axis=1) & ~jnp.isnan(points).any(axis=1)
                results = finish(host, jnp.where(far, -np.inf, logs))
            else:

                def of_chunk(points: Array) -> Array:
                    logs = host._scorer(points)
                    return finish(
                        host, logs if np.isfinite(logs.sum()) else host._log_densities(points)
                    )

                width = self.dim + len(self.densities) * (
                    1 if host._structure == "shared" else self.dim
                )
                results = map_chunks(of_chunk, points, max(256, _CHUNK // width), traced=False)
        results = results.reshape(shape + results.shape[1:])
        return to_caller(results, dtype or self._zero.dtype, isinstance(x, jax.Array))
