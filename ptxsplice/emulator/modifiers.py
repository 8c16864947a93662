"""A handler says which modifiers it implements. Any other is refused, never ignored."""

from __future__ import annotations

from collections.abc import Collection

from ptxsplice.isa import Operation
from ptxsplice.source import Unsupported

Choices = Collection[str | None]  # None: the modifier may be left out
# These promise how threads arrive, which the scheduler finds out for itself.
_PROMISES = frozenset(("sync", "aligned", "uni"))
_ABSENT: Choices = (None,)


def refusal(operation: Operation, why: str) -> Unsupported:
    return Unsupported(
        f"the emulator cannot run {operation.text}: {why}",
        hint="check the instruction with ptxas; if it is legal, use --backend cuda",
    )


def accept(
    operation: Operation,
    *types: Collection[str],
    flags: Collection[str] = (),
    rounding: Choices = _ABSENT,
    mode: Choices = _ABSENT,
    reduction: Choices = _ABSENT,
    **others: Choices,
) -> None:
    """Refuse an operation unless each of its fields is among the given choices.

    The four named fields choose what is computed, so by default they must be empty. Types and
    other fields are checked only where choices are given.
    """
    if types and len(types) != len(operation.types):
        raise refusal(operation, f"no form with {len(operation.types)} types is emulated")
    for type, legal in zip(operation.types, types, strict=False):
        if type not in legal:
            raise refusal(operation, f"it has no form for .{type}")
    for flag in sorted(operation.flags - _PROMISES):
        if flag not in flags:
            raise refusal(operation, f".{flag} is not emulated in this form")
    fields = {"rounding": rounding, "mode": mode, "reduction": reduction, **others}
    for field, choices in fields.items():
        given = getattr(operation, field)
        if given is None and None not in choices:
            raise refusal(operation, "it needs " + " or ".join(f".{name}" for name in choices))
        if given not in choices:
            raise refusal(operation, f".{given} is not emulated in this form")
