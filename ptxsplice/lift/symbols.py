"""A module's variables as C++ declarations, and the addresses that lifted code takes of them."""

from __future__ import annotations

import json
import math
import re
import struct

from ptxsplice.binary.demangle import readable
from ptxsplice.callee.names import alias
from ptxsplice.ir.model import Function, Immediate, Relocation, Variable
from ptxsplice.lift.graph import OWN, UNSIGNED, Op, op
from ptxsplice.lift.printing.names import Names, reserved
from ptxsplice.lift.printing.text import wrapped
from ptxsplice.source import Unsupported

_IDENTIFIER = re.compile(r"[A-Za-z_]\w*", re.ASCII)
_QUALIFIERS = {
    "shared": "__shared__ ",
    "global": "__device__ ",
    "const": "__constant__ ",
    "local": "",
}
_ADDRESS = {"shared": "shared_address", "local": "local_address", "const": "constant_address"}


def plain_name(symbol: Variable | Function) -> str:
    """`tile` for `_ZZ6kernelE4tile`."""
    text, changed = readable(symbol.name), 1
    while changed:
        text, changed = re.subn(r"<[^<>]*>|\([^()]*\)", "", text)
    return re.split(r"::| ", text.strip())[-1]


def array_identity(variable: Variable) -> object:
    """All arrays of dynamic shared memory are one."""
    return variable if variable.size else "dynamic"


def kept_name(symbol: Variable | Function) -> str:
    """The name of something that a host or another module knows."""
    if not _IDENTIFIER.fullmatch(symbol.name) or symbol.name in ("main", "int", "float"):
        raise Unsupported(
            f"{symbol.name} is no name in C++", symbol.span, hint="rename it in the PTX"
        )
    return symbol.name


class Symbols:
    """`defining` is false in a callee, whose module has the variables already."""

    def __init__(self, names: Names, defining: bool) -> None:
        self._names, self._defining = names, defining
        self._known: dict[Variable, str] = {}

    def name(self, variable: Variable) -> str:
        if variable not in self._known:
            if variable.space not in _QUALIFIERS or variable.type in (
                "texref",
                "samplerref",
                "surfref",
            ):
                raise Unsupported(
                    f"{variable.name} is a {variable.type}, which today's CUDA C++ cannot declare",
                    variable.span,
                    hint="lift a region that does not use it",
                )
            outer = variable.scope is None and (variable.space != "shared" or not self._defining)
            if outer and _IDENTIFIER.fullmatch(variable.name) and variable.name not in reserved():
                self._known[variable] = variable.name
                self._names.taken.add(variable.name)
            elif outer and not self._defining:
                self._known[variable] = alias(variable.name)
            else:
                self._known[variable] = self._names.fresh(f"{plain_name(variable)}_memory")
        return self._known[variable]

    def address(self, variable: Variable) -> Op:
        """In its own space. `detail` has the variable, and `note` a name for the address."""
        name, stem = self.name(variable), plain_name(variable).removeprefix("__")
        stem = "smem" if stem == "global_smem" else stem
        if variable.space == "global":
            return op("symbol", f"($T)&{name}", OWN, note=f"{stem}_at", detail=variable)
        type = "u32" if variable.space == "shared" else "u64"
        return op(
            "symbol",
            f"{_ADDRESS[variable.space]}({'&' * (variable.space == 'const')}{name})",
            type,
            note=stem,
            detail=array_identity(variable),
        )

    def used(self, text: str) -> list[Variable]:
        words = set(re.findall(r"[\w$]+", text))
        return [variable for variable, name in self._known.items() if name in words]

    def declaration(self, variable: Variable, function_name: dict[Function, str]) -> list[str]:
        name, qualifier = self.name(variable), _QUALIFIERS[variable.space]
        head = (
            f"{qualifier}__align__({variable.align})" if variable.align > 1 else qualifier.strip()
        )
        if variable.scope is None and (not self._defining or variable.linkage == "extern"):
            linkage = "extern" if variable.space == "shared" else 'extern "C"'
            return [f"{linkage} {head} u8 {name}[];"]
        values = variable.init
        if not values:
            return [f"{head} u8 {name}[{max(1, variable.size)}];".lstrip()]
        bits = 8 * variable.element_size // variable.vector
        count = max(8 * variable.size // bits, max(values) + 1)
        if any(isinstance(value, Relocation) for value in values.values()):
            members = [self._member(variable, values.get(at), function_name) for at in range(count)]
            types = (f"    {type} member{at};" for at, (type, _) in enumerate(members))
            listed = wrapped(", ".join(word for _, word in members), "    ")
            return [f"{head} struct {{", *types, f"}} {name} = {{", *listed, "};"]
        numbers = [_bits_of(values.get(at), variable.type, bits) for at in range(max(values) + 1)]
        if bits == 8 and (text := _as_string(numbers, count)):
            return [f"{head} u8 {name}[{count}] = {text};"]
        words = [f"{number:#x}" if number > 0xFFFF else str(number) for number in numbers]
        return [
            f"{head} {UNSIGNED[bits]} {name}[{count}] = {{",
            *wrapped(", ".join(words), "    "),
            "};",
        ]

    def _member(
        self,
        variable: Variable,
        value: Immediate | Relocation | None,
        functions: dict[Function, str],
    ) -> tuple[str, str]:
        """A type and a value. Only a pointer of the exact type is a constant to CUDA."""
        if not isinstance(value, Relocation):
            return "u64", f"{_bits_of(value, variable.type, 64):#x}"
        target = value.target
        generic = isinstance(target, Function) or value.generic or target.space == "global"
        if value.byte is not None or variable.element_size != 8 * variable.vector or not generic:
            raise Unsupported(
                f"C++ cannot say the address in the initialiser of {variable.name}",
                variable.span,
                hint="lift it as a layer, which leaves the module's variables as they are",
            )
        if isinstance(target, Function):
            return f"decltype(&{functions[target]})", functions[target]
        return "void*", f"(u8*)&{self.name(target)}" + f" + {value.offset}" * bool(value.offset)


def _as_string(numbers: list[int], size: int) -> str | None:
    """A literal, if the bytes are printable text and a zero."""
    text = bytes(numbers).rstrip(b"\0").decode("latin-1")
    if len(text) >= size or not re.fullmatch(r"[ -~\n]+", text):
        return None
    return json.dumps(text).replace("??", "?\\?")


def _bits_of(value: Immediate | Relocation | None, type: str, bits: int) -> int:
    if not isinstance(value, Immediate):
        return 0
    if value.kind == "int" and type in ("f32", "f64"):
        number = float(value.value)
    elif value.kind == "int" or value.kind == f"f{bits}":
        return value.value % (1 << bits)
    else:
        forms = ("f", "I") if value.kind == "f32" else ("d", "Q")
        (number,) = struct.unpack(forms[0], struct.pack(forms[1], value.value))
    float_form, integer_form = {16: ("e", "H"), 32: ("f", "I"), 64: ("d", "Q")}[bits]
    try:
        packed = struct.pack(float_form, number)
    except OverflowError:
        packed = struct.pack(float_form, math.copysign(math.inf, number))
    return int(struct.unpack(integer_form, packed)[0])
