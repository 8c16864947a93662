"""What equal results do not show: replaced code that never ran, and duties that were dropped."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from ptxsplice.analysis.flow import flow
from ptxsplice.ir.model import Function, Immediate, Instruction, leaves
from ptxsplice.plan import Plan
from ptxsplice.probes.sites import reachable
from ptxsplice.recipe.splicing import Replacement, Spliced
from ptxsplice.recipe.tally import Seen, Wanted
from ptxsplice.rewrite.report import line_range
from ptxsplice.source import PtxspliceError, suggest

# A duty's kind, and what to call one. Those that synchronise are counted: each occurrence matters.
_COUNTED = {
    "barrier": "barrier",
    "block_barrier": "barrier of the whole block",
    "barrier_arrival": "arrival at a barrier",
    "cluster_barrier": "cluster barrier",
    "fence": "memory fence",
    "device_fence": "fence for the whole device",
    "system_fence": "fence for the whole system",
    "proxy_fence": "proxy fence",
}
_NOUNS = _COUNTED | {
    "warp_barrier": "warp barrier",
    "async_commit": "commit of asynchronous copies",
    "async_wait": "wait for asynchronous copies",
    "atomic": "atomic update",
    "ordered": "volatile or ordered access",
    "release": "release",
    "acquire": "acquire",
    "shared_write": "store to shared memory",
    "global_write": "store to global memory",
    "surface_write": "store to a surface",
    "trap": "trap",
}
# Where the first is dropped, saying so of the others adds nothing.
_IMPLIED = {
    "barrier": ("block_barrier", "barrier_arrival"),
    "fence": ("device_fence", "system_fence"),
    "device_fence": ("system_fence",),
    "atomic": ("release", "acquire"),
    "ordered": ("release", "acquire"),
}
_HALVES = {"release": ["release"], "acquire": ["acquire"], "acq_rel": ["release", "acquire"]}
_EFFECTS = ("griddepcontrol", "mbarrier", "clusterlaunchcontrol", "tensormap")
_MOST_RANGES = 6

_ByKind = dict[str, frozenset[Instruction]]


class Dropped(NamedTuple):
    """Something that replaced code does and its replacement does not, with equal results so far."""

    kind: str  # barrier, fence, atomic, global_write, ...
    text: str
    lines: tuple[int, ...] = ()  # of the original


class _Duties(NamedTuple):
    replacement: Replacement
    owed: _ByKind  # in the replaced code and all that it calls
    kept: _ByKind  # the same of what replaces it
    own: frozenset[Instruction]  # the replaced instructions, and functions that only they call


class Coverage:
    """Says what to mark in the two runs, and reads the marks."""

    def __init__(self, spliced: Spliced, plan: Plan) -> None:
        self._spliced, self._original = spliced, spliced.original
        self._threads = max(math.prod(launch.block) for launch in plan.launches)
        self._entries = {plan.entry(launch) for launch in plan.launches}
        self._port = spliced.module.functions[spliced.original.name]
        self._duties = [self._of(each) for each in spliced.replacements if not each.outlined]
        self._witnesses = self._by_guard()

    def in_original(self) -> Wanted:
        replacements = self._spliced.replacements
        marks = _marks(
            (kind, owed & each.own) for each in self._duties for kind, owed in each.owed.items()
        )
        return marks._replace(
            reached=frozenset(run[0] for each in replacements for run in self._runs(each)),
            executed=marks.executed.union(
                *(each.instructions for each in replacements if each.is_rewrite),
                self._witnesses.values(),
            ),
        )

    def in_port(self) -> Wanted:
        return _marks(item for each in self._duties for item in each.kept.items())

    def unreached(self, seen: Seen) -> list[Replacement]:
        """The cuts and rewrites of which nothing ran."""
        return [
            each
            for each in self._spliced.replacements
            if each.instructions and len(self._idle(each, seen)) == len(each.instructions)
        ]

    def idle_code(self, seen: Seen) -> Iterator[str]:
        """The parts of the others that did not run, so that nothing shows what replaces them."""
        for each in self._spliced.replacements:
            idle = self._idle(each, seen)
            telling = any(one.operation.flow not in ("branch", "return") for one in idle)
            if telling and not each.outlined and len(idle) < len(each.instructions):
                yield (
                    f"{len(idle):,} of the {len(each.instructions):,} instructions of {each.title} "
                    f"({_lines(idle)}): no thread runs them with this plan"
                )

    def dropped(self, runs: tuple[Seen, Seen] | None) -> Iterator[Dropped]:
        """Without the original's and the port's runs, only what the text shows."""
        for each in self._duties:
            found = {kind: _shortfall(each, kind, runs) for kind in each.owed}
            implied = {other for kind in found if found[kind] for other in _IMPLIED.get(kind, ())}
            for kind, how in found.items():
                if how and kind not in implied and kind not in each.replacement.drops:
                    lines = tuple(sorted({one.line for one in each.owed[kind]}))
                    at = f"line{'s' * (len(lines) > 1)} {line_range(lines)}"
                    noun = _NOUNS.get(kind, f"`{kind}`")
                    yield Dropped(kind, f"{each.replacement.title}'s {noun} ({at}): {how}", lines)

    def _idle(self, replacement: Replacement, seen: Seen) -> list[Instruction]:
        if replacement.is_rewrite:
            return [each for each in replacement.instructions if each not in seen.executed]
        return [
            each
            for run in self._runs(replacement)
            for each in run
            if run[0] not in seen.reached
            or (each in self._witnesses and self._witnesses[each] not in seen.executed)
        ]

    def _by_guard(self) -> dict[Instruction, Instruction]:
        """For each guarded instruction of a cut, the first that runs exactly when it does."""
        facts, found = flow(self._original), {}
        ported = (each for each in self._spliced.replacements if not each.outlined)
        for run in (run for each in ported for run in self._runs(each)):
            first: dict[object, Instruction] = {}
            for each in run:
                if each.guard and each.operation.flow not in ("branch", "call"):
                    guard = facts.reaching.before(each.index, each.guard), each.negated
                    found[each] = first.setdefault(guard, each)
        return found

    def _runs(self, replacement: Replacement) -> list[list[Instruction]]:
        """A region's instructions, by basic block."""
        block_at = flow(self._original).cfg.block_at
        own = () if replacement.is_rewrite else replacement.instructions
        return [list(run) for _, run in groupby(own, lambda each: block_at[each.index])]

    def _of(self, replacement: Replacement) -> _Duties:
        owed = self._by_kind(replacement.instructions)
        whole = len(replacement.instructions) == len(self._original.body.instructions)
        if whole and self._original.is_entry:  # nothing else can read what it shares
            owed.pop("shared_write", None)
        if not any(
            each.operation.asynchronous for each in _with_callees(self._port.body.instructions)
        ):
            owed = {kind: own for kind, own in owed.items() if not kind.startswith("async")}
        for kind in replacement.drops:
            if kind not in owed and kind not in _NOUNS:
                raise PtxspliceError(
                    f"{replacement.title} has no duty {kind!r} to drop", hint=suggest(kind, owed)
                )
        kept = self._by_kind(self._spliced.in_place_of(replacement), generously=True)
        kept = {kind: kept.get(kind, frozenset()) for kind in owed}
        return _Duties(replacement, owed, kept, self._alone_in(replacement))

    def _alone_in(self, replacement: Replacement) -> frozenset[Instruction]:
        own = frozenset(replacement.instructions)
        called = set(_with_callees(replacement.instructions)) - own
        if called and self._original.is_entry:
            code = (each for entry in self._entries for each in entry.body.instructions)
            return own | called.difference(_with_callees([i for i in code if i not in own]))
        return own

    def _by_kind(self, instructions: Sequence[Instruction], generously: bool = False) -> _ByKind:
        found = defaultdict(set)
        for each in _with_callees(instructions):
            for kind in () if each.operation.pure else _kinds(each, self._threads):
                if kind != "generic_write":
                    found[kind].add(each)
                elif generously:  # its address may lie in either space
                    found["shared_write"].add(each)
                    found["global_write"].add(each)
                if generously and kind == "fence":  # beside it, a relaxed access orders as well
                    found["release"].add(each)
                    found["acquire"].add(each)
        return {kind: frozenset(own) for kind, own in found.items()}


