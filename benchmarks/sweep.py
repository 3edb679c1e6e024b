"""Time every public method through every interface, over sizes and dimensions.

A cell is "first call / warm call", in milliseconds, and a star marks a warm call that compiled.
"""

import argparse
import copy
import json
import re
import time
from functools import partial
from pathlib import Path

import jax
import numpy as np

from benchmarks.calls import SUBJECTS, Call, Data
from benchmarks.harness import in_new_process

SIZES = 100, 10_000, 1_000_000
_MOST_SECONDS = 20  # A call that would take longer, to judge by the smaller sizes, is left out.
_compilations = []


def clock(function, prepare):
    """The first and the best warm time, and whether a warm call compiled."""
    times, compiled = [], []
    while not times or (len(times) < 2 and (times[0] < 3 or compiled[0])) or sum(times[1:]) < 0.05:
        arguments, before = prepare(), len(_compilations)
        start = time.perf_counter()
        jax.block_until_ready(function(*arguments))
        times.append(time.perf_counter() - start)
        compiled.append(len(_compilations) > before)
        if times[0] >= 3 and not compiled[0]:
            break
    return {"first_s": times[0], "warm_s": min(times[1:] or times), "recompiles": any(compiled[1:])}


def afresh(built, data):
    """Without what an earlier call has kept, such as a tree or a covariance."""
    built = copy.copy(built)
    if hasattr(built, "density_"):
        built.density_ = jax.tree.map(lambda leaf: leaf, built.density_)
    return built, data


def sweep(name, pattern):
    """Records for one subject. Later calls find what earlier ones have compiled."""
    jax.monitoring.register_event_duration_secs_listener(
        lambda event, *_, **__: "backend_compile" in event and _compilations.append(event)
    )
    subject, records = SUBJECTS[name], []
    peer = subject.peer and (lambda _, data: subject.peer(data))
    calls = {"build": Call(lambda _, data: subject.build(data), peer), **subject.calls}
    calls = {key: call for key, call in calls.items() if re.search(pattern, f"{name}: {key}")}
    for d in subject.dims:
        rows = {}
        for n in SIZES:
            data, built = Data.of(n, d), {}
            for (method, call), interface in ((c, i) for c in calls.items() for i in INTERFACES):
                cells = rows.setdefault((method, interface), {})
                if not _is_wanted(subject, call, interface, data, cells):
                    continue
                owner = subject.peer if interface == "peer" else subject.build
                if owner and method != "build" and owner not in built:
                    built[owner] = owner(data)
                cells[n] = INTERFACES[interface](call, built.get(owner), data)
        for (method, interface), cells in rows.items():
            if cells:
                texts = " | ".join(_cell(cells.get(n)) for n in SIZES)
                print(f"| {name}: {method} | {interface} | {d} | {texts} |", flush=True)
            keys = {"subject": name, "method": method, "interface": interface, "d": d}
            records += [keys | {"n": n} | cell for n, cell in cells.items()]
    return records


def _traced(call, built, data):
    with jax.enable_x64(True):
        arguments = jax.device_put((built, data))
        return clock(jax.jit(partial(call.ours)), lambda: arguments)


INTERFACES = {
    "NumPy": lambda call, built, data: clock(call.ours, partial(afresh, built, data)),
    "jit": _traced,
    "peer": lambda call, built, data: clock(call.peer, lambda: (built, data)),
}


def _is_wanted(subject, call, interface, data, cells):
    if data.d not in call.dims or data.n * data.d > call.most:
        return False
    if interface == "jit" and data.n > min(call.traced, subject.traced):
        return False
    if len(cells) == 2 and 100 * np.diff([c["warm_s"] for c in cells.values()]) > _MOST_SECONDS:
        return False
    return interface != "peer" or call.peer


def _cell(cell):
    if not cell:
        return ""
    first, warm = (float(f"{1e3 * cell[key]:.2g}") for key in ("first_s", "warm_s"))
    return f"{first:g} / {warm:g}" + "*" * cell["recompiles"]


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.sweep", description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help='a regex on "subject: method"')
    parser.add_argument("--json", type=Path, default=Path(__file__).with_name("sweep.json"))
    arguments, records = parser.parse_args(), []
    print("| call | interface | d | n = 100 | 1e4 | 1e6 |\n|---|---|--:|--:|--:|--:|", flush=True)
    for name, subject in SUBJECTS.items():
        if any(re.search(arguments.pattern, f"{name}: {k}") for k in ("build", *subject.calls)):
            records += in_new_process(sweep, name, arguments.pattern)
            arguments.json.write_text(json.dumps(records, indent=1))


if __name__ == "__main__":
    main()
