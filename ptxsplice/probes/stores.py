"""The PTX that reads a point's values as 32-bit words and hands them to a sink.

In the statements here and in the sinks, `#` stands for a prefix that no name of the module has.
Everything is inserted within lines, so each line of the module keeps its number.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import Protocol

from ptxsplice.ir.glue import Glue, fresh_stem
from ptxsplice.ir.model import Function, Immediate, Module, Not, Register
from ptxsplice.ir.printer import show
from ptxsplice.probes.points import Part, Point, Read
from ptxsplice.probes.sites import ProbeSite
from ptxsplice.source import Edit, Unsupported

# An extra commit only makes earlier groups older, so each of the kernel's own waits still covers
# what it did. The fence is what the next wgmma needs after any access to its registers.
_DRAIN = ["wgmma.commit_group.sync.aligned;", "wgmma.wait_group.sync.aligned 0;"]
_FENCE = ["wgmma.fence.sync.aligned;"]

# Leaves the thread's flat index in #thread and its block's in #block, with #x and #y as scratch.
LOCATE = [
    statement
    for index, extent, result in (("tid", "ntid", "#thread"), ("ctaid", "nctaid", "#block"))
    for statement in (
        f"mov.u32 {result}, %{index}.z;",
        *(
            f"mov.u32 #x, %{extent}.{axis}; mov.u32 #y, %{index}.{axis}; "
            f"mad.lo.u32 {result}, {result}, #x, #y;"
            for axis in "yx"
        ),
    )
]


class Sink(Protocol):
    """Where words go. Each method returns statements."""

    copies_words: bool  # whether it needs every word in a `.b32` register

    def declarations(self) -> list[str]:
        """For the module."""

    def prologue(self, function: Function) -> list[str]:
        """For the top of a function."""

    def store(self, site: ProbeSite, part: Part, point: Point, words: Sequence[str]) -> list[str]:
        """For a point; they get a scope of their own."""


def fresh_prefix(module: Module) -> str:
    return fresh_stem(module, "psx_probe") + "_"


def probe_edits(entry: Function, sites: Sequence[ProbeSite], sink: Sink) -> list[Edit]:
    """The insertions that probe some sites."""
    module = entry.module
    if module.address_size != 64:
        raise Unsupported(
            f"{module.source.name} has 32-bit addresses, and probes need 64",
            hint="compile it with .address_size 64",
        )
    kept: dict[Function, int] = {entry: 0}
    code: list[tuple[int, bool, list[str]]] = []
    for site in sites:
        for part in site.parts:
            for point in part.points:
                writer = _Writer(point, kept.get(point.function, 0), sink.copies_words)
                stores = sink.store(site, part, point, writer.words)
                pieces = writer.finish(stores)
                # Where one statement ends as the next begins, the first one's results go first.
                code += [(at, site.layout.operand in ("a", "b", "c"), text) for at, text in pieces]
                kept[point.function] = writer.kept
    heads = [(module.header_end, sink.declarations())]
    for function, words in kept.items():
        copies = [f".reg .b32 #kept<{words}>;"] if words else []
        heads.append((function.body.scopes[0].start + 1, copies + sink.prologue(function)))
    placed = [*heads, *((at, text) for at, _, text in sorted(code, key=lambda item: item[:2]))]
    prefix = fresh_prefix(module)
    return [Edit(at, at, f" {' '.join(text)} ".replace("#", prefix)) for at, text in placed if text]


def guarded(point: Point, active: str) -> tuple[list[str], str]:
    """Statements that narrow a predicate by the point's guard, and the predicate that results."""
    if point.guard is None:
        return [], active
    flip = isinstance(point.guard, Not)
    guard = show(point.guard).lstrip("!")
    copy = f"{'not' if flip else 'mov'}.pred #guard, {guard};"
    return [".reg .pred #guard;", copy, f"and.pred #guard, #guard, {active};"], "#guard"


class _Writer:
    """The code of one point."""

    def __init__(self, point: Point, kept: int, copy_all: bool) -> None:
        self._point = point
        self.kept = kept  # words of the function that hold values until their point is reached
        self._local = 0
        self._code: dict[int, list[str]] = defaultdict(list)
        self.words: list[str] = []
        # A vector may mix `.b32` registers with those of only one other type.
        types = {read.value.type for read in point.reads if isinstance(read.value, Register)}
        copy_all |= len(types - {"b32"}) > 1
        for read in point.reads:
            whole = isinstance(read.value, Register) and read.value.bits == 32
            if whole and read.offset == point.offset and not (copy_all or read.only_if):
                self.words.append(show(read.value))
            else:
                words = [self._temporary(read.offset) for _ in range(read.words)]
                self._code[read.offset] += _to_words(read, words)
                self.words += words

    def _temporary(self, offset: int) -> str:
        if offset == self._point.offset:
            self._local += 1
            return f"#word{self._local - 1}"
        self.kept += 1
        return f"#kept{self.kept - 1}"

    def finish(self, stores: list[str]) -> list[tuple[int, list[str]]]:
        point = self._point
        local = [f".reg .b32 #word<{self._local}>;"] if self._local else []
        self._code[point.offset] = ["{", *local, *self._code[point.offset], *stores, "}"]
        before, after = (_DRAIN, _FENCE) if point.drains else ([], [])
        return [(offset, [*before, *code, *after]) for offset, code in self._code.items()]


def _to_words(read: Read, words: Sequence[str]) -> list[str]:
    value, text, only_if = read.value, show(read.value), read.only_if
    if isinstance(only_if, Immediate):
        text = text if only_if.value else "0"
    elif only_if is not None:
        choices = f"0, {text}" if isinstance(only_if, Not) else f"{text}, 0"
        return [f"selp.b32 {words[0]}, {choices}, {show(only_if).lstrip('!')};"]
    if isinstance(value, Immediate):
        if value.kind == "f64" and len(words) == 1:  # a decimal literal where an f32 belongs
            return [f"mov.f32 {words[0]}, {text};"]
        return [f"mov.b32 {w}, {value.value >> 32 * i & 0xFFFFFFFF};" for i, w in enumerate(words)]
    if value.bits < 32:
        glue = Glue("#")
        glue.add(f"mov.b32 {words[0]}, {glue.widened(text, value.type)};")
        return [" ".join(glue.scope().split())]
    if value.bits == 128:
        split = [f"mov.b64 {{{words[2 * i]}, {words[2 * i + 1]}}}, #half{i};" for i in (0, 1)]
        return ["{ .reg .b64 #half<2>;", f"mov.b128 {{#half0, #half1}}, {text};", *split, "}"]
    target = words[0] if len(words) == 1 else f"{{{', '.join(words)}}}"
    return [f"mov.b{value.bits} {target}, {text};"]
