"""Finds the kernel sources and the options they are compiled with. Needs no CuPy."""

import re
from pathlib import Path

from gpuclust.backends.protocol import Kind

_PACKAGE = Path(__file__).parents[2]
# An installed package carries its kernels. A checkout keeps them beside the package.
DIRECTORY = _PACKAGE / "_kernels" if (_PACKAGE / "_kernels").is_dir() else _PACKAGE.parent / "kernels"

C_TYPES = {
    Kind.FLOAT32: "float",
    Kind.FLOAT64: "double",
    Kind.FLOAT16: "Half",
    Kind.BFLOAT16: "BFloat",
    Kind.INT8: "Int8",
    Kind.UINT8: "UInt8",
}


def source(name: str) -> str:
    """A kernel file with its headers inlined, once each: CuPy's cache would not notice a changed header."""
    seen = set()

    def expand(file: str) -> str:
        if file in seen:
            return ""
        seen.add(file)
        lines = [f'#line 1 "{file}"']
        for number, line in enumerate((DIRECTORY / file).read_text(encoding="utf-8").splitlines(), start=1):
            header = re.fullmatch(r'#include "(.+)"', line)
            lines.append(f'{expand(header[1])}\n#line {number + 1} "{file}"' if header else line)
        return "\n".join(lines)

    return expand(name) + "\n"


def options(kind: Kind, **defines: str) -> tuple[str, ...]:
    defines = {"STORED": C_TYPES[kind], **defines}
    return ("-std=c++17", "--fmad=false", *(f"-D{name}={value}" for name, value in defines.items()))
