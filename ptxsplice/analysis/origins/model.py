"""What is known of where an operand's values come from."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from ptxsplice.ir.model import Operand

Use = tuple[int, Operand]  # an operand just before the instruction with this index


class Lines(NamedTuple):
    first: int
    last: int

    def __str__(self) -> str:
        return f"{self.first}..{self.last}" if self.last != self.first else str(self.first)


class Pointer(NamedTuple):
    """A parameter that leads to some memory."""

    index: int  # type: ignore[assignment]  # among the function's parameters
    offset: int  # within that parameter
    name: str
    indirect: bool = False  # its memory holds the address, as a table of pointers does


@dataclass(frozen=True, slots=True)
class Origin:
    """One place that an operand's values come from."""

    # zero, constant, undefined, phase, parameter, call, earlier (not followed), or a memory space.
    kind: str
    computed: bool = False  # more than copies lie on the way
    phase: str | None = None
    previous_pass: bool = False  # that phase's result from the last time round a loop
    base: str | None = None  # the parameter or variable that is read
    address: str | None = None  # of the first load
    loads: int = 0
    lines: Lines | None = None  # of the loads
    # For shared memory: the stores that last wrote what is read, and what they store.
    stored_at: Lines | None = None
    stored_from: tuple[Origin, ...] = ()
    surely_stored: bool = True  # else an address is not known, and these are only candidates
    only_converted: bool = False  # it is computed by no more than converting and repacking
    pointers: tuple[Pointer, ...] = ()  # for global memory
    tensor_map: bool = False


def loaded_through(origins: Iterable[Origin]) -> set[Pointer]:
    """The pointers to the memory whose own values these are. A computed value has none."""
    found: set[Pointer] = set()
    for origin in origins:
        if not origin.computed or origin.only_converted:
            found.update(origin.pointers)
            sources = [each for each in origin.stored_from if each.kind != "zero"]
            if origin.surely_stored or len(sources) == 1:
                found |= loaded_through(sources)
    return found
