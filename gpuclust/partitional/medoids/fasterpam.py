"""FasterPAM (Schubert and Rousseeuw, 2021): go round the candidates, and make each swap that helps at once.

The bounds only skip candidates that cannot help. So the swaps are those of the plain algorithm on exact
distances, whatever the backend, the batches or the memory.
"""

import numpy as np

from gpuclust.partitional.medoids.state import Medoids, warn_unfinished
from gpuclust.scans.neighbours import Neighbours

NO_LIMIT = 2**31  # for max_iter
LEAST_GAIN = 1e-13  # of the loss; a smaller one could be rounding, and lead in a circle
_REHEARSAL_SHARE, _LEAST_REHEARSAL, _ROWS_A_MEDOID = 6, 300, 4


def fasterpam(
    search: Neighbours, k: int, start: np.ndarray | None, max_iter: int, random: np.random.RandomState
) -> tuple[np.ndarray, int]:
    """The medoids, and the passes begun."""
    n = search.n
    start = _rehearse(search, k, random) if start is None else start
    medoids = Medoids(search, random.permutation(n))
    search.progress.stage("k-medoids", "candidates")
    medoids.place(start)
    copies_agree = search.metric.name not in ("precomputed", "function")
    tried = last_swap = 0
    while tried < min(last_swap + n, max_iter * n) and medoids.loss > 0:
        lines, t = medoids.lines_at(tried % n)
        enough = -LEAST_GAIN * medoids.loss
        bounds = lines.bounds(medoids.standing, t, enough)
        suspects = np.flatnonzero(bounds < enough)
        after = tried + len(bounds)
        for at in (tried + suspects).tolist():
            row = medoids.order[at % n]
            if medoids.gaps[row, 0] == 0 and (copies_agree or row in medoids.chosen):
                continue
            changes = medoids.changes(line := medoids.distances_from(at % n))
            if changes[slot := int(changes.argmin())] < enough:
                medoids.swap(slot, row, line)
                after = last_swap = at + 1
                break
            medoids.note_miss()
        search.progress.advance(after - tried)
        tried = after
        medoids.renew_if_worn()
    if medoids.loss > 0 and tried < last_swap + n:
        warn_unfinished(max_iter)
    return medoids.chosen, max(-(-min(tried, last_swap + n) // n), 1)


def _rehearse(search: Neighbours, k: int, random: np.random.RandomState) -> np.ndarray:
    """A start from a sample. Swaps are cheap there, and leave each row's reach near where it will end."""
    size = search.n // _REHEARSAL_SHARE
    if size < max(_LEAST_REHEARSAL, _ROWS_A_MEDOID * k):
        return random.choice(search.n, k, replace=False)
    sample = np.sort(random.choice(search.n, size, replace=False))
    with search.part(sample) as part:
        return sample[fasterpam(part.quietly(), k, None, NO_LIMIT, random)[0]]
