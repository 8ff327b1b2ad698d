"""The GPU check and the benchmarks work before they are needed."""

import os
import subprocess
import sys
from glob import glob

import pytest

from benchmarks import gpu_check

# It passes every tool but racecheck, without running the command.
FAKE_SANITIZER = '#!/bin/sh\necho "$@"\n[ "$3" != racecheck ]\n'


def test_a_rehearsal_runs_every_step_and_reports_a_failure(emulator_ready, tmp_path, monkeypatch):
    sanitizer = tmp_path / "compute-sanitizer"
    sanitizer.write_text(FAKE_SANITIZER)
    sanitizer.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    assert gpu_check.main(["--emulate", "--out", str(tmp_path)]) == 1
    results = (tmp_path / "results.md").read_text()
    for row in ("doctor | passed", "tests | passed", "benchmarks | passed", "memcheck | passed", "racecheck | FAILED"):
        assert row in results
    for work in ("100 x 24, k=2, 20 iterations", "| DBSCAN, 100 x 24", "| HDBSCAN, 100 x 24", "| ward linkage"):
        assert work in results


def test_the_steps_fit_in_eight_minutes_and_a_slow_one_is_stopped(tmp_path):
    assert sum(step.seconds for step in gpu_check.steps(tmp_path, emulate=False)) < 8 * 60
    chosen = gpu_check.steps(tmp_path, emulate=False, only=["benchmarks"])
    assert [step.name for step in chosen] == ["doctor", "benchmarks"]
    assert 7 * 60 < sum(step.seconds for step in chosen) < 8 * 60
    endless = gpu_check.Step("endless", 0, [sys.executable, "-c", "import time; time.sleep(600)"])
    assert gpu_check.run(endless, tmp_path / "log", 0.1) == "FAILED: out of time"


def test_no_gpu_is_not_a_pass(monkeypatch):
    monkeypatch.setattr(gpu_check, "gpu_problem", lambda _: "no NVIDIA driver was found")
    with pytest.raises(SystemExit, match="1"):
        gpu_check.main([])


def test_the_cpu_benchmarks_run_at_toy_size(pytestconfig):
    cases = [
        "lloyd and 1024",
        "default_fit and 1024",
        "pairwise and 2000",
        "dbscan and 60000",
        "hdbscan and 500",
        "qt",
        "linkage and 20000",
    ]
    chosen = " or ".join(
        f"({case})" for case in [*cases, "bisecting", "fuzzy and 50000", "fasterpam and 500", "parquet"]
    )
    command = [
        *gpu_check.PYTEST,
        *sorted(glob("benchmarks/test_cpu*.py", root_dir=pytestconfig.rootpath)),
        "--toy",
        "-k",
        chosen,
    ]
    done = subprocess.run(command, cwd=pytestconfig.rootpath, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
    assert "| k-means, WordNet, 600 rows, k=32, 20 iterations |" in done.stdout
    assert "| DBSCAN, WordNet, 600 rows, eps=0.45 |" in done.stdout
