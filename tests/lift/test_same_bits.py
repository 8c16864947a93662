"""Lifted code gives the original's bits: whole kernels, and random regions of them.

PTXSPLICE_SEEDS=200 tries that many programs and regions, and every kernel.
"""

import os

import numpy as np
import pytest

from ptxsplice import load_plan
from tests.lift.programs import plan_of, program
from tests.lift.support import results, some_region, spliced, standalone
from tests.support import ROOT, shared, shared_names

pytestmark = pytest.mark.nvrtc

SEEDS = int(os.environ.get("PTXSPLICE_SEEDS", "0"))
OWN = sorted(path.parent for path in ROOT.glob("tests/cases/*/plan.toml"))
OWN = [folder for folder in OWN if folder.name != "cuda_runtime"]  # it has 128-bit registers
LAYERS = [ROOT / "layers" / name for name in ("swin_block", "gemm_f16", "flash_attention")]
QUICK = {"cuda_atomics", "cuda_calls", "cuda_collectives", "cuda_pipeline", "triton_int8_split_k"}
QUICK |= {"wgmma_attention_f16", "wmma_bf16_m32n8", "flash_attention"}
QUICK |= {"cutlass_f16_f32acc", "tma_matmul"}


def on_both(values, name=str):
    """Every value on a GPU, and on the CPU those that are quick or all."""
    cpu = [pytest.param(v, "cpu", id=f"{name(v)}-cpu") for v in values if SEEDS or name(v) in QUICK]
    return cpu + [
        pytest.param(v, "cuda", id=f"{name(v)}-cuda", marks=pytest.mark.gpu) for v in values
    ]


def expected(folder, plan, backend):
    if not (folder / "expected.npz").exists():
        return results(plan, backend=backend)
    with np.load(folder / "expected.npz") as stored:
        return {name: stored[name].tobytes() for name in stored.files if name[0] != "_"}


def check(folder, backend, scratch):
    plan = load_plan(folder / "plan.toml")
    wanted, function = expected(folder, plan, backend), plan.entry(plan.launches[0])
    modules = {"whole": standalone(function)}
    for seed in range(min(SEEDS, 3) or 1):
        region = some_region(function, f"{folder.name}{seed}")
        modules[region] = spliced(function, region, scratch)
    for what, module in modules.items():
        assert results(plan, module, backend).items() >= wanted.items(), what


@pytest.mark.parametrize(("folder", "backend"), on_both(OWN + LAYERS, lambda folder: folder.name))
def test_our_own_kernels(folder, backend, tmp_path):
    check(folder, backend, tmp_path)


@pytest.mark.parametrize(("name", "backend"), on_both(shared_names("cases")))
def test_the_external_cases(name, backend, tmp_path):
    check(shared("cases", name), backend, tmp_path)


@pytest.mark.parametrize(("name", "backend"), on_both(shared_names("hopper")))
def test_the_external_kernels_with_tma_and_clusters(name, backend, tmp_path):
    check(shared("hopper", name), backend, tmp_path)


# 20 divides by a 64-bit constant, and 70 has a loop that only counts.
@pytest.mark.parametrize("seed", range(SEEDS) if SEEDS else [0, 1, 2, 20, 70])
def test_generated_programs(seed, tmp_path):
    module = program(seed)
    plan, (function,) = plan_of(module), module.entries
    wanted = results(plan)
    assert results(plan, standalone(function)) == wanted
    assert results(plan, spliced(function, some_region(function, seed), tmp_path)) == wanted
