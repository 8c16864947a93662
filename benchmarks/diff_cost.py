"""The time and the memory of `diff`, against those of running its two plans.

    python benchmarks/diff_cost.py FOLDER

It needs Triton, and keeps its plans in FOLDER. Each side is a whole process on one core.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from diff import Case, plan_of
from diff_kernels import ATTENTION, LAYER_NORM, LINEAR, normal, zeros
from measure import PTXSPLICE, SHARED, measure, report

N = 1024
LARGE = [
    LINEAR._replace(
        name="linear, 1024^3",
        arguments={"x": normal(N, N), "w": normal(N, N), "bias": normal(N), "y": zeros(N, N)}
        | {"M": N, "N": N, "K": N, "alpha": 0.03},
        builds=[
            {"grid": (8, 8), "BM": 128, "BN": 128, "BK": 32, "num_warps": 4, "target": "sm_80"},
            {"grid": (8, 16), "BM": 128, "BN": 64, "BK": 64, "num_warps": 4},
        ],
    ),
    ATTENTION._replace(
        name="attention, 1,024 keys",
        arguments={name: normal(N, 64) for name in "qkv"}
        | {"o": zeros(N, 64), "S": N, "scale": 0.125},
        builds=[
            {"grid": (16,), "D": 64, "BM": 64, "BN": 32, "num_warps": 4, "target": "sm_80"},
            {"grid": (8,), "D": 64, "BM": 128, "BN": 64, "num_warps": 8},
        ],
    ),
    LAYER_NORM._replace(
        name="layer norm, 4096 by 1024",
        arguments={"x": normal(4096, N), "gain": normal(N), "shift": normal(N)}
        | {"y": zeros(4096, N, dtype=np.float32), "N": N, "stride": N},
        builds=[
            {"grid": (4096,), "B": 1024, "num_warps": 4},
            {"grid": (4096,), "B": 256, "num_warps": 2},
        ],
    ),
]


def pairs(root: Path) -> Iterator[tuple[str, Path, Path, Path]]:
    """A name, A, a right B and a wrong B."""
    for folder in sorted(SHARED.glob("pairs/*")):
        yield folder.name, folder / "a", folder / "b", folder / "bad"
    for kernel in LARGE:
        kind, *mistake = next(each for each in kernel.mistakes if each.kind == "scale")
        cases = Case(kernel, "right", 0), Case(kernel, "right", 1), Case(kernel, kind, 1, *mistake)
        yield kernel.name, *(plan_of(case, root) for case in cases)


def main(root: Path) -> None:
    for name, a, right, wrong in pairs(root):
        runs = [
            measure([*PTXSPLICE, "run", p, "-o", root / "out.npz"], 2, True) for p in (a, right)
        ]
        seconds, peak = sum(run.cpu_seconds for run in runs), max(run.peak_bytes for run in runs)
        for what, b, status in (("right", right, 0), ("wrong", wrong, 1)):
            expecting = ["sh", "-c", f'"$@"; test $? = {status}', "sh"]
            cost = measure([*expecting, *PTXSPLICE, "diff", a, b], 1, True)
            report(f"{name}, {what}: CPU seconds", cost.cpu_seconds, seconds)
            report(f"{name}, {what}: peak MiB", cost.peak_bytes / 2**20, peak / 2**20)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    Path(sys.argv[1]).mkdir(parents=True, exist_ok=True)
    main(Path(sys.argv[1]))
