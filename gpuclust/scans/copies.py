"""Finds rows that are exact copies. Among them every distance ties, so no screen can prune."""

import numpy as np

from gpuclust.data.rows import Rows

_SAMPLE_ROWS, _BLOCK_FLOATS = 33, 1 << 18


def first_copies(rows: Rows, least: int = 2) -> np.ndarray:
    """For each row the first that equals it, if at least `least` do; otherwise itself."""
    everyone = np.arange(rows.n)
    # Copies are equally far from any point. From a random one among the rows, others hardly ever are.
    sample = rows.take(everyone[:: -(-rows.n // _SAMPLE_ROWS)])
    middle = np.median(sample, axis=0)
    deviations = np.abs(sample - middle)[sample != middle]
    spread = np.median(deviations) if len(deviations) else np.abs(middle).max() or 1.0
    point = middle + spread * np.random.default_rng(0).uniform(-1, 1, (1, rows.d))
    keys, first = rows.distances_to(point), everyone.copy()
    ordered = np.sort(keys)
    pending = np.flatnonzero(np.isin(keys, ordered[least - 1 :][ordered[least - 1 :] == ordered[: 1 - least]]))
    _, starts, groups = np.unique(keys[pending], return_index=True, return_inverse=True)
    leaders, step = pending[starts][groups], max(_BLOCK_FLOATS // rows.d, 1)
    same = np.empty(len(pending), bool)
    for start in range(0, len(pending), step):
        some = slice(start, start + step)
        same[some] = (rows.take(pending[some]) == rows.take(leaders[some])).all(axis=1)
    first[pending[same]] = leaders[same]
    if len(rest := pending[~same]):
        _, starts, groups = np.unique(rows.take(rest), axis=0, return_index=True, return_inverse=True)
        first[rest] = rest[starts][groups.ravel()]
    return np.where(np.bincount(first)[first] >= least, first, everyone)
