"""The examples in the docs and the docstrings run."""

import doctest
import re
from pathlib import Path

import pytest

from gpuclust import pairwise
from gpuclust.partitional import kmeans

ROOT = Path(__file__).parents[1]
EXAMPLES = {
    f"{page.name}-{number}": code
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
    for number, code in enumerate(re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL))
}


@pytest.mark.parametrize("name", EXAMPLES)
def test_a_pages_example(name):
    exec(EXAMPLES[name], {})


@pytest.mark.parametrize("module", [kmeans, pairwise])
def test_a_docstrings_example(module):
    result = doctest.testmod(module)
    assert result.attempted > 0
    assert result.failed == 0
