"""The space of centroid linkage with no matrix. Each new centroid scans the others, on the host.

A scan reads int8 codes, at an eighth of the memory traffic, and measures only what their bound cannot
discard. With y' the coded point, c' the centroid in int16 and e each one's rounding error,
|y.c - y'.c'| <= e_y |c| + (|y| + e_y) e_c, as in kernels/bound.cuh.

One cluster tends to swallow most rows, one at a time, and hardly moves. So the largest keeps its last
scan's bounds, less how far it has drifted, until they pass too many points.
"""

from typing import NamedTuple

import numpy as np

from gpuclust.backends.cpu.jit import greater, helper, inner, kernel
from gpuclust.backends.cpu.rows import exact_distance
from gpuclust.hierarchy.greedy import merge_greedily
from gpuclust.hierarchy.merges import Merges, move_mean, no_merges
from gpuclust.hierarchy.points import distinct_points
from gpuclust.scans.neighbours import Neighbours

LISTED = 6
_SCAN_WORTH = 8  # a scan costs about as much as measuring one point in this many
_STRIDE = 64
_SLACK, _UNDERFLOW = 1e-9, 1e-150  # these cover float64's own rounding


class _Coded(NamedTuple):
    """The live clusters, packed in no order."""

    codes: np.ndarray
    terms: np.ndarray  # (3, clusters): a code's worth, the length, and at least the error
    clusters: np.ndarray
    places: np.ndarray  # of each cluster
    query: np.ndarray  # room for int16 codes


class _Anchor(NamedTuple):
    point: np.ndarray  # where the largest cluster was at its last scan
    bounds: np.ndarray  # the least squared distance from there to each place
    state: np.ndarray  # (that cluster or -1, the points measured since)


class CentroidSpace(NamedTuple):
    points: np.ndarray
    coded: _Coded
    anchor: _Anchor
    bounds: np.ndarray  # room for a scan's
    others: np.ndarray  # (clusters, LISTED): the nearest at each one's last scan, or -1
    keys: np.ndarray
    seen: np.ndarray  # their sizes then

    @helper
    def partner(self, merges: Merges, a: int, new: bool) -> tuple[np.int64, float]:
        others, keys = self.others[a], self.keys[a]
        if not new and others[0] >= 0:
            for t in range(len(others)):
                if (
                    others[t] >= 0
                    and merges.parent[others[t]] == others[t]
                    and merges.sizes[others[t]] == self.seen[a, t]
                ):
                    return others[t], keys[t]
            others[0] = -1  # it scans only if this bound comes to lead
            return np.int64(-1), keys[-1]
        _scan(self, merges, a)
        return others[0], keys[0]

    @helper
    def merge(self, merges: Merges, a: int, b: int, key: float) -> None:
        coded, anchor, last = self.coded, self.anchor, len(self.points) - merges.made[0] - 1
        move_mean(self.points[a], self.points[b], merges.sizes[b] / (merges.sizes[a] + merges.sizes[b]))
        hole, moved = coded.places[b], coded.clusters[last]
        coded.clusters[hole], coded.places[moved], anchor.bounds[hole] = moved, hole, anchor.bounds[last]
        for c in range(coded.codes.shape[1]):
            coded.codes[hole, c] = coded.codes[last, c]
        for term in coded.terms:
            term[hole] = term[last]
        _code(self.points[a], coded, coded.places[a])
        anchor.bounds[coded.places[a]] = exact_distance(self.points[a], anchor.point) * (1 - _SLACK)
        if anchor.state[0] == b:
            anchor.state[0] = a


def merge_centroids(search: Neighbours) -> tuple[np.ndarray, np.ndarray]:
    """A row from each side of each merge, and its distance, in order."""
    assert search.rows is not None
    points = distinct_points(search, search.rows.d + 24 * LISTED + 128, centred=True)
    (m, d), merges = points.values.shape, no_merges(points.counts)
    others, keys = search.among(points.rows).nearest(LISTED)
    coded = _Coded(np.empty((m, d), np.int8), np.empty((3, m)), np.arange(m), np.arange(m), np.empty(d, np.int16))
    _code_all(points.values, coded)
    anchor = _Anchor(np.zeros(d), np.zeros(m), np.array([-1, 0]))
    space = CentroidSpace(
        points.values, coded, anchor, np.empty(m), others.astype(np.int64), keys, points.counts[others]
    )
    merge_greedily(space, merges, search.progress.shares("merging"))
    ends = np.vstack([points.copies, points.rows[merges.ends]])
    return ends, np.append(np.zeros(len(points.copies)), np.sqrt(merges.keys))


