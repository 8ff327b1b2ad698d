"""The rows' leading principal axes. Nothing here affects an answer: any orthonormal basis gives a valid bound."""

import numpy as np

WIDTHS = (32, 64, 96, 128, 160, 192, 256, 384)


def spread(n: int, count: int) -> np.ndarray:
    """Up to `count` row numbers, evenly spaced."""
    count = min(n, count)
    return np.arange(count) * n // count


def basis_rows(n: int, d: int) -> int:
    return min(n, max(n // 16, 2048), 2**22 // d + 1024)


def affordable_width(n: int, d: int, work: float) -> int:
    """The most axes that are worth keeping, and that this much work would find; or 0."""

    def cost(width: int) -> float:
        return basis_rows(n, d) * d * min(d, 10 * width) + 100.0 * d * width**2 + 2e8

    return max((width for width in WIDTHS if 2 * width <= d and cost(width) <= work), default=0)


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
