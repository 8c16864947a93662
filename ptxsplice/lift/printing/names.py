"""Names variables after the source, where the PTX has line information, else after their roles."""

from __future__ import annotations

import functools
import re
from collections import Counter
from collections.abc import Iterable

from ptxsplice.callee.support import support_header
from ptxsplice.ir.sourcelines import source_line
from ptxsplice.lift.graph import COPY, INTEGERS, Node, Variable
from ptxsplice.lift.groups import Group
from ptxsplice.lift.passes.ordering import Ordering
from ptxsplice.lift.passes.reductions import kind_of
from ptxsplice.source import PtxspliceError

_KEYWORDS = """
    alignas alignof and and_eq asm auto bitand bitor bool break case catch char class compl const
    const_cast constexpr continue decltype default delete do double dynamic_cast else enum explicit
    export extern false float for friend goto if inline int long mutable namespace new noexcept not
    not_eq nullptr operator or or_eq private protected public register reinterpret_cast return
    short signed sizeof static static_assert static_cast struct switch template this thread_local
    throw true try typedef typeid typename typeof union unsigned using virtual void volatile wchar_t
    while xor xor_eq main linux unix errno assert stdin stdout stderr NULL NAN INFINITY EOF
    threadIdx blockIdx blockDim gridDim warpSize fmaf i j k in out body In Out Params
"""
_DECLARED = re.compile(
    r"^(?:#define|struct|using|namespace) (\w+)|^(?:template <.*> )?(?:struct|using) (\w+)"
    r"|^(?:template <.*> )?PTXSPLICE_INLINE [^(]*?(\w+)\("
    r"|PTXSPLICE_[A-Z_]+\((?:T, \w+, (?:K, )?|T, )?(\w+)",
    re.MULTILINE,
)
_ASSIGNED = re.compile(r"(?:[\w:<>*&]+ +)*?[*&]?([A-Za-z]\w*)(?:\[.*?\]|\.\w+)* *[-+*/|&^]?=(?!=)")
_GENERATED = re.compile(r"(?:part|label|formula|lanes_[a-z]+)\d*|probe_\w+|P\d+_[A-D]|.*__.*")
_BY_FUNCTION = {
    **{"+": "sum", "add": "sum", "-": "difference", "subtract": "difference"},
    **{"*": "scaled", "multiply": "scaled", "multiply_add": "sum", "/": "ratio", "divide": "ratio"},
    **{"maximum": "greatest", "minimum": "least", "approx_exp2": "power", "reciprocal": "inverse"},
}
_BY_OP = {"load": "loaded", "exchange": "exchanged", "select": "chosen", "pack": "packed"}
_BY_OP |= {"atomic": "old", "call": "result", "formula": "value", "convert": "converted"}


@functools.cache
def reserved() -> frozenset[str]:
    """What C++ or the support header already means by a name."""
    declared = {name for match in _DECLARED.findall(support_header()) for name in match}
    return frozenset({*_KEYWORDS.split(), *declared})


def require_free(name: str, language: str) -> None:
    """A callee's namespace stands beside the header's names. NVRTC only minds those of types."""
    is_type = re.search(rf"\b(?:struct|using|namespace) {name}\b", support_header())
    if name in reserved() and (is_type or language == "hip"):
        raise PtxspliceError(
            f"the name {name} is taken by the support header", hint=f"try --name {name}_port"
        )


class Names:
    def __init__(self, taken: Iterable[str] = ()) -> None:
        self.taken = set(taken)
        self._counts: Counter[str] = Counter()

    def fresh(self, wanted: str, numbered: bool = False) -> str:
        """A valid identifier like the one wanted."""
        stem = re.sub(r"\W+", "_", wanted, flags=re.ASCII).strip("_")[:60] or "x"
        stem = re.sub("_+", "_", f"x{stem}" if stem[0].isdigit() else stem)
        stem += "_x" * bool(_GENERATED.fullmatch(stem))
        name = "" if numbered else stem
        while not name or name in self.taken or name in reserved():
            self._counts[stem] += 1
            name = f"{stem}{'_' * stem[-1].isdigit()}{self._counts[stem] + (not numbered)}"
        self.taken.add(name)
        return name


def name_variables(groups: Iterable[Group], names: Names, addresses: set[Node]) -> None:
    makers: dict[Variable, list[Node]] = {}
    for group in groups:
        node = group.nodes[0]
        if node.values and (home := node.values[0].home):
            makers.setdefault(home[0], []).append(node)
    stems = {v: v.role or _stem(v, nodes, addresses) for v, nodes in makers.items() if not v.name}
    for variable, stem in stems.items():
        last = makers[variable][-1]
        source = last.args[0].home if last.op is COPY else None
        if stem == "value" and source and source[0] in stems and len(makers[variable]) > 1:
            stems[variable] = f"previous_{stems[source[0]]}"
    counts = Counter(stems.values())
    for variable, stem in stems.items():
        variable.name = names.fresh(stem, numbered=counts[stem] > 1 and not variable.role)


def _stem(variable: Variable, nodes: list[Node], addresses: set[Node]) -> str:
    if nodes[0].op.name == "symbol" and nodes[0].op.note:
        return nodes[0].op.note
    if nodes[0].op.name == "symbol" and (home := nodes[0].args[0].home) and home[0].outside:
        role = "input" if variable.type.startswith("const") else "output"
        return role + "".join(filter(str.isdigit, home[0].name))
    node = nodes[0] if nodes[-1].op.name == "exchange" else nodes[-1]
    while node.op is COPY and node.args[0].args and not node.args[0].home:
        node = node.args[0]
    if "*" in variable.type:
        return _from_source(node, "_at") or "pointer"
    if variable.type in INTEGERS and node.op.pure and node.op.name not in ("pack", "convert"):
        if variable.type == "bool":
            return "inside" if node.op.name in ("slt", "ult", "and") else "flag"
        if addresses.intersection(nodes) or Ordering().array_at(node):
            return "address"
        if node.bits == 64 and len(nodes) == 1:
            return "offset"
        return (
            _thread_role(node)
            or _from_source(node, "")
            or ("counter" if len(nodes) > 1 else "index")
        )
    if found := _from_source(node, ""):
        return found
    if node.op.name in ("float", "infix"):
        return _BY_FUNCTION.get(kind_of(node), "value")
    if node.op.form.startswith("lanes_"):
        return "total" if "sum" in node.op.form else "extreme"
    return _BY_OP.get(node.op.name, "value")


def _from_source(node: Node, suffix: str) -> str | None:
    """What the source line assigns to."""
    line = source_line(node.origin) if node.origin else None
    match = _ASSIGNED.match(line.text or "") if line and node.type != "bool" else None
    return match[1] + suffix * (not match[1].endswith(("ptr", "ptrs"))) if match else None


def _thread_role(node: Node) -> str | None:
    """The names that PTX's manual has for parts of a thread's index."""
    if len(node.args) != 2:
        return None
    if node.args[0].op.note not in ("tid", "lane"):
        return None
    roles = {("and", 31): "lane", ("ushr", 5): "warp", ("and", 3): "quad_lane", ("ushr", 2): "quad"}
    return roles.get((node.op.name, node.args[1].constant or 0))
