"""Every form of input gives the clean array's answer, or an error that names the cause and the row."""

import ml_dtypes
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import gpuclust as gc
from tests.conftest import unavailable
from tests.reference import blobs

# Small whole numbers, which every type holds exactly.
CLEAN = np.clip(np.round(blobs(25, [20] * 3, 24, 2.0, 20.0)[0] + 60), 0, 127).astype(np.float32)
CLEAN.flags.writeable = False
TYPES = ["f2", "f8", ">f4", "i1", "u1", "i2", "u2", "i4", "i8", "u8", np.longdouble, ml_dtypes.bfloat16, object]
FORMS = {
    **{np.dtype(dtype).str: lambda dtype=dtype: CLEAN.astype(dtype) for dtype in TYPES},
    "read-only": lambda: CLEAN,
    "strided": lambda: np.repeat(CLEAN, 2, axis=1)[:, ::2],
    "reversed": lambda: CLEAN[::-1].copy()[::-1],
    "fortran": lambda: np.asfortranarray(CLEAN),
    "fortran float16": lambda: np.asfortranarray(CLEAN, np.float16),
    "lists": CLEAN.tolist,
    "frame": lambda: pd.DataFrame(CLEAN).add_prefix("x"),
    "mixed frame": lambda: pd.DataFrame(CLEAN).astype({0: "int64", 1: "Int32", 2: "Float64"}),
    "column of vectors": lambda: pd.Series(list(CLEAN)),
}


def assert_clean_answer(X, device):
    model, clean = (gc.KMeans(3, init=CLEAN[:3], max_iter=2, device=on) for on in (device, "cpu"))
    assert np.array_equal(model.fit(X).cluster_centers_, clean.fit(CLEAN).cluster_centers_)
    assert type(model.labels_) is type(model.cluster_centers_) is np.ndarray
    assert np.array_equal(model.predict(X), clean.labels_)
    return model


@pytest.fixture(scope="module")  # before the emulator, whose CuPy would break the import
def torch():
    try:
        import torch
    except ImportError:
        unavailable("PyTorch is not installed")
    return torch


@pytest.mark.parametrize("form", FORMS)
def test_any_type_and_layout(device, form):
    assert_clean_answer(FORMS[form](), device)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64", "int64"])
def test_torch_tensors(device, torch, dtype):
    X = torch.tensor(CLEAN.T.copy(), requires_grad=True).to(getattr(torch, dtype)).T
    assert_clean_answer(X, device)
    model = gc.KMeans(3, init=X[:3], device=device).fit(X, sample_weight=X[:, 0])
    expected = gc.KMeans(3, init=CLEAN[:3], device="cpu").fit(CLEAN, sample_weight=CLEAN[:, 0])
    assert model.inertia_ == expected.inertia_


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
def test_torch_cuda_tensors(dtype):
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("PyTorch sees no GPU")
    X = torch.tensor(CLEAN, device="cuda", requires_grad=True).to(getattr(torch, dtype))
    assert assert_clean_answer(X, "auto").device_ == "cuda:0"


@pytest.mark.parametrize("form", ["<f2", "<i4", "read-only", "fortran"])
@pytest.mark.parametrize("asked", ["auto", "cpu"])
def test_cupy_arrays(gpu, form, asked):
    import cupy

    model = assert_clean_answer(cupy.asarray(FORMS[form]()), asked)
    assert model.device_ == ("cpu" if asked == "cpu" else "cuda:0")


def test_booleans(device):
    assert gc.pairwise_distances(np.array([[True, False], [True, True]]), metric="jaccard", device=device)[0, 1] == 0.5


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_the_users_arrays_are_not_modified(device, metric):
    arrays = CLEAN.astype(float), CLEAN[:3].astype(float), np.linspace(3, 9, len(CLEAN))
    X, init, weights = (array.copy() for array in arrays)
    gc.KMeans(3, init=init, metric=metric, device=device).fit(X, sample_weight=weights)
    gc.pairwise_distances(X, metric="correlation", device=device)
    assert all(np.array_equal(*pair) for pair in zip(arrays, (X, init, weights), strict=True))
    assert X.flags.writeable


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32, np.float64])
@pytest.mark.parametrize(("value", "name"), [(np.nan, "NaN"), (-np.inf, "infinity")])
def test_the_first_non_finite_row_is_named(device, dtype, value, name):
    X = CLEAN.astype(dtype)
    X[[41, 57], [5, 2]] = value
    with pytest.raises(ValueError, match=f"X contains {name} in row 41, column 5"):
        gc.KMeans(2, device=device).fit(X)


def test_a_zero_row_under_cosine_is_named(device):
    X = CLEAN.copy()
    X[[13, 20]] = 0
    with pytest.raises(ValueError, match="row 13 of X has zero length"):
        gc.KMeans(metric="cosine", device=device).fit(X)


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (np.ones(5), r"2-d.*\(5,\)"),
        (np.ones((2, 2, 2)), "2-d"),
        (np.ones((0, 3)), "0 sample"),
        ([[1, 2], [1, 2], [3]], "row 2 is not as long"),
        (pd.Series([[1, 2], [1, 2], [3]]), "row 2 is not as long"),
        ([["a", "b"]], "must hold numbers"),
        (np.ones((2, 2), complex), "Complex"),
        ([[1.0], [1e200]], "too large to square, in row 1"),
        ([[1.0], [None]], "row 1"),
        (np.ma.masked_equal([[1, 2], [3, 0]], 0), "masked value in row 1"),
        (pd.DataFrame({"x": [1, 2], "name": [3, "b"]}), "row 1 holds 'b'"),
        (pd.DataFrame({"x": [1, 2], "id": ["007", "008"]}), "row 0 holds '007'"),
        (pd.DataFrame({"x": [1.5, 2], "y": pd.array([1, None], "Int64")}), "row 1"),
    ],
)
def test_bad_input(X, message):
    with pytest.raises(ValueError, match=message):
        gc.KMeans(1).fit(X)


def test_sparse_input_is_refused_with_the_fix():
    with pytest.raises(TypeError, match="toarray"):
        gc.KMeans(1).fit(sparse.csr_array(CLEAN))


@pytest.mark.parametrize(
    ("weights", "message"),
    [([1, -1, 1], "-1.0 at row 1"), ([1, 1, np.nan], "nan at row 2"), ([1, 1], "3 rows"), (0, "zero")],
)
def test_bad_weights(weights, message):
    with pytest.raises(ValueError, match=message):
        gc.KMeans(1).fit(CLEAN[:3], sample_weight=weights)


def test_unusable_column_names_are_refused_before_the_work():
    with pytest.raises(TypeError, match="string names"):
        gc.KMeans(3, init=lambda *_, **__: pytest.fail("the fit began")).fit(
            pd.DataFrame(CLEAN).rename(columns={0: "a"})
        )


def test_predict_checks_the_columns():
    frame = FORMS["frame"]()
    model = gc.KMeans(3).fit(frame)
    with pytest.raises(ValueError, match="same order"):
        model.predict(frame.iloc[:, ::-1])
    with pytest.raises(ValueError, match="has 5 features"):
        gc.KMeans(3).fit(CLEAN).predict(CLEAN[:, :5])
