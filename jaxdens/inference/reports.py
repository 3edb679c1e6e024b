"""What a fit or a posterior says in words."""

import numpy as np

from jaxdens.boundary import calls
from jaxdens.densities import GEV, Laplace, StudentT
from jaxdens.engine.arrays import Array
from jaxdens.engine.newton import Status
from jaxdens.inference.constraints import Covariance, Interval
from jaxdens.inference.model import Model, Params
from jaxdens.inference.solving import Solution

_SHOWN = 24  # Lines of a table.


def explain(model: Model, solution: Solution, by_moments: bool) -> str:
    """How one fit or a batch of them ended. The values must be known."""
    if not solution.status.ndim:
        return _explain_one(model, solution, by_moments)
    failed, total = np.argwhere(solution.status != Status.CONVERGED), solution.status.size
    if not len(failed):
        return f"all {total:,} fits converged"
    first = _explain_one(model, calls.take(solution, tuple(failed[0])), by_moments)
    row = ", ".join(map(str, failed[0]))
    return f"{len(failed):,} of {total:,} fits did not converge. In the first, row {row}, {first}"


def _explain_one(model: Model, solution: Solution, by_moments: bool) -> str:
    status, subject = solution.status, "posterior" if model.has_prior else "likelihood"
    if by_moments:
        if status == Status.CONVERGED:
            return "the moments are matched"
        return (
            f"no {model.family.__name__} has these data's moments; try another family, or fit_mle"
        )
    if status == Status.CONVERGED:
        return f"converged in {solution.steps} steps" + _irregularities(model, solution)
    if status == Status.FLAT:
        names = _names(model, abs(solution.direction) > 0.1 * abs(solution.direction).max())
        return (
            f"the {subject} is flat in {names}, so the data do not settle the estimate; fix a "
            "parameter, give it a prior, centre the covariates, or fit in float64"
        )
    if status == Status.BAD_START:
        return f"the {subject} or a derivative of it is not finite at the start; pass another init"

    bounded = model.bounded
    if status == Status.RUNAWAY:
        k = (abs(solution.direction) / np.maximum(abs(solution.u), 1)).argmax()
    else:
        k = (abs(solution.direction) * bounded).argmax()
    course = _course(model, k, solution.direction[k])
    far = bounded[k] and abs(solution.direction[k]) > 15
    light = model.family is StudentT and course == "df goes to infinity"
    if status == Status.RUNAWAY or (light and far):
        remedy = "try jd.Normal" if light else "fix or bound it, or give it a prior"
        return f"the {subject} has no maximum: it goes on rising, ever less, as {course}; {remedy}"
    if far:
        return (
            f"the {subject} is unbounded as {course}, as when the density collapses onto tied or "
            "too few points; bound that parameter, or give it a prior"
        )
    return (
        f"no maximum was reached in {solution.steps} steps: the {subject} is unbounded, too "
        "narrow for floats, or has kinks or edges that involve several parameters; state bounds as "
        "constraints, smooth the model, or pass another init"
    )


def _irregularities(model: Model, solution: Solution) -> str:
    notes = []
    if solution.at_edge.any():
        notes.append(f"no standard error for {_names(model, solution.at_edge)}, on a bound")
    if solution.kinked.any():
        place = "on a kink" if model.family is Laplace else "on a kink or an edge"
        notes.append(f"no standard error for {_names(model, solution.kinked)}, {place}")
    if model.family is GEV and solution.params["shape"] <= -0.5:
        notes.append("no standard errors at a shape of -0.5 or less")
    return "".join(f"; {note}" for note in notes)


def _names(model: Model, flags: Array) -> str:
    return " and ".join(name for name, place in model.slices.items() if flags[place].any())


def _course(model: Model, coordinate: int, direction: float) -> str:
    name = next(name for name, place in model.slices.items() if coordinate < place.stop)
    space = model.case.spaces[name]
    if isinstance(space, Covariance):
        return f"{name} becomes singular"
    if isinstance(space, Interval) and space[int(direction > 0)] is None:
        return f"{name} goes to {'minus ' * int(direction < 0)}infinity"
    return f"{name} goes to its {'lower' if direction < 0 else 'upper'} bound"


def table(columns: dict[str, Params]) -> str:
    """One line for each element of each parameter. The second column is the first's error."""
    params, errors, *rest = columns.values()
    places = [(name, k) for name, value in params.items() for k in np.ndindex(np.shape(value))]
    lines = [["", *columns]]
    for name, k in places[:_SHOWN]:
        error = errors[name][k] if name in errors else None
        cells = [_cell(params[name][k], error), _error_cell(error)]
        cells += [_cell(column[name][k], error) for column in rest[:2]]
        cells += [f"{column[name][k]:.{3 if column[name][k] < 10 else 0}f}" for column in rest[2:]]
        lines.append([name + (str(list(k)) if k else ""), *cells])
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    text = [
        "  ".join([label.ljust(widths[0]), *map(str.rjust, cells, widths[1:])])
        for label, *cells in lines
    ]
    return "\n".join(text + [f"and {len(places) - _SHOWN:,} more"] * (len(places) > _SHOWN))


def _cell(estimate: Array, error: Array) -> str:
    if error is None or not (error > 0 and np.isfinite(estimate)):
        return f"{estimate:.10g}"
    # An estimate far from zero needs more digits, to show those that its error affects.
    return f"{estimate:.{max(6, int(np.log10(1 + abs(estimate) / error)) + 3)}g}"


def _error_cell(error: Array) -> str:
    return "fixed" if error is None else f"{error:.6g}" if error > 0 else "-"
