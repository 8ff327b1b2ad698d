"""k-means at many k, to see whether the rows have a natural number of clusters."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
from sklearn.metrics import adjusted_rand_score

from gpuclust.data.inputs import as_matrix
from gpuclust.data.rows import Workspace, workspace
from gpuclust.fitting.model import sample_of
from gpuclust.fitting.parameters import as_random_state, require_choice, require_count, require_enough_rows
from gpuclust.partitional.runs import Runs
from gpuclust.progress import Progress
from gpuclust.validity.silhouette import silhouette_score

_FIRST_TRIES = 10  # of a range; the rest narrow down on the best
_STABLE, _FAINT = 0.9, 0.1  # an agreement, and a silhouette
_LEAD, _LEAD_SHARE = 0.03, 0.1  # of a silhouette, over that of rows with no clusters
_REFERENCE_ROWS = 2000


class Trial(NamedTuple):
    k: int
    inertia: float  # the best seed's
    silhouette: float  # likewise
    agreement: float  # the mean adjusted Rand index between two seeds


@dataclass
class Sweep:
    """`print` gives a table and the verdict."""

    trials: list[Trial]
    natural_k: int | None
    verdict: str
    silhouette_rows: int

    def __str__(self) -> str:
        lines = [f"{'k':>6} {'inertia':>12}  {'agreement':<20} silhouette, on {self.silhouette_rows:,} rows"]
        best = max(max(trial.silhouette for trial in self.trials), 0.25)
        for k, inertia, silhouette, agreement in self.trials:
            bars = "#" * round(14 * agreement), "#" * round(24 * silhouette / best)
            lines.append(f"{k:6} {inertia:12.6g}  {agreement:5.2f} {bars[0]:<14} {silhouette:6.3f} {bars[1]}".rstrip())
        return "\n".join([*lines, self.verdict])

    def plot(self) -> Any:
        """A matplotlib Figure of the three measures."""
        from matplotlib.figure import Figure
        from matplotlib.ticker import NullLocator

        figure, (ks, *measures) = Figure(figsize=(8, 7), layout="constrained"), zip(*self.trials, strict=True)
        names = "inertia", "silhouette", "agreement of seeds"
        for axes, name, values in zip(figure.subplots(3, sharex=True), names, measures, strict=True):
            axes.plot(ks, values, "o-")
            axes.set(ylabel=name, xscale="log")
            axes.grid(alpha=0.3)
            if self.natural_k:
                axes.axvline(self.natural_k, color="black", linestyle="--", linewidth=1)
        ticks = np.array(ks)[np.unique(np.round(14 * np.log(ks) / np.log(ks[-1])), return_index=True)[1]]
        axes.set(xlabel="k", ylim=(0, 1.05), xticks=ticks, xticklabels=ticks)
        axes.xaxis.set_minor_locator(NullLocator())
        figure.suptitle(self.verdict, size=10, wrap=True)
        return figure


def sweep(
    X: Any,
    ks: Iterable[int],
    *,
    n_seeds: int = 3,
    silhouette_rows: int = 5000,
    metric: str = "euclidean",
    random_state: int | np.random.RandomState | np.random.Generator | None = None,
    device: str = "auto",
    max_memory: float | str | None = None,
    verbose: bool | int = False,
) -> Sweep:
    """Fit k-means from `n_seeds` seeds at each k, and say whether one k stands out.

    A list is tried in full. Of a long `range`, ten spaced values are tried, and then those around a clear best.
    Silhouettes are taken on a sample of `silhouette_rows`.

    Examples
    --------
    >>> import numpy as np, gpuclust
    >>> X = np.repeat(10 * np.eye(7), 30, axis=0) + np.random.default_rng(0).normal(size=(210, 7))
    >>> gpuclust.sweep(X, range(2, 60), random_state=0).natural_k
    7
    """
    allowed = sorted({require_count("each k", k, least=2) for k in ks})
    if not allowed:
        raise ValueError("there is no k to try")
    require_choice("metric", metric, "euclidean", "cosine")
    random, matrix = as_random_state(random_state), as_matrix(X)
    seeds = random.randint(2**31 - 1, size=require_count("n_seeds", n_seeds, least=2))
    require_enough_rows(allowed[-1], n := len(matrix.values))
    sample = sample_of(np.arange(n), require_count("silhouette_rows", silhouette_rows, least=3))
    spaced = np.searchsorted(allowed, np.geomspace(allowed[0], allowed[-1], _FIRST_TRIES).round()).clip(
        0, len(allowed) - 1
    )
    waiting = sorted({allowed[at] for at in spaced}) if isinstance(ks, range) and len(allowed) > 15 else allowed

    with workspace(device, max_memory, matrix, streams=True) as space, Progress(bool(verbose)) as progress:
        rows, trials = space.load(matrix, unit=metric == "cosine"), {}
        values = rows.take(sample)
        scored = values.astype(np.float32) if matrix.fits_float32 else values

        def tried(k: int, source: Any, some: np.ndarray, points: np.ndarray, seeds: np.ndarray) -> Trial:
            runs = Runs(source.subset(range(source.n)), k, np.ones(source.n), tol=1e-4)
            solutions = list(runs.each("k-means++", 300, seeds))
            best = min(solutions, key=lambda solution: solution.error)
            labels, pairs = best.labels[some], combinations([solution.labels for solution in solutions], 2)
            silhouette = (
                silhouette_score(points, labels, metric=metric, device=space.backend.name) if np.ptp(labels) else 0.0
            )
            agreement = np.mean([adjusted_rand_score(*pair) for pair in pairs] or [1.0])
            return Trial(k, best.error / (1 + rows.unit), silhouette, float(agreement))

        def by_chance(k: int) -> float:
            plain = _without_clusters(values, max(_REFERENCE_ROWS, 4 * k), random)
            source = Workspace(space.backend, space.budget.scratch()).load_points(plain, "the reference", rows.unit)
            return tried(k, source, np.arange(len(plain)), plain, seeds[:1]).silhouette

        progress.stage("sweep", "values of k")
        while waiting:
            for k in waiting:
                trials[k] = tried(k, rows, sample, scored, seeds)
                progress.advance()
            best = max(sorted(trials.values()), key=lambda trial: trial.silhouette)
            faint = best.silhouette <= 0 or (best.silhouette < _FAINT and best.agreement < _STABLE)
            chance = 0.0 if faint else by_chance(best.k)
            clear = not faint and best.silhouette > chance + max(_LEAD, _LEAD_SHARE * chance)
            waiting = _around(best.k, sorted(trials), allowed) if clear else []

    if not clear:
        cause = "faint, and the seeds disagree" if faint else f"near the {chance:.2f} of rows with no clusters"
        verdict = (
            f"There is no natural k here: the best silhouette, {best.silhouette:.2f} at k={best.k}, is {cause}. "
            "Choose k for the detail that you want."
        )
    elif best.k == allowed[-1] or 2 < best.k == allowed[0]:
        verdict = f"There is no natural k inside this range: the silhouette is best at its end, k={best.k}. Widen it."
    elif best.agreement < _STABLE:
        verdict = (
            f"There is no natural k here: the silhouette is best at k={best.k}, but the seeds disagree on the clusters."
        )
    else:
        verdict = f"k={best.k} stands out, with a silhouette of {best.silhouette:.2f} and seeds that agree."
        return Sweep(sorted(trials.values()), best.k, verdict, len(sample))
    return Sweep(sorted(trials.values()), None, verdict, len(sample))


def _around(k: int, tried: list[int], allowed: list[int]) -> list[int]:
    """The middles of the untried stretches on either side of k."""
    at, place = tried.index(k), allowed.index(k)
    sides = (allowed.index(other) for other in tried[max(at - 1, 0) : at + 2])
    return [allowed[(place + side) // 2] for side in sides if abs(side - place) > 1]


def _without_clusters(values: np.ndarray, n: int, random: np.random.RandomState) -> np.ndarray:
    """Rows spread evenly over a box with the same mean and covariance, which k-means cuts more cleanly than a bell."""
    mean = values.mean(axis=0)
    _, spreads, axes = np.linalg.svd(values - mean, full_matrices=False)
    spreads *= np.sqrt(3 / len(values))
    return mean + random.uniform(-1, 1, (n, len(axes))) * spreads @ axes
