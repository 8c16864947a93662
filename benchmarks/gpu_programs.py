"""On a GPU: what watching a program costs each launch, and the whole way there and back."""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from measure import PTXSPLICE, ROOT

from ptxsplice.capture.building import cupti_libraries
from ptxsplice.toolchain import locate

PROGRAMS = ROOT / "tests/capture/programs"
ROUNDS = 3
EMPTY_SUBSCRIBER = """
#include <dlfcn.h>
#include <stdlib.h>
static void nothing(void) {}
int InitializeInjection(void) {
  void *cupti = dlopen(getenv("CUPTI"), RTLD_LAZY), *subscriber;
  if (((int (*)(void **, void *, void *))dlsym(cupti, "cuptiSubscribe"))(&subscriber, nothing, 0))
    abort();
  ((int (*)(int, void *, int, int))dlsym(cupti, "cuptiEnableCallback"))(1, subscriber, 1, 307);
  return 1;
}
"""


def output(*command: object, **variables: str) -> str:
    words = [str(each) for each in command]
    done = subprocess.run(words, env=os.environ | variables, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{' '.join(words)}\n{done.stdout}{done.stderr}")
    return done.stdout


def each_launch(folder: Path) -> None:
    nvcc, ptx = locate.program("nvcc"), PROGRAMS / "kernels.ptx"
    output(nvcc, "-O2", PROGRAMS / "program.cpp", "-lcuda", "-o", folder / "program")
    (folder / "empty.c").write_text(EMPTY_SUBSCRIBER)
    output("cc", "-shared", "-fPIC", folder / "empty.c", "-o", folder / "empty.so", "-ldl")
    empty = {"CUDA_INJECTION64_PATH": str(folder / "empty.so"), "CUPTI": cupti_libraries()[0]}
    ways = {
        "unwatched": ([], {}),
        "an empty subscriber": ([], empty),
        "capture": ([*PTXSPLICE, "capture", "--replay", "none", "-o", folder / "out", "--"], {}),
        "swap": ([*PTXSPLICE, "swap", ptx, "--"], {}),
    }
    times: dict[str, list[float]] = {name: [] for name in ways}
    for _ in range(ROUNDS):
        for name, (prefix, variables) in ways.items():
            printed = output(*prefix, folder / "program", ptx, "timed", **variables)
            times[name].append(float(printed.split()[0]))
    for name, each in times.items():
        more = min(each) - min(times["an empty subscriber"])
        print(f"{name}: {min(each):.2f} microseconds a launch ({more:+.2f})")


def whole_way(folder: Path) -> None:
    """With empty caches, so the agent is built and Triton compiles."""
    program = sys.executable, PROGRAMS / "frameworks.py", "descriptors"
    capture, port = folder / "captures/product_relu", folder / "port"
    steps = {
        "capture": ["capture", "--kernel", "product", "-o", capture.parent, "--", *program],
        "lift": ["lift", capture / "kernel.ptx", "--plan", capture / "plan.toml", "-o", port],
        "verify": ["verify", port],
        "swap --check": ["swap", "--check", port, "--", *program],
    }
    caches = {"PTXSPLICE_CACHE": str(folder / "cache"), "TRITON_CACHE_DIR": str(folder / "triton")}
    total = 0.0
    for name, words in steps.items():
        start = time.perf_counter()
        output(*PTXSPLICE, *words, **caches)
        total += (seconds := time.perf_counter() - start)
        print(f"{name}: {seconds:.1f} s", flush=True)
    start = time.perf_counter()
    output(*program, **caches)
    print(f"the whole way: {total:.1f} s; the program alone: {time.perf_counter() - start:.1f} s")


if __name__ == "__main__":
    for part in each_launch, whole_way:
        if sys.argv[1:] in ([], [part.__name__]):
            with tempfile.TemporaryDirectory() as scratch:
                part(Path(scratch))
