"""Barriers, fences, waits, and the exchange of values within a warp."""

from __future__ import annotations

from ptxsplice import isa
from ptxsplice.ir.model import Immediate, Instruction, Operand, Pair, Register
from ptxsplice.lift.graph import ANY, EVERYTHING, NUMBER, OWN, UNSIGNED, Node, op
from ptxsplice.lift.translation.frame import Frame, items, modified

LANES = frozenset({"lanes"})
_WORD, _PREDICATE = isa.TYPES["b32"], isa.TYPES["pred"]
_ALL = 0xFFFFFFFF
_SHUFFLES = {"idx": "shuffle", "bfly": "shuffle_xor", "up": "shuffle_up", "down": "shuffle_down"}
_VOTES = {"all": "vote_all", "any": "vote_any", "ballot": "vote_ballot"}
_PLAIN = {
    "cp.async.commit_group": "commit_copies()",
    "cp.async.wait_all": "wait_all_copies()",
}
_SHARED = frozenset({"shared"})


def effect(frame: Frame, form: str, *args: Node, portable: bool = True) -> bool:
    """A statement that nothing may pass."""
    what = op("effect", form, "", NUMBER, results=0, writes=EVERYTHING, portable=portable)
    frame.emit(what, args)
    return True


def plain(frame: Frame, instruction: Instruction) -> bool:
    return effect(frame, _PLAIN[instruction.operation.name])


def wait_copies(frame: Frame, instruction: Instruction) -> bool:
    (pending,) = instruction.operands
    return isinstance(pending, Immediate) and effect(frame, f"wait_copies<{pending.value}>()")


def barrier(frame: Frame, instruction: Instruction) -> bool:
    operation, named = instruction.operation, instruction.named
    numbers = [
        frame.read(named[name], _WORD).constant for name in ("barrier", "threads") if name in named
    ]
    if not (
        operation.name.startswith("bar.") or operation.name == "bar" or "aligned" in operation.flags
    ):
        return False
    if "d" not in named:
        if len(numbers) == 2 and None not in numbers:
            return effect(frame, f"sync_threads<{numbers[0]}, {numbers[1]}>()", portable=False)
        return numbers == [0] and effect(frame, "sync_block()")
    if numbers != [0]:
        return False
    name, type = (
        ("count", "u32") if operation.reduction == "popc" else (operation.reduction, "bool")
    )
    what = op("effect", f"sync_block_{name}($0)", type, "bool", writes=EVERYTHING)
    vote = frame.read(named["a"], _PREDICATE)
    frame.write(named["d"], frame.emit(what, [vote], operation.type.bits))
    return True


def sync_warp(frame: Frame, instruction: Instruction) -> bool:
    members = frame.read(instruction.operands[0], _WORD)
    if members.constant == _ALL:
        return effect(frame, "sync_warp()")
    return effect(frame, "sync_warp($0)", members)


def fence(frame: Frame, instruction: Instruction) -> bool:
    operation = instruction.operation
    scope = "gpu" if operation.scope == "gl" else operation.scope
    if operation.flags == {"proxy", "async"} and operation.qualified_spaces in (
        (),
        ("shared::cta",),
    ):
        return effect(
            frame, f"fence_async_proxy{'_shared' * bool(operation.spaces)}()", portable=False
        )
    if operation.flags or instruction.operands or scope in (None, "cluster"):
        return False
    order = "sc" if operation.name == "membar" else operation.order or "acq_rel"
    return effect(frame, f"fence<{order}, {scope}>()")


def is_unused(frame: Frame, operand: Operand) -> bool:
    return not isinstance(operand, Register) or operand not in frame.read_somewhere


def _exchange(frame: Frame, name: str, gives: str, takes: str, args: list[Node], bits: int) -> Node:
    """Lanes that take part by a mask of their own keep their order."""
    everyone = args[-1].constant == _ALL
    args = args[:-1] if everyone else args
    if everyone and len(args) == 3 and args[2].constant == (0 if name == "shuffle_up" else 31):
        args.pop()
    form = f"{name}({', '.join(f'${n}' for n in range(len(args)))})"
    writes = frozenset() if everyone else LANES
    return frame.emit(
        op("exchange", form, gives, takes, NUMBER, reads=LANES, writes=writes), args, bits
    )


