"""A greedy cover: in order, each row is kept unless an earlier kept row is within a limit."""

import numpy as np

from gpuclust.backends.cpu.jit import kernel
from gpuclust.scans.neighbours import Neighbours

_FEW_PAIRS = 1 << 16


def greedy_cover(search: Neighbours, limit: float, order: np.ndarray) -> np.ndarray:
    """For each row, the first kept row within `limit`, which is itself if it is kept. Memory is O(n)."""
    keeper, capacity = np.arange(search.n), max(search.modest_capacity(8), 1)

    def settle(members: np.ndarray) -> np.ndarray:
        """Returns the members that are kept. No earlier kept row is within reach of any."""
        if (pairs := search.pairs(limit, min(capacity, 8 * len(members) + _FEW_PAIRS), members)) is not None:
            later, earlier = np.maximum(pairs.rows, pairs.columns), np.minimum(pairs.rows, pairs.columns)
            chosen = np.arange(len(members))
            _keep_first(np.sort(later.astype(np.int64) << 32 | earlier), chosen)
            keeper[members] = members[chosen]
        else:  # too many pairs, but most are between rows that an earlier one will absorb
            head, tail = np.array_split(members, [max(len(members) // 4, 1)])
            kept = settle(head)
            first = np.full(len(tail), len(kept), np.int32)
            for pairs in search.pair_batches(limit, tail, kept):
                np.minimum.at(first, pairs.rows, pairs.columns)
            absorbed = first < len(kept)
            keeper[tail[absorbed]] = kept[first[absorbed]]
            settle(tail[~absorbed])
        return members[keeper[members] == members]

    settle(order)
    return keeper


@kernel
def _keep_first(pairs: np.ndarray, keeper: np.ndarray) -> None:
    """`pairs` ascend, each with its later end in the high half."""
    for pair in pairs:
        later, earlier = pair >> 32, pair & 0xFFFFFFFF
        if keeper[later] == later and keeper[earlier] == earlier:
            keeper[later] = earlier
