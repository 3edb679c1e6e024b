"""Time and memory for a file of 2e8 doubles: ``python -m benchmarks.streaming`` on Linux.

Memory is the process's greatest anonymous memory, which leaves out the file's own cached pages.
"""

import re
import tempfile
import threading
import time
from pathlib import Path

import numpy as np

import jaxdens as jd

ROWS, CHUNK = 2 * 10**8, 10**7


def measure(name, call):
    peak, done = [0], threading.Event()

    def watch():
        while not done.wait(0.005):
            status = Path("/proc/self/status").read_text()
            peak[0] = max(peak[0], int(re.search(r"RssAnon:\s*(\d+)", status)[1]))

    threading.Thread(target=watch, daemon=True).start()
    start, value = time.perf_counter(), call()
    done.set()
    print(f"| {name} | {time.perf_counter() - start:.1f} | {peak[0] / 1024:.0f} | {value:.4f} |")


def main():
    with tempfile.TemporaryDirectory() as folder:
        file = np.lib.format.open_memmap(Path(folder, "rows.npy"), "w+", np.float64, (ROWS,))
        for start in range(0, ROWS, CHUNK):
            file[start : start + CHUNK] = np.random.default_rng(start).normal(size=CHUNK)
        x = np.linspace(-5, 5, 10**6 + 1)
        print("| job | s | peak, MiB | density at zero |\n|---|--:|--:|--:|")
        measure("histogram", lambda: jd.Histogram(file).pdf(0))
        measure("KDE at 1e6 points", lambda: jd.KDE(file).pdf(x)[len(x) // 2])
        measure("KDE of 1e6 rows, at the file's", lambda: jd.KDE(file[: 10**6]).pdf(file).max())


if __name__ == "__main__":
    main()
