"""Compiles the CUDA cases with nvcc."""

import functools
import subprocess
import tempfile
from pathlib import Path

from tests.emulator.generators.cases import Case
from tests.emulator.generators.data import given, result

_SOURCE = Path(__file__).with_name("cuda_kernels.cu")
_C_TYPES = {"f16": "__half", "bf16": "__nv_bfloat16", "s8": "int8_t", "f32": "float", "s32": "int"}


def _compile(entry, grid, block, buffers, *options, scalars=()):
    options = ("-arch=sm_90", "-fmad=false", f"-DCASE_{entry}", *options)
    with tempfile.TemporaryDirectory() as folder:
        module = Path(folder, "kernel.ptx")
        subprocess.run(["nvcc", "-ptx", *options, _SOURCE, "-o", module], check=True)
        text = module.read_text()
    launch = entry, grid, block, [*(buffer.name for buffer in buffers), *scalars]
    return Case(text, buffers, [launch], f"nvcc 13.0 {' '.join(options)} {_SOURCE.name}")


def _words(entry, grid, block, shape, *options, more=()):
    buffers = [given("in", "u32", grid * block), result("out", "u32", *shape), *more]
    return _compile(entry, grid, block, buffers, *options)


def _groups(cluster, *options):
    case = _words("groups", 4, 128, (512, 4), f"-DCLUSTER={cluster}", *options)
    return case._replace(cooperative=True)


def _tiles(type, total, m, n, *options):
    buffers = [given("a", type, 50, 64), given("b", type, 32, 64), result("c", total, 50, 32)]
    defines = f"-DINPUT={_C_TYPES[type]} -DTOTAL={_C_TYPES[total]} -DTILE_M={m} -DTILE_N={n}"
    return _compile("tiles", 1, 256, buffers, *defines.split(), *options, scalars=[{"s32": 50}])


_ = functools.partial
KEPT = {
    "cuda_collectives": _(_words, "collectives", 3, 80, (3, 80, 20)),
    "cuda_atomics": _(_words, "atomics", 5, 96, (64,), more=[result("sums", "f32", 6)]),
    "cuda_calls": _(_words, "calls", 2, 64, (128, 8)),
    "cuda_pipeline": _(_words, "pipeline", 3, 96, (3, 96)),
    "cuda_runtime": _(_words, "runtime", 2, 40, (80, 4)),
    "cuda_groups": _(_groups, 1),
    "cuda_groups_cluster": _(_groups, 2),
    "wmma_bf16_m32n8": _(_tiles, "bf16", "f32", 32, 8),
    "wmma_int8_m8n32": _(_tiles, "s8", "s32", 8, 32),
    "wmma_f16_f16acc": _(_tiles, "f16", "f16", 16, 16),
}


def survey():
    """The same kernels unoptimised, where every value goes through calls and local memory."""
    return {f"{name}_debug": _(case, "-G") for name, case in KEPT.items()}
