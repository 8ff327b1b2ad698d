from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from gpuclust.io.columns import Wishes
from gpuclust.io.tables import read_table
from tests.files.conftest import DOCS, OTHERS, WIDE, X

LISTS = DOCS.assign(embedding=X.tolist())
CLEAN = WIDE.to_csv(index=False)
GERMAN = WIDE.to_csv(index=False, sep=";", decimal=",")
TEXTS = {
    "wide.csv": CLEAN,
    "indexed.csv": WIDE.to_csv(),
    "unnamed.csv": pd.concat([OTHERS, pd.DataFrame(X)], axis=1).to_csv(),
    "dated.csv": WIDE.assign(day="01.02.2020").to_csv(index=False),
    "spaces.txt": WIDE.to_csv(sep=" ", index_label="row"),
    "row names.csv": WIDE.to_csv(index_label=False),
    "r lists.csv": OTHERS.assign(v=[f"c{tuple(row)}" for row in X.tolist()]).to_csv(index=False),
    "wide.tsv": WIDE.to_csv(index=False, sep="\t"),
    "german.csv": GERMAN,
    "windows.csv": "\ufeff" + WIDE.to_csv(index=False, lineterminator="\r\n"),
    "blank rows.csv": CLEAN.replace("\n0000030", "\n\n   \n,,,,,,,,,,,,,\n0000030") + "\n\n",
    "title.csv": f"Export of 2024, all rows\n\n{CLEAN}",
    "padded title.csv": f"Bericht;;;;;;;;;;;;;\n;;;;;;;;;;;;;\n{GERMAN}",
    "json.csv": LISTS.to_csv(index=False),
    "arrays.csv": DOCS.to_csv(),
    "arrays.tsv": DOCS.to_csv(sep="\t"),
    "scalars.csv": DOCS.assign(embedding=list(map(list, X))).to_csv(index=False),
    "reprs.csv": DOCS.assign(embedding=list(map(repr, X))).to_csv(index=False),
    "semicolons.csv": LISTS.to_csv(index=False, sep=";"),
    "lists.jsonl": "\ufeff" + LISTS.to_json(orient="records", lines=True).replace("\n", "\r\n\r\n"),
    "wide.jsonl": WIDE.to_json(orient="records", lines=True),
}


def read(text, name="in.csv", **options):
    Path(name).write_text(text, encoding="utf-8", newline="")
    return read_table(Path(name), **options)


def assert_clean(table):
    np.testing.assert_allclose(table.vectors, X, rtol=0, atol=2e-7)
    assert {name: table.column(name).to_pylist() for name in OTHERS} == OTHERS.to_dict("list")


@pytest.mark.parametrize("name", TEXTS)
def test_text_as_people_save_it(name):
    assert_clean(read(TEXTS[name], name))


@pytest.mark.parametrize(
    "kind", [pa.list_(pa.float32()), pa.large_list(pa.float64()), pa.list_(pa.float32(), 12), pa.string()], ids=str
)
def test_parquet_lists(kind):
    column = pa.array(list(map(str, X.tolist())) if kind == pa.string() else X.tolist(), kind)
    pq.write_table(pa.table({**OTHERS, "year": range(60), "v": column}), "in.parquet", row_group_size=25)
    assert_clean(read_table(Path("in.parquet")))


def test_parquet_keeps_half_floats():
    pq.write_table(pa.table({"v": pa.FixedSizeListArray.from_arrays(X.astype(np.float16).ravel(), 12)}), "in.parquet")
    assert read_table(Path("in.parquet")).vectors.tobytes() == X.astype(np.float16).tobytes()


def test_shards_come_in_their_natural_order(folder):
    for part in range(12):
        (place := folder / "shards" / f"half={part // 6:02}").mkdir(parents=True, exist_ok=True)
        DOCS[5 * part : 5 * part + 5].to_parquet(place / f"part-{part}.parquet", index=False)
    pd.DataFrame({"id": [], "embedding": []}).to_parquet(folder / "shards" / "empty.parquet")
    (folder / "shards" / "_SUCCESS").touch()
    (folder / "shards" / ".part-0.parquet").touch()
    assert_clean(table := read_table(folder / "shards"))
    assert table.column("half").to_pylist() == ["00"] * 30 + ["01"] * 30


@pytest.mark.parametrize("delimiter", [",", "\t", " "])
def test_numbers_with_no_header(delimiter):
    np.savetxt("in.csv", X, delimiter=delimiter)
    np.testing.assert_array_equal(read_table(Path("in.csv")).vectors, X)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("userId", 7),
        ("Unnamed: 0", 7),
        ("doc_id", 0.5),
        ("label", 1),
        ("ref", range(100, 160)),
        ("zip", "0123"),
        ("userid", 7),
    ],
)
def test_an_id_is_left_out_and_named(name, values):
    table = read(pd.DataFrame({name: values, "height": X[:, 0], "weight": X[:, 1]}).to_csv(index=False))
    assert table.choice.names == ["height", "weight"]
    assert f"leaving out {name!r}" in table.notes[-1]


