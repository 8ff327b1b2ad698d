"""Plants one fault at a time in the kernels, to show that the emulated suite and the self-check can fail."""

from importlib import import_module

import pytest

import gpuclust as gc
from gpuclust.backends.cuda import sources
from gpuclust.backends.protocol import Kind
from gpuclust.cli import main
from tests import test_neighbours, test_scans, test_screens
from tests.cuda import test_bounds
from tests.emulator import emulated_gpu
from tests.emulator.kernels import KernelFault
from tests.partitional import test_medoids

pytestmark = pytest.mark.usefixtures("emulator_ready")


def nearest():
    test_scans.test_nearest_and_second_nearest("cuda", 129, 129, 64)


def sums():
    test_scans.test_sums_depend_on_neither_order_nor_history("cuda")


def order():
    test_scans.test_exact_distances_match_the_documented_order_bit_for_bit("cuda", 100)


def bound():
    test_screens.test_int8_bound_holds_when_rounding_errors_line_up("cuda")


def radius():
    test_neighbours.test_the_int8_radius_bound_holds_when_rounding_errors_line_up("cuda")


def roundings():
    test_bounds.attack(test_bounds.on_the_grid)


def underflow():
    test_bounds.attack(test_bounds.outliers)


def neighbours():
    test_neighbours.attack("cuda", 1, n=140, d=20)


def products():
    import_module("gpuclust.backends.cuda.selfcheck").check_products(0)


def swaps():
    test_medoids.test_fasterpam_makes_the_plain_algorithms_swaps("cuda", 2, 9)


# name: (file, right text, wrong text, the test that must notice, how)
FAULTS = {
    "no barrier": ("nearest.cu", "__syncthreads();  // this step's", "//", nearest, KernelFault, "shared"),
    "short wait": ("nearest.cu", "wait<STAGES - 2>", "wait<STAGES - 1>", nearest, KernelFault, "cp.async"),
    "overrun": ("nearest.cu", "min(thread_index(), n - 1)", "thread_index()", nearest, KernelFault, "out-of-bounds"),
    "fragment": ("nearest.cu", "[r % 2 * 2 + c % 2]", "[c % 2 * 2 + r % 2]", nearest, gc.DeviceError, "self-check"),
    "tie rule": ("nearest.cu", "rival < best", "rival > best", nearest, gc.DeviceError, "self-check"),
    "weak bound": ("quantise.cu", "sqrtf(error_square) *", "0.5f * sqrtf(error_square) *", bound, AssertionError, None),
    "short radius": ("neighbours.cu", "radius + 2 * y.error", "radius + 1.9f * y.error", radius, AssertionError, None),
    "thin column": ("neighbours.cu", "-2 * (radius +", "-1.9f * (radius +", radius, AssertionError, None),
    "no roundoff": ("quantise.cu", "+ 64 * ROUNDOFF * length", "", roundings, AssertionError, "floor is too high"),
    "no slack": ("quantise.cu", "- SLACK * length * length", "", roundings, AssertionError, "on the radius"),
    "no underflow": ("quantise.cu", "0x1p-50f", "0x1p-80f", underflow, AssertionError, "floor is too high"),
    "stale sum": ("sums.cu", "if (from >= 0) atomicAdd", "if (from > 0) atomicAdd", sums, AssertionError, None),
    "open ball": ("neighbours.cu", "if (key > reach)", "if (key >= reach)", neighbours, gc.DeviceError, "link"),
    "late core": ("neighbours.cu", "))) <= weight", "))) < -weight", neighbours, AssertionError, None),
    "lost tile": ("neighbours.cu", "top / TILE + 1", "max(top / TILE, 1)", neighbours, AssertionError, None),
    "rank order": ("neighbours.cu", "name < other.name", "name > other.name", neighbours, gc.DeviceError, "k-nearest"),
    "low half": (
        "products.cu",
        "ptx::mma_f16(part, low, b_high[0], b_high[1]);",
        "",
        products,
        gc.DeviceError,
        "product",
    ),
    "high floor": ("swaps.cu", "]) * shrink", "]) * 1.3", swaps, AssertionError, None),
    "sum order": (
        "rows.cu",
        "half = 16; half > 0; half /= 2) x +=",
        "half = 1; half < 32; half *= 2) x +=",
        order,
        AssertionError,
        None,
    ),
}


def plant(monkeypatch, file, right, wrong):
    source = sources.source
    assert source(file).count(right) == 1
    monkeypatch.setattr(
        sources, "source", lambda name: source(name).replace(right, wrong) if name == file else source(name)
    )


@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault_is_caught(monkeypatch, fault):
    *change, check, error, message = FAULTS[fault]
    plant(monkeypatch, *change)
    with emulated_gpu(fresh=True), pytest.raises(error, match=message):
        check()


def test_a_faulty_card_is_refused_every_time(monkeypatch):
    plant(monkeypatch, *FAULTS["fragment"][:3])
    with emulated_gpu(fresh=True):
        for _ in range(2):
            with pytest.raises(gc.DeviceError, match="cuda:0 failed its self-check"):
                gc.KMeans(2).fit(test_scans.rng(0).random((9, 2), "float32"))


def test_doctor_names_a_faulty_kernel(monkeypatch, capsys):
    plant(monkeypatch, "sums.cu", "* weight *", "*")
    monkeypatch.setattr("gpuclust.diagnostics.KINDS", [Kind.FLOAT32])
    with emulated_gpu(fresh=True):
        assert main(["doctor"]) == 1
    failed = [line for line in capsys.readouterr().out.splitlines() if line.startswith("FAILED")]
    assert len(failed) == 1
    assert "centroids, float32" in failed[0]
