"""Writes float arithmetic with C++'s operators, wherever a compiler cannot then change a bit.

A compiler drops `x * 1` and `x - 0`, which on the card would make a NaN canonical; it negates by
flipping a bit; and it folds constants into other NaNs than the card's. So an operation keeps the
support header's function where such a constant may reach it, also by way of a choice.
"""

from __future__ import annotations

from ptxsplice.isa.expressions import PRIMITIVES
from ptxsplice.lift.builder import SELECT
from ptxsplice.lift.graph import CONSTANT, PHI, Node, Routine, constant, op

_SYMBOLS = {"add": "+", "subtract": "-", "multiply": "*", "divide": "/"}
_FMA = op(
    "float", "fmaf($0, $1, $2)", "float", "float", commutes=True, detail=("multiply_add", False)
)
_ONE, _MINUS_ONE, _MINUS_ZERO = 0x3F800000, 0xBF800000, 0x80000000
_UNKNOWN = -1  # some constant that the compiler may work out


def use_operators(routine: Routine) -> None:
    constants = _constants(routine)
    for node in routine.nodes():
        if node.op.name != "float" or node.op.detail[1] or node.type == "double":
            continue
        name = node.op.detail[0]
        args = [constant(_ONE, 32), *node.args] if name == "reciprocal" else node.args
        name = "divide" if name == "reciprocal" else name
        if node.type == "float" and not _is_safe(name, args, constants):
            continue
        if name == "multiply_add" and node.type == "float":
            node.op = _FMA
        elif name in _SYMBOLS:
            node.args = args
            node.op = op(
                "infix", "", node.type, node.type, commutes=node.op.commutes, detail=_SYMBOLS[name]
            )


def _is_safe(name: str, args: list[Node], constants: dict[Node, frozenset[int]]) -> bool:
    possible = [_possible(each, constants) for each in args]
    if all(possible):
        return False
    computed = all(each.op.name in ("float", "infix") or each.op is CONSTANT for each in args)
    for position, values in enumerate(possible):
        for bits in values:
            if bits in (_UNKNOWN, _MINUS_ONE, _MINUS_ZERO) or bits & 0x7FFFFFFF > 0x7F800000:
                return False
            vanishes = {"subtract": (0, 1), "divide": (_ONE, 1), "multiply": (_ONE, position)}
            if vanishes.get(name) == (bits, position) and not computed:
                return False
    return True


def _possible(node: Node, constants: dict[Node, frozenset[int]]) -> frozenset[int]:
    return frozenset({node.value}) if node.op is CONSTANT else constants.get(node, frozenset())


def _constants(routine: Routine) -> dict[Node, frozenset[int]]:
    """For each value, the constants that it may turn out to be on some path."""
    found: dict[Node, frozenset[int]] = {}
    visible = [node for node in routine.nodes() if node.op is PHI or node.op.name in PRIMITIVES]
    changed = True
    while changed:
        changed = False
        for node in visible:
            if node.op in (PHI, SELECT):
                sources = node.args[node.op is SELECT :]
                values = frozenset[int]().union(*(_possible(each, found) for each in sources))
            else:
                values = frozenset([_UNKNOWN] * all(_possible(each, found) for each in node.args))
            if values and values != found.get(node):
                found[node], changed = values, True
    return found
