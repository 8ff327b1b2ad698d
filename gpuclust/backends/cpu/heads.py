"""The rows' leading principal coordinates, and how many of them a scan should use.

Nothing here affects an answer: any orthonormal basis and any width give a valid bound.
"""

from collections.abc import Callable

import numpy as np

from gpuclust.backends.cpu.bounds import STAGE_FLOATS, STAGE_WIDTH, slack

WIDTHS = tuple(range(STAGE_WIDTH, 400, STAGE_WIDTH))
PROBE_ROWS = 128

# In multiply-adds at BLAS speed, fitted on WordNet and Fashion-MNIST.
_STAGE_COST = 200  # taking one surviving pair through a later stage
_RECHECK_COST = 5  # one coordinate of a direct difference
_RECHECK_OVERHEAD = 500


def spread(n: int, count: int) -> np.ndarray:
    """Up to `count` row numbers, evenly spaced."""
    count = min(n, count)
    return np.arange(count) * n // count


def _floats(width: int) -> int:
    return width // STAGE_WIDTH * STAGE_FLOATS


def widest(d: int, budget_per_row: float) -> int:
    """The most coordinates worth storing, or 0 if there is no room or no point."""
    return max((w for w in WIDTHS if 2 * w <= d and 2 * _floats(w) <= budget_per_row), default=0)


def basis_rows(n: int, d: int) -> int:
    return min(n, max(n // 8, 2048), 2**23 // d + 1024)


def basis_cost(n: int, d: int, width: int) -> float:
    return 2.0 * basis_rows(n, d) * d * width + 60.0 * d * width**2 + 2e8


def principal_axes(sample: np.ndarray, width: int) -> np.ndarray:
    """About the top `width` axes of float32 rows, as the columns of a (d, width) matrix, by subspace iteration.

    The sample is overwritten.
    """
    sample /= np.sqrt(np.einsum("ij,ij->i", sample, sample) + 1e-30)[:, None]  # so that an outlier claims no axis
    axes = np.random.default_rng(0).standard_normal((sample.shape[1], width), dtype=np.float32)
    moments = sample.T @ sample if sample.shape[1] <= 8 * width else None

    def stretch(vectors: np.ndarray) -> np.ndarray:
        vectors = vectors.astype(np.float32)
        return (sample.T @ (sample @ vectors) if moments is None else moments @ vectors).astype(np.float64)

    for _ in range(2):
        axes = np.linalg.qr(stretch(stretch(axes)))[0]
    turn = np.linalg.eigh(axes.T @ stretch(axes))[1]
    return (axes @ turn[:, ::-1]).astype(np.float32)


def survival_rates(
    probe: np.ndarray, centres: np.ndarray, axes: np.ndarray, reach: Callable[[np.ndarray], np.ndarray]
) -> dict[int, float]:
    """For each width, the share of the probe rows' pairs that its bound cannot discard.

    `reach` maps the probe rows' squared distances to the squared distance that each row must search.
    """
    rests = [np.einsum("ij,ij->i", side, side) for side in (probe, centres)]
    both = rests[0][:, None] + rests[1]
    limits = reach(np.maximum(both - 2 * probe @ centres.T, 0))[:, None]
    shortfall = (both * (1 - slack(*axes.shape)) - limits) / 2  # the least bound on y.c that a survivor has
    heads, rates, done = (probe @ axes, centres @ axes), {}, 0
    for width in WIDTHS[: WIDTHS.index(axes.shape[1]) + 1]:
        p, q = (head[:, done:width] for head in heads)
        rests = [
            np.maximum(rest - np.einsum("ij,ij->i", part, part), 0) for rest, part in zip(rests, (p, q), strict=True)
        ]
        shortfall -= p @ q.T
        rates[width] = np.count_nonzero(np.outer(np.sqrt(rests[0]), np.sqrt(rests[1])) >= shortfall) / both.size
        done = width
    return rates


def cheapest_width(rates: dict[int, float], d: int, stored: int) -> tuple[float, int]:
    """The least cost of a pair with `stored` coordinates at hand, and its width: d if the plain product wins."""
    best, after = (float(d), d), rates[stored] * (_RECHECK_COST * d + _RECHECK_OVERHEAD)
    for width in range(stored, 0, -STAGE_WIDTH):
        after += _STAGE_COST * rates[width] if width < stored else 0
        best = min(best, (_floats(width) + after, width))
    return best
