"""Branches, calls, returns and exits."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ptxsplice.analysis.cfg import jump_targets
from ptxsplice.emulator import runtime, scalar, values
from ptxsplice.emulator.decoder import Builder, Decoder, Numbers, counted, flattened, malformed
from ptxsplice.emulator.findings import Finding, defined
from ptxsplice.emulator.group import Call, Frame, Group, Registers
from ptxsplice.emulator.layout import aligned
from ptxsplice.emulator.memory import local
from ptxsplice.emulator.ops import amd
from ptxsplice.emulator.program import Code
from ptxsplice.emulator.steps import Aligned, Control, Reader, Writer
from ptxsplice.emulator.values import Value
from ptxsplice.ir import model as ir
from ptxsplice.ir.model import Function, Instruction, Label, Operand, Symbol, Variable
from ptxsplice.isa import TYPES
from ptxsplice.source import Unsupported, limits

_Transfers = list[tuple[Reader, Writer]]
_Transfer = Callable[[Group], list[Group]]


def _branch(instruction: Instruction, decoder: Decoder) -> Control:
    (label,) = jump_targets(instruction)
    return Control(_jump(label.index))


def _jump(target: int) -> _Transfer:
    def run(group: Group) -> list[Group]:
        group.pc = target
        return [group]

    return run


def _indexed_branch(instruction: Instruction, decoder: Decoder) -> Control:
    index = decoder.control(instruction.named["index"], "u32", "a branch")
    jumps = {place: _jump(label.index) for place, label in enumerate(jump_targets(instruction))}
    return _dispatch(index, jumps, f"the index is {{}}, and the list has {len(jumps)} labels")


def _dispatch(choice: Numbers, ways: dict[int, _Transfer], complaint: str) -> Control:
    def run(group: Group) -> list[Group]:
        parts: list[Group] = []
        rest: Group | None = group
        for number, lanes in list(values.distinct(choice(group), group.lanes)):
            if number not in ways:
                hint = "check the value that chooses the target"
                raise Finding("jump to no target", lanes, complaint.format(number), hint=hint)
            assert rest is not None
            part, rest = rest.divide(lanes)
            assert part is not None
            parts += ways[number](part)
        return parts

    return Control(run)


def _exit(group: Group) -> list[Group]:
    group.batch.retire(group.lanes)
    return []


def _abort(what: str) -> Control:
    def run(group: Group) -> list[Group]:
        batch, hint = group.batch, "see which of the kernel's own checks leads here"
        if "%envreg1" in batch.specials and not batch.launch.workspace:
            hint = "the kernel looked for the grid's barrier: give its launch `cooperative = true`"
        raise Finding(what, group.lanes, hint=hint)

    return Control(run)


def leave(function: Function) -> Control:
    """`ret`."""
    return Control(_exit if function.is_entry else _return)


def _return(group: Group) -> list[Group]:
    call, base = group.frame.caller, group.frame.base // 4
    assert call is not None
    results = [read(group) for read, _ in call.results]
    for word in [word for word in group.local if word >= base]:
        del group.local[word]
    group.frame, group.pc, group.registers = call.frame, call.pc, call.registers.copy()
    for (_, write), result in zip(call.results, results, strict=True):
        write(group, result)
    return [group]


class _Site(NamedTuple):
    results: Sequence[Operand]
    target: Operand
    arguments: Sequence[Operand]
    table: Operand | None  # of an indirect call: a prototype, a list of targets or an array


def _site(instruction: Instruction) -> _Site:
    named = instruction.named

    def listed(role: str) -> Sequence[Operand]:
        operand = named.get(role, ir.Group(()))
        if not isinstance(operand, ir.Group):
            raise malformed(f"a call's {role} must stand in parentheses")
        return operand.items

    if "prototype" not in named and not isinstance(named.get("arguments"), ir.Group | None):
        named["prototype"] = named.pop("arguments")  # an indirect call that passes nothing
    return _Site(listed("results"), named["function"], listed("arguments"), named.get("prototype"))


def _call(instruction: Instruction, decoder: Decoder) -> Control | Aligned:
    site, symbols = _site(instruction), decoder.program.symbols
    if isinstance(site.target, Symbol) and isinstance(site.target.target, Function):
        callee = symbols.callee(site.target.target)
        if callee.name == "__assertfail" and not (callee.defined or site.arguments):
            return _abort("failed assertion")
        if callee.name in runtime.FUNCTIONS and not callee.defined:
            return _call_runtime(site, runtime.FUNCTIONS[callee.name], decoder)
        if (wmma := amd.find(callee.name)) and not callee.defined:
            return _call_wmma(site, wmma, decoder)
        return Control(_enter(site, callee, decoder))
    ways = {
        symbols.function_address(callee): _enter(site, callee, decoder)
        for callee in _candidates(site, decoder)
    }
    target = decoder.control(site.target, "u64", "an indirect call")
    return _dispatch(target, ways, "{:#x} is the address of no function that fits the call")


def _call_runtime(site: _Site, function: runtime.Builtin, decoder: Decoder) -> Control:
    decoder.program.orders_blocks |= function.ordered
    typed = zip(counted(site.arguments, len(function.takes)), function.takes, strict=True)
    readers = [_readers(operand, type, 1, decoder)[0] for operand, type in typed]
    results = counted(site.results, 0, 1) if function.gives else counted(site.results, 0)
    writers = [_writers(operand, str(function.gives), 1, decoder)[0] for operand in results]

    def run(group: Group) -> list[Group]:
        given = [defined(read(group), group.lanes, "a call's argument") for read in readers]
        result = function.run(group, *given)
        for write in writers:
            write(group, result)
        group.pc += 1
        return [group]

    return Control(run)


def _call_wmma(site: _Site, wmma: amd.Wmma, decoder: Decoder) -> Aligned:
    sized = zip(counted(site.arguments, 3), wmma.registers, strict=True)
    readers = [_readers(operand, "b32", count, decoder) for operand, count in sized]
    writers = _writers(counted(site.results, 1)[0], "b32", wmma.registers[2], decoder)

    def run(group: Group) -> None:
        results = wmma.run(group, *([read(group) for read in each] for each in readers))
        for write, result in zip(writers, results, strict=True):
            write(group, result)

    return Aligned(run)


def _candidates(site: _Site, decoder: Decoder) -> list[Function]:
    symbols = decoder.program.symbols
    if isinstance(site.table, Label) and site.table.kind == "calltargets":
        return [symbols.callee(f) for f in site.table.targets if isinstance(f, Function)]

    def fits(actuals: Sequence[Operand], formals: Sequence[Variable]) -> bool:
        return len(actuals) == len(formals) and all(
            _variable(actual) is None or _size(actual) == formal.size
            for actual, formal in zip(actuals, formals, strict=True)
        )

    return [
        f
        for f in symbols.functions
        if f.defined and not f.is_entry
        if fits(site.arguments, f.params) and fits(site.results, f.returns)
    ]


def _enter(site: _Site, callee: Function, caller: Decoder) -> _Transfer:
    if callee.is_entry or not callee.defined:
        raise Unsupported(f"{callee.name} is no .func of this module, or of the plan's `link`")
    code = caller.program.code(callee)
    inner = Decoder(caller.program, code)
    counted(site.arguments, len(callee.params))
    counted(site.results, len(callee.returns))
    arguments: _Transfers = []
    for actual, formal in zip(site.arguments, callee.params, strict=True):
        arguments += _transfers(formal, actual, caller, _formal(formal, code), inner)
    results: _Transfers = []
    for actual, formal in zip(site.results, callee.returns, strict=True):
        results += _transfers(formal, _formal(formal, code), inner, actual, caller)
    deepest = limits.CALL_DEPTH.value

    def run(group: Group) -> list[Group]:
        outer, given = group.frame, [read(group) for read, _ in arguments]
        if len(outer.path) // 2 >= deepest:
            hint = f"check the recursion; or raise the limit with {limits.CALL_DEPTH.variable}"
            raise Finding("runaway recursion", group.lanes, f"{deepest} calls deep", hint=hint)
        base = aligned(outer.base + outer.code.frame.size, max(16, code.frame.alignment))
        call = Call(outer, group.pc + 1, group.registers, results)
        group.frame = Frame(code, base, (*group.position, code.number), call)
        group.pc, group.registers = 0, Registers(group.batch.checks)
        for (_, write), value in zip(arguments, given, strict=True):
            write(group, value)
        return [group]

    return run


def _formal(formal: Variable, code: Code) -> Operand:
    return (
        ir.Vector(code.function.body.formals[formal]) if formal.space == "reg" else Symbol(formal)
    )


def _variable(operand: Operand) -> Variable | None:
    """The `.param` variable that an argument or a result is, if it is one."""
    target = operand.target if isinstance(operand, Symbol) else None
    return target if isinstance(target, Variable) and target.space == "param" else None


def _size(operand: Operand) -> int:
    variable = _variable(operand)
    return variable.size if variable else 0


def _transfers(
    formal: Variable, source: Operand, giver: Decoder, target: Operand, taker: Decoder
) -> _Transfers:
    """How one argument or result goes from registers or a `.param` to registers or a `.param`."""
    if _size(source) and _size(target):
        size = min(_size(source), _size(target))
        type, count = "b32", -(-size // 4)
    elif formal.space == "reg":
        type, count = formal.type, formal.vector
    elif formal.dims:
        type, count = f"b{8 * formal.size}", 1
    else:
        type, count = formal.type, formal.vector
    if type not in TYPES or type == "b128":
        raise Unsupported(f"{formal.name} cannot be passed in a register")
    readers, writers = _readers(source, type, count, giver), _writers(target, type, count, taker)
    return list(zip(readers, writers, strict=True))


def _offsets(variable: Variable, type: str, count: int, decoder: Decoder) -> range:
    if variable not in decoder.code.frame.offsets:
        raise malformed(f"{variable.name} is a kernel's parameter, and cannot be passed on")
    start, size = decoder.code.frame.offsets[variable], scalar.dtype(type).itemsize
    return range(start, start + count * size, size)


def _readers(operand: Operand, type: str, count: int, decoder: Decoder) -> list[Reader]:
    if (variable := _variable(operand)) is None:
        return [decoder.read(item, type) for item in counted(flattened([operand]), count)]
    dtype = scalar.dtype(type)

    def reader(offset: int) -> Reader:
        if dtype == np.uint32:
            return lambda group: group.local[(group.frame.base + offset) // 4]
        return lambda group: values.parted(local.read(group, group.frame.base + offset, dtype, 1))[
            0
        ]

    return [reader(offset) for offset in _offsets(variable, type, count, decoder)]


def _writers(operand: Operand, type: str, count: int, decoder: Decoder) -> list[Writer]:
    if (variable := _variable(operand)) is None:
        return decoder.writes(operand, type, count)
    whole_words = scalar.dtype(type) == np.uint32

    def writer(offset: int) -> Writer:
        def write(group: Group, value: Value) -> None:
            if whole_words:
                group.local[(group.frame.base + offset) // 4] = value
            else:
                local.write(group, group.frame.base + offset, values.joined([value]), group.lanes)

        return write

    return [writer(offset) for offset in _offsets(variable, type, count, decoder)]


BUILDERS: dict[str, Builder] = {
    "bra": _branch,
    "brx.idx": _indexed_branch,
    "call": _call,
    "ret": lambda instruction, decoder: leave(decoder.code.function),
    "exit": lambda *_: Control(_exit),
    "trap": lambda *_: _abort("trap"),
    "brkpt": lambda *_: _abort("breakpoint"),
}
