"""The power of `diff`: how many right pairs pass, and how many planted mistakes it locates.

    python benchmarks/diff.py FOLDER [TEXT...]

It needs Triton and NVRTC, and keeps its plans in FOLDER. With TEXT, only the cases whose kernel,
kind or change contains all of it; one case alone is printed in full. A is always another tiling
than B, and its source is withheld, so that no line is found by comparing texts. A mistake is
located if the first line that is named is the edited one, or one that `diff_kernels.py` lists
with it.
"""

from __future__ import annotations

import hashlib
import runpy
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from diff_kernels import KERNELS, LATER_KERNELS, Kernel

import ptxsplice
from ptxsplice.toolchain import nvrtc

TRITON_HEAD = """import triton
import triton.language as tl
from triton.language.extra import libdevice

@triton.jit"""


class Case(NamedTuple):
    kernel: Kernel
    kind: str
    build: int
    old: str = ""
    new: str = ""
    also: str = ""

    def __str__(self) -> str:
        change = f"{self.old} -> {self.new}" if self.old else f"build {self.build}"
        return f"{self.kernel.name}: {self.kind}: {change}"

    @property
    def source(self) -> str:
        head = TRITON_HEAD if self.kernel.language == "triton" else ""
        return head + self.kernel.source

    @property
    def lines(self) -> list[int]:
        lines = list(enumerate(self.source.splitlines(), 1))
        (edited,) = (number for number, line in lines if self.old in line)
        return [edited, *(number for number, line in lines if self.also and self.also in line)]


def cases() -> Iterator[Case]:
    for kernel in (*KERNELS, *LATER_KERNELS):
        yield from (Case(kernel, "right", build) for build in range(1, len(kernel.builds)))
        yield from (Case(kernel, "right", 1, *rewrite) for rewrite in kernel.rewrites)
        yield from (Case(kernel, kind, 1, *rest) for kind, *rest in kernel.mistakes)


def plan_of(case: Case, root: Path) -> Path:
    kernel, options = case.kernel, dict(case.kernel.builds[case.build])
    text = case.source.replace(case.old, case.new) if case.old else case.source
    folder = root.resolve() / hashlib.sha256(f"{text}{options}".encode()).hexdigest()[:12]
    if (folder / "plan.toml").exists():
        return folder / "plan.toml"
    folder.mkdir(parents=True, exist_ok=True)
    source, grid = (
        folder / f"kernel.{'py' if kernel.language == 'triton' else 'cu'}",
        options.pop("grid"),
    )
    source.write_text(text)
    if kernel.language == "triton":
        function = runpy.run_path(str(source))["kernel"]
        plan = ptxsplice.triton_plan(function, grid, *kernel.arguments.values(), **options)
    else:
        plan = _cuda_plan(kernel, source, grid, options)
    ptxsplice.save_plan(plan, folder / "plan.toml")
    if not case.build:
        source.unlink()
    return folder / "plan.toml"


def _cuda_plan(kernel: Kernel, source: Path, grid: tuple, options: dict) -> ptxsplice.Plan:
    block = options.pop("block")
    constants = "".join(f"constexpr int {name} = {value}; " for name, value in options.items())
    module = source.with_suffix(".ptx")
    module.write_text(
        nvrtc.compile_ptx(constants + source.read_text(), str(source), options=["-lineinfo"])
    )
    arrays = {n: each for n, each in kernel.arguments.items() if isinstance(each, np.ndarray)}
    buffers = [
        ptxsplice.Buffer(n, data=each, output=n == [*arrays][-1]) for n, each in arrays.items()
    ]
    args = [
        name if name in arrays else {"s32" if isinstance(value, int) else "f32": value}
        for name, value in kernel.arguments.items()
    ]
    return ptxsplice.Plan(module, buffers, [ptxsplice.Launch("kernel", grid, block, args=args)])


def outcome(case: Case, root: Path, in_full: bool) -> tuple[str, str]:
    try:
        report = ptxsplice.diff(plan_of(Case(case.kernel, "right", 0), root), plan_of(case, root))
    except ptxsplice.Unsupported as error:
        return "refused", error.message
    if in_full:
        print(report)
    if case.kind == "right" or report.equal:
        return "passes" if report.equal else "fails", report.first.message if report.first else ""
    if report.first is None:
        return "faults", str(report.fault)
    named = [
        each.source.line for each in report.first.suspects if each.source and each.build == "B"
    ]
    detail = f"lines {named[:4]} for {case.lines}: {report.first.message}"
    if set(named[:1]) & set(case.lines):
        return "located", detail
    return "among four" if set(named[:4]) & set(case.lines) else "only found", detail


def main(root: Path, words: list[str]) -> None:
    chosen = [case for case in cases() if all(word in str(case) for word in words)]
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for case in chosen:
        result, detail = outcome(case, root, len(chosen) == 1)
        print(f"{result:<11} {case}\n{'':12}{detail[:200]}".rstrip(), flush=True)
        group = "later kernels" if any(case.kernel is k for k in LATER_KERNELS) else "first kernels"
        for kind in (case.kind, "all mistakes", group)[: 1 + 2 * (case.kind != "right")]:
            counts[kind][result] += 1
    for kind, results in sorted(counts.items()):
        print(f"{kind:<14} {results.total():>3}: {dict(results.most_common())}")


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]), sys.argv[2:])
