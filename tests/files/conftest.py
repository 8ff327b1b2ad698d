import numpy as np
import pandas as pd
import pytest

from gpuclust.cli import main
from tests.reference import blobs

WORDS = ["apple orchard", "river boat", "violin concerto"]
X, TOPICS = blobs(0, [20] * 3, 12, 0.05)
X = X.astype(np.float32)
OTHERS = pd.DataFrame(
    {
        "id": [f"{i:07}" for i in range(60)],
        "title": ["NA", 'a "quoted",\nsplit; line', *(f"{WORDS[topic]} nº {i}" for i, topic in enumerate(TOPICS[2:]))],
    }
)
DOCS = OTHERS.assign(embedding=list(X))
WIDE = pd.concat([OTHERS, pd.DataFrame(X).add_prefix("e")], axis=1)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    DOCS.to_parquet("docs.parquet")
    return tmp_path


@pytest.fixture
def run(capsys):
    """run(command) must succeed, and gives what it printed."""

    def call(command):
        status = main([*command.split(), "--device", "cpu"])
        printed = capsys.readouterr()
        assert status == 0, printed.err
        return printed

    return call


@pytest.fixture
def refused(capsys, folder):
    """refused(command) must fail in one line and change no file, and gives that line."""

    def call(command):
        before = {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
        assert main([*command.split(), "-q", "--device", "cpu"]) == 1
        assert {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()} == before
        (line,) = capsys.readouterr().err.splitlines()
        return line

    return call
