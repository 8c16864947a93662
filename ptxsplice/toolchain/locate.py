"""Where NVIDIA's tools lie: in its pip wheels, or in a CUDA toolkit."""

from __future__ import annotations

import os
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

INSTALL = "pip install 'ptxsplice[toolchain]'"


def roots() -> Iterator[Path]:
    """Folders that may hold `bin` and `include`. Wheels come first, the newer ones before."""
    for package in ("cu13", "cuda_nvcc", "cuda_nvrtc", "cuda_runtime", "cuda_cccl"):
        for folder in sys.path:
            yield Path(folder, "nvidia", package)
    for variable in ("CUDA_HOME", "CUDA_PATH"):
        if home := os.environ.get(variable):
            yield Path(home)
    if found := shutil.which("ptxas"):
        yield Path(found).parent.parent
        yield Path(found).resolve().parent.parent
    yield Path("/usr/local/cuda")


def program(name: str) -> str | None:
    for root in roots():
        if found := shutil.which(name, path=root / "bin"):
            return found
    return shutil.which(name)


def libraries(pattern: str) -> Iterator[Path]:
    """Shared libraries whose names fit a glob pattern, in the order of `roots`."""
    for root in roots():
        for folder in ("lib", "lib64", "bin", "bin/x64", "bin/x86_64"):
            yield from sorted((root / folder).glob(pattern))


def include_folders() -> list[Path]:
    """CUDA's own headers and libcu++, which NVRTC does not carry and wheels ship apart."""
    folders = [root / below for root in roots() for below in ("include", "include/cccl")]
    firsts = (
        next((folder for folder in folders if (folder / header).is_file()), None)
        for header in ("cuda_fp16.h", "cuda/std/cstdint")
    )
    return list(dict.fromkeys(filter(None, firsts)))
