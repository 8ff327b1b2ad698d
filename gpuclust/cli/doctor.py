"""Show the versions and the device, say why a GPU is not in use, and check each kernel against the CPU."""

import argparse
import platform

import gpuclust

_LIBRARIES = ("numpy", "scipy", "scikit-learn", "numba")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """The doctor has no options of its own."""


def run(args: argparse.Namespace) -> int:
    from importlib.metadata import version

    from gpuclust.backends import selection
    from gpuclust.backends.cuda import sources
    from gpuclust.data.memory import format_size
    from gpuclust.diagnostics import compare_kernels

    driver = selection.driver_version()
    _show("gpuclust", f"{gpuclust.__version__}, on Python {platform.python_version()}, {platform.platform()}")
    _show("libraries", ", ".join(f"{name} {version(name)}" for name in _LIBRARIES))
    _show("kernels", f"{len(list(sources.DIRECTORY.glob('*.cu')))} files in {sources.DIRECTORY}")
    _show("driver", "none" if driver is None else f"CUDA {driver // 1000}.{driver % 1000 // 10}")

    problem = selection.gpu_problem(None) if args.device == "auto" else None
    backend = selection.select_backend("cpu" if problem else args.device)
    with backend.activate():
        _show("device", f"{backend.name}, {backend.describe()}, {format_size(backend.free_memory())} free")
    if backend.name == "cpu":
        _show("GPU", f"not in use: {problem or 'the CPU was asked for'}")
        return 0

    failures = 0
    for name, fault in compare_kernels(backend.name):
        _show("FAILED" if fault else "ok", f"{name}: {fault}" if fault else name)
        failures += fault is not None
    print(f"{failures} check(s) failed: use --device cpu." if failures else "Every kernel agrees with the CPU.")
    return min(failures, 1)


def _show(label: str, text: str) -> None:
    print(f"{label:10} {text}", flush=True)
