"""All 48 phases of swin_fp8 on the GPU: one `oracle` against the reference recipe's 48 builds.

The recipe is charged only for assembling and running each build, and `oracle` for its whole
process, with an empty cache. Builds are assembled side by side to save waiting. Their times are
summed, less the slowdown that a few builds show against being assembled alone; `--jobs 1` needs no
such correction.
"""

from __future__ import annotations

import argparse
import os
import shutil
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from itertools import repeat
from pathlib import Path

import numpy as np
from measure import PTXSPLICE, SHARED, measure, report

from ptxsplice import ir
from ptxsplice.cuda.device import CudaDevice
from ptxsplice.d4r.making import make_ptx
from ptxsplice.dump import Dump, load
from ptxsplice.plan import load_plan
from ptxsplice.probes.window import Window
from ptxsplice.probes.window_reading import read_window
from ptxsplice.session import Session
from ptxsplice.source.folders import cores
from ptxsplice.toolchain import ptxas

CASE = SHARED / "cases" / "swin_fp8"
RECIPE = SHARED / "reference" / "swin_enc3_recipe.py"
KERNEL = "cuda_dldn_engine_swin_enc3_kernel"
STAGES = range(1, 49)
PAYLOAD = Window(layout="d4r", weights=(4, 84, 1))


def assemble(text: str, card: int, use_cache: bool) -> float:
    start = time.perf_counter()
    ptxas.assemble(text, ptxas.arch_for(text, card), use_cache=use_cache)
    return time.perf_counter() - start


def build(stage: int, folder: Path, card: int) -> tuple[str, float]:
    os.environ["D4R_RRSWIN_DEBUG"] = f"w{stage}"
    text = make_ptx(KERNEL, recipe=RECIPE, ptx_dir=folder).text
    return text, assemble(text, card, use_cache=True)


def their_way(folder: Path, card: int, jobs: int) -> tuple[float, Dump]:
    """The seconds that 48 builds and runs take one after another, and what they stored."""
    shutil.copy(CASE / "kernel.ptx", folder / "0016-PREPASS_ENTRYPOINT_NAME.ptx")
    with ProcessPoolExecutor(jobs) as pool:
        texts, times = zip(*pool.map(build, STAGES, repeat(folder), repeat(card)), strict=True)
    alone = sum(assemble(text, card, use_cache=False) for text in texts[11::24])
    seconds = sum(times) * (min(1, alone / sum(times[11::24])) if jobs > 1 else 1)
    plan, sites = load_plan(CASE / "plan.toml"), {}
    (launch,) = plan.launches
    for stage, text in zip(STAGES, texts, strict=True):
        with Session(plan, module=ir.parse(text), backend="cuda") as session:
            start = time.perf_counter()
            session.launch()
            arena = session.read("arena")
        seconds += time.perf_counter() - start
        shape = {"block": launch.block, "grid": launch.grid}
        sites |= read_window(arena, plan.entry(launch), PAYLOAD, f"P{stage}", **shape).sites
    return seconds, Dump(sites)


def our_way(cache: Path, output: Path) -> float:
    command = *PTXSPLICE, "oracle", CASE / "plan.toml", "--backend", "cuda", "-o", output
    seconds = measure(["env", f"PTXSPLICE_CACHE={cache}", *command], repeat=1).seconds
    if not any(cache.glob("compiled/*")):
        raise SystemExit("oracle did not use the cache that it was given, so its time is void")
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=max(1, cores() - 2))
    jobs = parser.parse_args().jobs
    device = CudaDevice()
    card = device.target
    device.close()
    with tempfile.TemporaryDirectory() as name:
        folder, output = Path(name), Path(name, "dump.npz")
        cold = [our_way(folder / f"cache{attempt}", output) for attempt in range(2)]
        warm = our_way(folder / "cache0", output)
        os.environ["PTXSPLICE_CACHE"] = str(folder / "builds")
        theirs, stored = their_way(folder, card.capability, jobs)
        ours = load(output)  # the recipe's slots reach only the grid's first row
        if not all(np.array_equal(stored[name], ours[name][:3]) for name in ours):
            raise SystemExit("the two ways gave different accumulators")
    print(f"{card.name}: both ways gave the same bits, {theirs / min(cold):.1f}x sooner by oracle")
    report("oracle, whole process / 48 builds and runs", min(cold), theirs, 0.0333)
    report("the same with its cubins cached", warm, theirs)


if __name__ == "__main__":
    main()
