"""Whether the places that a d4r recipe gives to different warps are really different."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence

from ptxsplice.analysis.affine import Affine, term_name
from ptxsplice.analysis.flow import flow
from ptxsplice.d4r.defaults import SLOTS
from ptxsplice.d4r.review import Change, Review
from ptxsplice.ir import Instruction
from ptxsplice.ir.operands import Special, Variable, leaves
from ptxsplice.probes.window import d4r_slot

_Dim3 = tuple[int, int, int]
_Factors = dict[str, int]  # of the indices in an address
_BLOCK_HINT = "if a block has another shape, state it with --block"


def check_return_slots(change: Change, block: Sequence[int] | None, found: Review) -> None:
    """Results that the recipe loads from shared memory after its call, or its own store."""
    shape = _block(change, block, least_warps=2)
    calls = [i.index for i in change.added if i.opcode.name == "call"]
    calls += (store.index for store, _, _ in _accesses(change, "shared", writes=True))
    taken: dict[tuple[object, int], int] = {}
    for load, address, factors in _accesses(change, "shared", writes=False):
        if not calls or load.index < min(calls) or not factors:  # one place for all is no slot
            continue
        places = list(_places(address, factors, shape, (0, 0, 0)))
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
    store, address, factors = next(_accesses(change, "global", writes=True), (None, Affine(), {}))
    if store is None:
        return
    shape, end = (
        _block(change, block, least_warps=1),
        address.constant + SLOTS * d4r_slot(registers),
    )
    extents = (*(grid or ()), 1, 1, 1)[:3]
    taken: dict[int, tuple[_Dim3, int]] = {}
    # A block past the first SLOTS along an axis has no slot, or shares one with a block before it.
    for z, y, x in itertools.product(*(range(min(n, SLOTS + 1)) for n in reversed(extents))):
        for warp, at in _places(address, factors, shape, (x, y, z), step=32):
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
        effect.info.sync == "barrier" for effect in flow(function).effects
    )
    warps = min(32, -(-math.prod(most) // 32)) if most else 2 if several else least_warps
    if "%tid.z" in read:
        return 32, 1, warps
    return (32, warps, 1) if "%tid.y" in read else (32 * warps, 1, 1)


def _accesses(
    change: Change, space: str, writes: bool
) -> Iterator[tuple[Instruction, Affine, _Factors]]:
    """The recipe's own loads or stores whose address is a base and multiples of indices."""
    addresses = flow(change.new).addresses()
    for instruction in change.added:
        if instruction.opcode.name == ("st" if writes else "ld"):
            for access in addresses.accesses(instruction.index, bound=False):
                if access.space == space and (form := access.address):
                    factors = {term_name(term): n for term, n in form.offset.terms.items()}
                    if _indices(0, (1, 1, 1), (0, 0, 0)).keys() >= factors.keys():
                        yield instruction, form, factors


def _places(
    address: Affine, factors: _Factors, shape: _Dim3, block: _Dim3, step: int = 1
) -> Iterator[tuple[int, int]]:
    """The warp and the offset of every `step`-th thread of one block."""
    for thread in range(0, min(math.prod(shape), 1024), step):
        values = _indices(thread, shape, block)
        yield thread // 32, address.constant + sum(values[n] * f for n, f in factors.items())


def _indices(thread: int, shape: _Dim3, block: _Dim3) -> dict[str, int]:
    """A thread's indices, by the names that they have as terms of an address."""
    width, height, _ = shape
    tid = thread % width, thread // width % height, thread // (width * height)
    values = {"laneid": thread % 32, "warpid": thread // 32}
    values |= dict.fromkeys(("(tid.x&31)", "(tid.x%32)"), tid[0] % 32)
    values |= dict.fromkeys(("(tid.x>>5)", "(tid.x/32)"), tid[0] // 32)
    for axis, own, of_block in zip("xyz", tid, block, strict=True):
        values |= {f"tid.{axis}": own, f"ctaid.{axis}": of_block}
    return values
