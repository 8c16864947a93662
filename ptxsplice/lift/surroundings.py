"""What lifted code finds around it: as a whole function, or as the callee of a cut."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from functools import cached_property

from ptxsplice.analysis.flow import flow
from ptxsplice.callee import members
from ptxsplice.callee.fragments import fragment_type
from ptxsplice.callee.header import probed_phases, typed_views
from ptxsplice.callee.views import View
from ptxsplice.ir import model as ir
from ptxsplice.ir.model import Function, Instruction, Register
from ptxsplice.lift.graph import BITS, EVERYTHING, LEAF, OWN, Node, Op, Variable, constant, leaf, op
from ptxsplice.lift.parameters import Parameters
from ptxsplice.lift.symbols import Symbols, array_identity, plain_name
from ptxsplice.lift.translation.calls import formal_type
from ptxsplice.lift.translation.frame import Frame, items
from ptxsplice.rewrite.context import Context, Contexts
from ptxsplice.rewrite.interface import Abi, CrossingRegister
from ptxsplice.rewrite.recomputed import Computation
from ptxsplice.rewrite.region import Region

_INDICES = {"tid": "threadIdx", "ntid": "blockDim", "ctaid": "blockIdx", "nctaid": "gridDim"}
_SHORT = {"%tid.x": "tid", "%laneid": "lane"}
_WIDE = re.compile(r"%(clock64|globaltimer|gridid|pm\d_64|current_graph_exec)")
_CHANGING = re.compile(r"%(clock|globaltimer|pm\d|smid|warpid)")
_ELEMENT = re.compile(r"(.*)\[(\d+)\]")
_RETURN = op("return", "return", "", results=0, kept=True)
_EXIT = op("effect", "exit_thread()", "", results=0, writes=EVERYTHING)


def _lane_mask(frame: Frame, lane: Node, relation: str) -> Node:
    integer = frame.builder.integer
    shifted = {"eq": 1, "lt": 1, "le": 2, "ge": -1, "gt": -2}[relation]
    bits = integer("shl", constant(shifted, 32), lane)
    return integer("sub", bits, 1) if relation[0] == "l" else bits


class _Common:
    def __init__(
        self, function: Function, symbols: Symbols, callee: Callable[[Function], str]
    ) -> None:
        self._function, self._symbols, self.callee = function, symbols, callee
        self._once: dict[object, Node] = {}

    def skips(self, instruction: Instruction) -> bool:
        return False

    def probes(self, phase: str) -> bool:
        return False

    def end_thread(self, frame: Frame, trapped: bool) -> None:
        if not trapped:
            frame.emit(_EXIT, [])
        frame.emit(_RETURN, [])

    def special(self, frame: Frame, name: str) -> Node:
        stem, _, axis = name[1:].partition(".")
        if stem in _INDICES and axis == "w":
            return constant(0, 32)
        if stem in _INDICES or stem == "laneid":
            text = f"{_INDICES[stem]}.{axis}" if stem in _INDICES else "lane_id()"
            zeros = ~((1 << self._most(stem, axis).bit_length()) - 1) & 0xFFFFFFFF
            index = self._once.setdefault(name, leaf(text, 32, "u32", zeros))
            if name not in _SHORT:
                return index
            what = op("symbol", "$0", "u32", "u32", note=_SHORT[name])
            return self._at_entry(frame, what, [index], 32, zeros)
        if stem.startswith("lanemask_"):
            return _lane_mask(frame, self.special(frame, "%laneid"), stem[-2:])
        bits = 64 if _WIDE.fullmatch(name) else 1 if stem == "is_explicit_cluster" else 32
        type, writes = (
            "bool" if bits == 1 else f"u{bits}",
            EVERYTHING if _CHANGING.match(name) else frozenset(),
        )
        form = f"PTX(mov.{'pred' if bits == 1 else type}).get<{type}>(PTX({name}))"
        return frame.builder.node(
            op("verbatim", form, type, writes=writes, portable=False), [], bits
        )

    def _most(self, stem: str, axis: str) -> int:
        if stem == "laneid":
            return 31
        if stem.endswith("ctaid"):
            return (1 << 31) - 1 if axis == "x" else 0xFFFF
        directives, threads = self._function.directives, 1
        for extent in directives.get("reqntid") or directives.get("maxntid") or (1024,):
            threads *= extent
        return min(threads, 64 if axis == "z" else 1024) - (stem == "tid")

    def _at_entry(
        self, frame: Frame, what: Op, args: Sequence[Node], bits: int, zeros: int = 0
    ) -> Node:
        """A value that is worked out once, before all else."""
        if (key := (what, *args)) not in self._once:
            entry = frame.builder.entry
            self._once[key] = Node(what, [*args], bits, entry, zeros=zeros)
            entry.nodes.insert(0, self._once[key])
        return self._once[key]

    def address(self, frame: Frame, symbol: ir.Variable | Function) -> Node:
        if isinstance(symbol, Function):
            name = self.callee(symbol.alias_of or symbol)
            return self._at_entry(
                frame, op("symbol", f"u64({name})", "u64", note=f"{name}_at"), [], 64
            )
        if symbol.space == "param":
            raise frame.refuse(f"it takes the address of {symbol.name}")
        bits = 32 if symbol.space == "shared" else 64
        return self._at_entry(frame, self._symbols.address(symbol), [], bits, symbol.align - 1)

    def generic_address(self, frame: Frame, variable: ir.Variable) -> Node:
        return frame.to_generic(self.address(frame, variable), variable.space)


class WholeFunction(_Common):
    """A kernel, or a function that lifted code calls."""

    def __init__(
        self,
        function: Function,
        symbols: Symbols,
        callee: Callable[[Function], str],
        parameters: Parameters,
    ) -> None:
        super().__init__(function, symbols, callee)
        body, self._parameters = function.body, parameters
        whole = Region(
            function, "body", 0, len(body.instructions), function.span, body.scopes[0], ()
        )
        self._contexts = Contexts(flow(function), whole)

    def enter(self, frame: Frame) -> None:
        for variable in self._function.params:
            for register in self._function.body.formals.get(variable, ())[:1]:
                frame.registers[register] = self._parameters.field(variable, 0, register.bits)

    def leave(self, frame: Frame, target: int, held: Callable[[ir.Variable], Node]) -> None:
        for variable in self._function.returns[:1]:
            what = op("return", "return $0", "", formal_type(variable), results=0, kept=True)
            frame.emit(what, [held(variable)])
            return
        frame.emit(_RETURN, [])

    def end_thread(self, frame: Frame, trapped: bool) -> None:
        if not (trapped or self._function.is_entry):
            frame.emit(_EXIT, [])
        frame.emit(
            op("return", "return {}", "", results=0, kept=True)
            if self._function.returns
            else _RETURN,
            [],
        )

    def address(self, frame: Frame, symbol: ir.Variable | Function) -> Node:
        if isinstance(symbol, ir.Variable) and symbol in self._function.params:
            whole, resize = self._parameters.address(symbol), frame.builder.resize
            return resize(resize(whole, 32), 64) if self._in_32_bits else whole
        return super().address(frame, symbol)

    def parameters(self, frame: Frame, load: Instruction) -> Sequence[Node] | None:
        place, bits = self._contexts.parameter_at(load), load.operation.type.bits
        if place is None:
            return None
        offsets = (place[1] + number * bits // 8 for number in range(len(items(load.operands[0]))))
        return [self._parameters.field(place[0], offset, bits) for offset in offsets]

    def parameter_base(self, frame: Frame) -> Node:
        if self._in_32_bits is None:
            return constant(0, 64)
        return frame.builder.integer("and", self._parameters.address(self._in_32_bits), -1 << 32)

    @cached_property
    def _in_32_bits(self) -> ir.Variable | None:
        """A kernel's parameter whose address is held in 32 bits, as Triton holds a descriptor's.

        Then the parameter space starts where the upper half of a generic address says.
        """
        for each in self._function.body.instructions if self._function.is_entry else ():
            if each.operation.name == "mov" and each.operation.type.bits == 32:
                source = each.operands[1]
                if isinstance(source, ir.Symbol) and source.target in self._function.params:
                    return source.target
        return None


class Callee(_Common):
    """The region of a cut, whose inputs and results are the members of `in` and `out`."""

    def __init__(self, abi: Abi, symbols: Symbols, callee: Callable[[Function], str]) -> None:
        super().__init__(abi.function, symbols, callee)
        self._abi, self._probed = abi, probed_phases(abi)
        views = typed_views(abi)
        self._homes = _homes("in", members.inputs(abi), views.given, abi.live_in)
        self._results = _homes("out", members.outputs(abi, []), views.taken, abi.live_out)
        self._supplies = {supply.context: supply.name for supply in abi.supplies}

    def _input(self, name: str) -> Node:
        home = self._homes[name]
        node = Node(LEAF, [], BITS[home[0].type], type=home[0].type, home=home)
        return self._once.setdefault(name, node)

    def enter(self, frame: Frame) -> None:
        entering = {}
        for value in self._abi.live_in:
            if value.formula:
                frame.registers = {}
                entering[value.register] = self._recomputed(
                    frame, value.formula.last, value.register
                )
            else:
                entering[value.register] = frame.builder.resize(
                    self._input(value.name), value.register.bits
                )
        frame.registers = entering

    def _recomputed(self, frame: Frame, last: Computation, register: Register) -> Node:
        results: dict[Computation, dict[Register, Node]] = {}
        for step in last.steps:
            frame.registers = {each: results[source][each] for each, source in step.sources.items()}
            frame.run(step.instruction)
            results[step] = frame.registers
        return results[last][register]

    def leave(self, frame: Frame, target: int, held: Callable[[ir.Variable], Node]) -> None:
        abi, frame.builder.origin = self._abi, None
        code = abi.crossing.exit_of[target]
        if code is None:
            self.end_thread(frame, trapped=False)
            return
        needed = frame.flow.liveness.before(target)
        given = {
            v.name: frame.value(v.register)
            for v in abi.live_out
            if v.route == "result" and v.register in needed
        }
        given |= {"exit": constant(code, 32)} if len(abi.exits) > 1 else {}
        for name, value in given.items():
            home = self._results[name]
            value = frame.builder.resize(value, BITS[home[0].type])
            what = op(
                "output",
                "$0",
                home[0].type,
                OWN if home[0].type == "u32" else home[0].type,
                kept=True,
            )
            frame.emit(what, [value], value.bits).home = home
        frame.emit(_RETURN, [])

    def skips(self, instruction: Instruction) -> bool:
        # A cut takes every setmaxnreg out of its kernel: see rewrite.register_budgets.
        return instruction in self._abi.crossing.idle or instruction.opcode.name == "setmaxnreg"

    def probes(self, phase: str) -> bool:
        return phase in self._probed

    def _supplied(self, frame: Frame, kind: str, variable: ir.Variable) -> Node | None:
        """Any address within the variable that is passed gives that of its start."""
        for context, name in self._supplies.items():
            if (context.kind, context.variable) == (kind, variable):
                given, stem = self._input(name), plain_name(variable).replace("global_smem", "smem")
                if variable.space == "shared" and kind == "address":
                    given = frame.builder.resize(given, 32)
                    if given.op is LEAF and not context.offset:
                        what = op(
                            "symbol", "$0", "u32", "u32", note=stem, detail=array_identity(variable)
                        )
                        return self._at_entry(frame, what, [given], 32, variable.align - 1)
                return frame.builder.integer("sub", given, context.offset)
        return None

    def address(self, frame: Frame, symbol: ir.Variable | Function) -> Node:
        if isinstance(symbol, ir.Variable) and self._abi.crossing.contexts.is_foreign(symbol):
            # An address that is not passed is one that the code has no use for.
            return self._supplied(frame, "address", symbol) or constant(0, 64)
        return super().address(frame, symbol)

    def generic_address(self, frame: Frame, variable: ir.Variable) -> Node:
        return self._supplied(frame, "generic", variable) or super().generic_address(
            frame, variable
        )

    def parameters(self, frame: Frame, load: Instruction) -> Sequence[Node] | None:
        contexts = self._abi.crossing.contexts
        if contexts.parameter_at(load) is None:
            return None
        words = iter(contexts.needs(load))
        return [
            self._word(frame, next(words), load) if isinstance(each, Register) else constant(0, 32)
            for each in items(load.operands[0])
        ]

    def _word(self, frame: Frame, context: Context, load: Instruction) -> Node:
        name, type = self._supplies[context], load.operation.type
        if type == "f32" and context.bits == 32:
            what = op("symbol", "$0", "float", "float", note=name.replace("param", "factor"))
            return self._at_entry(frame, what, [self._input(name)], 32)
        return frame.builder.resize(self._input(name), type.bits)

    def parameter_base(self, frame: Frame) -> Node:
        name = next(
            (name for each, name in self._supplies.items() if each.kind == "to_generic"), None
        )
        if name is None:
            raise frame.refuse("the callee is not given the place of the kernel's parameters")
        return self._input(name)


def _homes(
    struct: str, given: members.Struct, views: Sequence[View], values: Sequence[CrossingRegister]
) -> dict[str, tuple[Variable, int]]:
    """By the name of a slot of the call. A fragment or a float comes before the plain word."""
    words = dict(given.words)
    places = {value.name: value.outer_places for value in values}
    for (type, name, _), parts in views:
        if type in BITS:
            words |= {part.name: members.Word(name, type) for part in parts}
        elif parts and (kind := fragment_type(type, [places[part.name] for part in parts])):
            for number, part in enumerate(parts):
                words[part.name] = members.Word(f"{name}.reg[{number}]", kind.word)
    variables: dict[str, Variable] = {}
    found = {}
    for name, word in words.items():
        element = _ELEMENT.fullmatch(word.path)
        path, slot = (element[1], int(element[2])) if element else (word.path, 0)
        fresh = Variable(word.type, name=f"{struct}.{path}", outside=True, indexed=bool(element))
        variable = variables.setdefault(path, fresh)
        variable.size = max(variable.size, slot + 1)
        found[name] = variable, slot
    return found
