"""What a card supplies: a built-in profile, or the user's own file."""

from __future__ import annotations

import functools
import os
import re
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

from ptxsplice.plan import tomlfiles, values
from ptxsplice.plan.device import Dim3
from ptxsplice.source import PtxspliceError, suggest
from ptxsplice.source.files import StrPath

_FORMAT = 1
_UNITS = {"": 1, "k": 1 << 10, "m": 1 << 20, "g": 1 << 30, "t": 1 << 40}
_MAKER_AND_BOARD = re.compile(r"\b(nvidia|geforce|tesla|pcie|sxm\d*|nvl|hbm\w+|\d+gb)\b")


@dataclass(frozen=True, kw_only=True)
class Target:
    """One kind of card and its host. Sizes are bytes."""

    name: str
    arch: str  # sm_86
    memory: int
    shared_memory: int  # for one block, static and dynamic together
    product: str = ""  # as the driver names it
    ptx_version: tuple[int, int] = (9, 0)
    threads: int = 1024  # in one block
    block: Dim3 = (1024, 1024, 64)
    grid: Dim3 = (2**31 - 1, 65535, 65535)
    registers: int = 65536  # for one block
    parameters: int = 32764
    cluster: int = 8  # blocks, from sm_90 on
    multiprocessors: int | None = None  # None where they are not known
    page: int = 2 << 20
    host_memory: int | None = None  # None where the host is not known
    host_page: int = 4096

    def __post_init__(self) -> None:
        arch = re.fullmatch(r"(?:sm_?)?(\d{1,2})\.?(\d)[af]?", str(self.arch).strip().lower())
        if not arch:
            raise values.wrong("arch", self.arch, 'an architecture such as "sm_86"')
        values.settle(self, name=values.text(self.name, "name"), arch=f"sm_{arch[1]}{arch[2]}")
        values.settle(self, product=values.text(self.product or self.name, "product"))
        values.settle(self, ptx_version=_version(self.ptx_version))
        for key in ("memory", "shared_memory", "parameters", "page", "host_page", "host_memory"):
            if getattr(self, key) is not None:
                values.settle(self, **{key: byte_count(getattr(self, key), key)})
        if self.multiprocessors is not None:
            count = values.whole(self.multiprocessors, "multiprocessors", 1)
            values.settle(self, multiprocessors=count)
        for key in ("threads", "registers", "cluster", "page", "host_page"):
            values.settle(self, **{key: values.whole(getattr(self, key), key, 1)})
        for key in ("block", "grid"):
            if len(extents := values.extents(getattr(self, key), key)) != 3:
                raise values.wrong(key, extents, "three numbers")
            values.settle(self, **{key: extents})

    @property
    def capability(self) -> int:
        """86 for sm_86."""
        return int(self.arch[3:])

    def is_product(self, pin: str) -> bool:
        """Whether this is the pinned card: by the driver's whole name, or by the model alone.

        `h100` is any H100 board and no other chip; `rtx3090` is not an RTX 3090 Ti.
        """
        model = _squeezed(_MAKER_AND_BOARD.sub("", self.product.lower()))
        return _squeezed(pin) in (model, _squeezed(self.product))


def byte_count(value: object, what: str) -> int:
    """Bytes from a number or from text such as "24 GiB". GB is GiB too, as on a card's box."""
    if not isinstance(value, str):
        return values.whole(value, what)
    found = re.fullmatch(r"(\d{1,20})\s*([kmgt]?)(?:i?b)?", value.strip().lower().replace("_", ""))
    if not found:
        raise values.wrong(what, value, 'whole bytes, or a size such as "24 GiB"')
    return values.whole(int(found[1]) * _UNITS[found[2]], what)


@functools.cache
def profiles() -> dict[str, Target]:
    tables = tomlfiles.read(Path(__file__).with_suffix(".toml"), _FORMAT)
    return {name: Target(name=name, **table) for name, table in tables.items()}


def load_target(name: StrPath) -> Target:
    """A built-in profile by name, or a TOML file, which may start from one with `base`."""
    path = Path(name)
    if _squeezed(os.fspath(name)) in profiles() or not (path.suffix or os.path.isfile(path)):
        return _profile(os.fspath(name))
    document = tomlfiles.read(path, _FORMAT)
    keys = ["base", *(field.name for field in fields(Target))]
    with values.about(str(path)):
        table: dict[str, Any] = {"name": path.stem, **values.table(document, keys)}
        if "base" in table:
            return replace(_profile(values.text(table.pop("base"), "base")), **table)
        return Target(**values.table(table, keys, required=("arch", "memory", "shared_memory")))


def _profile(name: str) -> Target:
    if _squeezed(name) not in profiles():
        names = [*profiles(), "live"]
        raise PtxspliceError(
            f"no target is named {name!r}: there are {', '.join(names)}, or a .toml file",
            hint=suggest(name, names),
        )
    return profiles()[_squeezed(name)]


def _squeezed(name: str) -> str:
    return re.sub(r"[\s_-]|nvidia|geforce", "", name.lower())


def _version(value: object) -> tuple[int, int]:
    written = ".".join(map(str, value)) if isinstance(value, (list, tuple)) else str(value)
    if not (found := re.fullmatch(r"(\d{1,3})\.(\d{1,3})", written)):
        raise values.wrong("ptx_version", value, 'a version such as "8.7"')
    return int(found[1]), int(found[2])
