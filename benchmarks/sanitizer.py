"""`sanitize` beside `run` of the same plan, as whole processes. Arguments choose plans by name."""

import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from measure import PTXSPLICE, ROOT, SHARED, measure, report

import ptxsplice
from ptxsplice import Buffer, Launch, Plan, Scalar
from ptxsplice.toolchain import nvrtc

WORDS = 1 << 23
# Blocks, and the last argument.
KERNELS = {
    "stream": (1024, WORDS),
    "stencil": (256, 1000),
    "warp_stencil": (256, 500),
    "triangle": (64, 2),
    "histogram": (256, WORDS // 2),
    "lookup": (256, 100),
    "last_block": (2048, 0),
    "chain": (256, 0),
}


def plans(folder: Path) -> Iterator[tuple[str, Path]]:
    yield "swin_block", ROOT / "layers" / "swin_block" / "plan.toml"
    for group, name in (("cases", "wgmma_attn_f16"), ("hopper", "tma_ws")):
        if (plan := SHARED / group / name / "plan.toml").exists():
            yield name, plan
    if (case := SHARED / "cases" / "swin_fp8").is_dir():
        plan = (
            Path(shutil.copytree(case, folder / "swin", copy_function=shutil.copyfile))
            / "plan.toml"
        )
        plan.write_text(plan.read_text().replace("grid = [3, 2, 1]", "grid = [21, 13, 1]"))
        yield "swin_fp8, 21x13 blocks", plan
    module = folder / "sanitizer.ptx"
    module.write_text(nvrtc.compile_ptx(Path(__file__).with_suffix(".cu").read_text()))
    np.save(
        folder / "in.npy", np.random.default_rng(0).integers(1 << 30, size=WORDS, dtype=np.int32)
    )
    for name, (blocks, count) in KERNELS.items():
        buffers = [
            Buffer("in", file=folder / "in.npy"),
            Buffer("flags", dtype="s32", shape=[512]),
            Buffer("out", dtype="s32", shape=[max(count, 256 * blocks)], output=True),
        ]
        launch = Launch(name, blocks, 256, args=["in", "flags", "out", Scalar("s32", count)])
        ptxsplice.save_plan(
            Plan(module, buffers=buffers, launches=[launch]), folder / f"{name}.toml"
        )
        yield f"{name}, {blocks} blocks", folder / f"{name}.toml"


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        for name, plan in plans(Path(scratch)):
            if sys.argv[1:] and not any(word in name for word in sys.argv[1:]):
                continue
            plain = measure([*PTXSPLICE, "run", plan, "-o", Path(scratch, "out.npz")], 2)
            checked = measure([*PTXSPLICE, "sanitize", plan], 2)
            report(f"sanitize / run, CPU time: {name}", checked.cpu_seconds, plain.cpu_seconds, 3)


if __name__ == "__main__":
    main()
