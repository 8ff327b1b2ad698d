import json
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import gpuclust as gc
from gpuclust.cli.methods import METHODS
from tests.files.conftest import DOCS, OTHERS, TOPICS, WIDE, X
from tests.reference import same_partition

READERS = {
    "parquet": pd.read_parquet,
    "csv": lambda path: pd.read_csv(path, dtype={"id": str}, keep_default_na=False),
    "tsv": lambda path: pd.read_csv(path, dtype={"id": str}, keep_default_na=False, sep="\t"),
    "jsonl": lambda path: pd.read_json(path, lines=True, dtype=False),
}


@pytest.mark.parametrize("frame", [DOCS, WIDE], ids=["lists", "wide"])
@pytest.mark.parametrize("source", ["parquet", "csv", "jsonl"])
@pytest.mark.parametrize("target", READERS)
def test_rows_and_columns_come_out_intact(run, frame, source, target):
    writers = {"parquet": frame.to_parquet, "csv": lambda path: frame.to_csv(path, index=False)}
    writers.get(source, lambda path: frame.to_json(path, orient="records", lines=True))(f"in.{source}")
    assert "vectors of 12 values from 'e" in run(f"cluster in.{source} -k 3 -o out.{target}").err
    out, model = READERS[target](f"out.{target}"), gc.KMeans(3, random_state=0, device="cpu").fit(X)
    assert list(out) == [*frame, "cluster", "distance"]
    assert out[list(OTHERS)].to_dict("list") == OTHERS.to_dict("list")
    assert np.array_equal(out.cluster, model.labels_)
    np.testing.assert_allclose(out.distance, model.transform(X).min(axis=1), rtol=1e-4)

    assert "the new one is 'new_cluster'" in run(f"cluster out.{target} -k 3 -o again.parquet").err
    again = pd.read_parquet("again.parquet")
    np.testing.assert_allclose(again.new_distance, out.distance, rtol=1e-4)


@pytest.mark.parametrize("index", [pd.RangeIndex(100, 160, name="doc"), pd.Index(X[:, 0] * 99.0, name="time")])
@pytest.mark.parametrize("cap", ["", "--max-memory 8KB"])
def test_a_pandas_index_is_kept_and_is_no_feature(run, index, cap):
    pd.DataFrame(X[:, :2], index).to_parquet("in.parquet")
    assert "2 values from '0', '1'" in run(f"dedup in.parquet --min-similarity 0.99 -o o.parquet {cap}").err
    assert pd.read_parquet("o.parquet").index.equals(index[gc.deduplicate(X[:, :2], 0.99) == np.arange(60)])


def test_other_types_as_text(run):
    columns = {"t": pa.array(["x"], pa.string_view()), "b": [b"\x01"], "s": [{"a": np.nan}], "n": [None], "v": [[1.5]]}
    pq.write_table(pa.table(columns), "in.parquet")
    for ending in ("csv", "jsonl"):
        run(f"dedup in.parquet --min-similarity 0.9 --text t -o o.{ending}")
    assert Path("o.csv").read_text().splitlines()[1] == '"x","01","{""a"": null}",,"[1.5]",0'
    assert json.loads(Path("o.jsonl").read_text()) == {
        "t": "x",
        "b": "01",
        "s": {"a": None},
        "n": None,
        "v": [1.5],
        "copies": 0,
    }


def test_json_lines_keep_their_own_text(run):
    line = '{"id": 18446744073709551617, "when": "2020-01-01", "x": %s, "v": [%d, 1.50], "meta": {"a": {}}}'
    lines = [line % ('"a"', 1), line % (2, 9)]
    Path("in.jsonl").write_text("\n".join(lines))
    run("cluster in.jsonl -k 1 -o out.jsonl")
    assert [text.split(', "cluster"')[0] + "}" for text in Path("out.jsonl").read_text().splitlines()] == lines
    run("cluster in.jsonl -k 1 -o out.parquet")
    assert pd.read_parquet("out.parquet").loc[1, ["id", "when"]].tolist() == ["18446744073709551617", "2020-01-01"]


def test_text_stays_text_in_a_spreadsheet(run):
    titles = ["=1+1", "@x", "-cmd|a", "-1.5", "plain"]
    DOCS[:5].assign(title=titles).rename(columns={"id": "=id"}).to_parquet("in.parquet")
    assert "before 4 cell(s)" in run("cluster in.parquet -k 1 -o out.csv").err
    assert pd.read_csv("out.csv", index_col="'=id").title.tolist() == ["'=1+1", "'@x", "'-cmd|a", "-1.5", "plain"]
    run("cluster in.parquet -k 1 -o out.csv --verbatim")
    assert pd.read_csv("out.csv").title.tolist() == titles


ADDED = {
    "fuzzy": "distance membership second_cluster second_membership third_cluster third_membership",
    "hdbscan": "probability outlier_score",
    **dict.fromkeys(["kmeans", "mini-batch", "kmedoids", "pam", "sampled-kmedoids", "mean-shift"], "distance"),
}
ADDED["ecf"] = ADDED["fuzzy"]