def test_columns_by_name_and_pattern():
    text = WIDE.assign(price=1.5).to_csv(index=False)
    assert_clean(read(text, wishes=Wishes(["e[0-9]*"])))
    np.testing.assert_allclose(read(text, wishes=Wishes(["e3,E1", "price"])).vectors[0], [X[0, 3], X[0, 1], 1.5])


def spoilt(cell, row=41):
    cells = [str(vector) for vector in X.tolist()]
    return OTHERS.assign(v=[*cells[:row], cell, *cells[row + 1 :]]).to_csv(index=False)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (spoilt(str(np.zeros(2000))), "row 41 .*'...'"),
        (spoilt("[1.0, 2.0]"), "row 41 .*has 2 values.* have 12"),
        (spoilt(""), "row 41 .*missing"),
        (spoilt("[]"), "row 41 .*empty"),
        (spoilt("[1.0, 2."), "row 41 .*cut off"),
        (spoilt(str(["x"] * 12)), "row 41 .*not a number"),
        (CLEAN.replace(f",{X[41, 3]!s},", ",,"), "'e3', row 41 .*missing"),
        (CLEAN.replace(f",{X[41, 3]!s},", ",n/a,"), "'e3', row 41 .*'n/a' is not a number"),
        (CLEAN.replace(f",{X[41, 3]!s},", ",1,2,"), "has 15 cells.* 14.*0000041"),
        (LISTS.assign(other=X.tolist()).to_csv(), "--column: 'embedding', 'other'"),
        (WIDE.assign(price=1.5).to_csv(), "could take in 'price'.*--column 'e"),
        (pd.DataFrame({"customer": X[:, 0].argsort(), "x": X[:, 0]}).to_csv(), "'customer' could be an id"),
        (OTHERS.to_csv(), "no column holds vectors"),
        ("a;b\n1,234;2,500\n3,100;4,000\n", "'1,234'.*--decimal"),
        ("a;b\n1,5;2,5\n3.25;4,0\n", "row 1 .*'3.25' is not a number with the decimal mark ','"),
        ("name,2019,2020\nx,1,2\ny,3,5\n", "--header or --no-header"),
        ('a,b,t\n1.5,2.5,"open\n3.5,4.5,x\n', "never closed"),
        ('v\n"[0,5 1,5]"\n', "decimal points"),
        ("a,b\n1.5,(2.5)\n2.5,1.0\n", "'\\(2.5\\)' is not a number"),
        ("name,a,b\nx,1.5,1\ny,2.5,1\nTotal,4.0,2\n", "labelled 'Total'"),
        ("a,b,c\n1.5,NA,1.5\n2.5,NA,1.5\n3.5,1.5,1.5\n", "'b', row 0 .*'NA'"),
        ("text,year\nsome words,2020\nmore,2020\n", "only feature found is 'year'"),
        ("t,t,a,b\nx,y,1.5,2.5\n", "more than one column named 't'"),
        ("", "is empty"),
        ("a,b\n", "has no rows"),
    ],
)
def test_a_refusal_names_the_cause(text, message):
    with pytest.raises(ValueError, match=message):
        read(text)


def test_options_settle_what_is_ambiguous():
    assert read("a;b\n1,234;2,500\n", decimal=",").vectors.tolist() == [[1.234, 2.5]]
    assert read("a;b\n1,234;2,500\n", decimal=".").vectors.tolist() == [[1234, 2500]]
    assert read("a;b\n1.234,5;2,5\n").vectors.tolist() == [[1234.5, 2.5]]
    assert len(read("name,2019,2020\nx,1,2\ny,3,5\n", header=True).vectors) == 2
    assert len(read("name,2019,2020\nx,1,2\ny,3,5\n", header=False).vectors) == 3


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("in.csv", "a,b\né,1.5\n".encode("latin-1"), "not UTF-8"),
        ("in.parquet", b"PAR1 and no more", "not a whole Parquet file"),
        ("in.jsonl", b'{"v": [1.5]}\n{"v": [1.', "line 2 "),
        ("in.jsonl", b'{"v": [1.5]}\n{"w": 1}', "row 1 (counting from 0): the vector is missing"),
        ("in.jsonl", b'{"v": [1.5, 2]}\n{"v": [1, null]}', "row 1 (counting from 0): a value is missing"),
        ("in.xlsx", b"", "must be a .npy, .parquet"),
    ],
)
def test_a_bad_file_is_one_line(refused, folder, name, content, message):
    (folder / name).write_bytes(content)
    assert message in refused(f"cluster {name} -k 1 -o out.csv")
