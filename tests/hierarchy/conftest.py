import pytest

from gpuclust.hierarchy import linkages, rounds
from gpuclust.scans import groups


@pytest.fixture(autouse=True)
def small_inputs_take_the_large_paths(monkeypatch):
    monkeypatch.setattr(linkages, "SMALL_MATRIX", 0)
    monkeypatch.setattr(rounds, "FEW_MEANS", 8)
    monkeypatch.setattr(rounds, "CACHED_MATRIX", 8)
    monkeypatch.setattr(groups, "_CPU_SIDE", 37)
    monkeypatch.setattr(groups, "_GPU_SIDE", 64)
