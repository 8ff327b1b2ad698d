"""Checks that an allocation fits before any work is done."""

import copy
import re
from collections.abc import Callable
from numbers import Real

from gpuclust.backends.host import free_host_memory
from gpuclust.backends.protocol import Backend

_UNITS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "t": 10**12, "ki": 2**10, "mi": 2**20, "gi": 2**30, "ti": 2**40}
ALWAYS_FREE = 1 << 25  # asking the system costs more than a small job does


def parse_size(size: float | str | None) -> int | None:
    """Bytes from a number, or from text such as "200MB" or "1.5 GiB"."""
    if size is None:
        return None
    if isinstance(size, Real) and 0 < size < float("inf"):
        return int(float(size))
    match = re.fullmatch(r"(\d+\.?\d*) ?((?:[kmgt]i?)?)b?", size.strip().lower()) if isinstance(size, str) else None
    if match is None or not float(match[1]):
        raise ValueError(f"max_memory must be a positive number of bytes or text such as '200MB', not {size!r}")
    return int(float(match[1]) * _UNITS[match[2]])


def format_size(size: float) -> str:
    prefix = next((prefix for prefix in "tgmk" if size >= _UNITS[prefix]), "")
    return f"{size / _UNITS[prefix]:.3g} {prefix.upper()}B"


class Budget:
    """The memory that one call may still take on a backend. The first `exempt` bytes of each claim are not counted."""

    def __init__(self, backend: Backend, max_memory: float | str | None, exempt: int = 0) -> None:
        self._backend, self._exempt = backend, exempt
        self.left = parse_size(max_memory)

    def scratch(self) -> "Budget":
        """A budget for something short-lived, whose claims are not charged to this one."""
        return copy.copy(self)

    def moved(self, backend: Backend) -> "Budget":
        """A scratch budget on another backend, with nothing exempt."""
        moved = Budget(backend, None)
        moved.left = self.left
        return moved

    def spare(self) -> int:
        """What may be taken for something optional."""
        half_free = self._backend.free_memory() // 2
        return half_free if self.left is None else min(self.left, half_free)

    def host_room(self) -> int:
        """The most that a method's own arrays on the host may take."""
        free = int(0.9 * free_host_memory())
        return free if self.left is None else min(self.left, free)

    def claim_host(self, size: int, what: str, remedy: str) -> None:
        if (size > ALWAYS_FREE or self.left is not None) and size > (room := self.host_room()):
            limit = "max_memory leaves" if room == self.left else "the host has room for"
            raise MemoryError(f"{what} needs {format_size(size)}, but {limit} {format_size(room)}: {remedy}")
        if self.left is not None:
            self.left -= size

    def claim(self, size: int, what: str, remedy: str) -> None:
        size = max(size - self._exempt, 0)
        if self.left is not None:
            if size > self.left:
                raise MemoryError(
                    f"{what} needs {format_size(size)}, but max_memory leaves {format_size(self.left)}: "
                    f"raise max_memory, or {remedy}"
                )
            self.left -= size
        _check_free(size, what, remedy, self._backend.name, self._backend.free_memory)


def check_host_memory(size: int, what: str, remedy: str) -> None:
    """For results, which live on the host and do not count as working memory."""
    _check_free(size, what, remedy, "the host", free_host_memory)


def _check_free(size: int, what: str, remedy: str, where: str, free_memory: Callable[[], int]) -> None:
    if size > ALWAYS_FREE and size > (free := free_memory()):
        raise MemoryError(f"{what} needs {format_size(size)}, but {where} has {format_size(free)} free: {remedy}")
