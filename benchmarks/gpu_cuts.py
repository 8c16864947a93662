"""What outlining costs on the GPU, by each way back, at sizes that fill the card.

    python benchmarks/gpu_cuts.py

The kernels are those of the external test data, run on larger problems. `held` is `param` with
--max-registers at what the original takes.
"""

from __future__ import annotations

import statistics
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
from measure import SHARED

from ptxsplice import Buffer, Launch, Plan, Session, cut, load_plan
from ptxsplice.ir import Module
from ptxsplice.rewrite.returning import WAYS
from ptxsplice.toolchain import ptxas

SIZE = 4096
LAUNCHES = 21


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


def timed(plan: Plan, module: Module) -> tuple[float, list[bytes]]:
    with Session(plan, backend="cuda", module=module) as session:
        session.launch(*[plan.launches[0].entry] * LAUNCHES)
        result = session.result()
    outputs = [array.tobytes() for array in result.outputs.values()]
    return statistics.median(result.evidence.seconds), outputs


def compare(case: str, regions: list[str]) -> None:
    plan = enlarged(case)
    original = plan.open_module()
    modules = {("original", ""): original}
    for region in regions:
        for way in WAYS:
            modules[region, way] = cut(original, region, outline=True, returns=way).module
        held = cut(original, region, outline=True, max_registers=usage(original)[0])
        modules[region, "held"] = held.module
    with ThreadPoolExecutor() as pool:
        costs = list(pool.map(usage, modules.values()))
    before, expected = timed(plan, original)
    for (label, module), (registers, spilled) in zip(modules.items(), costs, strict=True):
        seconds, outputs = timed(plan, module)
        same = "same bits" if outputs == expected else "OTHER BITS"
        print(
            f"{case:24} {label[0]:9}{label[1]:7} {seconds * 1e3:7.3f} ms {seconds / before:5.2f}x"
            f"  {registers:3} registers, {spilled:4} bytes spilled  {same}",
            flush=True,
        )


if __name__ == "__main__":
    compare("swin_fp8", ["all"])
    compare("triton_matmul_f16", ["all", "loop:P1"])
    compare("triton_attn_causal_f16", ["all", "loop:P1"])
    compare("wgmma_bmm_f16", ["all"])
    compare("wgmma_attn_f16", ["all"])
