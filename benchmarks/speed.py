"""The CPU backend against an earlier release, and against Triton's own interpreter.

    python benchmarks/speed.py 0f7a5e4 --triton /path/to/python

Whole processes, taking turns, with every check on. Each side has a cache of its own, which a first
run fills. The two sides must give the same bits.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from measure import ROOT, SHARED, Cost, measure

MATMUL_SIZE, TOKENS = 1024, 2048


class Workload(NamedTuple):
    title: str
    folder: Path
    arguments: tuple[object, ...]
    target: float  # times as fast as the release
    kernel: str | None = None  # of triton_interpreter.py
    output: str = ""  # what that computes


def resized(
    case: str, folder: Path, inputs: str, shape: tuple[int, ...], sizes: str, grid: str
) -> Path:
    """A case with new inputs, and with its plan's sizes and grid changed."""
    folder.mkdir()
    shutil.copyfile(SHARED / "cases" / case / "kernel.ptx", folder / "kernel.ptx")
    random = np.random.default_rng(0)
    for name in inputs:
        np.save(folder / f"{name}.npy", random.standard_normal(shape).astype(np.float16))
    plan = (SHARED / "cases" / case / "plan.toml").read_text()
    plan = re.sub(rf"\b({sizes})\b", str(shape[1]), plan)
    (folder / "plan.toml").write_text(re.sub(r"grid = .*", f"grid = [{grid}]", plan))
    return folder


def workloads(scratch: Path) -> Iterator[Workload]:
    ports = shutil.copytree(SHARED / "ports", scratch / "ports", copy_function=shutil.copyfile)
    for folder in (ports, *ports.iterdir()):
        folder.chmod(0o755)
    yield Workload("verify", ports, ("verify", ports / "exact", "--fresh"), 3)
    shape, grid = (MATMUL_SIZE, MATMUL_SIZE), f"{(MATMUL_SIZE // 64) ** 2}, 1, 1"
    folder = resized(
        "triton_matmul_f16", scratch / "matmul", "ab", shape, sizes="150|112|176", grid=grid
    )
    yield Workload("matmul", folder, ("run", folder / "plan.toml"), 3, "matmul", "c")
    shape, grid = (2, TOKENS, 64), f"{TOKENS // 64}, 2, 1"
    folder = resized(
        "triton_attn_causal_f16", scratch / "attention", "qkv", shape, sizes="120", grid=grid
    )
    yield Workload("attention", folder, ("run", folder / "plan.toml"), 3, "attention", "o")
    plan = SHARED / "cases" / "triton_matmul_f16" / "plan.toml"
    yield Workload("small", scratch, ("run", plan), 1)


def checkout(release: str, scratch: Path) -> Path:
    if Path(release).is_dir():
        return Path(release).resolve()
    tar = subprocess.run(["git", "archive", release], cwd=ROOT, stdout=subprocess.PIPE, check=True)
    (scratch / "release").mkdir()
    subprocess.run(["tar", "x"], cwd=scratch / "release", input=tar.stdout, check=True)
    return scratch / "release"


def commands(work: Workload, trees: dict[str, Path], scratch: Path, triton: str | None) -> dict:
    found = {}
    for side, tree in trees.items():
        settings = f"PYTHONPATH={tree}", f"PTXSPLICE_CACHE={scratch / side}-cache"
        output = ("-o", work.folder / f"{side}.npz") if work.arguments[0] == "run" else ()
        command = sys.executable, "-P", "-m", "ptxsplice", *work.arguments, *output
        found[side] = "env", *settings, *command
    if triton and work.kernel:
        script = Path(__file__).with_name("triton_interpreter.py")
        found["Triton's interpreter"] = triton, script, work.kernel, work.folder
    return found


def require_agreement(work: Workload) -> None:
    """`verify` has judged itself, by its exit status."""
    if work.arguments[0] != "run":
        return
    before, now = (np.load(work.folder / f"{side}.npz") for side in ("release", "now"))
    for name in (name for name in before.files if not name.startswith("_")):
        if before[name].tobytes() != now[name].tobytes():
            sys.exit(f"{work.title}: {name} differs from the release's")
    if (interpreted := work.folder / "triton.npy").exists():
        np.testing.assert_allclose(np.load(interpreted), now[work.output], rtol=0.01, atol=0.01)


def show(work: Workload, first: dict[str, Cost], best: dict[str, Cost]) -> None:
    now = best["now"]
    print(f"{work.title}: {now.seconds:.2f} s ({now.cpu_seconds:.2f} s of CPU)")
    for side, cost in best.items():
        if side != "now":
            ratio, target = cost.seconds / now.seconds, work.target if side == "release" else 10
            print(
                f"  {side:<22}{cost.seconds:7.2f} s = {ratio:.3g}x; CPU time "
                f"{cost.cpu_seconds / now.cpu_seconds:.3g}x; first runs "
                f"{first[side].seconds / first['now'].seconds:.3g}x"
                f"  target {target}x {'met' if ratio >= target else 'MISSED'}",
                flush=True,
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("release", help="a git revision, or a folder that holds its checkout")
    parser.add_argument("--triton", metavar="PYTHON", help="an interpreter that has Triton")
    parser.add_argument("--repeat", type=int, default=3, help="timed runs; the quickest counts")
    parser.add_argument("--only", nargs="+", choices=("verify", "matmul", "attention", "small"))
    options = parser.parse_args()
    if not (SHARED / "ports").is_dir():
        sys.exit(f"{SHARED / 'ports'} is missing; set PTXSPLICE_TEST_DATA")
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        os.environ["PYTHONPYCACHEPREFIX"] = str(scratch / "bytecode")
        trees = {"release": checkout(options.release, scratch), "now": ROOT}
        for tree in trees.values():  # as an installed package has its bytecode
            importing = (
                "import ptxsplice.cli, ptxsplice.recipe.verifying, ptxsplice.emulator.device"
            )
            measure(["env", f"PYTHONPATH={tree}", sys.executable, "-Pc", importing], 1)
            measure([sys.executable, "-m", "compileall", "-q", tree / "ptxsplice"], 1)
        for work in workloads(scratch):
            if options.only and work.title not in options.only:
                continue
            sides = commands(work, trees, scratch, options.triton)
            first, *rounds = (
                {side: measure(command, 1) for side, command in sides.items()}
                for _ in range(1 + options.repeat)
            )
            require_agreement(work)
            show(work, first, {side: min(each[side] for each in rounds) for side in sides})


if __name__ == "__main__":
    main()