def shuffle(frame: Frame, instruction: Instruction) -> bool:
    target, *given = instruction.operands
    if len(given) != 4:
        return False
    mode, args = instruction.operation.mode or "", [frame.read(x, _WORD) for x in given]
    value = _exchange(frame, _SHUFFLES[mode], OWN, OWN, args, 32)
    if isinstance(target, Pair):
        if not is_unused(frame, target.items[1]):
            frame.write(target.items[1], _in_range(frame, mode, *args[1:3]))
        target = target.items[0]
    frame.write(target, value)
    return True


def _in_range(frame: Frame, mode: str, step: Node, limits: Node) -> Node:
    """A shuffle's second result: whether the lane that it reads lies within the limits."""
    integer, lane = frame.builder.integer, frame.around.special(frame, "%laneid")
    step, segment = integer("and", step, 31), integer("and", integer("ushr", limits, 8), 31)
    within, first = integer("xor", segment, 31), integer("and", lane, segment)
    last = integer("or", first, integer("and", limits, within))
    if mode == "up":
        return frame.builder.negation(integer("ult", lane, integer("add", last, step)))
    if mode == "idx":
        source = integer("or", first, integer("and", step, within))
    else:
        source = integer("add" if mode == "down" else "xor", lane, step)
    return frame.builder.negation(integer("ult", last, source))


def active_lanes(frame: Frame, instruction: Instruction) -> bool:
    what = op("effect", "active_lanes()", "u32", writes=EVERYTHING, kept=True)
    frame.write(instruction.operands[0], frame.emit(what, [], 32))
    return True


def match(frame: Frame, instruction: Instruction) -> bool:
    operation, (target, value, members) = instruction.operation, instruction.operands
    if operation.mode != "any":
        return False
    args = [frame.read(value, operation.type), frame.read(members, _WORD)]
    frame.write(target, _exchange(frame, "matching_lanes", "u32", UNSIGNED[args[0].bits], args, 32))
    return True


def reduce(frame: Frame, instruction: Instruction) -> bool:
    operation, (target, *given) = instruction.operation, instruction.operands
    if operation.type.floating:
        return False
    type = "int" if operation.type.signed and operation.reduction != "add" else "u32"
    args = [frame.read(each, _WORD) for each in given]
    frame.write(target, _exchange(frame, f"warp_{operation.reduction}", type, type, args, 32))
    return True


def vote(frame: Frame, instruction: Instruction) -> bool:
    operation, (target, *given) = instruction.operation, instruction.operands
    if operation.mode not in _VOTES or len(given) != 2:
        return False
    args = [frame.read(given[0], _PREDICATE), frame.read(given[1], _WORD)]
    gives, bits = ("u32", 32) if operation.mode == "ballot" else ("bool", 1)
    frame.write(target, _exchange(frame, _VOTES[operation.mode], gives, "bool", args, bits))
    return True


def elect(frame: Frame, instruction: Instruction) -> bool:
    target, members = instruction.operands
    if not isinstance(target, Pair) or not is_unused(frame, target.items[0]):
        return False
    frame.write(
        target.items[1], _exchange(frame, "elect", "bool", NUMBER, [frame.read(members, _WORD)], 1)
    )
    return True


def move_matrices(frame: Frame, instruction: Instruction) -> bool:
    """`movmatrix`, `ldmatrix` and `stmatrix`."""
    operation, named = instruction.operation, instruction.named
    if operation.shape != "m8n8" or operation.types != ("b16",):
        return False
    if operation.name == "movmatrix":
        what = op("exchange", "transpose($0)", OWN, OWN, reads=LANES)
        frame.write(named["d"], frame.emit(what, [frame.read(named["a"], _WORD)], 32))
        return True
    if operation.space == "shared":
        address = frame.address(named["address"], ["shared"], 32)
    else:
        address = frame.from_generic(frame.address(named["address"], [], 64), "shared")
    count, transposed = operation.count, "trans" * ("trans" in operation.flags)
    if operation.name == "stmatrix":
        form = f"{modified('store_matrices', transposed)}($0, $[1:{count + 1}])"
        values = [frame.read(each, _WORD) for each in items(named["a"])]
        frame.emit(
            op("store", form, "", NUMBER, ANY, results=0, writes=_SHARED), [address, *values]
        )
        return True
    form = f"{modified('load_matrices', count, transposed)}($R, $0)"
    node = frame.emit(
        op("load", form, OWN, NUMBER, results=count, reads=_SHARED | LANES), [address], 32
    )
    for target, value in zip(items(named["d"]), node.values, strict=True):
        frame.write(target, value)
    return True
