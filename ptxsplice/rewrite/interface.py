"""The one description of a cut, from which its call, prototype, header and report are made."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple

from ptxsplice.analysis.phases import Phase
from ptxsplice.ir.model import Function, Instruction, Register
from ptxsplice.ir.printer import show
from ptxsplice.rewrite.calls import Prototype
from ptxsplice.rewrite.context import Context
from ptxsplice.rewrite.crossing import Crossing, Exit
from ptxsplice.rewrite.duties import Duty, duties
from ptxsplice.rewrite.recomputed import Formula
from ptxsplice.rewrite.region import Region
from ptxsplice.rewrite.returning import SharedArea

Route = Literal["argument", "result", "recomputed"]


class Place(NamedTuple):
    """A register's place in one operand of one mma."""

    phase: Phase
    operand: str  # a, b, c or d
    mma: Instruction
    position: int  # among that operand's registers


@dataclass(eq=False, frozen=True)
class CrossingRegister:
    """A register that crosses a cut. Its name comes from its role, never from its own name."""

    register: Register
    route: Route
    group: str  # P2_a, P2_d: the fragments of a phase; in3, out0: a value on its own
    index: int | None  # within a group of fragments
    meaning: str
    defined: tuple[int, ...]  # lines
    used: tuple[int, ...]
    places: tuple[Place, ...]  # inputs: the mma of the region that read it; results: that wrote it
    formula: Formula | None = None  # how a recomputed value is worked out
    withheld: bool = False  # not passed, because the callee reloads it: its route is `recomputed`
    # For a register on its own that is a result or an operand of a phase outside the region:
    outer_places: tuple[Place, ...] = ()
    outer_index: int | None = None  # among those of that operand that cross
    floating: bool = False  # declared as plain bits, but made and used as one float

    @property
    def outer_group(self) -> str | None:
        """`P1_d` for an epilogue's input, `P2_a` for its result."""
        first = self.outer_places[0] if self.outer_places else None
        return f"{first.phase.name}_{first.operand}" if first else None

    @property
    def name(self) -> str:
        return self.group if self.index is None else f"{self.group}_{self.index}"


class Supply(NamedTuple):
    """An argument that is no register: a kernel parameter's value, or a variable's address."""

    name: str  # param40, shared0, local0
    context: Context
    meaning: str


@dataclass(eq=False, frozen=True)
class Abi:
    """What crosses a cut, by which route, and what the callee owes.

    The prototype's arguments are the supplies, then the inputs whose route is `argument`, then
    the address of the results where they come back through memory. Its results are the outputs
    whose route is `result`, then `exit`, an index into `exits`, if there are several. A slot has
    the name of the Supply or CrossingRegister that it carries.
    """

    region: Region
    phases: tuple[Phase, ...]  # those with an mma inside the region
    live_in: tuple[CrossingRegister, ...]
    live_out: tuple[CrossingRegister, ...]
    supplies: tuple[Supply, ...]
    crossing: Crossing
    block: tuple[int, ...] | None  # the launch's, where the user gave it
    prototype: Prototype
    returns: str  # the way back: param, local or shared
    shared: SharedArea | None  # where results lie when that is shared memory
    dialect: str
    policy: str
    uniform: bool  # every lane of a warp is proved to reach the call together
    outline: bool  # the callee is the region's own code
    notes: tuple[str, ...]  # what the user did not ask for and should know
    inline: bool = False  # the callee's code takes the place of the call

    @property
    def function(self) -> Function:
        return self.region.function

    @property
    def exits(self) -> tuple[Exit, ...]:
        return self.crossing.exits

    @cached_property
    def duties(self) -> tuple[Duty, ...]:
        return tuple(duties(self.region, self.crossing, self.block))

    @property
    def name(self) -> str:
        """The callee's."""
        return self.prototype.name

    def to_json(self) -> dict[str, Any]:
        """The document that `abi --json` prints."""
        return _to_json(self)

    @property
    def first_line(self) -> int:
        return self.region.span.line

    @property
    def last_line(self) -> int:
        return self.region.span.last_line


def _to_json(abi: Abi) -> dict[str, Any]:
    shared = abi.shared and {
        "array": abi.shared.variable and abi.shared.variable.name,
        "offset": abi.shared.offset,
        "stride": abi.shared.stride,
        "threads": abi.shared.threads,
    }
    return {
        "entry": abi.function.name,
        "region": abi.region.asked,
        "first_line": abi.first_line,
        "last_line": abi.last_line,
        "widened": list(abi.region.widened),
        "phases": [phase.name for phase in abi.phases],
        "live_in": [_value_json(value) for value in abi.live_in],
        "live_out": [_value_json(value) for value in abi.live_out],
        "supplies": [{"name": supply.name, "what": supply.meaning} for supply in abi.supplies],
        "exits": [each.text for each in abi.exits],
        "duties": [{**duty._asdict(), "lines": list(duty.lines)} for duty in abi.duties],
        "returns": abi.returns,
        "shared": shared,
        "uniform": abi.uniform,
        "callee": abi.name,
        "arguments": [{"name": slot.name, "type": slot.type} for slot in abi.prototype.arguments],
        "results": [slot._asdict() for slot in abi.prototype.results],
        "notes": list(abi.notes),
    }


def _value_json(value: CrossingRegister) -> dict[str, Any]:
    return {
        "register": value.register.name,
        "route": value.route,
        "name": value.name,
        "fragment": value.outer_group and f"{value.outer_group}[{value.outer_index}]",
        "type": value.register.type,
        "what": value.meaning,
        "defined": list(value.defined),
        "used": list(value.used),
        "withheld": value.withheld,
        "formula": value.formula and [show(each) for each in value.formula.instructions],
    }
