"""The examples in the docs and the docstrings run."""

import doctest
import inspect
import re
from pathlib import Path

import pytest

import gpuclust

ROOT = Path(__file__).parents[1]
DOCUMENTED = [name for name in gpuclust.__all__ if not name.endswith(("Error", "Warning", "__"))]
EXAMPLES = {
    f"{page.name}-{number}": code
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
    for number, code in enumerate(re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL))
}


@pytest.mark.parametrize("name", EXAMPLES)
def test_a_pages_example(name):
    exec(EXAMPLES[name], {})


@pytest.mark.parametrize("name", DOCUMENTED)
def test_a_docstrings_example(name):
    result = doctest.testmod(inspect.getmodule(getattr(gpuclust, name)))
    assert result.attempted > 0
    assert result.failed == 0
