"""Runs every kernel on a GPU and on the CPU, and compares the answers."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from gpuclust.backends.cpu.forest import flatten
from gpuclust.backends.protocol import SHORT_ROW, Fold, Frame, Kind, Weighting, stored_as
from gpuclust.backends.queries import Blend, Density
from gpuclust.backends.swaps import Standing
from gpuclust.data.inputs import Matrix
from gpuclust.data.rows import Workspace, workspace
from gpuclust.progress import Progress
from gpuclust.scans.distances import FORMULAS, distance_matrix, rows_for_metric
from gpuclust.scans.fuzzy import memberships
from gpuclust.scans.groups import Groups, between
from gpuclust.scans.metric import Metric
from gpuclust.scans.neighbours import Biases, neighbours_of
from gpuclust.scans.search import Search
from gpuclust.scans.sums import label_means
from gpuclust.scans.swaps import floors_of

KINDS = tuple(Kind)
Check = Callable[[Workspace, Matrix], list[np.ndarray]]


def compare_kernels(device: str) -> Iterator[tuple[str, str | None]]:
    """Yields each check's name, and what went wrong if anything did."""
    values = np.random.default_rng(0).integers(0, 40, (140, 70))
    subnormal = Matrix(np.array([[1, 1e-42], [1, 0]], np.float32), Kind.FLOAT32, "X", fits_float32=True)
    yield "subnormal distances, float32", _compare(partial(_distances, "euclidean"), subnormal, device, 1e-5)
    yield "weighted sums", _compare(_weighted_sums, Matrix(values / 1, Kind.FLOAT64, "X", False), device, 1e-10)
    floats = Matrix(values.astype(np.float32), Kind.FLOAT32, "X", fits_float32=True)
    yield "distances between groups", _compare(_groups, floats, device, 1e-10)
    yield "weighted rankings", _compare(_weighted_rankings, floats, device, tolerance=0.0)
    yield "fuzzy memberships", _compare(_fuzzy, floats, device, 1e-10)
    yield "fuzzy step on tensor cores", _compare(_rough_step, floats, device, 1e-5)
    yield "medoid swaps", _compare(_swaps, floats, device, 1e-3)
    for kind in KINDS:
        matrix = Matrix(stored_as(values, kind), kind, "X", fits_float32=kind != Kind.FLOAT64)
        checks = {"reading rows": _read, "nearest centre": _nearest, "seeding gains": _gains, "centroids": _centroids}
        for name, check in checks.items():
            yield f"{name}, {kind.name.lower()}", _compare(check, matrix, device, tolerance=0.0)
        yield f"neighbourhoods, {kind.name.lower()}", _compare(_neighbourhoods, matrix, device, tolerance=0.0)
        for metric in FORMULAS if kind in (Kind.FLOAT32, Kind.FLOAT64) else ["euclidean"]:
            yield (
                f"{metric} distances, {kind.name.lower()}",
                _compare(partial(_distances, metric), matrix, device, 1e-5),
            )


def _compare(check: Check, matrix: Matrix, device: str, tolerance: float) -> str | None:
    with workspace("cpu", None) as space:
        expected = check(space, matrix)
    try:
        with workspace(device, None) as space:
            got = check(space, matrix)
    except Exception as error:  # the point is to report whatever an unknown card or driver does
        return f"{type(error).__name__}: {error}"
    agree = all(np.allclose(a, b, rtol=tolerance, atol=0) for a, b in zip(got, expected, strict=True))
    return None if agree else "the answer differs from the CPU's"


def _read(space: Workspace, matrix: Matrix) -> list[np.ndarray]:
    rows = space.load(matrix, unit=True)
    values = rows.take(np.arange(rows.n))
    return [values, rows.extent.columns, np.array(rows.extent.faintest), rows.distances_to(values[:1])]


def _nearest(space: Workspace, matrix: Matrix) -> list[np.ndarray]:
    search = Search(space.load(matrix))
    centres = search.rows.take(np.arange(135) % 100) / 3  # with twins, and more than a tile
    labels = search.nearest(centres)
    return [labels, search.nearest(centres, exclude=labels)]


