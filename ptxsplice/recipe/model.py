"""What a recipe declares. It is anchored by phases and counts, never by lines or registers."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path

from ptxsplice.analysis.phases import POLICIES
from ptxsplice.probes.window import Window
from ptxsplice.rewrite.dialect import DIALECTS
from ptxsplice.rewrite.region import is_anchored
from ptxsplice.source import PtxspliceError, suggest
from ptxsplice.source.files import StrPath
from ptxsplice.toolchain import hip

VERSION = 1

_PHASE = re.compile(r"P[1-9]\d*")
_PATH = (str, os.PathLike)


@dataclass(frozen=True)
class Cut:
    """One region, and what replaces it: exactly one of `callee`, `extern` and `outline`."""

    region: str  # all, P7, P7..P12, E7, loop:P7, tail, body, P7..end, kernel.py:20..31, ...
    _: KW_ONLY
    callee: StrPath | None = None  # CUDA, HIP or PTX, linked in
    arch: str | None = None  # the AMD card of a HIP callee: gfx1100, gfx1201, ...
    extern: str | None = None  # the name of a function that is only declared
    outline: bool = False  # the region's own code
    name: str | None = None  # of the function; by default the callee's file name
    withhold: Sequence[str] = ()  # inputs, as `abi` names them, that the callee reloads itself
    returns: str | None = None  # the way back, as for `cut --returns`
    provide: Sequence[str] = ()  # further arguments, as for `cut --provide`
    return_space: str | None = None  # the kernel's own shared memory to return through
    window: str | None = None  # another name for `return_space`
    inline: bool = False  # the callee's code takes the place of the call
    digest: str | None = None  # of the region's instructions; a region of lines needs it
    drops: Sequence[
        str
    ] = ()  # duties that the callee is meant to leave out, as `verify` names them

    def __post_init__(self) -> None:
        _require("Cut", self, region=str, outline=bool, inline=bool)
        _require_list("Cut", "drops", self.drops, str)
        _allow("Cut", self, callee=_PATH, extern=str, name=str, returns=str, arch=str)
        _allow("Cut", self, return_space=str, window=str, digest=str)
        _require_list("Cut", "provide", self.provide, str)
        _require_list("Cut", "withhold", self.withhold, str)
        if not is_anchored(self.region) and self.digest is None:
            raise PtxspliceError(
                f"a recipe cannot cut the region {self.region!r}",
                hint="name it by phases or by source, as in P7..P12, tail or kernel.py:20..31: "
                "lines of PTX move with each version, and only `lift` pins them with digest=",
            )
        if (self.callee is not None) + (self.extern is not None) + self.outline != 1:
            raise PtxspliceError(
                f"the cut of {self.region} needs exactly one replacement",
                hint='give one of callee="f.cu", extern="name" and outline=True',
            )
        if self.arch is not None:
            hip.check_arch(self.arch)
            if not self.is_hip:
                raise PtxspliceError(
                    f"the cut of {self.region} has an arch, but no HIP callee",
                    hint='give it callee="f.hip", or leave arch= out',
                )
        if self.extern and self.inline:
            raise _only_declared(self.extern)
        if self.extern and self.name:
            raise PtxspliceError(f"{self.extern} is named twice", hint="leave name= out")

    @property
    def is_hip(self) -> bool:
        return self.callee is not None and hip.is_hip(Path(self.callee))

    @property
    def function_name(self) -> str | None:
        """That of the callee; None leaves an outlined region to be named afresh."""
        if self.callee is None or self.name:
            return self.extern or self.name
        return callee_name(self.callee)


@dataclass(frozen=True)
class Rewrite:
    """Each instruction that matches a pattern becomes a `call` or a `snippet`."""

    pattern: str
    _: KW_ONLY
    count: int  # how many must match
    region: str | None = None  # only there: kernel.py:20..31, or any region of a Cut
    call: str | None = None  # a function that takes the sources and returns the destination
    snippet: str | None = None  # PTX text
    callee: StrPath | None = None  # CUDA source or PTX that defines `call`; else it is declared
    inline: bool = False  # the callee's code takes the place of each call
    drops: Sequence[str] = ()  # as for a Cut

    def __post_init__(self) -> None:
        _require("Rewrite", self, pattern=str, count=int, inline=bool)
        _require_list("Rewrite", "drops", self.drops, str)
        _allow("Rewrite", self, region=str, call=str, snippet=str, callee=_PATH)
        if (self.call is None) == (self.snippet is None):
            raise PtxspliceError(
                f"the rewrite of {self.pattern} needs exactly one replacement",
                hint='give one of call="name" and snippet="PTX text"',
            )
        if self.callee is not None and self.call is None:
            raise PtxspliceError(
                f"the rewrite of {self.pattern} has a callee but calls nothing",
                hint='name its function with call="name"',
            )
        if self.inline and self.call and self.callee is None:
            raise _only_declared(self.call)


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """How one kernel is spliced, run and checked. Paths are relative to the recipe's file."""

    version: int = VERSION
    module: StrPath  # a PTX file, or a folder of them that is searched for the entry
    entry: str | None = None
    phases: int | None = None  # expected count
    mma: int | None = None  # expected count, over all phases
    shapes: Mapping[str, tuple[int, int, int]] = field(default_factory=dict)  # expected m, n, k
    policy: str = "dataflow"
    cuts: Sequence[Cut] = ()
    rewrites: Sequence[Rewrite] = ()
    dialect: str = "ptx"
    block: Sequence[int] | None = None  # that is launched; it sizes results in shared memory
    window: Window | None = None  # where probes go in a host whose buffers are fixed
    plan: StrPath | None = None
    dump: StrPath | None = None  # by default oracle.npz
    blocks: str | None = None  # those that a recorded dump holds, as for `oracle --blocks`
    ignore: Sequence[str] = ()  # memory that is no output and may differ, such as a workspace
    file: Path | None = None  # set on loading

    def __post_init__(self) -> None:
        _require("Recipe", self, version=int)
        if not 1 <= self.version <= VERSION:
            raise newer_recipe(self.version)
        _require("Recipe", self, module=_PATH, shapes=Mapping, policy=str, dialect=str)
        _allow("Recipe", self, entry=str, phases=int, mma=int, plan=_PATH, dump=_PATH, blocks=str)
        _allow("Recipe", self, window=Window)
        _require_list("Recipe", "block", self.block or (), int)
        _require_list("Recipe", "ignore", self.ignore, str)
        _require_list("Recipe", "cuts", self.cuts, Cut)
        _require_list("Recipe", "rewrites", self.rewrites, Rewrite)
        _choose("policy", self.policy, POLICIES)
        _choose("dialect", self.dialect, DIALECTS)
        for phase, shape in self.shapes.items():
            _require_list("Recipe", f"shapes[{phase!r}]", shape, int)
            if not _PHASE.fullmatch(str(phase)) or len(shape) != 3:
                raise PtxspliceError(
                    f"shapes has {phase!r}: {shape!r}", hint='write shapes={"P2": (16, 64, 32)}'
                )
        if not self.cuts and not self.rewrites:
            raise PtxspliceError(
                "the recipe changes nothing", hint='add cuts=[Cut("P1", outline=True)] or rewrites'
            )

    @property
    def files(self) -> list[Path]:
        """Its own file and those that it names, but for its dump."""
        named = [self.module, self.plan, *(cut.callee for cut in self.cuts)]
        named += (rewrite.callee for rewrite in self.rewrites)
        return [*filter(None, [self.file]), *(self.resolve(path) for path in named if path)]

    def resolve(self, path: StrPath) -> Path:
        """A path that the recipe names, from the working directory."""
        joined = (self.file.parent if self.file else Path()) / os.path.expanduser(path)
        tidy = os.path.normpath(joined)  # which is another file if a link precedes a `..`
        return Path(tidy) if os.path.realpath(tidy) == os.path.realpath(joined) else joined


