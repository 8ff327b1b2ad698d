"""Prints the table of the hot kernels in docs/gpu.md: python -m tests.cuda.figures"""

import functools
import re

from tests.cuda.test_compile import build, entry_of

HOT = {
    "nearest.cu": ["screen_nearest", "recheck_nearest"],
    "gains.cu": ["gains"],
    "neighbours.cu": ["rank_nearest", "collect_pairs", "count_and_link"],
    "products.cu": ["multiply"],
    "distances.cu": ["distances"],
    "quantise.cu": ["quantise_rows"],
    "sums.cu": ["move_rows"],
}
TARGETS = (80, 89, 90)
built = functools.cache(build)


def figures(file, kernel):
    reports = [built(file, target)[0].split(f"Function properties for {kernel}\n")[1] for target in TARGETS]
    ptx = entry_of(built(file, 90)[1], kernel)
    products = re.findall(r"mma\.sync\.aligned\.(\w+)\.row\.col\.\w+\.(\w+)", ptx)
    loads = re.findall(r"ld\.(?:volatile\.)?global(?:\.nc)?(?:\.v(\d))?\.[a-z](\d+)", ptx)
    widths = sorted({int(count or 1) * int(bits) // 8 for count, bits in loads})
    return [
        f"`{kernel}`",
        ", ".join(re.search(r"Used (\d+) registers", report)[1] for report in reports),
        str(sum(int(re.search(r"(\d+) bytes spill stores", report)[1]) for report in reports)),
        f"{len(products)} {' '.join(products[0])}, {ptx.count('ldmatrix')} `ldmatrix`" if products else "None",
        ", ".join([*map(str, widths), *["16 by `cp.async`"] * ("cp.async" in ptx)]),
    ]


if __name__ == "__main__":
    print("| Kernel | Registers | Spilled bytes | `mma` in a step | Global loads, bytes |\n|---|---|---|---|---|")
    for file, kernels in HOT.items():
        for kernel in kernels:
            print(f"| {' | '.join(figures(file, kernel))} |")
