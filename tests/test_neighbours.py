"""The neighbourhood scans against exact distances, on every join: near-ties, extreme scales and outliers."""

from contextlib import contextmanager
from importlib import import_module

import ml_dtypes
import numpy as np
import pytest
from scipy.sparse.csgraph import connected_components

from gpuclust.backends.cpu import screened_join, threads
from gpuclust.backends.protocol import Frame
from gpuclust.backends.queries import Blend, Density, Goal, blank_query, empty_edges
from gpuclust.data.inputs import as_matrix
from gpuclust.data.rows import workspace
from gpuclust.progress import Progress
from gpuclust.scans import joins, neighbours
from gpuclust.scans.metric import Metric, resolve_metric
from gpuclust.scans.neighbours import Biases, neighbours_of
from tests.reference import decaying, ordered_distances, rng
from tests.test_screens import hostile


@contextmanager
def searching(device, X, Y=None, unit=False):
    """The scans, and the exact keys."""
    with workspace(device, None) as space:
        x, y = (None if side is None else space.load(as_matrix(side), unit) for side in (X, Y))
        values = [side.take(np.arange(side.n)) for side in (x, y or x)]
        keys = np.vstack([ordered_distances(some, values[1]) for some in np.array_split(values[0], x.n // 64 + 1)])
        with neighbours_of(x, y, Metric("sqeuclidean"), Progress(False)) as search:
            yield search, keys


def assert_nearest(got, keys, limits=np.inf):
    """`keys` is infinite where a pair does not count."""
    order = keys.argsort(axis=1, kind="stable")[:, : got[0].shape[1]]
    best = np.take_along_axis(keys, order, axis=1)
    counts = (best <= np.reshape(limits, (-1, 1))) & (best < np.inf)
    assert np.array_equal(got[0], np.where(counts, order, -1))
    assert np.array_equal(got[1], np.where(counts, best, np.inf))


def attack(device, seed, n, d):
    random = rng(seed)
    X, twins = hostile(seed, n - 30, 30, d)
    X = random.permutation(np.vstack([X, twins.astype(X.dtype)]))
    X[-3:] = X[0]
    with searching(device, X, unit=seed % 5 == 0) as (search, keys):
        everyone = np.arange(n)
        others = np.where(np.eye(n, dtype=bool), np.inf, keys)
        assert_nearest(search.nearest(3), others)

        # Every limit is some pair's key, so that pair must get through the screen.
        rows, groups = random.permutation(n)[: n // 2], random.integers(0, 4, n)
        floors = np.sort(others, axis=1)[everyone, random.integers(0, 3, n)]
        raised = np.where(groups[:, None] == groups, np.inf, np.maximum(keys, np.maximum.outer(floors, floors)))[rows]
        limits = np.sort(raised, axis=1)[np.arange(len(rows)), random.integers(0, 4, len(rows))]
        assert_nearest(
            search.nearest(2, rows, None, limits, groups, Biases(floors, floors, Blend.FLOOR)), raised, limits
        )

        shares = 0.5 / random.choice([1, 1, 2, 3, 1000], n)
        offsets = floors * random.choice([0, 0.3, 1, 50], n)
        for blend, biases, ranks in [
            (Blend.SUM, offsets, others + (offsets[:, None] + offsets)),
            (Blend.SHARE, shares, others / (shares[:, None] + shares)),
        ]:
            limits = np.sort(ranks, axis=1)[:, 1]
            for some, bounds in [(None, np.inf), (None, limits), (rows, limits[rows])]:
                got = search.nearest(2, some, limits=bounds, biases=Biases(biases, biases, blend))
                assert_nearest(got, ranks if some is None else ranks[some], bounds)

        limit = np.sort(others.ravel())[4 * n]
        near = others <= limit
        pairs = search.pairs(limit, near.sum() // 2, everyone)
        assert sorted(np.sort([pairs.rows, pairs.columns], axis=0).T.tolist()) == np.argwhere(np.triu(near)).tolist()
        assert np.array_equal(pairs.keys, keys[pairs.rows, pairs.columns])
        assert search.pairs(limit, near.sum() // 2 - 1, everyone) is None

        density = Density(np.ones(n, np.int64), np.full(n, 2, np.int64))
        parent, early = search.link(limit, n, everyone, density)  # each row collects one pair at most
        core = near.sum(axis=1) >= 2
        assert np.array_equal(density.lacking <= 0, core)
        assert early is not None
        linked = np.eye(n, dtype=bool)[parent]
        linked[early.rows, early.columns] = True
        parts = [connected_components(graph & core & core[:, None], directed=False)[1] for graph in (linked, near)]
        assert np.array_equal(*parts)


@pytest.mark.parametrize("seed", range(12))
def test_each_backends_join(device, seed):
    attack(device, seed, n=[100, 140][seed % 2], d=[3, 12, 20, 70][seed % 4])


@pytest.mark.parametrize("seed", range(8))
def test_each_coding_on_threads(monkeypatch, coding, seed):
    monkeypatch.setattr(screened_join, "_FEW_ROWS", 1)
    monkeypatch.setattr(screened_join, "_STRIP", 150)
    monkeypatch.setattr(threads, "LEAST_TASK", 1)
    attack("cpu", seed, n=450, d=[128, 131][seed % 2])


@pytest.mark.parametrize("copies", [1, 50])
def test_long_lists_from_sampled_limits(monkeypatch, copies):
    """With no margin to speak of, many rows' limits fall short, and they must be scanned again."""
    monkeypatch.setattr(neighbours, "_MARGIN", 0)
    X = np.repeat(decaying(0, 1200 // copies, 20), copies, axis=0)
    with searching("cpu", X) as (search, keys):
        np.fill_diagonal(keys, np.inf)
        for rows in (None, np.arange(0, 1200, 7)):
            *listed, kth = search.nearest_and_kth(3, 70, rows)
            assert_nearest(listed, own := keys if rows is None else keys[rows])
            assert np.array_equal(kth, np.sort(own)[:, 69])


@pytest.mark.parametrize("seed", range(8))
def test_the_tree_on_threads(monkeypatch, seed):
    monkeypatch.setattr(joins, "_MOST_SEARCHED", 1)
    attack("cpu", seed, n=1500, d=[1, 2, 5, 16][seed % 4])


def test_the_tree_gives_way_where_it_cannot_prune():
    noise = rng(0).normal(size=(4000, 14))
    for X, suits in [(noise, False), (noise * 0.2 ** np.arange(14), True)]:
        with workspace("cpu", None) as space:
            join = joins.join_rows(rows := space.load(as_matrix(X)), rows, Metric("euclidean"), space.backend.workers)
        assert isinstance(join, joins.tree_join.TreeJoin) == suits


def test_the_int8_radius_bound_holds_when_rounding_errors_line_up(device):
    """Each row and its partner are rounded straight away from each other, and lie exactly on the radius."""
    d, random = 64, rng(0)
    signs = np.append(0, random.choice([-1.0, 1.0], d - 1))
    grid = random.integers(-100, 100, (60, d)).astype(float)
    grid[:, 0] = 127  # makes the step exactly 1, so each row is quantised to its grid point
    X, everyone = np.vstack([grid + 31 / 64 * signs, grid + (3 - 31 / 64) * signs]), np.arange(120)
    query = blank_query(Goal.PAIRS)._replace(limit=np.square(X[0] - X[60]).sum(), edges=empty_edges(60))
    with workspace(device, None) as space:
        block = space.load(as_matrix(X)).block
        join = space.backend.join(block, block, Frame(np.zeros(d), 2.0**30), space.budget.spare)
        join.run(query, everyone, everyone, lambda _: None)
    assert query.edges.found == 60


@pytest.mark.parametrize("k", [1, 16, 17, 50])
def test_long_rankings_with_ties(device, k):
    with searching(device, rng(k).integers(0, 3, (70, 20)).astype(np.float32)) as (search, keys):
        assert_nearest(search.nearest(k), np.where(np.eye(70, dtype=bool), np.inf, keys))


def test_several_launches(gpu, monkeypatch):
    monkeypatch.setattr(import_module("gpuclust.backends.cuda.join"), "ROWS_A_LAUNCH", 128)
    attack(gpu, 1, n=300, d=20)


@pytest.mark.parametrize("d", [3, 20])
@pytest.mark.parametrize(
    ("left", "right"), [(np.float64, np.float16), (np.float32, np.float32), (np.int8, ml_dtypes.bfloat16)]
)
def test_between_two_sets_of_different_types(device, d, left, right):
    X, Y = (9 * decaying(0, 50, d)).astype(left), (9 * decaying(1, 140, d)).astype(right)
    with searching(device, X, Y) as (search, keys):
        columns, limit = np.arange(0, 140, 3), np.median(keys)
        assert_nearest(search.nearest(4, columns=columns), np.where(np.arange(140) % 3, np.inf, keys))
        batches = list(search.pair_batches(limit, np.arange(50), np.arange(140)))
        assert len(batches) > 1
        found = np.vstack([np.column_stack(pairs[:2]) for pairs in batches])
        assert sorted(found.tolist()) == np.argwhere(keys <= limit).tolist()


@pytest.mark.parametrize("name", ["euclidean", "sqeuclidean", "cosine", "manhattan"])
def test_a_limit_is_the_last_key_within_the_distance(name):
    metric = resolve_metric(name)
    for distance in [0.0, *rng(0).uniform(0, 2, 50)]:
        limit = metric.limit(distance)
        assert metric.distances(limit) <= distance < metric.distances(np.nextafter(limit, 9) + 1e-320)
