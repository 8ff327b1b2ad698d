"""How much memory this process may still take on the host."""

from pathlib import Path

import psutil

# For each version of cgroups: a container's limit, its use, and the names in memory.stat of the file pages in that.
_CGROUPS = (
    ("/sys/fs/cgroup", "memory.max", "memory.current", ("active_file", "inactive_file")),
    (
        "/sys/fs/cgroup/memory",
        "memory.limit_in_bytes",
        "memory.usage_in_bytes",
        ("total_active_file", "total_inactive_file"),
    ),
)


def free_host_memory() -> int:
    """In a container the system's figure is the whole machine's, so the container's limit counts too."""
    free = psutil.virtual_memory().available
    for folder, limit_file, use_file, cached in _CGROUPS:
        try:
            limit, used = (int(Path(folder, name).read_text()) for name in (limit_file, use_file))
            statistics = dict(line.split() for line in Path(folder, "memory.stat").read_text().splitlines())
        except (OSError, ValueError):  # there is none, or its limit is "max"
            continue
        free = min(free, max(limit - used + sum(int(statistics.get(name, 0)) for name in cached), 0))
    return free
