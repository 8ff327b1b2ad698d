"""Times gpuclust beside its peers in one run, and prints the ratios as a table."""

import functools
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from benchmarks import datasets
from benchmarks.timing import best_of

HEADER = ["| Work | gpuclust | Compared with | Result | Target |", "|---|---|---|---|---|"]
_ROWS = pytest.StashKey[list]()
generated_rows = functools.lru_cache(maxsize=2)(datasets.embedding_like)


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
    """rows(source, n) gives a title and n rows. docs/benchmarks.md lists the sources. One may end in "as float16"."""

    def load(source, n):
        (name, _, dtype), n = source.partition(" as "), min(n, 600) if toy else n
        width, generated, noise = name.partition("-d")
        if noise:
            X = np.random.default_rng(0).standard_normal((n, int(width)), dtype=np.float32)
        elif generated:
            X = (datasets.projection_like if int(width) <= 16 else generated_rows)(n, int(width))
        elif name == "copies":
            X = datasets.with_copies(datasets.sample(real("wordnet"), n))
        else:
            X = datasets.sample(real(name.lower()), n)
        return f"{source}, {len(X):,} row{'s' * (n > 1)}", X.astype(dtype or X.dtype, copy=False)

    return load


RESIDENT_MEMORY = """
import pickle, sys, numpy as np
from benchmarks.timing import resident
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


@pytest.fixture
def race(benchmark, report):
    """race(work, ours, {peer's name: (function, target ratio or None)}) gives our result and the peers'.

    A peer that takes over `patience` seconds runs once. A target of 1 holds only for work of 0.1 s or more.
    """

    def run(work, ours, peers, patience=3):
        own = benchmark.pedantic(best_of, (ours, np.inf))
        # flashlib's first run compiles and tunes kernels.
        others = {name: best_of(peer, np.inf if "flashlib" in name else patience) for name, (peer, _) in peers.items()}
        benchmark.extra_info |= {name: timing.seconds for name, timing in ({"gpuclust": own} | others).items()}
        for name, other in others.items():
            ratio, target = other.seconds / own.seconds, peers[name][1]
            aim = (f"{target:.2g}x", ratio >= target) if target and (target != 1 or own.seconds >= 0.1) else ()
            report(work, own, f"{name}, {other}", f"{ratio:.2f}x", *aim)
        if not peers:
            report(work, own, "no peer", "")
        return own.result, {name: other.result for name, other in others.items()}

    return run
