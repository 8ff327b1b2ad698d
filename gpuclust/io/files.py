"""Outputs: checked before the work starts, and written whole or not at all."""

import os
import re
import uuid
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import BinaryIO

TABLES = (".parquet", ".csv", ".tsv", ".jsonl", ".npy")
PICTURES = (".png", ".svg", ".pdf")


def check_outputs(outputs: Iterable[tuple[Path | None, Sequence[str]]], inputs: Iterable[Path]) -> None:
    """Refuse outputs that could not be written, or that would destroy something. Each comes with its endings."""
    sources, seen = [source for source in inputs if source.exists()], set()
    for path, endings in outputs:
        if path is None:
            continue
        target = path.resolve()
        if path.suffix.lower() not in endings:
            raise ValueError(f"the output {path} must end in {' or '.join(endings)}")
        if path.exists() and any(path.samefile(source) for source in sources):
            raise ValueError(f"the output {path} would overwrite an input")
        if path.suffix.lower() in TABLES and any(source.resolve() in target.parents for source in sources):
            raise ValueError(f"the output {path} is inside the input folder, and would be read as a shard next time")
        if path.is_dir():
            raise ValueError(f"the output {path} is a folder")
        if not target.parent.is_dir():
            raise ValueError(f"the folder for {path} does not exist")
        if not os.access(target.parent, os.W_OK) or (path.exists() and not os.access(path, os.W_OK)):
            raise ValueError(f"the output {path} is not writable")
        if target in seen:
            raise ValueError(f"{path} is named for two outputs")
        seen.add(target)


def write_whole(path: str | os.PathLike, write: Callable[[BinaryIO], object]) -> None:
    """Write the whole file, or leave what was there."""
    target = Path(path).resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"the folder for {path} does not exist")
    partial = target.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("xb") as file:
            if target.exists():  # first, so that a private file's new contents are never open to others
                partial.chmod(target.stat().st_mode)
            write(file)
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


def shards_of(folder: Path, endings: Sequence[str]) -> list[Path]:
    """In their natural order, with part-2 before part-10. Names that start with . or _ are passed over."""

    def natural(path: Path) -> list:
        return [int(part) if place % 2 else part for place, part in enumerate(re.split(r"(\d+)", path.as_posix()))]

    found = (path for path in folder.rglob("*") if path.suffix.lower() in endings and path.is_file())
    shown = (path for path in found if not any(part[0] in "._" for part in path.relative_to(folder).parts))
    return sorted(shown, key=natural)
