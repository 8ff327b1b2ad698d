"""Tries the screened kernels on a tiny input before a GPU is trusted with a real one."""

import functools

import cupy
import numpy as np
from scipy.sparse.csgraph import connected_components

from gpuclust.backends.cuda.join import CudaJoin
from gpuclust.backends.cuda.products import multiply, split
from gpuclust.backends.cuda.screen import STAGES, TILE, CodedRows, CudaScreen
from gpuclust.backends.protocol import Block, Frame, Kind, stored_as
from gpuclust.backends.queries import NOBODY, Density, Goal, blank_query, empty_edges, nearest_query
from gpuclust.exceptions import DeviceError

_ROWS, _POINTS, _COLUMNS = 130, 140, 300  # two blocks, two tiles, and slices that are both kept and streamed


@functools.cache  # an error is not cached, so a faulty card is refused every time
def check_screen(gpu: int, kind: Kind) -> None:
    """Raises DeviceError unless the current GPU gives exactly the right answers."""
    random = np.random.default_rng(0)
    # Small integers fit every kind. With points on a binary grid, float64 distances are exact in any order.
    rows = random.integers(0, 64, (_ROWS, _COLUMNS)).astype(np.float64)
    points = rows[random.integers(_ROWS, size=_POINTS)] + random.integers(-8, 9, (_POINTS, _COLUMNS))
    for first, nudge in ((80, 2.0**-4), (100, 2.0**-14), (120, 0.0)):  # twins for float32, float64 and the tie rule
        points[first : first + 20] = points[first - 80 : first - 60]
        points[first : first + 20, 0] += nudge
    distances = np.stack([((points - row) ** 2).sum(axis=1) for row in rows])
    first, second = np.argsort(distances, axis=1, kind="stable")[:, :2].T.astype(np.int32, order="C")
    closest = np.sort(distances, axis=1)[:, 3].copy()
    saved = np.floor(np.maximum(closest[:, None] - distances, 0)).sum(axis=0)

    ones, centres = cupy.full(_ROWS, 1.0, np.float64), cupy.asarray(points)
    screen = CudaScreen(_coded(rows, kind, for_radius=False))
    results = {
        "nearest-centre": (screen.nearest(centres), first),
        "second-nearest": (screen.nearest(centres, cupy.asarray(first)), second),
        "seeding": (screen.gains(centres, cupy.asarray(closest), ones)[0], saved),
    }
    for name, (got, expected) in results.items():
        _require(np.array_equal(got.get(), expected), gpu, name)


@functools.cache
def check_join(gpu: int, kind: Kind) -> None:
    """The same for the neighbourhood kernels."""
    random = np.random.default_rng(0)
    sources = random.integers(0, 60, (30, _COLUMNS))
    rows = sources[random.integers(30, size=_ROWS)] + random.integers(0, 2, (_ROWS, _COLUMNS))
    distances = np.stack([((rows - row) ** 2).sum(axis=1) for row in rows])
    limit = _COLUMNS // 2  # the typical distance between two rows from one source, so some lie exactly on it
    near, coded = distances <= limit, _coded(rows, kind, for_radius=True)
    core = near.sum(axis=1) >= 3

    everyone, names = np.arange(_ROWS), np.arange(_ROWS, dtype=np.int32)
    nearest = nearest_query(np.full((_ROWS, 2), 1.0 * limit), names)._replace(row_groups=names)
    parent, density = names.copy(), Density(np.full(_ROWS, 1, np.int64), np.full(_ROWS, 2, np.int64))
    pairs, links = (
        blank_query(goal)._replace(limit=1.0 * limit, edges=empty_edges(999)) for goal in (Goal.PAIRS, Goal.LINKS)
    )
    for query in (nearest, pairs, links._replace(row_groups=parent, density=density)):
        CudaJoin(coded, coded.block).run(query, everyone, everyone, lambda _: None)

    order = np.argsort(distances, axis=1, kind="stable")[:, 1:3]
    _require(
        np.array_equal(nearest.ranking.ranked, np.where(near[everyone[:, None], order], order, NOBODY)),
        gpu,
        "k-nearest",
    )
    found = pairs.edges.ends[: pairs.edges.found[0]].tolist()
    _require(sorted(found) == np.argwhere(np.tril(near, -1)).tolist(), gpu, "pair")
    linked = np.eye(_ROWS, dtype=bool)[parent]
    linked[tuple(links.edges.ends[: links.edges.found[0]].T)] = True
    parts = [connected_components(graph & core & core[:, None], directed=False)[1] for graph in (linked, near)]
    _require(np.array_equal(density.lacking <= 0, core) and np.array_equal(*parts), gpu, "link")


@functools.cache
def check_products(gpu: int) -> None:
    """The same for the float16 tensor cores, to float32's precision."""
    sides = np.random.default_rng(0).uniform(-1000, 1000, (2, TILE, 40))
    origin, ones = cupy.full(40, 0.0), cupy.full(TILE, 1.0)
    rows, points = (
        split(Block(cupy.asarray(side), Kind.FLOAT64, ones), origin, 1.0, TILE, group)
        for side, group in zip(sides, (1, TILE), strict=True)
    )
    expected = (sides[0] @ sides[1].T).ravel()
    _require(np.abs(multiply(rows, TILE, points, TILE).get() - expected).max() <= 3e-6 * expected.max(), gpu, "product")


def _coded(rows: np.ndarray, kind: Kind, for_radius: bool) -> CodedRows:
    block = Block(cupy.asarray(stored_as(rows, kind)), kind, cupy.full(_ROWS, 1.0, np.float64))
    return CodedRows(block, Frame(np.full(_COLUMNS, 32.0), 2.0**33), for_radius, row_slots=STAGES + 1)


def _require(right: bool, gpu: int, kernel: str) -> None:
    if not right:
        raise DeviceError(
            f"cuda:{gpu} failed its self-check: the {kernel} kernel gave a wrong answer. "
            "Use device='cpu', and please report this with the output of `gpuclust doctor`"
        )
