"""The usual forms of mbarriers and of TMA's copies. Other forms are written verbatim."""

from __future__ import annotations

from ptxsplice import isa
from ptxsplice.ir.model import Address, Immediate, Instruction, Operand, Vector
from ptxsplice.lift.graph import EVERYTHING, NUMBER, Node, op
from ptxsplice.lift.translation.frame import Frame
from ptxsplice.lift.translation.warps import effect, is_unused

_WORD = isa.TYPES["u32"]
MBARRIERS = {
    "mbarrier.init": "mbarrier_init",
    "mbarrier.inval": "mbarrier_invalidate",
    "mbarrier.arrive": "mbarrier_arrive",
    "mbarrier.arrive.expect_tx": "mbarrier_arrive_expecting",
    "mbarrier.try_wait": "mbarrier_try_wait",
}
_SIGNALS = frozenset({"mbarrier::complete_tx::bytes"})


def mbarrier(frame: Frame, instruction: Instruction) -> bool:
    operation, named = instruction.operation, instruction.named
    waits = operation.name == "mbarrier.try_wait"
    own = operation.qualified_spaces in (("shared",), ("shared::cta",))
    usual = operation.flags == ({"parity"} if waits else set()) and not (
        operation.order or operation.scope
    )
    result, address = named.pop("d", None), named.pop("address")
    if (
        not (own and usual)
        or len(named) > 1
        or not (waits or result is None or is_unused(frame, result))
    ):
        return False
    args = [frame.address(address, ["shared"], 32), *(frame.read(x, _WORD) for x in named.values())]
    form = f"{MBARRIERS[operation.name]}({'$0, $1' if named else '$0'})"
    if not (waits and result):
        return effect(frame, form, *args, portable=False)
    what = op("effect", form, "bool", NUMBER, writes=EVERYTHING, portable=False)
    frame.write(result, frame.emit(what, args, 1))
    return True


def copy_box(frame: Frame, instruction: Instruction) -> bool:
    """`cp.async.bulk.tensor` of a plain tile, to or from shared memory."""
    operation, named = instruction.operation, instruction.named
    # A block's own shared address is also one of its cluster.
    loads = operation.flags == _SIGNALS and operation.spaces == ("shared", "global")
    stores = operation.flags == {"bulk_group"} and operation.space == "global"
    plain = operation.mode in (None, "tile") and not (operation.hints or operation.order)
    box = _box(frame, named["source" if loads else "destination"])
    if not (plain and (loads or stores) and box):
        return False
    names = ("destination", "mbarrier") if loads else ("source",)
    shared = [frame.address(named[name], ["shared"], 32) for name in names]
    corner = f"$[1:{len(box)}]"
    if loads:
        form = f"load_box(${len(box)}, $0, {corner}, ${len(box) + 1})"
    else:
        form = f"store_box($0, {corner}, ${len(box)})"
    takes = ("u64", *["u32"] * (len(box) - 1), NUMBER)
    frame.emit(
        op("effect", form, "", *takes, results=0, writes=EVERYTHING, portable=False), box + shared
    )
    return True


def _box(frame: Frame, given: Operand) -> list[Node] | None:
    """The tensor map's address, and the coordinates."""
    if (
        not isinstance(given, Address)
        or len(given.rest) != 1
        or not isinstance(given.rest[0], Vector)
    ):
        return None
    return [frame.address(given, [], 64), *(frame.read(x, _WORD) for x in given.rest[0].items)]


def bulk_group(frame: Frame, instruction: Instruction) -> bool:
    operation = instruction.operation
    if not instruction.operands:
        return effect(frame, "commit_bulk_copies()", portable=False)
    (pending,) = instruction.operands
    if not isinstance(pending, Immediate) or operation.flags - {"read"}:
        return False
    name = "wait_bulk_reads" if operation.flags else "wait_bulk_copies"
    return effect(frame, f"{name}<{pending.value}>()", portable=False)
