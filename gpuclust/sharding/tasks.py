"""What each call of the backend does on one span. Arguments and results are on the host."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from gpuclust.backends.fuzzy import Pull
from gpuclust.backends.protocol import Array, Backend, Block, Extent, FixedPoint, Formula, Frame, Kind, Screen

_CENTRE_BYTES = 16  # a CPU screen's copies of one number of a centre


@dataclass
class Site:
    """A span, on the backend that runs its task."""

    backend: Backend
    kind: Kind
    scale: np.ndarray
    fetch: Callable[[], Array]  # its rows, on the backend
    pick: Callable[[np.ndarray], Any]  # some of them, from wherever they are kept
    cost: int  # the memory that holding on to the rows would take
    state: dict[str, Any]  # kept for the next pass, perhaps
    allowance: int  # the memory that the state may take

    @cached_property
    def block(self) -> Block:
        return self.state.get("block") or Block(self.fetch(), self.kind, self.backend.to_device(self.scale))

    def some(self, rows: np.ndarray) -> Block:
        return Block(self.backend.to_device(self.pick(rows)), self.kind, self.backend.to_device(self.scale[rows]))

    def screen(self, frame: Frame, centres: np.ndarray) -> Screen:
        """It is kept if it fits. If only a GPU's int8 codes do, they are."""
        if "screen" in self.state:
            return self.state["screen"]
        backend, on_cpu = self.backend, self.backend.name == "cpu"
        own = _CENTRE_BYTES * centres.size if on_cpu else backend.screen_bytes(self.block)
        spare = self.allowance - self.cost - own
        screen: Any = backend.screen(self.block, frame, lambda: max(spare, 0))
        if spare >= 0:
            self.state |= {"screen": screen, "block": self.block}
        elif not on_cpu and own <= self.allowance and "sieve" not in self.state:
            self.state["sieve"] = screen.sieve()
        return screen


def extent(site: Site) -> Extent:
    return site.backend.extent(site.block)


def own_distances(site: Site, labels: np.ndarray, centres: np.ndarray) -> np.ndarray:
    backend = site.backend
    return backend.to_host(backend.own_distances(site.block, backend.to_device(centres), backend.to_device(labels)))


def assign(site: Site, frame: Frame, centres: np.ndarray, tracker: str | None) -> np.ndarray:
    """Calls under one `tracker` name may reuse each other's work."""
    backend, state, points = site.backend, site.state, site.backend.to_device(centres)
    if "sieve" in state:  # only the rows that it cannot settle are read
        labels, unsure = state["sieve"].sift(points)
        if len(unsure):
            labels[unsure] = backend.to_host(backend.screen(site.some(unsure), frame, lambda: 0).nearest(points))
        return labels
    screen = site.screen(frame, centres)
    if tracker is None or "screen" not in state:
        return backend.to_host(screen.nearest(points))
    if state.get("tracker", (None,))[0] != tracker:
        state["tracker"] = tracker, screen.tracker(len(centres))
    return backend.to_host(state["tracker"][1].assign(points)).copy()


def nearest_but(site: Site, exclude: np.ndarray, frame: Frame, centres: np.ndarray) -> np.ndarray:
    backend = site.backend
    return backend.to_host(site.screen(frame, centres).nearest(*map(backend.to_device, (centres, exclude))))


def gains(site: Site, closest: np.ndarray, worth: np.ndarray, frame: Frame, candidates: np.ndarray) -> list[np.ndarray]:
    backend = site.backend
    found = site.screen(frame, candidates).gains(*map(backend.to_device, (candidates, closest, worth)))
    return list(map(backend.to_host, found))


def move_rows(
    site: Site, weights: np.ndarray, old: np.ndarray, new: np.ndarray, fixed: FixedPoint
) -> tuple[np.ndarray, ...]:
    """The clusters that change, their first limbs, and the few other digits that are not zero, with their places."""
    backend, touched = site.backend, np.flatnonzero(np.bincount(np.append(old[old >= 0], new)))
    places = np.full(touched[-1] + 2, -1, np.int32)
    places[touched] = np.arange(len(touched))
    sums = backend.full((len(touched), fixed.limbs, len(fixed.scales)), 0, np.int64)
    own, before, after = map(backend.to_device, (weights, places[old], places[new]))
    backend.move_rows(site.block, own, fixed._replace(scales=backend.to_device(fixed.scales)), before, after, sums)
    change = backend.to_host(sums)
    return touched, change[:, 0], *np.nonzero(change[:, 1:]), change[:, 1:][change[:, 1:] != 0]


def distances(site: Site, others: Block, formula: Formula, p: float, dtype: np.dtype) -> np.ndarray:
    out = np.empty((len(site.scale), len(others.scale)), dtype)
    site.backend.distances(site.block, placed(site.backend, others), formula, p, out)
    return out


def memberships(site: Site, centres: np.ndarray, m: float) -> np.ndarray:
    site.backend.memberships(site.block, centres, m, out := np.empty((len(site.scale), len(centres))))
    return out


def fuzzy_pull(site: Site, weights: np.ndarray, centres: np.ndarray, m: float) -> Pull:
    return site.backend.fuzzy_pull(site.block, site.backend.to_device(weights), centres, m)


def rough_pull(site: Site, weights: np.ndarray, frame: Frame, centres: np.ndarray, m: float) -> tuple[Pull, np.ndarray]:
    backend = site.backend
    if 0 < site.cost <= site.allowance and backend.name != "cpu":
        site.state["block"] = site.block
    return backend.rough_steps(site.block, backend.to_device(weights), frame, lambda: site.cost).pull(centres, m)


def placed(backend: Backend, block: Block) -> Block:
    return Block(backend.to_device(block.values), block.kind, backend.to_device(block.scale))
