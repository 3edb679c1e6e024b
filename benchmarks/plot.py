"""``python -m benchmarks.plot results.json picture.png``: time against error for the trade-offs."""

import json
import sys
from itertools import groupby
from pathlib import Path

from matplotlib.figure import Figure


def main(results, picture):
    records = [r for r in json.loads(Path(results).read_text())["results"] if "trade" in r["case"]]
    cases = [(name, list(group)) for name, group in groupby(records, lambda r: r["case"])]
    figure = Figure(figsize=(10, 3.8), layout="constrained")
    panels = figure.subplots(1, len(cases), squeeze=False)[0]
    for axes, (name, case) in zip(panels, cases, strict=True):
        for library, group in groupby(case, lambda r: r["contender"].split(", ")[0]):
            points = [
                (r["median_error"], r["warm_s"], r["contender"].split(", ")[1]) for r in group
            ]
            axes.plot(*list(zip(*points, strict=True))[:2], "o-", label=library)
            for *place, label in points:
                axes.annotate(label, place, (4, 5), textcoords="offset points", size=8)
        title = f"1e6 points at 1e6 queries, {name.split(', ')[1]}"
        axes.set(xscale="log", xlabel="median relative error", ylabel="seconds", title=title)
        axes.margins(0.2)
        axes.set_ylim(bottom=0)
        axes.legend()
    figure.savefig(picture, dpi=100)


if __name__ == "__main__":
    main(*sys.argv[1:])
