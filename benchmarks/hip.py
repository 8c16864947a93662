"""`verify --rounding` of a kernel's lift to HIP, beside `verify` of its lift to CUDA.

Every run starts from an empty cache, so that both sides compile, as they do after an edit.
The three take turns, and the quickest of three rounds counts.
"""

import os
import sys
import tempfile
from pathlib import Path

from measure import PTXSPLICE, ROOT, SHARED, measure, report

from ptxsplice import lift_layer

CASES = ROOT / "layers" / "swin_block", SHARED / "cases" / "swin_fp8"
ARCHES = "gfx1100", "gfx1201"


def verifying(case: Path, arch: str | None) -> float:
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["PTXSPLICE_CACHE"] = str(Path(scratch, "cache"))
        port = Path(scratch, "port")
        lift_layer(case / "kernel.ptx", port, language="hip" if arch else "cuda", arch=arch)
        recipe = port / "recipe.py"
        plan = f"    plan={str(case / 'plan.toml')!r},\n"
        recipe.write_text(recipe.read_text().replace("    version=1,\n", f"    version=1,\n{plan}"))
        options = ["--fresh", *["--rounding"] * bool(arch)]
        return measure([*PTXSPLICE, "verify", port, *options], 1).cpu_seconds


def main() -> None:
    for case in CASES:
        if case.is_dir() and case.name in (sys.argv[1:] or [case.name]):
            rounds = [[verifying(case, arch) for arch in (None, *ARCHES)] for _ in range(3)]
            cuda, *hip = map(min, zip(*rounds, strict=True))
            for arch, seconds in zip(ARCHES, hip, strict=True):
                report(f"{case.name}: {arch} / CUDA, CPU time", seconds, cuda, 3)


if __name__ == "__main__":
    main()
