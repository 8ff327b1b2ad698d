"""Tries the screened kernels on a tiny input before a GPU is trusted with a real one."""

import functools

import cupy
import numpy as np

from gpuclust.backends.cuda.screen import STAGES, CudaScreen
from gpuclust.backends.protocol import Block, Frame, Kind, stored_as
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
    block = Block(cupy.asarray(stored_as(rows, kind)), kind, ones)
    screen = CudaScreen(block, Frame(np.full(_COLUMNS, 32.0), 2.0**33), row_slots=STAGES + 1)
    results = {
        "nearest-centre": (screen.nearest(centres), first),
        "second-nearest": (screen.nearest(centres, cupy.asarray(first)), second),
        "seeding": (screen.gains(centres, cupy.asarray(closest), ones)[0], saved),
    }
    for name, (got, expected) in results.items():
        if not np.array_equal(got.get(), expected):
            raise DeviceError(
                f"cuda:{gpu} failed its self-check: the {name} kernel gave a wrong answer. "
                "Use device='cpu', and please report this with the output of `gpuclust doctor`"
            )
