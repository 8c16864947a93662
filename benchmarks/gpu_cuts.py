"""What a splice costs on the GPU, by each way back and inlined, at sizes that fill the card.

    python benchmarks/gpu_cuts.py

The kernels are those of the external test data, run on larger problems. `held` is `param` with
--max-registers at what the original takes, and `inline` is `param` with --inline. The rows `ex2`
replace each such instruction with a CUDA function that executes it.
"""

from __future__ import annotations

import statistics
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
from measure import SHARED

from ptxsplice import Buffer, Launch, Plan, Recipe, Rewrite, Session, cut, load_plan, splice
from ptxsplice.ir import Module
from ptxsplice.rewrite.returning import WAYS
from ptxsplice.toolchain import ptxas

SIZE = 4096
LAUNCHES = 21
ROUNDS = 3  # of the original and the inlined variants in turn, so that drift favours none
POWER = """extern "C" __device__ float power(float x) {
    asm("%s %%0, %%0;" : "+f"(x));
    return x;
}"""


def halves(name: str, *shape: int) -> Buffer:
    return Buffer(name, data=np.random.default_rng(0).normal(size=shape).astype(np.float16))


def scalars(*values: int) -> list[object]:
    return [*({"s32": value} for value in values), {"u64": 0}, {"u64": 0}]


def enlarged(case: str) -> Plan:
    plan = load_plan(SHARED / "cases" / case / "plan.toml")
    (launch,) = plan.launches
    tiles, square = SIZE // 64, [halves(name, SIZE, SIZE) for name in "ab"]
    if case == "swin_fp8":
        grid, buffers, args = (132, 64), plan.buffers, launch.args
    elif case == "triton_matmul_f16":
        grid, args = (tiles * tiles,), ["a", "b", "c", *scalars(*[SIZE] * 6)]
        buffers = [*square, Buffer("c", "f16", (SIZE, SIZE), output=True)]
    elif case == "wgmma_bmm_f16":
        grid, args = (tiles, tiles), ["a", "b", "c", *scalars(*[SIZE] * 3)]
        buffers = [*square, Buffer("c", "f32", (SIZE, SIZE), output=True)]
    else:  # attention, over 32 heads
        grid = (tiles, 32)
        buffers = [halves(name, 32, SIZE, 64) for name in "qkv"]
        buffers += Buffer("o", "f16", (32, SIZE, 64), output=True), Buffer("lse", "f32", (32, SIZE))
        args = [*launch.args[:5], {"s32": SIZE}, {"s32": SIZE}, *launch.args[7:]]
    bigger = Launch(launch.entry, grid, launch.block, args, launch.shared)
    return replace(plan, buffers=buffers, launches=[bigger])


def usage(module: Module) -> tuple[int, int]:
    """Registers a thread, and bytes spilled."""
    arch = ptxas.arch_for(module.text, 90)
    functions = ptxas.assemble(module.text, arch).usage.values()
    return max(f.registers for f in functions), sum(f.spill_stores for f in functions)


def outlined(original: Module, region: str) -> dict[str, Module]:
    options: dict[str, dict] = {way: {"returns": way} for way in WAYS}
    options |= {"held": {"max_registers": usage(original)[0]}, "inline": {"inline": True}}
    return {n: cut(original, region, outline=True, **own).module for n, own in options.items()}


def rewritten(original: Module) -> dict[str, Module]:
    opcodes = [
        i.opcode.text for i in original.entries[0].body.instructions if i.opcode.name == "ex2"
    ]
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "power.cu")
        source.write_text(POWER % opcodes[0])
        called = Rewrite(opcodes[0], count=len(opcodes), call="power", callee=source)
        return {
            name: splice(Recipe(module="", rewrites=[rewrite]), original).module
            for name, rewrite in (("param", called), ("inline", replace(called, inline=True)))
        }


def compare(case: str, regions: list[str]) -> None:
    plan = enlarged(case)
    original = plan.open_module()
    modules = {("original", ""): original, ("original", "again"): original}
    for region in regions:
        variants = rewritten(original) if region == "ex2" else outlined(original, region)
        modules |= {(region, name): module for name, module in variants.items()}
    with ThreadPoolExecutor() as pool:
        costs = dict(zip(modules, pool.map(usage, modules.values()), strict=True))
    runs: dict[tuple[str, str], list[float]] = {label: [] for label in modules}
    results = {}
    close = [label for label in modules if label[1] in ("", "again", "inline")]
    for label in [*modules, *close * (ROUNDS - 1)]:
        with Session(plan, backend="cuda", module=modules[label]) as session:
            session.launch(*[0] * LAUNCHES)
            result = session.result()
        runs[label] += result.evidence.seconds
        results[label] = [array.tobytes() for array in result.outputs.values()]
    before = statistics.median(runs["original", ""])
    for label, (registers, spilled) in costs.items():
        seconds = statistics.median(runs[label])
        same = "same bits" if results[label] == results["original", ""] else "OTHER BITS"
        print(
            f"{case:24} {label[0]:9}{label[1]:7} {seconds * 1e3:7.3f} ms {seconds / before:6.3f}x"
            f"  {registers:3} registers, {spilled:4} bytes spilled  {same}",
            flush=True,
        )


if __name__ == "__main__":
    compare("swin_fp8", ["all"])
    compare("triton_matmul_f16", ["all", "loop:P1"])
    compare("triton_attn_causal_f16", ["all", "loop:P1", "ex2"])
    compare("wgmma_bmm_f16", ["all"])
    compare("wgmma_attn_f16", ["all", "ex2"])
