"""A decoded opcode: its modifiers as typed fields, its operands' roles, and its effects."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

from ptxsplice.isa.types import Type

Flow = Literal["branch", "call", "return", "exit"]
Sync = Literal["barrier", "cluster", "warp", "mbarrier", "fence", "commit", "wait"]
Group = Literal["warp", "warpgroup"]


class Role(NamedTuple):
    """What one operand is for."""

    name: str
    type: Type | None  # of each item of a vector; None for an address, a label or a mixed list
    written: bool
    address: bool


@dataclass(frozen=True, eq=False, slots=True)
class Operation:
    """One row of instructions.txt, with the modifiers of one opcode applied.

    Every modifier is in exactly one of the fields from `types` to `flags`, or is part of `name`.
    """

    text: str  # the whole opcode
    name: str  # the row: ld, bar.red, cp.async.bulk.tensor, ...
    signatures: Mapping[int, tuple[tuple[Role, ...], ...]]  # by the number of operands

    types: tuple[Type, ...] = ()
    rounding: str | None = None  # rn, rzi, rna, ...; also approx and full
    comparison: str | None = None
    combine: str | None = None  # and, or or xor, of a comparison with a predicate
    reduction: str | None = None  # add, min, cas, popc, ...
    mode: str | None = None  # what else chooses the function: wide, bfly, ballot, clamp, tile, ...
    qualified_spaces: tuple[str, ...] = ()  # as written: shared::cluster, global
    order: str | None = None  # weak, volatile, relaxed, acquire, release, acq_rel or sc
    scope: str | None = None  # cta, cluster, gpu or sys
    vector: int = 1  # v2, v4, v8
    count: int = 1  # x2, x4, ... of matrices
    shape: str | None = None  # m16n8k16, 32x32b
    layouts: tuple[str, ...] = ()  # row or col
    geometry: str | None = None  # 2d, cube
    kind: str | None = None  # kind::f16
    hints: frozenset[str] = frozenset()  # mostly about caches; they change no result
    flags: frozenset[str] = frozenset()  # ftz, sat, cc, trans, sync, ...

    # A space is global, shared, local, const, param, generic (any of those), texture, surface or
    # tmem. `shared::cta` and `shared::cluster` are both shared.
    loads: tuple[str, ...] = ()
    stores: tuple[str, ...] = ()
    accumulates: bool = False  # the results are read as well
    reads_carry: bool = False
    atomic: bool = False
    asynchronous: bool = False  # its work ends at a later wait, not at the instruction
    sync: Sync | None = None  # `barrier` is among a block's warps, `warp` is bar.warp.sync
    collective: Group | None = None  # the threads that execute it together or exchange values
    flow: Flow | None = None
    side_effect: bool = False  # uses or changes state that no other field describes

    @property
    def type(self) -> Type:
        """The last type, which is the sources'. Only for a row that has one."""
        return self.types[-1]

    @property
    def spaces(self) -> tuple[str, ...]:
        return tuple(space.partition("::")[0] for space in self.qualified_spaces)

    @property
    def space(self) -> str:
        """The first state space that it names, else generic."""
        return self.qualified_spaces[0].partition("::")[0] if self.qualified_spaces else "generic"

    @property
    def writes_carry(self) -> bool:
        return "cc" in self.flags

    @property
    def ordered(self) -> bool:
        """Whether it is volatile or has a memory order: another thread may be watching."""
        return self.atomic or (bool(self.loads or self.stores) and self.order not in (None, "weak"))

    @property
    def convergent(self) -> bool:
        """Whether it matters which other threads execute it at the same time."""
        return self.collective is not None or self.sync in ("barrier", "cluster")

    @property
    def pure(self) -> bool:
        """Whether it only computes its results from this thread's operands (and carry flag)."""
        return not (
            self.loads
            or self.stores
            or self.sync
            or self.collective
            or self.flow
            or self.side_effect
        )

    def __repr__(self) -> str:
        return f"<operation {self.text}>"
