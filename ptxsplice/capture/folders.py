"""Where a capture goes. It replaces an earlier capture only if nobody has changed that."""

from __future__ import annotations

import hashlib
import itertools
import json
import os
import re
import shutil
from pathlib import Path
from typing import Any

from ptxsplice.binary.demangle import short

ORIGIN = "capture.json"


def folder_name(kernel: str, launch: int) -> str:
    function = short(kernel, 1 << 16).partition("<")[0].rpartition("::")[2]
    name = re.sub(r"\W+", "_", function, flags=re.ASCII).strip("_")[:100] or "kernel"
    return name if launch == 1 else f"{name}.{launch}"


def publish(written: Path, wanted: Path, origin: dict[str, Any], taken: set[Path]) -> Path:
    """Move a finished folder to its place, or beside it. `taken` are this run's own."""
    document = origin | {"files": _hashes(written)}
    (written / ORIGIN).write_text(json.dumps(document, indent=1) + "\n")
    numbered = (wanted.with_name(f"{wanted.name}-{number}") for number in itertools.count(2))
    for place in itertools.chain([wanted], numbered):
        if place not in taken and (not os.path.lexists(place) or _is_untouched(place)):
            break
    if place.exists():
        shutil.rmtree(place.rename(written.with_name("replaced")))
    return written.rename(place)


def _hashes(folder: Path) -> dict[str, str]:
    hashes = {}
    for path in sorted(folder.iterdir()):
        if path.name != ORIGIN:
            with open(path, "rb") as file:
                hashes[path.name] = hashlib.file_digest(file, "sha256").hexdigest()
    return hashes


def _is_untouched(folder: Path) -> bool:
    try:
        stated = json.loads((folder / ORIGIN).read_text())["files"]
        return not folder.is_symlink() and bool(stated == _hashes(folder))
    except (OSError, ValueError, KeyError, TypeError):
        return False
