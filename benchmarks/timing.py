"""The time and the peak memory of a call, or of a new process."""

import ctypes
import re
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

ON_LINUX = Path("/proc/self/clear_refs").exists()  # elsewhere no memory is recorded


def resident(field, process="self"):
    return 1024 * int(re.search(field + r":\s+(\d+)", Path(f"/proc/{process}/status").read_text())[1])


class Process:
    """Calling it runs Python with these arguments, and gives what that printed."""

    def __init__(self, *arguments, **options):
        self._command, self._options, self.peak = [sys.executable, *map(str, arguments)], options, 0

    def __call__(self):
        with tempfile.TemporaryFile("w+") as out, subprocess.Popen(self._command, stdout=out, **self._options) as child:
            while child.poll() is None:
                with suppress(OSError, TypeError):  # it has just ended
                    self.peak = resident("VmHWM", child.pid)
                time.sleep(0.005)
            assert child.returncode == 0
            out.seek(0)
            return out.read()


class Timing(NamedTuple):
    seconds: float
    memory: int | None
    result: object

    def __str__(self):
        return format_seconds(self.seconds) + ("" if self.memory is None else f", {self.memory / 1e6:,.0f} MB")


def timed(function, weigh=False):
    """With `weigh`, also the rise in this process's peak resident size, or a `Process`'s whole peak."""
    if weigh := weigh and ON_LINUX:
        ctypes.CDLL(None).malloc_trim(0)  # or pages that were freed, and kept, would be reused unseen
        Path("/proc/self/clear_refs").write_text("5")  # starts the peak afresh
        before = resident("VmRSS")
    started = time.perf_counter()
    result = function()
    seconds = time.perf_counter() - started
    if not weigh:
        return Timing(seconds, None, result)
    return Timing(seconds, function.peak if isinstance(function, Process) else resident("VmHWM") - before, result)


def best_of(function, patience):
    """The best of 25 runs under 0.1 s, of 4 under a second, and otherwise of 2; or the first, if over `patience`."""
    time.sleep(0.2)  # lets the threads that spin after a BLAS call go to sleep
    if (first := timed(function, weigh=True)).seconds > patience:
        return first
    second = timed(function, weigh=True)  # the first may have loaded libraries
    least = min(first.seconds, second.seconds)
    more = [timed(function).seconds for _ in range(23 if least < 0.1 else 2 if least < 1 else 0)]
    return second._replace(seconds=min([least, *more]))


def format_seconds(seconds):
    return f"{seconds:.3g} s" if seconds >= 1 else f"{seconds * 1e3:.3g} ms"


def goal(X, earlier=1):
    """Twice the peer's speed on embedding-sized rows, and otherwise level with it; or a higher target."""
    return max(2 if len(X) >= 10_000 and X.shape[1] >= 128 else 1, earlier or 1)
