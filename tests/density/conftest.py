import warnings

import pytest

from gpuclust import DegenerateClusteringWarning


@pytest.fixture(autouse=True)
def any_result_will_do():
    """These tests want the right answer at useless thresholds too. `pytest.warns` still sees the warning."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DegenerateClusteringWarning)
        yield
