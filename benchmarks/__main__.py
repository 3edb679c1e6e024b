"""Time jaxdens beside the installed peers; print a table and write JSON."""

import argparse
import json
import os
import platform
import re
import sys
from importlib.metadata import version
from pathlib import Path

from benchmarks import (
    accelerator,
    cells,
    decisions,
    exact_kde,
    fits,
    linear_kde,
    neighbours,
    posteriors,
    samplers,
    selectors,
)
from benchmarks.harness import describe_device, in_new_process, run

CASES = [
    *exact_kde.CASES,
    *linear_kde.CASES,
    *selectors.CASES,
    *neighbours.CASES,
    *cells.CASES,
    *fits.CASES,
    *posteriors.CASES,
    *samplers.CASES,
    *decisions.CASES,
]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="a regex on the cases' names")
    parser.add_argument("--json", type=Path, default=Path(__file__).with_name("results.json"))
    arguments = parser.parse_args()
    machine = in_new_process(describe_device)
    known = CASES if machine["device"] == "cpu" else accelerator.CASES + CASES
    cases = [case for case in known if re.search(arguments.pattern, case.name)]
    if not cases:
        parser.error("no case matches; the cases are:\n" + "\n".join(case.name for case in known))

    machine |= {"cores": os.cpu_count(), "python": platform.python_version()}
    machine |= {name: version(name) for name in ("jax", "numpy", "scipy")}
    print(*(f"{key}: {value}" for key, value in machine.items()), sep=", ", end="\n\n")
    print("| case | contender | first, s | warm, ms | M pairs/s | ratio | peak, MiB | difference |")
    print("|---|---|--:|--:|--:|--:|--:|--:|")
    records = []
    for record in (record for case in cases for record in run(case)):
        records.append(record)
        speed = f"{record['pairs_per_s'] / 1e6:.0f}" if record["pairs_per_s"] else ""
        print(
            "| {case} | {contender} | {first_s:.2f} | {ms:.2f} | {speed} | {ratio:.2f} | "
            "{peak_mib:.0f} | {error:.0e}{verdict} |".format(
                **record,
                ms=record["warm_s"] * 1e3,
                speed=speed,
                verdict="" if record["agrees"] else " DISAGREES",
            ),
            flush=True,
        )
        arguments.json.write_text(json.dumps({"machine": machine, "results": records}, indent=1))
    if not all(record["agrees"] for record in records):
        sys.exit("some answers disagree")


if __name__ == "__main__":
    main()
