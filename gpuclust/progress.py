"""The progress bar behind `verbose`."""

from collections.abc import Callable
from typing import Any, Self

from tqdm import tqdm


class Progress:
    """One line on stderr that follows a job through its stages. It does nothing unless `shown`."""

    def __init__(self, shown: bool) -> None:
        self._shown = shown
        self._bar: Any = None

    def stage(self, name: str, unit: str, total: int | None = None) -> None:
        self._close()
        if self._shown:
            self._bar = tqdm(desc=name, total=total, unit=f" {unit}", leave=False)

    def advance(self, steps: int = 1) -> None:
        if self._bar is not None:
            self._bar.update(steps)

    def shares(self, name: str) -> Callable[[float], None]:
        """Start a stage that is told how much of it is done, from 0 to 1."""
        self.stage(name, "%", 100)
        bar = self._bar
        return lambda share: None if bar is None else bar.update(int(100 * share) - bar.n)

    def _close(self) -> None:
        if self._bar is not None:
            self._bar.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._close()
