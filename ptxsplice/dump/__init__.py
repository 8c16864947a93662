"""What a run recorded, and the file that holds it. `dump.layout` alone needs no NumPy."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING

from ptxsplice.dump.layout import Layout, Tile

if TYPE_CHECKING:
    from ptxsplice.dump.archive import Dump, load
    from ptxsplice.dump.model import Site

__all__ = ["Dump", "Layout", "Site", "Tile", "load"]

_HOMES = {"Dump": "archive", "Site": "model", "load": "archive"}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(name)
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
