"""Probes that borrow a window of a buffer the kernel already has, for a host that cannot change.

The glue keeps to what both ptxas and ZLUDA accept: plain integer code and scalar stores.
"""

from __future__ import annotations

import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from ptxsplice.dump.layout import WARP
from ptxsplice.ir.model import Function
from ptxsplice.probes.points import Part, Point
from ptxsplice.probes.sites import ProbeSite
from ptxsplice.probes.stores import LOCATE, guarded
from ptxsplice.source import Fault, PtxspliceError, Unsupported, limits, suggest

LAYOUTS = ("d4r", "ptxsplice")
MOST_VISITS = 1 << 24  # a counter's low bits; the rest are its mark
CHECK_FACTOR = 0x01000193
_LEAST_SLOT = 8192


@dataclass(frozen=True)
class Window:
    """Bytes from `base` on, in the buffer whose address is at offset `pointer` of the parameters.

    Each warp has a slot: `weights` times (ctaid.x, ctaid.y, tid.z), or else its flat index in the
    grid. Only the first `slots` are stored. The `d4r` layout holds the last pass over one site,
    unmarked. The `ptxsplice` layout holds `visits` passes over any sites, counted and checksummed.
    """

    pointer: int = 48
    base: int = 4194304
    layout: Literal["d4r", "ptxsplice"] = "ptxsplice"
    size: int | None = None  # probes that need more are refused
    weights: tuple[int, int, int] | None = None
    slots: int = 64
    visits: int = 1

    def __post_init__(self) -> None:
        if self.layout not in LAYOUTS:
            raise PtxspliceError(f"no layout {self.layout!r}", hint=suggest(self.layout, LAYOUTS))
        rules = {
            "pointer must be a multiple of 8, from 0": self.pointer >= 0 and self.pointer % 8 == 0,
            "base must be a multiple of 4, from 0": 0 <= self.base < 1 << 62 and self.base % 4 == 0,
            "slots and visits must be at least 1": min(self.slots, self.visits) >= 1,
            f"visits must be under {MOST_VISITS}": self.visits < MOST_VISITS,
            "d4r layout has room for one visit": self.layout != "d4r" or self.visits == 1,
            "weights must be three numbers, from 0": self.weights is None
            or (len(self.weights) == 3 and all(0 <= w < 1 << 31 for w in self.weights)),
        }
        for rule, holds in rules.items():
            if not holds:
                raise PtxspliceError(f"a window's {rule}", hint="correct the window")


class Area(NamedTuple):
    """One site's share of a window. Offsets count from the buffer's pointer.

    In our layout a counter for each [slot, lane] starts at `mark`. A record for each [visit, slot,
    lane] is the words and then a check word, which starts as `mark` plus the record's number and
    takes in each word as `check * CHECK_FACTOR + word`.
    """

    counters: int
    records: int
    stop: int
    mark: int


def d4r_slot(words: int) -> int:
    return 1 << (max(_LEAST_SLOT, 4 * WARP * words) - 1).bit_length()


def areas(window: Window, sites: Sequence[ProbeSite]) -> dict[str, Area]:
    """Place the sites, refusing a window that they would overrun."""
    if window.layout == "d4r" and len(sites) != 1:
        raise PtxspliceError(
            f"the d4r layout holds one site, not {len(sites)}",
            hint="choose one phase, or the ptxsplice layout",
        )
    placed, done, lanes = {}, window.base, window.slots * WARP
    for site in sites:
        if window.layout == "d4r":
            area = Area(done, done, done + window.slots * d4r_slot(site.words), 0)
        else:
            records = done + 4 * lanes
            mark = (zlib.crc32(site.name.encode()) % 127 + 128) * MOST_VISITS
            area = Area(done, records, records + window.visits * lanes * 4 * (site.words + 1), mark)
        placed[site.name], done = area, area.stop
    limits.PROBE_BYTES.check(done - window.base, "the window")
    if window.size is not None and done - window.base > window.size:
        raise Fault(
            f"the probes need {done - window.base:,} bytes, but the window has {window.size:,}",
            hint="choose fewer phases, slots or visits, or a larger window",
        )
    return placed


