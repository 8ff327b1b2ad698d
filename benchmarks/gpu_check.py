"""The whole GPU check, offline, in under 8 minutes: the doctor, tests, benchmarks and compute-sanitizer.

Run it from the top of a checkout: python -m benchmarks.gpu_check
"""

import argparse
import contextlib
import shutil
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

import psutil

from gpuclust.backends.selection import gpu_problem

ROOT = Path(__file__).parents[1]
PYTEST = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider"]
SANITIZERS = ("memcheck", "racecheck", "initcheck")


class Step(NamedTuple):
    name: str
    seconds: int  # its share of the 8 minutes; time that a step leaves passes to the next
    command: list[str]


def steps(table: Path, emulate: bool, only: list[str] | None = None) -> list[Step]:
    kernels = [*PYTEST, "-m", "emulated" if emulate else "gpu"]
    every_kernel = [*kernels, "tests/test_cli.py", "-k", "doctor"]
    toy = ["--toy", "--emulate"] if emulate else []
    sanitizer = ["compute-sanitizer", "--error-exitcode=1", "--tool"]
    suite = ["tests/test_hard_inputs.py", "-k", "origin"] if emulate else ["tests", "-n", "auto", "--maxprocesses=6"]
    every = [
        Step("doctor", 80, [sys.executable, "-m", "gpuclust", "doctor", "--device", "cpu" if emulate else "cuda"]),
        Step("tests", 90, [*kernels, *suite]),
        Step("benchmarks", 210, [*PYTEST, "benchmarks/test_gpu.py", f"--table={table}", *toy]),
        *(Step(tool, 30, [*sanitizer, tool, *every_kernel]) for tool in SANITIZERS),
    ]
    chosen = [step for step in every if not only or step.name in ("doctor", *only)]
    stretch = sum(step.seconds for step in every) / sum(step.seconds for step in chosen)
    return [step._replace(seconds=int(step.seconds * stretch)) for step in chosen]


def run(step: Step, log: Path, seconds: float) -> str:
    if not shutil.which(step.command[0]):
        return f"not run: {step.command[0]} is not installed"
    with log.open("w") as output:
        process = psutil.Popen(step.command, cwd=ROOT, stdout=output, stderr=subprocess.STDOUT)
        try:
            return "passed" if process.wait(max(seconds, 0)) == 0 else "FAILED"
        except psutil.TimeoutExpired:
            for member in [*process.children(recursive=True), process]:
                with contextlib.suppress(psutil.NoSuchProcess):
                    member.kill()
            return "FAILED: out of time"


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("gpu-check"), help="the folder for results.md and the logs")
    parser.add_argument("--emulate", action="store_true", help="rehearse at toy size on the emulator, with no GPU")
    parser.add_argument("--only", nargs="+", choices=["tests", "benchmarks", *SANITIZERS], help="the steps to run")
    args = parser.parse_args(argv)
    if not args.emulate and (problem := gpu_problem(None)):
        parser.exit(1, f"no GPU to check: {problem}\n")

    folder = args.out.resolve()
    folder.mkdir(parents=True, exist_ok=True)
    table, deadline = folder / "benchmarks.md", time.monotonic()
    table.write_text("")
    title = "# Rehearsal on the emulator: these times say nothing about a GPU" if args.emulate else "# GPU check"
    lines = [title, "", "| Step | Result | Seconds |", "|---|---|---|"]
    for step in steps(table, args.emulate, args.only):
        started, deadline = time.monotonic(), deadline + step.seconds
        outcome = run(step, folder / f"{step.name}.log", deadline - started)
        lines.append(f"| {step.name} | {outcome} | {time.monotonic() - started:.0f} |")
        print(lines[-1], flush=True)
        machine = [line for line in (folder / "doctor.log").read_text().splitlines() if not line.startswith("ok")]
        (folder / "results.md").write_text("\n".join([*lines, "", table.read_text(), "```", *machine, "```", ""]))
    print(f"Results are in {folder / 'results.md'}")
    return int(any("FAILED" in line for line in lines))


if __name__ == "__main__":
    raise SystemExit(main())