def _with_callees(instructions: Sequence[Instruction]) -> list[Instruction]:
    naming = (each for each in instructions if each.opcode.name in ("call", "mov"))
    named = (x.alias_of or x for i in naming for x in leaves(i.operands) if isinstance(x, Function))
    called = {each: None for callee in set(named) if callee.defined for each in reachable(callee)}
    return [*instructions, *(each for function in called for each in function.body.instructions)]


def _kinds(instruction: Instruction, threads: int) -> Iterator[str]:
    operation = instruction.operation
    if operation.name.startswith(("wgmma", "tcgen05")):  # they belong to the product itself
        return
    if operation.flow == "call":
        named = (x for x in leaves(instruction.operands) if isinstance(x, Function))
        yield from (f"call {x.name}" for x in named if not (x.alias_of or x).defined)
    elif operation.name.startswith(_EFFECTS):
        yield _effect(operation.name)
    elif operation.name == "trap":
        yield "trap"
    elif operation.sync == "barrier":
        yield "barrier_arrival"
        if not operation.name.endswith("arrive"):
            yield "barrier"
            count = instruction.named.get("threads")
            if count is None or (isinstance(count, Immediate) and count.value >= threads):
                yield "block_barrier"
    elif operation.sync == "fence":
        yield "proxy_fence" if "proxy" in operation.flags else "fence"
        if "proxy" not in operation.flags and operation.scope not in ("cta", "cluster"):
            yield "device_fence"
            if operation.scope == "sys":
                yield "system_fence"
    elif operation.sync in ("cluster", "warp"):
        yield f"{operation.sync}_barrier"
    elif operation.sync in ("commit", "wait"):
        yield f"async_{operation.sync}"
        if operation.name == "cp.async.wait_all":
            yield "async_commit"
    else:
        spaces = {"shared", "global", "generic", "surface"}
        yield from (f"{space}_write" for space in spaces.intersection(operation.stores))
        if operation.ordered and spaces.intersection(operation.loads + operation.stores):
            yield "atomic" if operation.atomic else "ordered"
            yield from _HALVES.get(operation.order or "", ())