class WindowSink:
    copies_words = True

    def __init__(self, entry: Function, window: Window, sites: Sequence[ProbeSite]) -> None:
        self._entry, self._window = entry, window
        self._areas = areas(window, sites)
        self._parameter = _parameter_at(entry, window.pointer)
        points = (point for site in sites for part in site.parts for point in part.points)
        # A callee cannot read the kernel's parameters, so the entry leaves it the pointer.
        self._handed_on = any(point.function is not entry for point in points)

    def declarations(self) -> list[str]:
        return [".global .align 8 .u64 #pointer;"] if self._handed_on else []

    def prologue(self, function: Function) -> list[str]:
        """Counters restart with every launch, so what an earlier one left is never taken."""
        counted = self._window.layout != "d4r"
        if function is not self._entry or not (counted or self._handed_on):
            return []
        code = ["{", *self._locate(function)]
        if self._handed_on:
            code.append("st.global.u64 [#pointer], #base;")
        for area in self._areas.values() if counted else ():
            code += _address("#at", "#thread", 4, area.counters)
            code.append(f"mov.u32 #x, {area.mark}; @#on st.global.u32 [#at], #x;")
        return [*code, "}"]

    def store(self, site: ProbeSite, part: Part, point: Point, words: Sequence[str]) -> list[str]:
        narrow, on = guarded(point, "#on")
        code, area = [*self._locate(point.function), *narrow], self._areas[site.name]
        if self._window.layout == "d4r":
            code += _address("#at", "#block", d4r_slot(site.words), area.records)
            code.append(
                f"and.b32 #x, #thread, {WARP - 1}; mul.wide.u32 #far, #x, {4 * site.words};"
            )
            code.append("add.u64 #at, #at, #far;")
            placed = zip(part.columns, words, strict=True)
            return code + [f"@{on} st.global.b32 [#at+{4 * i}], {word};" for i, word in placed]
        if len(site.parts) > 1:
            raise Unsupported(
                f"the chains of {site.name} end in different places, but a window has one count",
                hint="use the d4r layout for it, or `ptxsplice oracle`",
            )
        return code + self._record(area, on, words)

    def _record(self, area: Area, on: str, words: Sequence[str]) -> list[str]:
        window = self._window
        return [
            ".reg .pred #room;",
            *_address("#at", "#thread", 4, area.counters),
            f"mov.u32 #x, 0; @{on} ld.global.u32 #x, [#at];",
            f"add.u32 #y, #x, 1; @{on} st.global.u32 [#at], #y;",
            f"sub.u32 #x, #x, {area.mark};",
            f"setp.lt.u32 #room, #x, {window.visits}; and.pred #room, #room, {on};",
            f"mad.lo.u32 #x, #x, {window.slots * WARP}, #thread;",
            *_address("#at", "#x", 4 * len(words) + 4, area.records),
            f"add.u32 #x, #x, {area.mark};",
            *(f"mad.lo.u32 #x, #x, {CHECK_FACTOR}, {word};" for word in words),
            *(f"@#room st.global.b32 [#at+{4 * i}], {w};" for i, w in enumerate([*words, "#x"])),
        ]

    def _locate(self, function: Function) -> list[str]:
        """Leave the slot in #block, slot * 32 + lane in #thread, and the pointer in #base."""
        code = [".reg .pred #on; .reg .b32 #thread, #block, #x, #y; .reg .b64 #base, #at, #far;"]
        code += LOCATE
        if self._window.weights:
            code.append("mov.u32 #block, 0;")
            for weight, index in zip(self._window.weights, _WEIGHTED, strict=True):
                code.append(f"mov.u32 #x, {index}; mad.lo.u32 #block, #x, {weight}, #block;")
        else:
            code += [
                "mov.u32 #x, %ntid.x; mov.u32 #y, %ntid.y; mul.lo.u32 #x, #x, #y;",
                "mov.u32 #y, %ntid.z; mad.lo.u32 #x, #x, #y, 31; shr.u32 #x, #x, 5;",
                f"min.u32 #block, #block, {self._window.slots};",  # so that it cannot wrap round
                "shr.u32 #y, #thread, 5; mad.lo.u32 #block, #block, #x, #y;",
            ]
        code += [
            f"setp.lt.u32 #on, #block, {self._window.slots};",
            "and.b32 #thread, #thread, 31; mad.lo.u32 #thread, #block, 32, #thread;",
        ]
        if function is not self._entry:
            return [*code, "ld.global.u64 #base, [#pointer];"]
        return [*code, f"ld.param.u64 #base, [{self._parameter}]; cvta.to.global.u64 #base, #base;"]


_WEIGHTED = ("%ctaid.x", "%ctaid.y", "%tid.z")


def _address(result: str, index: str, stride: int, offset: int) -> list[str]:
    return [
        f"mul.wide.u32 #far, {index}, {stride}; add.u64 #far, #far, {offset};",
        f"add.u64 {result}, #base, #far;",
    ]


def _parameter_at(entry: Function, offset: int) -> str:
    for parameter, start in entry.param_offsets.items() if entry.is_entry else ():
        if start <= offset <= start + parameter.size - 8:
            return f"{parameter.name}+{offset - start}"
    raise PtxspliceError(
        f"{entry.name} is not a kernel with a pointer at offset {offset} of its parameters",
        entry.span,
        hint="give the window the offset of a buffer's address",
    )
