"""Derives the Abi of a cut: nobody types a register name."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from ptxsplice.analysis.flow import flow
from ptxsplice.analysis.phases import Phase, find_phases
from ptxsplice.ir import Function, Module, open_function
from ptxsplice.ir.glue import fresh_stem, identifier, word_type
from ptxsplice.ir.model import Variable
from ptxsplice.rewrite import register_budgets, returning, roles
from ptxsplice.rewrite.calls import POINTERS, Prototype, Slot, laid_out
from ptxsplice.rewrite.context import Context, Contexts
from ptxsplice.rewrite.crossing import Crossing, crossing, entering
from ptxsplice.rewrite.dialect import DIALECTS
from ptxsplice.rewrite.interface import Abi, CrossingRegister, Supply
from ptxsplice.rewrite.region import Region, resolve
from ptxsplice.rewrite.return_space import in_own_array
from ptxsplice.source import PtxspliceError, suggest
from ptxsplice.source.files import StrPath
from ptxsplice.source.heap import collector_paused

_PROVIDED = re.compile(r"param(\d{1,9})(?::(32|64))?")


def abi(
    module: StrPath | Module,
    region: str,
    *,
    entry: str | None = None,
    name: str | None = None,
    returns: str | None = None,
    dialect: str = "ptx",
    withhold: Sequence[str] = (),
    provide: Sequence[str] = (),
    block: Sequence[int] | None = None,
    return_space: str | None = None,
    window: str | None = None,  # another name for `return_space`
    policy: str = "dataflow",
) -> Abi:
    """What crosses a cut of a kernel in a file, a folder or a module, and what its callee owes."""
    return derive(
        open_function(module, entry),
        region,
        name=name,
        returns=returns,
        dialect=dialect,
        withhold=withhold,
        provide=provide,
        block=block,
        return_space=return_space or window,
        policy=policy,
    )


def derive(
    function: Function,
    region: str,
    *,
    outline: bool = False,
    inline: bool = False,
    name: str | None = None,
    returns: str | None = None,
    dialect: str = "ptx",
    withhold: Sequence[str] = (),
    provide: Sequence[str] = (),
    block: Sequence[int] | None = None,
    return_space: str | None = None,
    policy: str = "dataflow",
    beside: Sequence[Abi] = (),
) -> Abi:
    """What crosses a cut. `beside` are the cuts already made in the same function.

    `withhold` names inputs (`in2`, or a group such as `P2_b`) that the callee reloads itself; it
    is then given the parameters and arrays that they come from. `provide` asks for more of those:
    `param40` (the 64 bits at that offset), `param8:32`, or `shared` for every shared array.
    """
    if dialect not in DIALECTS:
        raise PtxspliceError(f"there is no dialect {dialect!r}", hint=suggest(dialect, DIALECTS))
    shape = _block_shape(block)
    with collector_paused():
        place = resolve(function, region, policy)
        _refuse_overlap(place, beside)
        phases = find_phases(function, policy)
        # Passing costs an inlined region nothing, and ptxas then sees the original's data flow.
        cross = crossing(place, dialect != "zluda", recompute=not (outline and inline))
        named = roles.Roles(place, phases)
        inputs = _withheld(named.inputs(cross), withhold, outline)
        outputs = named.outputs(cross)
        contexts = [*_needed(place, cross, inputs), *_provided(function, cross.contexts, provide)]
        supplies = roles.supplies(function, contexts)

    slots = [_slot(value) for value in outputs if value.route == "result"]
    slots += [Slot("exit", "b32")] * (len(cross.exits) > 1)
    way = returning.choose(returns or (return_space and "shared") or None, dialect, len(slots))
    results, area, notes = _way_back(place, slots, way, shape, return_space, outline, beside)
    arguments = _arguments(function, supplies, inputs, results, dialect)
    prototype = Prototype(_callee_name(place, name, beside), arguments, results)
    return Abi(
        region=place,
        phases=tuple(p for p in phases if any(place.holds(mma.index) for mma in p.mma)),
        live_in=tuple(inputs),
        live_out=tuple(outputs),
        supplies=tuple(supplies),
        crossing=cross,
        block=shape,
        prototype=prototype,
        returns=way,
        shared=area,
        dialect=dialect,
        policy=policy,
        uniform=function.is_entry and flow(function).uniformity().reached(place.first),
        outline=outline,
        inline=inline,
        notes=(
            *_narrower(place, phases),
            *(f"widened to {place.lines}: {why}" for why in place.widened),
            *notes,
            *[register_budgets.NOTE] * register_budgets.must_go(function, place, outline, inline),
        ),
    )


def _narrower(region: Region, phases: Sequence[Phase]) -> Iterator[str]:
    """An epilogue that had to take in a phase is seldom what was wanted."""
    asked = re.fullmatch(r"e(\d+)", region.asked.strip().lower())
    if asked and any(region.holds(phase.first.index) for phase in phases):
        yield f"between:P{int(asked[1])} is only the code that can be cut between the two phases"


def _block_shape(block: Sequence[int] | None) -> tuple[int, ...] | None:
    if block is None:
        return None
    if not 1 <= len(block) <= 3 or min(block) < 1:
        raise PtxspliceError(f"{block} is not a block", hint="give one to three positive numbers")
    return (*block, 1, 1)[:3]


def _refuse_overlap(region: Region, beside: Sequence[Abi]) -> None:
    for other in (cut.region for cut in beside):
        if region.first < other.stop and other.first < region.stop:
            raise PtxspliceError(
                f"the regions {other.asked} ({other.lines}) and {region.asked} ({region.lines}) "
                "overlap" + ", once widened to legal ones" * bool(region.widened or other.widened),
                hint="cut them as one region",
            )


def _callee_name(region: Region, name: str | None, beside: Sequence[Abi]) -> str:
    module = region.function.module
    if name is None:
        asked = re.sub(r"\W+", "_", region.asked, flags=re.ASCII).strip("_")
        name = fresh_stem(module, f"region_{asked}")
    if identifier(name) in module.variables or any(name == cut.name for cut in beside):
        raise PtxspliceError(f"the name {name} is taken", hint="give the callee another name")
    if name in module.functions or any(v.name == name for v in region.function.body.variables):
        raise PtxspliceError(
            f"{module.source.name} already declares {name}", hint="give the callee another name"
        )
    return name


def _slot(value: CrossingRegister) -> Slot:
    return Slot(value.name, word_type(value.register.type))


def _withheld(
    inputs: list[CrossingRegister], names: Sequence[str], outline: bool
) -> list[CrossingRegister]:
    if names and outline:
        raise PtxspliceError(
            "an outlined region needs all its inputs", hint="withhold only from your own callee"
        )
    passed = [value for value in inputs if value.route == "argument"]
    choices = dict.fromkeys(
        [
            *filter(None, (v.outer_group for v in passed)),
            *(v.group for v in passed),
            *(v.name for v in passed),
        ]
    )
    for name in names:
        if name not in choices and name != "all":
            raise PtxspliceError(f"no argument {name!r} to withhold", hint=suggest(name, choices))
    chosen = {v for v in passed if {v.name, v.group, v.outer_group, "all"}.intersection(names)}
    return [replace(v, route="recomputed", withheld=True) if v in chosen else v for v in inputs]


def _needed(
    region: Region, cross: Crossing, inputs: Sequence[CrossingRegister]
) -> Iterator[Context]:
    """What the region's own code, and the inputs that are not passed, are made from."""
    for instruction in region.instructions:
        if instruction not in cross.idle:
            yield from cross.contexts.needs(instruction)
    for value in inputs:
        if value.formula:
            yield from value.formula.needs()
    reaching = flow(region.function).reaching
    work = [entering(region, value.register) for value in inputs if value.withheld]
    seen = set()
    for held in work:
        for writer in reaching.definitions_of(held).instructions:
            if writer not in seen:
                seen.add(writer)
                yield from cross.contexts.needs(writer)
                work += ([reaching.before(writer.index, r)] for r in cross.contexts.reads(writer))


