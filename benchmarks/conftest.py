"""Times gpuclust beside its peers in one run, and prints the ratios as a table."""

import pickle
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from benchmarks import datasets

HEADER = ["| Work | gpuclust | Compared with | Result | Target |", "|---|---|---|---|---|"]
_ROWS = pytest.StashKey[list]()


def pytest_addoption(parser):
    parser.addoption("--toy", action="store_true", help="tiny sizes, to try the benchmarks out")
    parser.addoption("--emulate", action="store_true", help="run the GPU benchmarks on the emulator")
    parser.addoption("--table", type=Path, help="also write the table of results to this file")


def pytest_configure(config):
    config.stash[_ROWS] = []


def pytest_terminal_summary(terminalreporter, config):
    terminalreporter.write_line("\n" + "\n".join(HEADER + config.stash[_ROWS]))


@pytest.fixture
def toy(request):
    return request.config.getoption("--toy")


@pytest.fixture
def real(toy):
    def load(name):
        if toy:
            return datasets.embedding_like(2000, 48)
        if not datasets.cached_path(name).exists():
            pytest.skip("build the data first: python -m benchmarks.datasets")
        return np.load(datasets.cached_path(name))

    return load


@pytest.fixture
def rows(real, toy):
    """rows(source, n) gives a title, and n rows of "WordNet", "Fashion", "noise", "2-d" or "5-d"."""

    def load(source, n):
        n = min(n, 600) if toy else n
        if source == "noise":
            X = np.random.default_rng(0).standard_normal((n, 128), dtype=np.float32)
        elif source.endswith("-d"):
            X = datasets.projection_like(n, int(source[:-2]))
        else:
            X = datasets.sample(real(source.lower()), n)
        return f"{source}, {len(X):,} rows", X

    return load


@pytest.fixture
def command_line(tmp_path):
    """command_line(X, options) gives a function that runs `gpuclust cluster` on the CPU, and returns the labels."""

    def prepare(X, options):
        np.save(tmp_path / "x.npy", X)
        command = ["cluster", tmp_path / "x.npy", "-o", tmp_path / "y.npy", "--device", "cpu", *options.split()]

        def run():
            subprocess.run([sys.executable, "-m", "gpuclust", *command], check=True, capture_output=True)
            return np.load(tmp_path / "y.npy")

        return run

    return prepare


RESIDENT_MEMORY = """
import pickle, re, sys, numpy as np
def resident(field):
    return 1024 * int(re.search(field + r":\\s+(\\d+)", open("/proc/self/status").read())[1])
X, (warm_up, model) = np.load(sys.argv[1]), pickle.load(sys.stdin.buffer)
warm_up.fit(X[:200])  # loads the libraries and the compiled loops
before = resident("VmRSS")
model.fit(X)
print(before, resident("VmHWM"))
"""


@pytest.fixture
def resident_memory(tmp_path):
    """resident_memory(X, warm-up model, model) gives a new process's bytes before the fit, and at its peak."""
    if sys.platform != "linux":
        pytest.skip("reads /proc")

    def measure(X, *models):
        np.save(tmp_path / "x.npy", X)
        command = [sys.executable, "-c", RESIDENT_MEMORY, tmp_path / "x.npy"]
        return map(int, subprocess.check_output(command, input=pickle.dumps(models)).split())

    return measure


@pytest.fixture
def report(request):
    """Add a row to the table. A missed target is reported, and only a wrong answer fails."""

    def add(work, ours, other, result, target="", met=True):
        rows = request.config.stash[_ROWS]
        rows.append(f"| {work} | {ours} | {other} | {result} | {target}{'' if met else ', **missed**'} |")
        if path := request.config.getoption("--table"):  # at once, so that a run cut short keeps its rows
            path.write_text("\n".join(HEADER + rows) + "\n")

    return add


def format_seconds(seconds):
    return f"{seconds:.3g} s" if seconds >= 1 else f"{seconds * 1e3:.3g} ms"


def _rounds(seconds):
    return 25 if seconds < 0.1 else 3


@pytest.fixture
def race(benchmark, report):
    """race(work, ours, {peer's name: (function, target ratio or None)}) gives our result and the peers'.

    Each side's time is its best run, after one to warm up. A peer that takes over `patience` seconds runs once.
    """

    def timed(function):
        started = time.perf_counter()
        result = function()
        return time.perf_counter() - started, result

    def run(work, ours, peers, patience=5):
        time.sleep(0.2)  # lets the threads that spin after a BLAS call go to sleep
        ours()
        times, latest, results = [], [], {}

        def once():
            seconds, *latest[:] = timed(ours)
            times.append(seconds)

        benchmark.pedantic(once, rounds=_rounds(timed(ours)[0]))
        best, (result,) = min(times), latest
        for name, (peer, target) in peers.items():
            seconds, results[name] = timed(peer)
            if seconds < patience or name.startswith("flashlib"):  # its first run compiles and tunes kernels
                seconds = min(timed(peer)[0] for _ in range(_rounds(seconds)))
            ratio = benchmark.extra_info[name] = seconds / best
            goal = (f"{target:.2g}x", ratio >= target) if target else ()
            report(work, format_seconds(best), f"{name}, {format_seconds(seconds)}", f"{ratio:.2f}x", *goal)
            time.sleep(0.2)
        if not peers:
            report(work, format_seconds(best), "no peer", "")
        return result, results

    return run
