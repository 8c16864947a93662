"""What the opcode of a matrix instruction says: its family, shape, types and operands."""

from __future__ import annotations

import functools
import re
from dataclasses import dataclass
from typing import Literal

from ptxsplice.isa.decoding import known
from ptxsplice.isa.operation import Operation

Family = Literal["mma", "mma.sp", "wmma", "wgmma", "tcgen05"]

_FAMILIES: dict[str, Family] = {
    "mma": "mma",
    "wmma.mma": "wmma",
    "wgmma.mma_async": "wgmma",
    "tcgen05.mma": "tcgen05",
}


@dataclass(frozen=True, slots=True)
class MatrixOp:
    """D = A x B + C, where A is m by k, B is k by n, and k counts a sparse A's zeros too.

    tcgen05 takes its shape and types from a descriptor at run time: they are 0 and "" here.
    """

    family: Family
    m: int
    n: int
    k: int
    a_type: str
    b_type: str
    c_type: str
    d_type: str
    a_layout: str = "row"
    b_layout: str = "col"
    sparse: bool = False
    kind: str | None = None  # what follows `kind::`
    block_scale: bool = False
    satfinite: bool = False
    bit_op: str | None = None  # `xor` or `and`, of single-bit types
    rounding: str | None = None  # of f64
    # Positions among the operands. For wgmma and tcgen05, C is D; A and B may be descriptors.
    d: int = 0
    a: int = 1
    b: int = 2
    c: int = 3
    metadata: int | None = None  # of a sparse A
    selector: int | None = None
    scale_d: int | None = None  # wgmma's predicate: where it is false, C is taken as zero

    @property
    def shape(self) -> str:
        return f"m{self.m}n{self.n}k{self.k}"

    @property
    def threads(self) -> int:
        """How many threads execute one such instruction."""
        return {"wgmma": 128, "tcgen05": 1}.get(self.family, 32)


@dataclass(frozen=True, slots=True)
class Transfer:
    """A `wmma.load` or `wmma.store` of one operand of an m by n by k product."""

    operand: str  # a, b, c or d
    m: int
    n: int
    k: int
    type: str
    layout: str  # of the matrix in memory: row or col


@functools.lru_cache(maxsize=1 << 14)
def matrix_op(opcode: str) -> MatrixOp | None:
    """The product that an opcode computes; None if it computes none or is malformed."""
    operation = known(opcode)
    if operation is None or (family := _FAMILIES.get(operation.name)) is None:
        return None
    sparse = not operation.flags.isdisjoint(("sp", "sp::ordered_metadata"))
    kind = operation.kind and operation.kind.removeprefix("kind::")
    scaled = "block_scale" in operation.flags
    if family == "tcgen05":
        return MatrixOp(
            family,
            *(0, 0, 0),
            *("", "", "", ""),
            sparse=sparse,
            kind=kind,
            block_scale=scaled,
            c=0,
            metadata=3 if sparse else None,
        )
    roles = next(iter(operation.signatures.values()))[0]
    types = {role.name: str(role.type) for role in roles}
    if family == "wgmma":  # its A and B may be descriptors, and its C is its D
        types |= {"a": str(operation.types[1]), "b": str(operation.types[2]), "c": types["d"]}
    places = {role.name: place for place, role in enumerate(roles)}
    a_layout, b_layout = operation.layouts if len(operation.layouts) == 2 else ("row", "col")
    return MatrixOp(
        "mma.sp" if sparse and family == "mma" else family,
        *_shape(operation),
        a_type=types["a"],
        b_type=types["b"],
        c_type=types["c"],
        d_type=types["d"],
        a_layout=a_layout,
        b_layout=b_layout,
        sparse=sparse,
        kind=kind,
        block_scale=scaled,
        satfinite="satfinite" in operation.flags,
        bit_op=operation.reduction,
        rounding=operation.rounding,
        c=places.get("c", 0),
        metadata=places.get("metadata"),
        selector=places.get("selector"),
        scale_d=places.get("scale_d"),
    )


@functools.lru_cache(maxsize=1 << 10)
def wmma_transfer(opcode: str) -> Transfer | None:
    """What a `wmma.load` or `wmma.store` moves; None for any other opcode."""
    operation = known(opcode)
    if operation is None or operation.name not in ("wmma.load", "wmma.store"):
        return None
    layout = operation.layouts[0] if operation.layouts else "row"
    return Transfer(str(operation.mode), *_shape(operation), str(operation.type), layout)


def _shape(operation: Operation) -> tuple[int, int, int]:
    m, n, k = map(int, re.findall(r"\d+", operation.shape or ""))
    return m, n, k
