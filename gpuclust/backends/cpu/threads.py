"""Spreads row ranges over threads, each with single-threaded BLAS."""

import functools
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, TypeVar

import joblib
from threadpoolctl import ThreadpoolController

T = TypeVar("T")
Job = TypeVar("Job")

# Work is counted in multiply-adds at BLAS speed.
LEAST_TASK = 1 << 23  # under about 0.2 ms, waking a thread costs more than it saves
MOST_TASK = 1 << 29  # about 15 ms, which keeps the threads level and Ctrl-C prompt
MOST_THREADS = 64  # the callers that NumPy's OpenBLAS is built for


@functools.cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


@functools.cache
def _cores() -> int:
    return min(joblib.cpu_count(), MOST_THREADS)  # joblib knows about affinity and container quotas


class _BlasLoan:
    """Holds BLAS at one thread while any fit runs. The setting is process-wide, so fits share the loan."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._holders = 0
        self._counts: list[tuple[Any, int]] = []

    @contextmanager
    def hold(self) -> Iterator[int]:
        """Yields the threads BLAS had, so OMP_NUM_THREADS and threadpoolctl limits bind us too."""
        with self._lock:
            if self._holders == 0:
                self._counts = [(library, library.num_threads) for library in _blas().lib_controllers]
                for library, _ in self._counts:
                    library.set_num_threads(1)
            self._holders += 1
        try:
            yield min([_cores(), *(count for _, count in self._counts)])
        finally:
            with self._lock:
                self._holders -= 1
                if self._holders == 0:
                    for library, count in self._counts:
                        library.set_num_threads(count)


_LOAN = _BlasLoan()


class Workers:
    """A pool that lives as long as one call into the library, so a fork never inherits it."""

    count: int

    def __init__(self) -> None:
        self.own = threading.local()  # for each thread's working space

    @contextmanager
    def running(self) -> Iterator[None]:
        self._inside = inside = threading.local()  # a task that spreads its own work would wait for itself
        with (
            _LOAN.hold() as self.count,
            ThreadPoolExecutor(self.count, "gpuclust", setattr, (inside, "pool", True)) as self._pool,
        ):
            yield

    def in_order(self, task: Callable[[Job], T], jobs: Iterable[Job], threads: int) -> Iterator[tuple[Job, T]]:
        """Each job with its result. With several threads, a few jobs run ahead of the caller."""
        if threads == 1 or vars(self._inside):
            yield from ((job, task(job)) for job in jobs)
            return
        started: deque[tuple[Job, Future[T]]] = deque()
        try:
            for job in jobs:
                started.append((job, self._pool.submit(task, job)))
                if len(started) > 2 * threads:
                    job, future = started.popleft()
                    yield job, future.result()
            yield from ((job, future.result()) for job, future in started)
        finally:
            for _, future in started:  # after an error or Ctrl-C
                future.cancel()

    def over_ranges(self, task: Callable[[int, int], T], n: int, work_each: float) -> list[T]:
        """The results of task(start, stop) over ranges that cover 0..n, in no fixed order."""
        work = n * work_each
        pieces = int(min(n, max(work // MOST_TASK + 1, min(work // LEAST_TASK, self.count))))
        if pieces <= 1 or vars(self._inside):
            return [task(0, n)]
        pieces = min(n, pieces + -pieces % self.count)
        waiting = deque((n * piece // pieces, n * (piece + 1) // pieces) for piece in range(pieces))
        results = []

        def drain() -> None:
            try:
                while True:
                    try:
                        start, stop = waiting.popleft()
                    except IndexError:
                        return
                    results.append(task(start, stop))
            finally:
                waiting.clear()  # after an error or Ctrl-C, the other threads stop too

        others = [self._pool.submit(drain) for _ in range(min(self.count, pieces) - 1)]
        drain()
        for other in others:
            other.result()
        return results
