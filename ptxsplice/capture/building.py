"""The agent's library, compiled on first use and cached, and where CUPTI may be found."""

from __future__ import annotations

import os
import platform
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from ptxsplice.source import Unsupported
from ptxsplice.toolchain import cache, locate

_SOURCE = Path(__file__).with_name("agent.c")
_FLAGS = ("-O2", "-std=gnu11", "-shared", "-fPIC", "-pthread")
_SONAMES = ("libcupti.so.13", "libcupti.so.12")
CUPTI_VARIABLE = "PTXSPLICE_CUPTI"


def agent_library(folder: Path) -> Path:
    """Put the agent into a folder, and return its path."""
    if sys.platform != "linux":
        raise Unsupported("programs can be watched only on Linux")
    library = folder / "ptxsplice-agent.so"
    system = platform.machine(), *platform.libc_ver()
    key = cache.key_of("agent", _SOURCE.read_text(), *_FLAGS, *system)
    if cached := cache.fetch(key):
        library.write_bytes(cached)
    else:
        _compile(library)
        cache.store(key, library.read_bytes())
    return library


def _compile(library: Path) -> None:
    hint = "install a C compiler, or name one in $CC"
    installed = [name for name in ("cc", "gcc", "clang") if shutil.which(name)]
    compiler = shlex.split(os.environ.get("CC", "")) or installed[:1]
    if not compiler:
        raise Unsupported("there is no C compiler to build the agent with", hint=hint)
    command = [*compiler, *_FLAGS, str(_SOURCE), "-o", str(library), "-ldl"]
    try:
        done = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    except OSError as error:
        raise Unsupported(f"cannot start {compiler[0]}: {error.strerror}", hint=hint) from None
    if done.returncode or not library.exists():
        message = f"{compiler[0]} cannot build the agent. {done.stderr.strip()[-500:]}"
        raise Unsupported(message.strip(), hint=hint)


def cupti_libraries() -> list[str]:
    """Paths and names for the agent to try in turn. The bare names are for the loader to find."""
    if chosen := os.environ.get(CUPTI_VARIABLE):
        return [chosen]
    folders = [Path(each, "nvidia/cuda_cupti/lib") for each in sys.path]
    for root in locate.roots():
        folders += [root / "lib", root / "lib64", root / "extras/CUPTI/lib64"]
    folders += [Path(each, "triton/backends/nvidia/lib/cupti") for each in sys.path]
    paths = [(folder / name).absolute() for folder in folders for name in _SONAMES]
    return [*dict.fromkeys(str(path) for path in paths if path.is_file()), *_SONAMES]
