"""The sites of a function: its phases under their original names, markers, and chosen lines."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby

from ptxsplice.analysis.cfg import ENDS, JUMPS
from ptxsplice.analysis.flow import flow
from ptxsplice.analysis.numbering import items
from ptxsplice.analysis.phases import find_phases, op_of
from ptxsplice.dump import names
from ptxsplice.dump.layout import MOST_LINES, Layout, Written, words_of
from ptxsplice.ir.model import Function, Instruction, Register, leaves
from ptxsplice.ir.printer import show
from ptxsplice.ir.sourcelines import SourceRange, inlining, instructions_on, source_line
from ptxsplice.isa.matrix import matrix_op
from ptxsplice.probes import cut_notes
from ptxsplice.probes.line_values import line_values
from ptxsplice.probes.phase_map import PhaseMap, map_phases
from ptxsplice.probes.points import Namer, Part, Point, Tap, named_point, parts_of_operand
from ptxsplice.source import PtxspliceError, Span, Unsupported

_MARKER = re.compile(r"//[ \t]*ptxsplice\.probe[ \t]+([A-Za-z][\w.]*)[ \t]*\{([^}\n]*)\}")
_AT = re.compile(r"\s*L?(\d{1,9})\s*[:=]\s*(\S.*)", re.IGNORECASE)
_LINES = re.compile(r"\s*L(\d{1,9})(?:\.\.L?(\d{1,9}))?\s*", re.IGNORECASE)
_REGISTER_RANGE = re.compile(r"(\D+)(\d{1,9})\.\.(?:\1)?(\d{1,9})")
_MOST_NAMED = 1 << 16
_ELEMENTS = {"f16x2": "f16", "bf16x2": "bf16", "f32x2": "f32", "pred": "u32"}


@dataclass(frozen=True, eq=False)
class ProbeSite:
    name: str
    layout: Layout
    parts: Sequence[Part]  # none if its code was cut away and no marker stands for it

    @property
    def words(self) -> int:
        return self.layout.words


class _Namers(dict[Function, Namer]):
    def __missing__(self, function: Function) -> Namer:
        return self.setdefault(function, Namer(function))


def reachable(function: Function) -> list[Function]:
    """The function, and every defined one that it may call or take the address of."""
    found = [function]
    if all(other is function or other.is_entry for other in function.module.functions.values()):
        return found
    for caller in found:
        naming = (i for i in caller.body.instructions if i.opcode.name in ("call", "mov"))
        named = [leaf for instruction in naming for leaf in leaves(instruction.operands)]
        named += (target for label in caller.body.labels for target in label.targets)
        for callee in (leaf.alias_of or leaf for leaf in named if isinstance(leaf, Function)):
            if callee.defined and callee not in found:
                found.append(callee)
    return found


def _has_mma(function: Function) -> bool:
    return any(matrix_op(each.opcode.text) for each in function.body.instructions)


class Sites:
    """All that can be probed in a function and its callees."""

    def __init__(self, function: Function, policy: str = "dataflow") -> None:
        self.function = function
        self.policy = policy
        self._namers = _Namers()
        self._functions = reachable(function)
        self._phases: dict[str, tuple[PhaseMap, Sequence[Tap | None]]] = {}
        self._markers: dict[str, list[tuple[Function, re.Match[str]]]] = defaultdict(list)
        for each in self._functions:
            for match in _MARKER.finditer(each.module.text, each.span.start, each.span.end):
                self._markers[match[1]].append((each, match))
        if (origin := cut_notes.read_origin(function)) is None:
            self._adopt(function, None)
        else:
            self._follow(origin)

    @property
    def names(self) -> list[str]:
        """The phases, then any markers with names of their own."""
        free = (name for name in self._markers if name.partition(".")[0] not in self._phases)
        return [*self._phases, *free]

    def choose(
        self,
        phases: str | Iterable[str] | None,
        operands: str = "",
        one_by_one: bool = False,
    ) -> list[ProbeSite]:
        """Sites of the named phases, or of all: the accumulators, after any `operands` of ABC.

        `one_by_one` reads each accumulator as soon as its mma has written it.
        """
        wanted = set(operands.upper()) - set(", ")
        if not wanted <= set("ABC"):
            raise PtxspliceError(f"{operands!r} names no operands", hint="write some of ABC")
        if not self.names:
            callees = [each.name for each in reachable(self.function) if _has_mma(each)]
            way = (
                f"probe a callee with --entry {callees[0]}" if callees else "choose another --entry"
            )
            raise PtxspliceError(
                f"{self.function.name} has no mma of its own and no probe markers",
                self.function.span,
                hint=f"{way}, or name values with --at kernel.py:20..31 or --at L120:%r5,%r6",
            )
        sites = []
        for name in names.select(self.names, self._without_lines(phases)):
            if name not in self._phases:
                sites.append(self._marked(name, Layout()))
                continue
            for operand in (*sorted(wanted), "D"):
                if self._in_registers(name, operand.lower()):
                    sites.append(self._operand(name, operand, one_by_one and operand == "D"))
        return sites

    def holds(self, request: str) -> bool:
        """Whether the line that `at` would be asked for lies in the function or a callee."""
        if lines := _source_lines(request)[0]:
            code = (i for each in self._functions for i in each.body.instructions)
            return any(lines.covers(inlining(each)) for each in code)
        found = _AT.fullmatch(request)
        line = int(found[1]) if found else 0
        return any(each.span.line <= line <= each.span.last_line for each in self._functions)

    def requested(self, request: str) -> list[ProbeSite]:
        """The sites of `L120:%r5`, of `k.py:20:%r5`, or of all that `k.py:20..31` computes."""
        lines, named = _source_lines(request)
        if lines is None:
            return [self.at(request)]
        having = [
            function
            for function in self._functions
            if any(lines.covers(inlining(each)) for each in function.body.instructions)
        ]
        last = instructions_on((having or self._functions)[-1], lines)[-1]
        if named:
            return [self.at(f"L{last.last_line}:{named}")]
        sites, seen = [], Counter[str]()
        for name, point, statements in (v for f in having for v in line_values(f, lines)):
            seen[name] += 1
            layout = _described(Layout(), point, statements)
            title = name if seen[name] == 1 else f"{name}#{seen[name]}"
            sites.append(ProbeSite(title, layout, [Part(range(layout.words), [point])]))
        if not sites:
            raise PtxspliceError(
                f"{lines} computes only addresses, conditions or a wgmma's sums",
                last.span,
                hint="choose more lines, or the phase with --phases",
            )
        return sites

    def has_mma_on(self, lines: SourceRange) -> bool:
        return bool(self._with_mma(lambda mma: lines.covers(inlining(mma))))

    def at(self, request: str) -> ProbeSite:
        """`L120:%r5,%f1..%f8`: those registers, once the statement on that line has run."""
        found = _AT.fullmatch(request)
        if found is None:
            raise PtxspliceError(
                f"{request!r} names no registers at a line",
                hint="write L120:%r5,%f1..%f8, or kernel.py:20..31",
            )
        function, instruction = self._statement_on(int(found[1]))
        span = instruction.span
        if instruction.opcode.name in JUMPS | ENDS:  # nothing runs after it
            span = span._replace(end=span.start)
        words = [name for word in found[2].replace(",", " ").split() for name in _expand(word)]
        point = named_point(function, self._namers[function], span, words)
        _require_defined(point, instruction.index + (span.end > span.start), span)
        layout = _described(Layout(), point, [instruction])
        return ProbeSite(f"L{int(found[1])}", layout, [Part(range(layout.words), [point])])

    def _without_lines(self, phases: str | Iterable[str] | None) -> str | Iterable[str]:
        """A region of lines stands for the phases that have an mma in it."""
        if not isinstance(phases, str):
            return "all" if phases is None else phases
        if lines := SourceRange.parse(phases):
            inside = self._with_mma(lambda mma: lines.covers(inlining(mma)))
        elif found := _LINES.fullmatch(phases):
            first, last = int(found[1]), int(found[2] or found[1])
            inside = self._with_mma(lambda mma: first <= mma.last_line and mma.line <= last)
        else:
            return phases
        if not inside:
            raise PtxspliceError(f"no mma lies in {phases}", hint="`ptxsplice phases` gives lines")
        return inside

    def _with_mma(self, wanted: Callable[[Instruction], bool]) -> list[str]:
        return [
            name
            for name, (phase, taps) in self._phases.items()
            if any(tap and wanted(tap.mma) for tap in (taps[number] for number in phase.numbers))
        ]

    def _statement_on(self, line: int) -> tuple[Function, Instruction]:
        statements = [(f, i) for f in self._functions for i in f.body.instructions]
        if on := [(f, i) for f, i in statements if i.line <= line <= i.last_line]:
            return on[-1]
        nearest = min((i.line for _, i in statements), key=lambda n: abs(n - line), default=None)
        raise PtxspliceError(
            f"line {line} of {self.function.module.source.name} holds no instruction of "
            f"{self.function.name} or its callees",
            hint=f"the nearest is on line {nearest}" if nearest else "choose another function",
        )

    def _adopt(self, function: Function, titles: Sequence[str] | None) -> bool:
        """Take a function's phases as they are now, under these names if there are as many."""
        phases = find_phases(function, self.policy)
        if titles is not None and len(titles) != len(phases):
            return False
        taps = [Tap(function, mma) for phase in phases for mma in phase.mma]
        for index, found in enumerate(map_phases(function, phases)):
            self._phases[titles[index] if titles else found.name] = found, taps
        return True

    def _follow(self, origin: Sequence[PhaseMap]) -> None:
        """Find each of the original's mma again, in the function or in its outlined callees."""
        taps: list[Tap | None] = []
        self._phases = {found.name: (found, taps) for found in origin}

        def walk(function: Function, size: int, callers: Sequence[Function]) -> None:
            start, held = len(taps), cut_notes.contents(function)
            moved = [item for item in held if isinstance(item, cut_notes.Moved)]
            if len(held) - len(moved) + sum(item.size for item in moved) != size:
                inside = [p for p in origin if start <= p.first < start + size]
                whole = sum(len(p.opcodes) for p in inside) == size and inside[:1]
                titles = [p.name for p in inside]
                if moved or not (
                    whole and whole[0].first == start and self._adopt(function, titles)
                ):
                    raise _changed(function)
                taps.extend([None] * size)
                return
            for item in held:
                if isinstance(item, Instruction):
                    taps.append(Tap(function, item))
                elif item.callee and item.callee.defined and item.callee not in callers:
                    walk(item.callee, item.size, [*callers, item.callee])
                else:
                    taps.extend([None] * item.size)

        walk(self.function, sum(len(found.opcodes) for found in origin), [self.function])

    def _in_registers(self, name: str, operand: str) -> bool:
        """wgmma reads B, and often A, from shared memory."""
        found, taps = self._phases[name]
        families = {op.family for op in map(matrix_op, found.opcodes) if op}
        if operand in "cd" or "wgmma" not in families:
            return True
        held = [taps[number] for number in found.numbers]
        return operand == "a" and all(
            len(items(tap.mma.operands[op_of(tap.mma).a])) > 1 for tap in held if tap
        )

    def _operand(self, phase: str, operand: str, one_by_one: bool) -> ProbeSite:
        found, taps = self._phases[phase]
        name, operand = phase if operand == "D" else f"{phase}.{operand}", operand.lower()
        tiles = found.taps(operand)
        layout = Layout.of_tiles(operand, list(tiles))
        sources = [[taps[number] for number in numbers] for numbers in tiles.values()]
        if not all(map(all, sources)):
            return self._marked(name, layout)
        sizes = [words_of(tile.fragment(operand)) for tile in tiles]
        present = [(size, list(filter(None, s))) for size, s in zip(sizes, sources, strict=True)]
        parts = parts_of_operand(operand, present, self._namers, one_by_one)
        held = {
            column: title
            for part in parts
            for column, title in zip(part.columns, _titles(part.points[-1]), strict=True)
        }
        statements = [tap.mma for number in found.numbers if (tap := taps[number])]
        titles = tuple(held[column] for column in range(layout.words))
        return ProbeSite(name, _located(replace(layout, registers=titles), statements), parts)

    def _marked(self, name: str, layout: Layout) -> ProbeSite:
        points = []
        for function, match in self._markers.get(name, ()):
            span = Span(function.module.source, match.start(), match.start())
            words = match[2].replace(",", " ").split()
            points.append(point := named_point(function, self._namers[function], span, words))
            size = sum(read.words for read in point.reads)
            if not size or size != (layout.words or size):
                raise PtxspliceError(
                    f"this probe gives {size} words, but {name} has {layout.words or 'some'}",
                    span._replace(end=match.end()),
                    hint="pass every register of the site, in the original's order",
                )
            layout = replace(_described(layout, point, []), lines=((span.line, match[0]),))
        return ProbeSite(name, layout, [Part(range(layout.words), points)] if points else [])


