"""Time jaxdens and its peers on one case, each in a fresh process, and compare their answers."""

import importlib
import importlib.util
import multiprocessing
import resource
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np

_WARM_SECONDS = 1.5
_LONG_SECONDS = 5  # One warm call of this length is enough.


@dataclass(frozen=True)
class Contender:
    """``setup(*inputs)`` is not timed. It returns the call that is, whose result is an array.

    ``modules`` are imported first, and the contender is left out if one is not installed.
    """

    name: str
    setup: Callable[..., Callable[[], Any]]
    modules: tuple[str, ...] = ()
    tolerance: float | None = None  # In place of the case's.


@dataclass(frozen=True)
class Case:
    """One job. The first contender is the one that the others are compared with.

    Answers agree if they differ by at most ``tolerance`` times the largest value. With
    ``truth(*inputs)``, which gives some indices and the right values there, they are judged by
    their largest relative error instead. The case is left out unless ``needs`` are installed.
    If contenders do unequal work, ``digest(result)`` gives the answer and how many units were done,
    and the warm time is that of one unit.
    """

    name: str
    inputs: Callable[[], tuple[Any, ...]]
    contenders: tuple[Contender, ...]
    tolerance: float = 1e-10
    pairs: int | None = None
    truth: Callable[..., tuple[Any, Any]] | None = None
    needs: tuple[str, ...] = ()
    digest: Callable[[Any], tuple[Any, float]] | None = None


def run(case: Case) -> Iterator[dict[str, Any]]:
    """One record for each installed contender."""
    reference = truth = None
    for contender in case.contenders:
        modules = contender.modules + case.needs
        if not all(importlib.util.find_spec(name.split(".")[0]) for name in modules):
            continue
        answer, record = in_new_process(_measure, case, contender)
        reference = reference or (answer, record["warm_s"])
        error = float(abs(answer - reference[0]).max() / abs(reference[0]).max())
        if case.truth:
            truth = truth or in_new_process(_truth, case)
            rows, values = (array[truth[1] > 1e-300] for array in truth)
            errors = abs(answer[rows] / values - 1)
            error, record["median_error"] = float(errors.max()), float(np.median(errors))
        yield {
            "case": case.name,
            "contender": contender.name,
            **record,
            "ratio": record["warm_s"] / reference[1],
            "pairs_per_s": case.pairs and case.pairs / record["warm_s"],
            "error": error,
            "agrees": error <= (contender.tolerance or case.tolerance),
        }


def in_new_process(function: Callable[..., Any], *arguments: Any) -> Any:
    """Keeps this process small and free of JAX, which would claim a GPU's memory."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def _truth(case: Case) -> Any:
    return case.truth(*case.inputs())


def _measure(case: Case, contender: Contender) -> tuple[Any, dict[str, Any]]:
    for name in contender.modules:
        importlib.import_module(name)
    inputs = case.inputs()
    before = _peak_bytes()
    call = contender.setup(*inputs)
    times: list[float] = []
    while sum(times[1:]) < _WARM_SECONDS or (len(times) < 3 and times[-1] < _LONG_SECONDS):
        start = time.perf_counter()
        answer = np.asarray(call())  # This waits for a device to finish.
        times.append(time.perf_counter() - start)
        if times[0] > _LONG_SECONDS and not {"jax", "pykeops", "torch"} & sys.modules.keys():
            times.append(times[0])  # Nothing was compiled, so another call would take as long.
    answer, units = case.digest(answer) if case.digest else (answer, 1)
    return answer.astype(np.float64), {
        "first_s": times[0],
        "warm_s": min(times[1:]) / units,
        "peak_mib": (_peak_bytes() - before + _device_peak_bytes()) / 2**20,
    }


def _peak_bytes() -> int:
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


def _device_peak_bytes() -> int:
    jax = sys.modules.get("jax")
    statistics = jax and jax.devices()[0].memory_stats()
    return statistics["peak_bytes_in_use"] if statistics else 0


def describe_device() -> dict[str, Any]:
    import jax

    return {"device": jax.devices()[0].device_kind}