def _provided(function: Function, contexts: Contexts, wanted: Sequence[str]) -> Iterator[Context]:
    for text in wanted:
        if text == "shared":
            needs = (c for each in function.body.instructions for c in contexts.needs(each))
            arrays = {need.variable for need in needs if need.variable.space == "shared"}
            yield from (Context("address", variable, 0, 32) for variable in arrays)
        elif match := _PROVIDED.fullmatch(text):
            bits = int(match[2] or 64)
            yield Context("load", *_parameter_at(function, int(match[1]), bits // 8), bits)
        else:
            raise PtxspliceError(
                f"cannot provide {text!r}", hint="write shared, param40 (64 bits) or param8:32"
            )


def _parameter_at(function: Function, offset: int, size: int) -> tuple[Variable, int]:
    offsets = function.param_offsets
    for variable, start in offsets.items():
        if start <= offset <= start + variable.size - size and offset % size == 0:
            return variable, offset - start
    layout = ", ".join(f"{start}..{start + v.size - 1}" for v, start in offsets.items())
    raise PtxspliceError(
        f"no parameter of {function.name} has {size} aligned bytes at offset {offset}",
        hint=f"its parameters lie at {layout or 'no offset'}",
    )


def _way_back(
    region: Region,
    slots: list[Slot],
    way: str,
    block: tuple[int, ...] | None,
    return_space: str | None,
    outline: bool,
    beside: Sequence[Abi],
) -> tuple[tuple[Slot, ...], returning.SharedArea | None, list[str]]:
    if return_space and way != "shared":
        raise PtxspliceError("--return-space is for --returns shared", hint="leave one of them out")
    if way != "shared" or not slots:
        return laid_out(slot._replace(way=way) for slot in slots), None, []
    others = [cut.shared for cut in beside if cut.shared]
    if return_space:
        if any(area.variable for area in others):
            raise PtxspliceError(
                "two cuts cannot both use the kernel's own arrays", hint="give one a new array"
            )
        return *in_own_array(region, slots, return_space, block), []
    threads = returning.most_threads(region.function, block)
    reserved = sum(area.size for area in others if area.variable is None)
    results, area = returning.in_new_array(region.function, slots, threads, reserved)
    notes = [f"the kernel gains {area.size} bytes of static shared memory"] if area else []
    if left := sum(slot.way == "local" for slot in results):
        why = (
            f"{left} of the {len(slots)} results do not fit in the "
            f"{returning.STATIC_SHARED_BYTES >> 10} KB of static shared memory, "
            f"at {threads} threads"
        )
        if not outline:
            raise PtxspliceError(why, hint="give the launch's --block, or use --returns local")
        notes.append(f"{why}, and come back through a local array")
    return results, area, notes


def _arguments(
    function: Function,
    supplies: Sequence[Supply],
    inputs: Sequence[CrossingRegister],
    results: Sequence[Slot],
    dialect: str,
) -> tuple[Slot, ...]:
    slots = [Slot(supply.name, f"b{supply.context.bits}") for supply in supplies]
    slots += (_slot(value) for value in inputs if value.route == "argument")
    for space, bits in (("shared", 32), ("local", function.module.address_size)):
        if any(result.way == space for result in results):
            slots.append(Slot(POINTERS[space], f"b{bits}"))
    if dialect == "zluda" and not slots:
        slots.append(Slot("unused", "b32"))  # ZLUDA refuses an empty ()
    return tuple(slots)