def callee_name(path: StrPath) -> str:
    """The function that a file is taken to define: `scores` for scores.cu."""
    stem = re.sub(r"\W", "_", Path(path).name.partition(".")[0], flags=re.ASCII)
    return stem if stem[:1].isalpha() else f"callee_{stem}"


def _only_declared(name: str) -> PtxspliceError:
    return PtxspliceError(
        f"{name} is only declared, so it cannot be inlined", hint="give its source with callee="
    )


def newer_recipe(version: int) -> PtxspliceError:
    return PtxspliceError(
        f"the recipe has version {version}; this ptxsplice reads up to version {VERSION}",
        hint="upgrade ptxsplice" if version > VERSION else f"write version={VERSION}",
    )


_Kind = type | tuple[type, ...]


def _require(owner: str, item: object, **kinds: _Kind) -> None:
    for key, kind in kinds.items():
        if not isinstance(value := getattr(item, key), kind):
            wanted = "path" if isinstance(kind, tuple) else kind.__name__
            raise PtxspliceError(f"{owner}'s {key} is {value!r}", hint=f"give a {wanted}")


def _allow(owner: str, item: object, **kinds: _Kind) -> None:
    _require(owner, item, **{k: kind for k, kind in kinds.items() if getattr(item, k) is not None})


def _require_list(owner: str, key: str, items: object, kind: type) -> None:
    if not isinstance(items, (list, tuple)) or not all(isinstance(i, kind) for i in items):
        raise PtxspliceError(
            f"{owner}'s {key} is {items!r}", hint=f"give a list of {kind.__name__}"
        )


def _choose(key: str, value: str, choices: Sequence[str]) -> None:
    if value not in choices:
        raise PtxspliceError(f"the recipe's {key} is {value!r}", hint=suggest(value, choices))