@inner
def _scan(space: CentroidSpace, merges: Merges, a: int) -> None:
    """List a's nearest."""
    anchor, point, count = space.anchor, space.points[a], len(space.points) - merges.made[0]
    owner, bounds = anchor.state[0], space.bounds[:count]
    if a == owner and anchor.state[1] < count // _SCAN_WORTH:
        drift = np.sqrt(exact_distance(point, anchor.point)) + _UNDERFLOW
        anchor.state[1] += _list_nearest(space, merges, a, anchor.bounds[:count], drift, 1)
        return
    if owner < 0 or merges.sizes[a] >= merges.sizes[owner]:
        anchor.state[0], anchor.state[1], bounds = a, 0, anchor.bounds[:count]
        for c in range(len(point)):
            anchor.point[c] = point[c]
    _bound_all(point, space.coded, bounds)
    _list_nearest(space, merges, a, bounds, 0.0, LISTED)


@inner
def _list_nearest(space: CentroidSpace, merges: Merges, a: int, bounds: np.ndarray, drift: float, wanted: int) -> int:
    """From bounds that hold for a point `drift` away. Returns how many it had to measure."""
    others, keys, reach, measured = space.others[a], space.keys[a], np.inf, 0
    others[:], keys[:] = -1, np.inf
    for first in range(0, len(bounds), _STRIDE):
        some, passing = bounds[first : first + _STRIDE], 0
        for t in range(len(some)):
            passing += some[t] <= reach
        for t in range(len(some) if passing else 0):
            other = space.coded.clusters[first + t]
            if some[t] > reach or other == a:
                continue
            key, at, measured = exact_distance(space.points[a], space.points[other]), wanted, measured + 1
            while at > 0 and (key < keys[at - 1] or (key == keys[at - 1] and other < others[at - 1])):
                at -= 1
            if at < wanted:
                for later in range(wanted - 1, at, -1):
                    others[later], keys[later] = others[later - 1], keys[later - 1]
                others[at], keys[at] = other, key
                reach = (np.sqrt(keys[wanted - 1]) + drift) ** 2 * (1 + _SLACK)
    keys[wanted:] = keys[wanted - 1]
    for t in range(wanted):
        space.seen[a, t] = merges.sizes[others[t]]
    return measured


@helper
def _quantise(point: np.ndarray, levels: float, codes: np.ndarray) -> tuple[float, float, float]:
    """Returns the three terms."""
    largest = _UNDERFLOW
    for value in point:
        largest = greater(largest, abs(value))
    step, square, error = largest / levels, 0.0, 0.0
    for c in range(len(point)):
        code = np.rint(point[c] * (levels / largest))
        codes[c] = code
        square += point[c] * point[c]
        error += (point[c] - code * step) ** 2
    length = np.sqrt(square)
    return step, length, np.sqrt(error) + _SLACK * length + _UNDERFLOW


@inner
def _code(point: np.ndarray, coded: _Coded, at: int) -> None:
    coded.terms[0, at], coded.terms[1, at], coded.terms[2, at] = _quantise(point, 127.0, coded.codes[at])


@kernel
def _code_all(points: np.ndarray, coded: _Coded) -> None:
    for at in range(len(points)):
        _code(points[at], coded, at)


@helper
def _add_product(total: np.int32, a: int, b: int) -> np.int32:
    """The casts keep it to 32 bits, which vectorises twice as wide."""
    return np.int32(total + np.int32(np.int32(a) * np.int32(b)))


@inner
def _bound_all(point: np.ndarray, coded: _Coded, bounds: np.ndarray) -> None:
    query, (steps, lengths, errors) = coded.query, coded.terms
    step, length, error = _quantise(point, float(min(2**15 - 1, (2**31 - 1) // 127 // len(point))), query)
    last = len(bounds) - 1
    for at in range(0, len(bounds), 4):  # four points share each load of the query
        a, b, c, d = at, min(at + 1, last), min(at + 2, last), min(at + 3, last)
        w, x, y, z = coded.codes[a], coded.codes[b], coded.codes[c], coded.codes[d]
        dot_w = dot_x = dot_y = dot_z = np.int32(0)
        for j in range(len(query)):
            dot_w, dot_x = _add_product(dot_w, w[j], query[j]), _add_product(dot_x, x[j], query[j])
            dot_y, dot_z = _add_product(dot_y, y[j], query[j]), _add_product(dot_z, z[j], query[j])
        bounds[a], bounds[b], bounds[c], bounds[d] = dot_w, dot_x, dot_y, dot_z
    for at in range(len(bounds)):
        product = bounds[at] * steps[at] * step + errors[at] * length + (lengths[at] + errors[at]) * error
        bounds[at] = (lengths[at] * lengths[at] + length * length) * (1 - _SLACK) - 2 * product
