"""A recomputed value as C++ statements, for HIP, which has no inline PTX."""

from __future__ import annotations

from collections.abc import Mapping

from ptxsplice.ir.model import Special
from ptxsplice.isa.expressions import Apply, Constant, Expression, Leaf, nodes

_BUILT_IN = {
    **{f"%tid.{axis}": f"__builtin_amdgcn_workitem_id_{axis}()" for axis in "xyz"},
    **{f"%ctaid.{axis}": f"__builtin_amdgcn_workgroup_id_{axis}()" for axis in "xyz"},
    **{f"%ntid.{axis}": f"__builtin_amdgcn_workgroup_size_{axis}()" for axis in "xyz"},
    "%laneid": "__builtin_amdgcn_mbcnt_hi(~0u, __builtin_amdgcn_mbcnt_lo(~0u, 0)) & 31",
}
_SIGNED = {8: "(signed char)", 16: "short", 32: "int", 64: "i64"}
# `a`, `b` and `c` are the arguments, `x` and `y` the first two as signed, and `n` their width.
_PRIMITIVES = {
    "add": "{a} + {b}",
    "sub": "{a} - {b}",
    "mul": "{a} * {b}",
    "and": "{a} & {b}",
    "or": "{a} | {b}",
    "xor": "{a} ^ {b}",
    "shl": "{b} < {n} ? {a} << ({b} & 63) : 0",
    "ushr": "{b} < {n} ? {a} >> ({b} & 63) : 0",
    "sshr": "{x} >> ({b} < {n} ? {b} : {n} - 1)",
    "umin": "{a} < {b} ? {a} : {b}",
    "umax": "{a} > {b} ? {a} : {b}",
    "smin": "{x} < {y} ? {a} : {b}",
    "smax": "{x} > {y} ? {a} : {b}",
    "eq": "{a} == {b}",
    "ne": "{a} != {b}",
    "ult": "{a} < {b}",
    "ule": "{a} <= {b}",
    "slt": "{x} < {y}",
    "sle": "{x} <= {y}",
    "zext": "{a}",
    "sext": "{x}",
    "trunc": "{a}",
    "select": "{a} ? {b} : {c}",
}


def statements(value: Expression, words: Mapping[object, str]) -> list[str] | None:
    """Statements that end by returning a value; None if it has no plain C++ form.

    `words` gives the C++ for the leaves that come from outside. Every value is held in a u64
    whose bits above its own width are zero.
    """
    names: dict[int, str] = {}
    code: list[str] = []
    for node in nodes(value):
        if isinstance(node, Constant):
            names[id(node)] = f"{node.value}ull"
            continue
        text = _leaf(node, words) if isinstance(node, Leaf) else _applied(node, names)
        if text is None or node.bits > 64:
            return None
        names[id(node)] = name = f"t{len(code)}"
        held = f"u{node.bits}({text})" if node.bits > 1 else f"({text}) & 1"
        code.append(f"const u64 {name} = {held};")
    return [*code, f"return {names[id(value)]};"]


def _leaf(leaf: Leaf, words: Mapping[object, str]) -> str | None:
    source = leaf.source
    return _BUILT_IN.get(source.name) if isinstance(source, Special) else words.get(source)


def _applied(node: Apply, names: Mapping[int, str]) -> str | None:
    template, bits = _PRIMITIVES.get(node.primitive), node.arguments[0].bits
    plain = [names[id(argument)] for argument in node.arguments]
    cast = _SIGNED.get(bits, "-i64")  # one bit that is set stands for -1
    fields = dict(zip("abc", plain, strict=False))
    fields |= {name: f"{cast}({text})" for name, text in zip("xy", plain, strict=False)}
    return template and template.format(n=bits, **fields)
