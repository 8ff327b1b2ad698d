"""Compiles every kernel for real cards with NVRTC, which needs no GPU."""

import re

import pytest

from gpuclust.backends.cuda import sources
from gpuclust.backends.protocol import Formula, Kind
from tests.conftest import unavailable
from tests.emulator.cupy import STATIC_SHARED

try:
    from cuda.bindings import nvrtc

    nvrtc.nvrtcVersion()
except (ImportError, RuntimeError) as error:
    unavailable(f"NVRTC is not installed ({error})")

ARCHITECTURES = [75, 80, 89, 90, 100, 120]
ADDED_BY_CUPY = ["-ftz=true", "--device-as-default-execution-space"]
FILES = sorted(path.name for path in sources.DIRECTORY.glob("*.cu"))


def build(file, target, kind=Kind.FLOAT32, formula=Formula.EUCLIDEAN, real="float", result="float"):
    """The compiler's log and the PTX."""
    defines = {"OTHER": sources.C_TYPES[kind], "FORMULA": formula.name, "REAL": real, "RESULT": result}
    options = [*sources.options(kind, **defines), f"-arch=sm_{target}", "--ptxas-options=-v", *ADDED_BY_CUPY]
    _, program = nvrtc.nvrtcCreateProgram(sources.source(file).encode(), file.encode(), 0, [], [])
    (status,) = nvrtc.nvrtcCompileProgram(program, len(options), [option.encode() for option in options])
    log = bytearray(nvrtc.nvrtcGetProgramLogSize(program)[1])
    nvrtc.nvrtcGetProgramLog(program, log)
    assert status == nvrtc.nvrtcResult.NVRTC_SUCCESS, log.decode()
    ptx = bytearray(nvrtc.nvrtcGetPTXSize(program)[1])
    nvrtc.nvrtcGetPTX(program, ptx)
    nvrtc.nvrtcDestroyProgram(program)
    return log.decode(), ptx.decode()


def entry_of(ptx, kernel):
    return ptx.split(f".entry {kernel}(")[1].split(".entry ")[0]


def assert_lean(log):
    assert "warning" not in log
    assert set(re.findall(r"(\d+) bytes (?:spill stores|spill loads|stack frame)", log)) == {"0"}, log
    assert all(int(size) <= STATIC_SHARED for size in re.findall(r"(\d+) bytes smem", log)) or "distances" in log


@pytest.mark.parametrize("target", ARCHITECTURES)
@pytest.mark.parametrize("file", FILES)
def test_no_kernel_spills_on_any_architecture(file, target):
    # Each architecture also takes its turn at another kind of row.
    for kind in {Kind.FLOAT32, Kind(ARCHITECTURES.index(target))}:
        assert_lean(build(file, target, kind)[0])


@pytest.mark.parametrize("target", ARCHITECTURES)
@pytest.mark.parametrize("formula", Formula, ids=lambda formula: formula.name)
def test_every_metric_compiles_without_spills(formula, target):
    assert_lean(build("distances.cu", target, formula=formula)[0])
    assert_lean(build("distances.cu", target, Kind.FLOAT64, formula, "double", "double")[0])


@pytest.mark.parametrize(("target", "shape"), [(75, "m8n8k16"), (90, "m16n8k32")])
def test_the_screen_uses_tensor_cores(target, shape):
    ptx = build("gains.cu", target)[1]
    assert f"mma.sync.aligned.{shape}" in ptx
    assert ("cp.async" in ptx) == (target >= 80)


@pytest.mark.parametrize(("target", "shape"), [(75, "m16n8k8"), (90, "m16n8k16")])
def test_fuzzy_products_use_tensor_cores(target, shape):
    assert f"mma.sync.aligned.{shape}.row.col.f32.f16" in build("products.cu", target)[1]


def test_a_warp_reads_its_row_in_batches():
    """A branch between two reads would make the second wait for the first."""
    kernel = entry_of(build("rows.cu", 90)[1], "own_distances")
    assert max(run.count("ld.global.f32") + run.count("ld.global.b32") for run in kernel.split("bra")) >= 12


@pytest.mark.parametrize("file", ["rows.cu", "sums.cu", "gains.cu", "neighbours.cu"])
def test_float64_arithmetic_cannot_be_fused(file):
    """The emulator cannot see this, and the same bits on CPU and GPU depend on it."""
    ptx = build(file, 90)[1]
    assert "mul.rn.f64" in ptx
    assert not re.search(r"\b(fma\.rn|mul|add|sub)\.f64", ptx)