def _gains(space: Workspace, matrix: Matrix) -> list[np.ndarray]:
    rows = space.load(matrix)
    points = rows.take(np.arange(6))
    return list(Search(rows).gains(points[1:], rows.distances_to(points[:1]), np.ones(rows.n)))


def _centroids(space: Workspace, matrix: Matrix) -> list[np.ndarray]:
    rows = space.load(matrix, unit=True)
    labels, weights = np.arange(rows.n, dtype=np.int32) % 7, np.linspace(0.01, 1, rows.n)
    return [label_means(rows, labels, np.ones((8, rows.d)), weights, unit=True)]


def _neighbourhoods(space: Workspace, matrix: Matrix) -> list[np.ndarray]:
    with neighbours_of(space.load(matrix), None, Metric("sqeuclidean"), Progress(False)) as search:
        everyone, nothing = np.arange(search.n), np.zeros(search.n, np.int64)
        nearest, keys = search.nearest(2, everyone[::10])
        pairs = search.pairs(keys.min(), search.n**2, everyone)
        parent = search.link(keys.min(), 0, everyone, Density(nothing, nothing))[0]
    assert pairs is not None
    flatten(parent)
    return [nearest, keys, np.sort(pairs.keys), parent]


def _weighted_rankings(space: Workspace, matrix: Matrix) -> list[np.ndarray]:
    with neighbours_of(space.load(matrix), None, Metric("sqeuclidean"), Progress(False)) as search:
        some, shares = np.arange(0, search.n, 20), 0.5 / (1 + np.arange(search.n) % 3)
        blends = Biases(shares, shares, Blend.SHARE), Biases(9000 * shares, 9000 * shares, Blend.SUM)
        return [part for biases in blends for part in search.nearest(2, some, biases=biases)]


def _groups(space: Workspace, matrix: Matrix) -> list[np.ndarray]:
    with neighbours_of(space.load(matrix), None, Metric("euclidean"), Progress(False)) as search:
        return between(search, Groups.of(np.arange(30) % 4), Groups.of(np.arange(60) // 7 - 1), *Fold)


def _weighted_sums(space: Workspace, matrix: Matrix) -> list[np.ndarray]:
    rows = space.load(matrix)
    points = rows.take(np.arange(5))
    limit = float(np.sort(rows.distances_to(points[:1]))[rows.n // 2])  # one row lies exactly on it
    return [
        part for weighting in Weighting for part in rows.backend.weighted_sums(rows.block, points, weighting, limit)
    ]


def _fuzzy(space: Workspace, matrix: Matrix) -> list[np.ndarray]:
    rows, backend = space.load(matrix), space.backend
    centres, weights = rows.take(np.arange(5)), backend.to_device(np.linspace(0, 1, rows.n))
    return [memberships(rows, centres, 1.2), *map(np.array, backend.fuzzy_pull(rows.block, weights, centres, 1.2))]


def _rough_step(space: Workspace, matrix: Matrix) -> list[np.ndarray]:
    rows, backend = space.load(matrix), space.backend
    frame = Frame(np.zeros(rows.d), 2.0**34)
    steps = backend.rough_steps(rows.block, backend.to_device(np.linspace(0, 1, rows.n)), frame, rows.budget.spare)
    pull, unsure = steps.pull(rows.take(np.arange(5)), 1.5)
    return [*map(np.array, pull), unsure]


def _swaps(space: Workspace, matrix: Matrix) -> list[np.ndarray]:
    short = matrix._replace(values=matrix.values[:, :SHORT_ROW])  # for which the CPU's floors are the distances
    with neighbours_of(space.load(short), None, Metric("euclidean"), Progress(False)) as search:
        everyone, floors = np.arange(search.n), floors_of(search)
        floors.prepare(everyone, np.full(search.n, 1000.0), search.budget.spare())
        standing = Standing(everyone.astype(np.int32) % 40, np.tile([70.0, 80], (search.n, 1)), np.linspace(9, 1, 40))
        return [floors.batch(0).bounds(standing, 100, -np.inf)]


def _distances(metric: str, space: Workspace, matrix: Matrix) -> list[np.ndarray]:
    rows = rows_for_metric(space, matrix._replace(values=matrix.values[:70]), metric)
    return [distance_matrix(rows, rows, metric, p=3, narrow=matrix.fits_float32)]
