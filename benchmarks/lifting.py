"""The size of lifted code, and the time that lifting takes beside ptxas and as a kernel grows.

    python benchmarks/lifting.py
    python benchmarks/lifting.py --corpus FOLDER [--compile 40]

With a folder of modules, it lifts each kernel with mma, and compiles a random few with NVRTC.
"""

from __future__ import annotations

import argparse
import random
import re
import tempfile
from pathlib import Path

from measure import PTXSPLICE, ROOT, SHARED, measure, ptxas_compile, report
from phases import kernel, ladder, layers, loops

from ptxsplice import ir
from ptxsplice.lift.source_file import kernel_source
from ptxsplice.lift.tokens import count_tokens
from ptxsplice.recipe.lifting import compile_kernel
from ptxsplice.source import PtxspliceError
from ptxsplice.source.folders import map_files, ptx_files
from ptxsplice.toolchain import ptxas

SMALL, LARGE = 5_000, 50_000  # lines


def longest_statement(text: str) -> int:
    return max(map(count_tokens, re.split("[;{}]", re.sub("//.*", "", text))))


def size(what: str, paths: list[Path], target: float | None = None) -> None:
    functions = [ir.open_function(path, None) for path in paths]
    texts = [kernel_source(function) for function in functions]
    instructions = sum(len(function.body.instructions) for function in functions)
    what = f"{what}, tokens / instructions (longest {max(map(longest_statement, texts))})"
    report(what, sum(map(count_tokens, texts)), instructions, target)


def speed(scratch: Path) -> None:
    def seconds(path: Path) -> float:
        return measure(
            [*PTXSPLICE, "lift", path, "--standalone", "-o", scratch / "k.cu"]
        ).cpu_seconds

    swin = SHARED / "cases/swin_fp8/kernel.ptx"
    compiling = ptxas_compile(swin).cpu_seconds
    report("lift --standalone of swin_fp8 / one compile, CPU seconds", seconds(swin), compiling, 1)
    layer = measure([*PTXSPLICE, "lift", swin, "-o", scratch / "layer"]).cpu_seconds
    report("lift of swin_fp8 as a layer / one compile, CPU seconds", layer, compiling, 1)
    for piece in (layers, ladder, loops):
        paths = [scratch / f"{lines}.ptx" for lines in (LARGE, SMALL)]
        for path in paths:
            path.write_text(kernel(piece, int(path.stem)))
        report(f"ten times the kernel ({piece.__name__}), CPU seconds", *map(seconds, paths), 12)


def lift_each(path: Path) -> list[tuple[Path, str, int, int, str | None]]:
    """For each kernel with mma: its instructions and tokens, or what went wrong."""
    found: list[tuple[Path, str, int, int, str | None]] = []
    for entry in ir.load(path).entries if "mma" in path.read_text() else ():
        if re.search(r"mma\.sync", entry.span.text):
            try:
                text = kernel_source(entry)
                fault = (
                    f"a statement of {most} tokens"
                    if (most := longest_statement(text)) > 80
                    else None
                )
                found.append(
                    (path, entry.name, len(entry.body.instructions), count_tokens(text), fault)
                )
            except PtxspliceError as error:
                found.append((path, entry.name, 0, 0, str(error)))
    return found


def corpus(folder: str, compiled: int) -> bool:
    results = [r for each in map_files(lift_each, ptx_files([folder]), "lifting") for r in each]
    faults = [f"{path.name} {name[:80]}: {fault}" for path, name, _, _, fault in results if fault]
    print(*faults, f"{len(results) - len(faults)} of {len(results)} kernels lifted", sep="\n")
    report("tokens / instructions", sum(r[3] for r in results), sum(r[2] for r in results))
    done = 0
    for path, name, *_ in random.Random(0).sample(results, min(compiled, len(results))):
        entry = ir.load(path).functions[name]
        try:
            ptxas.assemble(compile_kernel(kernel_source(entry), entry).text, use_cache=False)
            done += 1
        except PtxspliceError as error:
            faults.append(name)
            print(f"{path.name} {name[:80]}: {error}", flush=True)
    print(f"{done} of {compiled} compiled")
    return not faults


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--corpus")
    parser.add_argument("--compile", type=int, default=40)
    options = parser.parse_args()
    if options.corpus:
        raise SystemExit(not corpus(options.corpus, options.compile))
    size("swin_block", [ROOT / "layers/swin_block/kernel.ptx"], 1.5)
    size("swin_fp8", [SHARED / "cases/swin_fp8/kernel.ptx"], 1.0)
    size("triton_*", sorted(SHARED.glob("cases/triton_*/kernel.ptx")), 4.0)
    size("triton_* and wgmma_*", sorted(SHARED.glob("cases/[tw][rg]*/kernel.ptx")), 4.0)
    with tempfile.TemporaryDirectory() as folder:
        speed(Path(folder))
