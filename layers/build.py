"""Regenerate what the CUDA layers keep beside their sources.

    python layers/build.py [kernels] [inputs] [callees]

`kernels` needs nvcc 13.0 and `callees` NVRTC. A change to kernels or inputs calls for new dumps:
`ptxsplice verify LAYER --record --backend cuda`.
"""

import re
import runpy
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from ptxsplice import lift_layer
from ptxsplice.callee.support import FILE_NAME, support_header
from ptxsplice.recipe import demo
from ptxsplice.recipe.loading import load_recipe
from ptxsplice.recipe.scaffolding import renew

HERE = Path(__file__).resolve().parent
TARGETS = {
    "swin_block": 89,
    "gemm_f16": 80,
    "flash_attention": 80,
    "linear_step": 80,
    "coordinate_regression": 80,
}


def kernels(folder):
    # With fusion off every multiply and add carries `.rn`, so no assembler may fuse them either.
    options = ["-ptx", f"-arch=compute_{TARGETS[folder.name]}", "--fmad=false"]
    subprocess.run(["nvcc", *options, "-o", "kernel.ptx", "kernel.cu"], cwd=folder, check=True)
    if folder.name == demo.LAYER:  # what docs/guides/walkthrough.md starts from
        options = ["-fatbin", "-arch=compute_89", "-code=compute_89", "-o", "library.fatbin"]
        subprocess.run(["nvcc", *options, "kernel.ptx"], cwd=folder, check=True)


def inputs(folder):
    for name, data in runpy.run_path(str(folder / "model.py"))["inputs"]().items():
        if isinstance(data, bytes):
            (folder / name).write_bytes(data)
        else:
            np.save(folder / name, data)


def callees(folder):
    renew(folder, compile=True)
    if folder.name == demo.LAYER:
        renew(demo.with_fault(load_recipe(folder)), compile=True)
        lifted(load_recipe(folder), folder / demo.STORED)
        for_amd(folder)


def for_amd(folder):
    """The callee of the layers swin_block_gfx1100 and swin_block_gfx1201."""
    with tempfile.TemporaryDirectory() as scratch:
        found = lift_layer(folder / "kernel.ptx", scratch, name="lifted", language="hip")
    (folder / found.source.name).write_text(found.text)


def lifted(recipe, folder):
    """What `demo` lifts, and its PTX without the compiler's own comments."""
    folder.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, FILE_NAME).write_text(support_header())
        for stem, text in demo.lifted_sources(recipe).items():
            source = Path(scratch, f"{stem}.cu")
            source.write_text(text)
            ptx = renew(demo.lifted_recipe(recipe, source), compile=True)[-1].read_text()
            (folder / source.name).write_text(text)
            ptx = re.sub(r"[ \t]*//(?! ptxsplice\.(?!built)).*", "", ptx)
            (folder / f"{stem}.ptx").write_text(re.sub(r"\n+", "\n", ptx).lstrip())


STEPS = {step.__name__: step for step in (kernels, inputs, callees)}

if __name__ == "__main__":
    if not set(sys.argv[1:]) <= set(STEPS):
        sys.exit(__doc__)
    for step in sys.argv[1:] or STEPS:
        for layer in TARGETS:
            if step == "kernels" or (HERE / layer / "recipe.py").exists():
                STEPS[step](HERE / layer)
