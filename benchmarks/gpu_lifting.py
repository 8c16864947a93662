"""Lifted kernels beside their originals on the GPU, at sizes that fill the card.

    python benchmarks/gpu_lifting.py [CASE...]

Each is lifted whole and built by NVRTC. The two share a module, and are launched in turn.
"""

from __future__ import annotations

import statistics
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
from gpu_cuts import LAUNCHES, SIZE, enlarged, halves
from measure import ROOT, SHARED

from ptxsplice import Buffer, Launch, Plan, Session, Struct, load_plan
from ptxsplice.lift.source_file import kernel_source
from ptxsplice.recipe.lifting import compile_kernel, with_kernel
from ptxsplice.toolchain import ptxas

LAYERS = ["swin_block", "gemm_f16", "flash_attention"]
CASES = ["swin_fp8", "triton_matmul_f16", "triton_attn_causal_f16", "triton_addmm_tf32"]
CASES += ["triton_fp8_e4m3", "triton_mlp_f16", "cutlass_f16_f32acc", "wmma_f16"]
CASES += ["wgmma_bmm_f16", "wgmma_attn_f16"]
TILES = SIZE // 64


def singles(name: str, *shape: int) -> Buffer:
    return Buffer(name, data=np.random.default_rng(0).standard_normal(shape, np.float32))


def result(name: str, type: str, *shape: int) -> Buffer:
    return Buffer(name, type, shape, output=True)


def whole_numbers(*values: int) -> list[object]:
    return [{"s32": value} for value in values]


def cutlass_parameters(small: Struct) -> Struct:
    """The case's own, with the sizes and strides of a square problem."""
    words = np.frombuffer(small.contents(), np.int32).copy()
    words[:5], words[84] = (SIZE, SIZE, SIZE, TILES, TILES), SIZE
    steps = words.view(np.int64)
    for factor in (4, 10):
        steps[factor : factor + 4] = SIZE, 16 * SIZE, 64 - 16 * SIZE, 64
    steps[[9, 15, 25, 35]] = SIZE
    for tile in (16, 26):
        steps[tile : tile + 8] = steps[tile : tile + 8] // 88 * SIZE
    return Struct(words.tobytes(), {64: "a", 112: "b", 192: "c", 272: "d"})


def large(case: str) -> Plan:
    plan = load_plan((ROOT / "layers" if case in LAYERS else SHARED / "cases") / case / "plan.toml")
    (launch,) = plan.launches
    grid, args, square = (TILES, TILES), list(launch.args), (SIZE, SIZE)
    if case == "swin_block":
        words = np.frombuffer(args[0].contents(), np.int32).copy()
        words[6:8], grid = 1024, (128, 128)
        buffers = [halves("x", 1024, 1024, 32), plan.buffer("weights")]
        buffers.append(result("y", "f16", 1024, 1024, 32))
        args = [Struct(words.tobytes(), {0: "x", 8: "y", 16: "weights"})]
    elif case == "flash_attention":
        buffers = [
            *(halves(name, 32, SIZE, 32) for name in "qkv"),
            result("out", "f16", 32, SIZE, 32),
        ]
        grid, args[4:5] = (TILES, 32), whole_numbers(SIZE)
    elif case in ("gemm_f16", "wmma_f16"):
        buffers = [halves("a", *square), halves("b", *square), result("c", "f32", *square)]
        args[3:] = whole_numbers(*[SIZE] * len(args[3:]))
    elif case == "triton_addmm_tf32":
        buffers = [*(singles(name, *square) for name in "abc"), result("d", "f32", *square)]
        grid, args[4:7] = (TILES, 2 * TILES), whole_numbers(SIZE, SIZE, SIZE)
    elif case == "triton_fp8_e4m3":
        data = np.random.default_rng(0).integers(0, 0x48, square, np.uint8)
        buffers = [Buffer("a", data=data), Buffer("b", data=data), result("c", "f32", *square)]
        args[3:6] = whole_numbers(SIZE, SIZE, SIZE)
    elif case == "triton_mlp_f16":
        rows = 64 * SIZE
        buffers = [halves("x", rows, 64), halves("w1", 64, SIZE), singles("b1", SIZE)]
        buffers += halves("w2", SIZE, 64), result("y", "f16", rows, 64)
        grid, args[5:7] = (SIZE,), whole_numbers(rows, SIZE)
    elif case == "cutlass_f16_f32acc":
        buffers = [halves("a", *square), halves("b", *square), singles("c", *square)]
        buffers.append(result("d", "f32", *square))
        args = [cutlass_parameters(args[0])]
    else:
        return enlarged(case)
    bigger = Launch(launch.entry, grid, launch.block, args, launch.shared)
    return replace(plan, buffers=buffers, launches=[bigger])


def with_both(case: str) -> tuple[Plan, list[int]]:
    """A plan that launches the original and then the lifted kernel, and the registers of each."""
    plan = large(case)
    (launch,) = plan.launches
    function = plan.entry(launch)
    text = kernel_source(function).replace(f"\n{function.name}(", "\nlifted(")
    module = with_kernel(function, compile_kernel(text, function))
    usage = ptxas.assemble(module.text, ptxas.arch_for(module.text, 90)).usage
    launches = [replace(launch, entry=name) for name in (function.name, "lifted")]
    return replace(plan, module=module, launches=launches), [
        usage[x.entry].registers for x in launches
    ]


def compare(case: str, plan: Plan, registers: list[int]) -> None:
    outputs = [buffer.name for buffer in plan.outputs]
    with Session(plan, backend="cuda") as session:
        found = []
        for number in (1, 0):  # the original last, so that it cannot hide a missing store
            session.launch(number)
            found.append([session.result()[name].tobytes() for name in outputs])
        session.launch(*[0, 1] * LAUNCHES)
        seconds = session.result().evidence.seconds[-2 * LAUNCHES :]
    original, lifted = (statistics.median(seconds[first::2]) for first in (0, 1))
    print(
        f"{case:24} {original * 1e3:7.3f} ms {lifted / original:6.3f}x  registers "
        f"{registers[0]:3} -> {registers[1]:3}  {'same' if found[0] == found[1] else 'OTHER'} bits",
        flush=True,
    )


if __name__ == "__main__":
    chosen = sys.argv[1:] or LAYERS + CASES
    with ThreadPoolExecutor() as pool:
        for name, prepared in zip(chosen, list(pool.map(with_both, chosen)), strict=True):
            compare(name, *prepared)
