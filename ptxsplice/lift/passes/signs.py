"""Declares an integer variable signed where that saves casts. No bit depends on it."""

from __future__ import annotations

from collections import Counter

from ptxsplice.lift.graph import CONSTANT, LEAF, PART, SIGNED, Routine, Variable
from ptxsplice.lift.offsets import base

_SIGNED = frozenset({"slt", "sle", "sext", "smin", "smax", "sshr", "sdiv", "srem"})
_UNSIGNED = frozenset({"ult", "ule", "zext", "umin", "umax", "ushr", "udiv", "urem"})


def choose_signs(routine: Routine) -> None:
    votes: Counter[Variable] = Counter()
    fixed: set[Variable] = set()
    for node in routine.nodes():
        fixed.update(part.home[0] for part in node.parts if part.home)
        for position, argument in enumerate(node.args):
            value = base(argument)
            if not value.home or value.op in (CONSTANT, PART):
                continue
            if value.op is LEAF and value.home[0].role != "parameter":
                continue
            wanted = node.op.wants(position)
            if node.op.name in _SIGNED or wanted in SIGNED.values():
                votes[value.home[0]] += 2 * (value is argument or value.op.name == "sext")
            elif (node.op.name in _UNSIGNED and not value.nonnegative) or wanted in ("u32", "u64"):
                votes[value.home[0]] -= 2
            elif node.op.name in ("add", "sub", "mul") and node.args[1].op is not CONSTANT:
                votes[value.home[0]] -= node.bits == 64
    for variable, count in votes.items():
        if count > 0 and variable not in fixed and not variable.shape:
            variable.type = {"u32": "int", "u64": "i64"}.get(variable.type, variable.type)
