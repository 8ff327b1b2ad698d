"""The examples in the docs and the docstrings run."""

import doctest
import inspect
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import gpuclust
from gpuclust.cli import main
from tests.reference import blobs

ROOT = Path(__file__).parents[1]
DOCUMENTED = [name for name in gpuclust.__all__ if not name.endswith(("Error", "Warning", "__"))]
EXAMPLES = {
    f"{page.name}-{number}": code
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
    for number, code in enumerate(re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL))
}


@pytest.mark.parametrize("name", EXAMPLES)
def test_a_pages_example(name, tmp_path, monkeypatch):
    if "bertopic" in EXAMPLES[name]:
        pytest.importorskip("bertopic")
    monkeypatch.chdir(tmp_path)
    exec(EXAMPLES[name], {"__name__": "__main__"})


@pytest.mark.parametrize("page", ["README.md", "docs/cli.md", "docs/scale.md"])
def test_a_pages_commands(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X, topics = blobs(0, [20] * 30, 24, 0.1)
    docs = pd.DataFrame({"title": [f"about topic{topic}" for topic in topics], "embedding": list(X)})
    Path("shards").mkdir()
    for name in ("docs", "new", "shards/0"):
        docs.to_parquet(f"{name}.parquet")
    np.save("embeddings.npy", X)
    blocks = "".join(re.findall(r"```sh\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL))
    commands = re.findall(r"^(?:uv run )?gpuclust ([^#\n]*)", blocks, re.MULTILINE)
    assert commands
    assert [main(command.split()) for command in commands] == [0] * len(commands)


def test_links_lead_somewhere():
    for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]:
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
            target = page.parent / file if file else page
            assert target.exists(), (page.name, file)
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE) if anchor else [""]
            assert anchor in [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings], (
                page.name,
                anchor,
            )


@pytest.mark.parametrize("name", DOCUMENTED)
def test_a_docstrings_example(name):
    result = doctest.testmod(inspect.getmodule(getattr(gpuclust, name)))
    assert result.attempted > 0
    assert result.failed == 0