@pytest.mark.parametrize("method", sorted(set(METHODS) - {"dedup"}))
def test_every_method_from_a_file_to_a_model_that_assigns(run, monkeypatch, method):
    monkeypatch.setattr("gpuclust.report.map.MAP_ROWS", 3)
    options = "-k 3" * bool(METHODS[method].required)
    printed = run(
        f"cluster docs.parquet --method {method} {options} --text title -o o.parquet --json "
        "--save m.npz --report r.html"
    )
    out, summary = pd.read_parquet("o.parquet"), json.loads(printed.out)
    assert list(out)[3:] == ["cluster", *ADDED.get(method, "").split()]
    assert [cluster["size"] for cluster in summary["clusters"]] == np.bincount(out.cluster[out.cluster >= 0]).tolist()
    assert "violin" in Path("r.html").read_text()

    pd.concat([DOCS, DOCS[:1].assign(embedding=[X[0] + 3])]).to_parquet("new.parquet", index=False)
    counts = json.loads(run("assign m.npz new.parquet -o a.parquet --json").out)
    assigned = pd.read_parquet("a.parquet")
    assert np.array_equal(assigned.cluster[:60], out.cluster)
    assert assigned.novel[60]
    assert assigned.distance.idxmax() == 60
    assert counts["novel"] == assigned.novel.sum() <= 5


def test_a_column_for_each_level(run):
    run("cluster docs.parquet --method ward --levels 2,7 -o o.parquet --save m.npz")
    run("assign m.npz docs.parquet -o a.parquet")
    for name in ("o.parquet", "a.parquet"):
        levels = pd.read_parquet(name)[["cluster_2", "cluster_7"]]
        assert np.array_equal(levels, gc.AgglomerativeClustering().fit(X).cut([2, 7]))


def test_assign_takes_the_models_columns(run, refused):
    WIDE.to_csv("in.csv")
    run("cluster in.csv -k 3 --column e5,e1,e2 --save m.npz -o o.npy")
    WIDE[list(WIDE)[::-1]].to_csv("turned.csv")
    run("assign m.npz turned.csv -o a.npy")
    run("cluster turned.csv --init m.npz --column e1,e2,e5 -o b.npy")
    assert np.array_equal(np.load("a.npy"), np.load("o.npy"))
    assert np.array_equal(np.load("b.npy"), np.load("o.npy"))
    WIDE[["e1", "e2", "e3"]].to_csv("other.csv")
    assert "column 'e5'" in refused("assign m.npz other.csv -o a.npy")
    assert "12 features" in refused("assign m.npz docs.parquet -o a.npy")


def test_a_refit_keeps_its_cluster_numbers(run):
    run("cluster docs.parquet -k 3 --metric cosine --save m.npz -o first.npy")
    DOCS[::-1][5:].to_parquet("new.parquet")
    assert "metric=cosine" in run("cluster new.parquet --init m.npz -o second.npy").out
    assert np.array_equal(np.load("second.npy"), np.load("first.npy")[::-1][5:])


def test_dedup(run):
    DOCS.assign(date=pd.date_range("2020-01-01", periods=60)).to_csv("in.csv", index=False)
    printed = run("dedup in.csv --min-similarity 0.9 --priority date --text title -o kept.csv").out
    assert "3 kept and 57 dropped" in printed
    assert "kept    row 59 violin concerto" in printed
    assert READERS["csv"]("kept.csv")[["id", "copies"]].values.tolist() == [[f"00000{i}", 19] for i in (19, 39, 59)]

    loosest = json.loads(run("dedup docs.parquet --min-similarity 0.9 --all-rows -o all.parquet --json").out)["loosest"]
    out, similarities = pd.read_parquet("all.parquet"), 1 - gc.pairwise_distances(X, metric="cosine")
    assert out.duplicate_of.fillna(-1).tolist() == [-1 if i % 20 == 0 else i // 20 * 20 for i in range(60)]
    assert [group["similarity"] for group in loosest] == pytest.approx(
        sorted(similarities[first, first : first + 20].min() for first in (0, 20, 40))
    )


def test_weights_and_labels_from_columns(run):
    WIDE.assign(w=np.arange(60.0), label=TOPICS).to_parquet("in.parquet")
    run("cluster in.parquet -k 1 --weights w --centers c.npy")
    np.testing.assert_allclose(np.load("c.npy")[0], np.average(X, axis=0, weights=np.arange(60.0)))
    assert json.loads(run("score in.parquet label --column e* --json").out)["dunn"] == pytest.approx(
        gc.dunn_index(X, TOPICS)
    )


def test_an_array_in_and_a_table_out(run):
    np.save("x.npy", X)
    run("cluster x.npy -k 3 -o o.csv")
    assert list(out := pd.read_csv("o.csv")) == ["row", "cluster", "distance"]
    assert same_partition(out.cluster, TOPICS)


def test_sweep(run):
    assert "k=3 stands out" in run("sweep docs.parquet -k 2..30 --plot s.png").out
    assert Path("s.png").read_bytes().startswith(b"\x89PNG")
    assert [trial["k"] for trial in json.loads(run("sweep docs.parquet -k 5,2 --json").out)["trials"]] == [2, 5]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("cluster docs.parquet -k 3 -o docs.parquet", "overwrite an input"),
        ("cluster . -k 3 -o o.parquet", "inside the input folder"),
        ("cluster docs.parquet -k 3 -o o.csv --report no/r.html", "does not exist"),
        ("cluster docs.parquet -k 3 -o o.csv --save m.pkl", "must end in .npz"),
        ("cluster docs.parquet -k 3 -o o.csv --text body", "no columns named 'body'. The columns are 'id', 'title'"),
        ("cluster docs.parquet -k 3 -o o.csv --column title", "row 0"),
        ("assign docs.parquet docs.parquet -o o.csv", "not a saved gpuclust model"),
        ("dedup docs.parquet --min-similarity 0.9 -o docs.parquet", "overwrite an input"),
        ("sweep docs.parquet -k 2..61", "n_clusters=61"),
        ("sweep docs.parquet -k 9..3", "no k to try"),
    ],
)
def test_an_error_loses_nothing(refused, command, message):
    assert message in refused(command)
