"""The variables by which d4r's build says what it wants."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterator

from ptxsplice.source import PtxspliceError
from ptxsplice.source.files import StrPath

PTX_DIR = "D4R_DLSS_PTX_DIR"
DEBUG = "D4R_RRSWIN_DEBUG"
DEBUG_BASE = "D4R_RRSWIN_DEBUG_BASE"


def debug_base(default: int) -> int:
    text = os.environ.get(DEBUG_BASE, "").strip()
    try:
        base = int(text, 16 if text.lower().startswith("0x") else 10) if text else default
    except ValueError:
        base = -1
    if base < 0:
        raise PtxspliceError(f"{DEBUG_BASE} is {text!r}", hint="give a number of bytes")
    return base


def phases_of(stage: str, policy: str) -> tuple[str, str]:
    """A stage's phases and their policy. d4r's `w17` is the 17th run of adjacent mma."""
    phases, counted_by_d4r = re.subn(r"\b[wW](?=\d)", "P", stage)
    return phases, "adjacent" if counted_by_d4r else policy


@contextlib.contextmanager
def modules_in(folder: StrPath | None) -> Iterator[None]:
    """Recipes read the variable themselves, so an option has to set it."""
    before = os.environ.get(PTX_DIR)
    if folder is not None:
        os.environ[PTX_DIR] = os.fspath(folder)
    try:
        yield
    finally:
        os.environ.pop(PTX_DIR, None)
        os.environ.update({} if before is None else {PTX_DIR: before})
