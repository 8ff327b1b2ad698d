import tracemalloc

import numpy as np
import pytest

import gpuclust as gc
from tests.density import textbook
from tests.density.textbook import between_distances, clumps, distances
from tests.reference import rng


@pytest.mark.parametrize("d", [3, 24])
@pytest.mark.parametrize("share", [0.02, 0.2, 0.7])  # the larger ones overflow the list of pairs
@pytest.mark.parametrize("prioritised", [False, True])
def test_rows_are_kept_in_order(device, d, share, prioritised):
    X = clumps(d, 200, d)
    D, priority = distances(X, "cosine"), rng(0).integers(0, 20, 200) if prioritised else None
    least = 1 - between_distances(D, share)
    order = sorted(range(200), key=lambda row: -priority[row]) if prioritised else range(200)
    keeper = gc.deduplicate(X, least, priority=priority, device=device)
    assert np.array_equal(keeper, textbook.deduplicate(1 - D, least, order))
    kept = np.unique(keeper)
    assert (1 - D[np.arange(200), keeper] >= least).all()
    assert (np.triu(1 - D[np.ix_(kept, kept)] >= least, 1) == 0).all()


def test_a_chain_is_not_followed():
    angles = 0.3 * np.arange(7)
    assert gc.deduplicate(np.c_[np.cos(angles), np.sin(angles)], np.cos(0.4)).tolist() == [0, 0, 2, 2, 4, 4, 6]


def test_the_ends_of_the_range(device):
    X = rng(1).normal(size=(30, 20))
    assert np.array_equal(gc.deduplicate(np.vstack([X, 3 * X, X + 1e-4]), 1, device=device), np.r_[0:30, 0:30, 60:90])
    assert not gc.deduplicate(np.vstack([X, -X]), -1, device=device).any()


@pytest.mark.parametrize("d", [4, 20])
def test_a_million_identical_rows(d):
    X = np.ones((1_000_000, d), np.float16)
    X[-1, 0] = -5
    gc.deduplicate(X[:600], 0.9, device="cpu")
    tracemalloc.start()
    keeper = gc.deduplicate(X, 0.9, device="cpu")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert np.flatnonzero(keeper).tolist() == [len(X) - 1]
    assert peak < 600 * len(X)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"min_similarity": 90}, "from -1 to 1, not 90"),
        ({"min_similarity": np.nan}, "from -1 to 1"),
        ({"min_similarity": "0.9"}, "from -1 to 1"),
        ({"priority": [1, 2]}, r"shape \(2,\), but X has 3 rows"),
        ({"priority": [1, np.nan, 2]}, "NaN at row 1"),
        ({"X": [[1, 0], [0, 0]]}, "row 1 of X has zero length"),
    ],
)
def test_bad_input(arguments, message):
    with pytest.raises(ValueError, match=message):
        gc.deduplicate(**{"X": np.eye(3), "min_similarity": 0.9, **arguments})