def _effect(name: str) -> str:
    """Instructions that can stand for each other have one name."""
    name = name.replace("test_wait", "try_wait")
    return "mbarrier.arrive" if name.startswith("mbarrier.arrive") else name


def _is_marked(kind: str) -> bool:
    """Whether a run is asked. Stores are too many, and a call's statements must stay together."""
    return not kind.endswith("_write") and not kind.startswith("call ")


def _marks(duties: Iterable[tuple[str, frozenset[Instruction]]]) -> Wanted:
    duties = [(kind, own) for kind, own in duties if own and _is_marked(kind)]
    return Wanted(
        executed=frozenset().union(*(own for kind, own in duties if kind not in _COUNTED)),
        counted=tuple(own for kind, own in duties if kind in _COUNTED),
    )


def _shortfall(duties: _Duties, kind: str, runs: tuple[Seen, Seen] | None) -> str | None:
    owed, kept = duties.owed[kind] & duties.own, duties.kept[kind]
    if not kept:
        return "what replaces it has none"
    if runs is None or not owed or not _is_marked(kind):
        return None
    original, port = runs
    if kind not in _COUNTED:
        unused = owed & original.executed and not kept & port.executed
        return "what replaces it never executes one" if unused else None
    wanted, made = original.counts[owed], port.counts[kept]
    fewer = f"threads pass one {wanted:,} times, and in what replaces it only {made:,} times"
    return fewer if made < wanted else None


def _lines(instructions: Sequence[Instruction]) -> str:
    runs = groupby(enumerate(instructions), lambda item: item[1].index - item[0])
    ends = ([each.line for _, each in run] for _, run in runs)
    ranges = list(dict.fromkeys("..".join(map(str, sorted({r[0], r[-1]}))) for r in ends))
    shown = ", ".join(ranges[:_MOST_RANGES]) + ", ..." * (len(ranges) > _MOST_RANGES)
    return f"line{'' if shown.isdigit() else 's'} {shown}"
