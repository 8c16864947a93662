"""Any other instruction, by its opcode, through the support header's `PTX(...)`."""

from __future__ import annotations

from ptxsplice import isa
from ptxsplice.ir.model import (
    Address,
    Element,
    Immediate,
    Instruction,
    Modified,
    Not,
    Operand,
    Pair,
    Register,
    Sink,
    Symbol,
    Vector,
    leaves,
)
from ptxsplice.isa.expressions import signed
from ptxsplice.isa.matrix import matrix_op
from ptxsplice.lift.graph import ANY, EVERYTHING, UNSIGNED, Node, op
from ptxsplice.lift.translation.frame import CPP_TYPES, Frame

_REFUSED = {
    **dict.fromkeys(("stacksave", "stackrestore", "alloca"), "C++ owns the stack frame"),
    "tcgen05.ld": "its registers are written later, which C++ cannot say",
}


def verbatim(frame: Frame, instruction: Instruction) -> None:
    operation = instruction.operation
    if why := next(
        (why for name, why in _REFUSED.items() if operation.name.startswith(name)), None
    ):
        raise frame.refuse(why)
    if operation.accumulates:
        raise frame.refuse("the support header has no such form of it")
    if "param" in operation.spaces:
        raise frame.refuse("it uses the parameter space")
    call = _Call(frame, instruction)
    texts = [
        call.operand(x, role)
        for x, role in zip(instruction.operands, instruction.roles, strict=True)
    ]
    form = f"PTX({operation.text})"
    if texts[:1] == ["into($R0)"] and len(call.targets) == 1:
        form, texts = f"{form}.get<$T>", texts[1:]
    quiet = not (operation.stores or operation.sync or operation.side_effect or operation.ordered)
    quiet &= operation.name != "activemask" and (
        matrix_op(operation.text) is not None or not operation.collective
    )
    what = op(
        "verbatim",
        f"{form}({', '.join(texts)})",
        call.type,
        ANY,
        results=len(call.targets),
        reads=EVERYTHING if operation.loads else frozenset(),
        writes=frozenset() if quiet else EVERYTHING,
        kept=bool(operation.collective),
        portable=False,
    )
    node = frame.emit(what, call.args, call.bits)
    for target, value in zip(call.targets, node.values, strict=True):
        frame.write(target, value)


class _Call:
    """The operands of one instruction. All its results lie in one array of the widest type."""

    def __init__(self, frame: Frame, instruction: Instruction) -> None:
        self._frame, self._spaces = frame, instruction.operation.spaces
        written = leaves(instruction.operands[: instruction.results])
        self.targets = [each for each in written if isinstance(each, Register)]
        self.bits = max((frame.value(each).bits for each in self.targets), default=0)
        self.args: list[Node] = []
        self._results = 0
        stated = instruction.roles[0].type if self.targets else None
        alike = stated and stated.floating and all(x.bits == stated.bits for x in self.targets)
        self.type = CPP_TYPES.get(stated or "", "") if alike else ""
        self.type = self.type or UNSIGNED.get(self.bits, "")

    def operand(self, given: Operand, role: isa.Role) -> str:
        match given:
            case Sink():
                return "PTX(_)"
            case Immediate(value, "int"):
                return f"imm<{signed(value, 64)}>()"
            case Immediate(value, kind):
                return f"PTX(0f{value:08X})" if kind == "f32" else f"PTX(0d{value:016X})"
            case Register() if role.written:
                return self._result(given)
            case Vector(items):
                return self._vector(items, role)
            case Pair((left, right)):
                return f"both({self.operand(left, role)}, {self.operand(right, role)})"
            case Not(register):
                return f"negated({self.operand(register, role)})"
            case Modified(register, negated, selector) if negated or selector:
                text = self.operand(register, role)
                text = f"joined({text}, PTX(.{selector.lstrip('.')}))" if selector else text
                return f"joined(PTX(-), {text})" if negated else text
            case Address(rest=rest):
                base = self._argument(self._frame.address(given, self._spaces))
                return f"at({', '.join([base, *(self.operand(each, role) for each in rest)])})"
            case Element() if role.address:
                return f"at({self._argument(self._frame.address(given, self._spaces))})"
            case Symbol() if role.type:
                return self._argument(self._frame.read(given, role.type))
        return self._argument(self._frame.whole(given))

    def _argument(self, value: Node) -> str:
        self.args.append(value)
        return f"${len(self.args) - 1}"

    def _result(self, register: Register) -> str:
        self._results += 1
        width = "" if register.bits == self.bits else f"<{UNSIGNED[register.bits]}>"
        return f"into{width}($R{self._results - 1})"

    def _vector(self, items: tuple[Operand, ...], role: isa.Role) -> str:
        alike = len({getattr(each, "bits", 0) for each in items}) == 1 and isinstance(
            items[0], Register
        )
        if alike and role.written and len(items) == len(self.targets):
            return f"into<{len(items)}>($R)"
        if alike and not role.written:
            self.args += map(self._frame.whole, items)
            return f"$[{len(self.args) - len(items)}:{len(self.args)}]"
        return f"braced({', '.join(self.operand(each, role) for each in items)})"
