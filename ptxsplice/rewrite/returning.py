"""The ways back for a callee's results, and the shared memory that one of them needs."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from ptxsplice.ir.glue import Glue
from ptxsplice.ir.model import Function, Variable
from ptxsplice.rewrite.calls import Slot, extent, laid_out
from ptxsplice.source import PtxspliceError, suggest

WAYS = ("param", "local", "shared")
STATIC_SHARED_BYTES = 48 << 10  # ptxas allows no more
_MOST_THREADS = 1024
# A new array is a multiple of this, so that the arrays after it keep the alignment that swizzled
# tensor-core layouts rely on without declaring it.
_ARRAY_STEP = 1024


class SharedArea(NamedTuple):
    """Thread t's results begin `offset + t * stride` bytes into a shared array."""

    variable: Variable | None  # the kernel's own, or None for a new one
    offset: int
    stride: int
    threads: int

    @property
    def size(self) -> int:
        used = self.stride * self.threads
        return used if self.variable else -(-used // _ARRAY_STEP) * _ARRAY_STEP

    def address(self, glue: Glue, name: str, block: tuple[int, ...] | None) -> str:
        """This thread's address. A launch with another block than the user gave traps."""
        for axis, size in zip("xyz", block or (), strict=False):
            other = glue.computed("setp.ne.u32", "pred", glue.special(f"%ntid.{axis}"), size)
            glue.add(f"@{other} trap;")
        base = glue.computed("mov.u32", "b32", name)
        start = glue.computed("add.u32", "b32", base, self.offset)
        return glue.computed("mad.lo.u32", "b32", glue.thread_index(), self.stride, start)


def choose(returns: str | None, dialect: str, results: int) -> str:
    several = dialect == "zluda" and results > 1
    if returns is None:
        return "local" if several else "param"
    if returns not in WAYS:
        raise PtxspliceError(f"there is no way back {returns!r}", hint=suggest(returns, WAYS))
    if several and returns == "param":
        raise PtxspliceError(
            f"ZLUDA takes one scalar `.param` result at most, and this cut has {results}",
            hint="use --returns local or --returns shared",
        )
    return returns


def most_threads(function: Function, block: tuple[int, ...] | None) -> int:
    directives = function.directives
    return math.prod(
        block or directives.get("reqntid") or directives.get("maxntid") or (_MOST_THREADS,)
    )


def _stride(slots: Sequence[Slot]) -> int:
    """An odd multiple of the alignment, which spreads a warp over the banks."""
    size, align = extent(slots, "shared")
    return (size // align | 1) * align


def in_new_array(
    function: Function, slots: Sequence[Slot], threads: int, reserved: int
) -> tuple[tuple[Slot, ...], SharedArea | None]:
    """As many results as fit beside the kernel's own arrays; the others take the local way."""
    variables = [*function.module.variables.values(), *function.body.variables]
    for other in function.module.functions.values():
        if other.defined and not other.is_entry and ".shared" in other.span.text:
            variables += other.body.variables if other is not function else ()
    used = sum(-(-v.size // 16) * 16 for v in variables if v.space == "shared")
    room = (STATIC_SHARED_BYTES - used - reserved) // _ARRAY_STEP * _ARRAY_STEP
    shared = list(laid_out(slot._replace(way="shared") for slot in slots))
    while shared and _stride(shared) * threads > room:
        shared.pop()
    rest = (slot._replace(way="local") for slot in slots[len(shared) :])
    area = SharedArea(None, 0, _stride(shared), threads) if shared else None
    return laid_out((*shared, *rest)), area