def _changed(function: Function) -> Unsupported:
    return Unsupported(
        f"the mma of {function.name} have changed since the cut, so they cannot be matched with "
        "the original's phases",
        function.span,
        hint="cut the original again; a rewritten phase is probed by a marker instead",
    )


def _titles(point: Point) -> list[str]:
    return [show(read.value) for read in point.reads for _ in range(read.words)]


def _source_lines(request: str) -> tuple[SourceRange | None, str]:
    """The lines of `kernel.py:20..31`, and any registers after a further colon."""
    if _AT.fullmatch(request):
        return None, ""
    if lines := SourceRange.parse(request):
        return lines, ""
    head, _, named = request.rpartition(":")
    return SourceRange.parse(head), named


def _described(layout: Layout, point: Point, statements: Sequence[Instruction]) -> Layout:
    """Name the words, and where no mma gives their types, take those of the registers."""
    types = []
    for read in point.reads:
        type = read.value.type if isinstance(read.value, Register) else "b32"
        types += [_ELEMENTS.get(type, "" if re.fullmatch(r"b\d+", type) else type)] * read.words
    known = layout.types or tuple(types)
    return _located(replace(layout, types=known, registers=tuple(_titles(point))), statements)


def _located(layout: Layout, statements: Sequence[Instruction]) -> Layout:
    kept = statements[:MOST_LINES]
    lines = tuple((each.line, " ".join(each.span.text.split())) for each in kept)
    sources = tuple(
        Written(next(run).line, source.file, source.line, source.text or "")
        for source, run in groupby(kept, source_line)
        if source
    )
    return replace(layout, lines=lines, sources=sources)


def _expand(word: str) -> Iterator[str]:
    found = _REGISTER_RANGE.fullmatch(word)
    if found and 0 <= int(found[3]) - int(found[2]) < _MOST_NAMED:
        yield from (f"{found[1]}{number}" for number in range(int(found[2]), int(found[3]) + 1))
    else:
        yield word


def _require_defined(point: Point, index: int, span: Span) -> None:
    """What a register holds before its first write is luck."""
    facts = flow(point.function)
    known = {(register.declaration, register.name): register for register in facts.body.registers}
    for value in (read.value for read in point.reads if isinstance(read.value, Register)):
        register = known.get((value.declaration, value.name))
        found = register and facts.reaching.definitions(index, register)
        if not found or (found.undefined and not found.instructions):
            raise PtxspliceError(
                f"nothing has written {value.name} by this line",
                span,
                hint="probe it at a line after its definition",
            )
