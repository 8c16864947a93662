"""Whether the places that a d4r recipe gives to different warps are really different."""

from __future__ import annotations

import itertools
import math
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

from ptxsplice.analysis.affine import Affine, Forms
from ptxsplice.analysis.expansion import Expansions
from ptxsplice.analysis.flow import flow
from ptxsplice.analysis.reaching import RegisterValue
from ptxsplice.d4r.defaults import SLOTS
from ptxsplice.d4r.review import Change, Review
from ptxsplice.ir import Instruction
from ptxsplice.ir.model import Address, Special, Variable, leaves
from ptxsplice.isa.expressions import (
    Expression,
    Leaf,
    constant,
    evaluate,
    signed,
    sources,
    substitute,
)
from ptxsplice.probes.window import d4r_slot

_Dim3 = tuple[int, int, int]
_BLOCK_HINT = "if a block has another shape, state it with --block"


def check_return_slots(change: Change, block: Sequence[int] | None, found: Review) -> None:
    """Results that the recipe loads from shared memory after its call, or its own store."""
    shape = _block(change, block, least_warps=2)
    calls = [i.index for i in change.added if i.opcode.name == "call"]
    calls += (slot.instruction.index for slot in _slots(change, "shared", writes=True))
    taken: dict[tuple[object, int], int] = {}
    for slot in _slots(change, "shared", writes=False):
        load, address, offset = slot
        if not calls or load.index < min(calls) or not sources(offset):  # one place is no slot
            continue
        places = list(slot.places(shape, (0, 0, 0)))
        owners = ((taken.setdefault((address.base, at), warp), warp) for warp, at in places)
        if clash := next((pair for pair in owners if pair[0] != pair[1]), None):
            found.warn(
                "shared-slot",
                f"warps share this return slot and race for it: in a block of {shape}, warps "
                f"{clash[0]} and {clash[1]} both use {address}",
                load.span,
                f"index the slot by thread, not by lane; {_BLOCK_HINT}",
            )
            return
        array, last = address.base, max(at for _, at in places)
        if block and isinstance(array, Variable) and 0 < array.size <= last:
            message = f"this return slot reaches byte {last} of an array of {array.size}"
            found.warn("shared-slot", message, load.span, "move the slot, or declare a new array")
            return


def check_payload_slots(
    change: Change,
    registers: int,
    block: Sequence[int] | None,
    grid: Sequence[int] | None,
    found: Review,
) -> None:
    """A debug stage's stores: one block's warps and, given the grid, all the blocks."""
    if (slot := next(_slots(change, "global", writes=True), None)) is None:
        return
    store, address, _ = slot
    shape, end = (
        _block(change, block, least_warps=1),
        address.constant + SLOTS * d4r_slot(registers),
    )
    extents = (*(grid or ()), 1, 1, 1)[:3]
    taken: dict[int, tuple[_Dim3, int]] = {}
    # A block past the first SLOTS along an axis has no slot, or shares one with a block before it.
    for z, y, x in itertools.product(*(range(min(n, SLOTS + 1)) for n in reversed(extents))):
        for warp, at in slot.places(shape, (x, y, z), step=32):
            if at < end and (owner := taken.setdefault(at, ((x, y, z), warp))) != ((x, y, z), warp):
                found.warn(
                    "payload-slot",
                    f"warp {owner[1]} of block {owner[0]} and warp {warp} of block {(x, y, z)} "
                    "store this stage in the same slot",
                    store.span,
                    f"index the slot by the grid's true width and by the warp; {_BLOCK_HINT}",
                )
                return
    stored = len({owner for owner, _ in taken.values()})
    if grid and stored < math.prod(extents):
        found.notes.append(f"the stage stores only {stored} of {math.prod(extents)} blocks")


def _block(change: Change, given: Sequence[int] | None, least_warps: int) -> _Dim3:
    """As stated; else as many warps as the entry allows, along the last axis that it reads."""
    function = change.old
    most = function.directives.get("maxntid", ())
    shaped = most if math.prod(most[1:]) > 1 else None  # compilers write N, 1, 1 for any shape
    if exact := given or function.directives.get("reqntid") or shaped:
        x, y, z = (*exact, 1, 1)[:3]
        return x, y, z
    instructions = [*function.body.instructions, *change.added]
    read = {
        leaf.name
        for instruction in instructions
        if instruction.opcode.name in ("mov", "cvt")
        for leaf in leaves(instruction.operands)
        if isinstance(leaf, Special)
    }
    several = {"%tid.y", "%tid.z", "%warpid"} & read or any(
        each.operation.sync == "barrier" for each in function.body.instructions
    )
    warps = min(32, -(-math.prod(most) // 32)) if most else 2 if several else least_warps
    if "%tid.z" in read:
        return 32, 1, warps
    return (32, warps, 1) if "%tid.y" in read else (32 * warps, 1, 1)


class _Slot(NamedTuple):
    """A load or store of the recipe's whose address is a base plus a function of indices."""

    instruction: Instruction
    address: Affine
    offset: Expression

    def places(self, shape: _Dim3, block: _Dim3, step: int = 1) -> Iterator[tuple[int, int]]:
        """The warp and the offset of every `step`-th thread of one block."""
        for thread in range(0, min(math.prod(shape), 1024), step):
            at = evaluate(self.offset, _indices(thread, shape, block).__getitem__)
            yield thread // 32, signed(at, self.offset.bits)


def _slots(change: Change, space: str, writes: bool) -> Iterator[_Slot]:
    facts = flow(change.new)
    addresses, expansions = facts.addresses(), Expansions(facts.reaching)
    indices = _indices(0, (1, 1, 1), (0, 0, 0)).keys()
    for instruction in change.added:
        operand = instruction.named.get("address")
        if instruction.operation.name == ("st" if writes else "ld") and isinstance(
            operand, Address
        ):
            (access,) = addresses.accesses(instruction.index, bound=False)
            if access.space == space and (form := access.address):
                whole = expansions.address(instruction.index, operand)
                offset = _without_base(whole, form, addresses.forms)
                if indices >= set(sources(offset)):
                    yield _Slot(instruction, form, offset)


def _without_base(address: Expression, form: Affine, forms: Forms) -> Expression:
    def part(leaf: Leaf) -> Expression:
        source = leaf.source
        is_base = source is form.base or (
            isinstance(source, RegisterValue) and forms.of_value(source).terms == {form.base: 1}
        )
        if not is_base:
            return leaf
        moved = forms.of_value(source).constant if isinstance(source, RegisterValue) else 0
        return constant(moved, leaf.bits)

    return substitute(address, part)


def _indices(thread: int, shape: _Dim3, block: _Dim3) -> dict[Hashable, int]:
    """What a thread reads in the special registers that tell it from others."""
    width, height, _ = shape
    tid = thread % width, thread // width % height, thread // (width * height)
    values = {"%laneid": thread % 32, "%warpid": thread // 32}
    for axis, own, extent, of_block in zip("xyz", tid, shape, block, strict=True):
        values |= {f"%tid.{axis}": own, f"%ntid.{axis}": extent, f"%ctaid.{axis}": of_block}
    return {Special(name): value for name, value in values.items()}
