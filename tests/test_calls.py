"""How calls on NumPy arrays reach the device."""

import os
import re
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import oracles
import pytest
from numpy.testing import assert_allclose

import jaxdens as jd
from jaxdens.__main__ import main
from jaxdens.boundary import calls


def test_importing_starts_nothing_and_calling_sets_nothing():
    script = """
import sys, jax
before = dict(jax.config.values)
import jaxdens, jaxdens.compat
assert not {"scipy.stats", "matplotlib", "tqdm"} & set(sys.modules)
assert before == jax.config.values
jax.config.update("jax_num_cpu_devices", 2)  # Refused once a back end has started.
before = dict(jax.config.values)
assert jaxdens.KDE([0.0, 1.0]).pdf([0.5]).dtype == "float64"
assert before == jax.config.values
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_hundred_sizes_compile_a_handful_of_times(rng, caplog):
    jax.clear_caches()
    with jax.log_compiles():
        for n in range(50, 4050, 40):
            kde = jd.KDE(rng.normal(size=n))
            kde.pdf(kde.sample(n, seed=0))
    assert 1 <= sum(message.startswith("Compiling") for message in caplog.messages) <= 4


def test_data_go_to_the_device_once(rng, monkeypatch):
    sent, send = [], calls.to_device
    monkeypatch.setattr(calls, "to_device", lambda tree: sent.append(1) or send(tree))
    kde = jd.KDE(rng.normal(size=5000))
    kde.pdf([0.0]), kde.logpdf([1.0, 2.0])
    assert len(sent) == 1


def test_the_answer_does_not_depend_on_the_batch(rng):
    data, x = rng.normal(size=500), 30 * rng.normal(size=600_001)
    kde = jd.KDE(data, 0.3, rtol=0)
    values, some = kde.logpdf(x), slice(None, None, 1000)
    assert_allclose(values[some], oracles.logpdf(x[some], data, 0.3), rtol=1e-13)
    assert_allclose(values[-3:], kde.logpdf(x[-3:]), rtol=1e-14)


def test_threads_each_get_float64(rng):
    data = rng.normal(size=100)
    kde = jd.KDE(data, 0.5)
    with ThreadPoolExecutor(4) as pool:
        values = list(pool.map(kde.logpdf, data))
    assert_allclose(values, oracles.logpdf(data, data, 0.5), rtol=1e-13)


@pytest.mark.skipif(os.name != "posix", reason="needs a pseudo-terminal")
@pytest.mark.slow
def test_a_long_call_shows_progress_and_stops_on_ctrl_c():
    import termios

    script = """
import signal, numpy as np, jaxdens as jd
signal.signal(signal.SIGINT, signal.default_int_handler)
x = np.random.default_rng(0).normal(size=(4_000_000, 5))
try:
    jd.KDE(x, 1.0, rtol=0).pdf(x)
except KeyboardInterrupt:
    raise SystemExit(42)
"""
    screen, terminal = os.openpty()
    termios.tcsetwinsize(terminal, (24, 80))
    process = subprocess.Popen([sys.executable, "-c", script], stderr=terminal)
    os.close(terminal)
    try:
        shown = b""
        while not re.search(rb"jaxdens +\d+%", shown):
            shown += os.read(screen, 1024)
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 42
    finally:
        process.kill()
        os.close(screen)


def test_progress_shows_in_a_notebook_but_not_in_a_log(monkeypatch, capsys):
    monkeypatch.setattr(calls, "PROGRESS_DELAY", 0)
    monkeypatch.setattr(calls.plans, "rows_per_call", lambda *_: 512)
    kde, x = jd.KDE([0.0, 1.0]), np.zeros(1000)
    kde.pdf(x)
    assert not capsys.readouterr().err
    monkeypatch.setitem(sys.modules, "ipykernel", None)
    kde.pdf(x)
    assert "%|" in capsys.readouterr().err


def test_self_check(rng, tmp_path, capsys):
    np.save(tmp_path / "data.npy", 1.7e9 + rng.normal(size=(500, 3)))
    main([str(tmp_path / "data.npy")])
    printed = capsys.readouterr().out
    assert "500 points, d = 3" in printed
    assert "timed on a subset" in printed
    assert float(printed.split()[-1]) < 1e-10
    np.save(tmp_path / "data.npy", [1.0, np.nan])
    with pytest.raises(SystemExit, match="row 1 is nan"):
        main([str(tmp_path / "data.npy")])
    with pytest.raises(SystemExit, match="No such file"):
        main([str(tmp_path / "missing.npy")])
