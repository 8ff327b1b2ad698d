import numpy as np
import pytest
from scipy.spatial.distance import pdist

import gpuclust as gc
from gpuclust.cli import main
from tests.density.textbook import clumps

X = clumps(0, 100, 20).astype(np.float32)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, array in {"x": X, "d": pdist(X), "first": np.arange(3)}.items():
        np.save(f"{name}.npy", array)


COMMANDS = {
    "x.npy --method fuzzy -k 4 --memberships more.npy": gc.FuzzyCMeans(4),
    "x.npy --method FuzzyCMeans -k 3 --m 1.2 --metric cosine --memberships more.npy": gc.FuzzyCMeans(
        3, m=1.2, metric="cosine"
    ),
    "x.npy --method ecf -k 9 --n-runs 4 --memberships more.npy": gc.ECFMeans(9, 4),
    "x.npy --method k-medoids -k 3 --init first.npy --medoids more.npy": gc.KMedoids(3, init=[0, 1, 2]),
    "d.npy --method pam -k 7 --metric precomputed --medoids more.npy": gc.KMedoids(7, method="pam"),
    "x.npy --method sampled-kmedoids -k 5 --sample-size 20 --n-samples 2 --medoids more.npy": gc.KMedoids(
        5, method="sampled", sample_size=20, n_samples=2
    ),
}


@pytest.mark.parametrize("command", COMMANDS)
def test_a_command_equals_its_estimator(command, capsys):
    assert main(["cluster", *command.split(), "-o", "out.npy", "--seed", "3", "--device", "cpu"]) == 0
    model = COMMANDS[command].set_params(random_state=3, device="cpu").fit(X)
    assert np.array_equal(np.load("out.npy"), model.labels_)
    assert np.array_equal(
        np.load("more.npy"), model.medoid_indices_ if "--medoids" in command else model.predict_proba(X)
    )
    assert f"in {model.n_clusters} clusters" in capsys.readouterr().out


@pytest.mark.parametrize(
    "command", ["--method fuzzy", "--method ecf -k 2 --m 2", "--method pam -k 2 --metric precomputed --centers c.npy"]
)
def test_a_usage_error(command):
    with pytest.raises(SystemExit, match="2"):
        main(["cluster", "x.npy", *command.split(), "-o", "out.npy"])
