"""Names and element types for what a launch points to. PTX has neither, so they are gleaned."""

from __future__ import annotations

import contextlib
import re
from pathlib import Path
from typing import NamedTuple

from ptxsplice.binary.demangle import readable
from ptxsplice.capture.snapshot import Snapshot, Stretch
from ptxsplice.capture.tensor_maps import Tensor
from ptxsplice.capture.usage import Usage
from ptxsplice.ir.model import Function
from ptxsplice.plan import elements

_C_TYPES = {
    **{"float": "f32", "double": "f64", "bool": "u8", "char": "s8", "signed char": "s8"},
    **{"short": "s16", "int": "s32", "long": "s64", "long long": "s64", "unsigned char": "u8"},
    **{"unsigned short": "u16", "unsigned int": "u32", "unsigned long": "u64"},
    **{"unsigned long long": "u64", "float2": "f32", "float4": "f32", "int2": "s32", "int4": "s32"},
    **dict.fromkeys(("__half", "__half2", "cutlass::half_t", "c10::Half"), "f16"),
    **dict.fromkeys(("__nv_bfloat16", "__nv_bfloat162", "cutlass::bfloat16_t"), "bf16"),
    **{"c10::BFloat16": "bf16", "__nv_fp8_e4m3": "e4m3", "__nv_fp8_e5m2": "e5m2"},
}
_TRITON_TYPES = {"f8E4M3FN": "e4m3", "f8E5M2": "e5m2", "i1": "u8"}
_TRITON_PARAMETER = re.compile(r"%([\w.$]+): (?:!tt\.ptr<|!tt\.tensordesc<tensor<(?:\d+x)*)?(\w+)")
_TRITON_SCRATCH = ("global_scratch", "profile_scratch")


class Declared(NamedTuple):
    """A parameter in its source. `type` is that of what a pointer points to."""

    name: str
    type: str | None


class Root(NamedTuple):
    """A pointer that the launch is given, in an argument or a variable."""

    address: int
    name: str
    type: str | None


def declarations(entry: Function, ptx_file: Path | None) -> list[Declared]:
    """From Triton's IR beside the PTX, else from the PTX's own names and the mangled one."""
    if ptx_file and (found := _from_triton(ptx_file.with_suffix(".ttir"), len(entry.params))):
        return found
    types = _from_mangling(entry.name)
    if len(types) != len(entry.params):
        types = [None] * len(entry.params)
    names = [
        each.name if re.fullmatch(r"[A-Za-z]\w*", each.name) and "_param_" not in each.name else ""
        for each in entry.params
    ]
    return [Declared(names[index] or f"arg{index}", type) for index, type in enumerate(types)]


def roots(snapshot: Snapshot, declared: list[Declared], usage: Usage) -> list[Root]:
    found = []
    for index, (argument, (name, type)) in enumerate(
        zip(snapshot.arguments, declared, strict=True)
    ):
        for offset, reference in sorted(argument.references.items()):
            whole = fills(argument, offset)
            known = (type if whole else None) or usage.element_types.get((index, offset))
            found += _root(reference, name if whole else f"{name}_at_{offset}", known)
    for name, variable in snapshot.variables.items():
        for offset, reference in sorted(variable.references.items()):
            found += _root(reference, f"{identifier(name)}_at_{offset}", None)
    # A struct's padding may hold a stale copy of a pointer, which should not give it its name.
    typed = {each.address for each in found if each.type}
    return [each for each in found if each.type or each.address not in typed]


def fills(stretch: Stretch, offset: int) -> bool:
    """Whether a reference is all that an argument holds."""
    reference = stretch.references[offset]
    return len(stretch.span) == (8 if isinstance(reference, int) else reference.size)


def identifier(name: str) -> str:
    return re.sub(r"\W+", "_", readable(name), flags=re.ASCII).strip("_")[:60] or "value"


def _root(reference: object, name: str, type: str | None) -> list[Root]:
    if isinstance(reference, Tensor):
        stated = reference.layout.dtype.removesuffix("_ftz").replace("tf32", "f32")
        return [Root(reference.address, name, type or stated)]
    return [Root(reference, name, type)] if isinstance(reference, int) else []


def _from_triton(file: Path, count: int) -> list[Declared]:
    with contextlib.suppress(OSError):
        text = file.read_text(errors="replace")
        line = next((each for each in text.splitlines() if "tt.func public" in each), "")
        found = []
        for name, written in _TRITON_PARAMETER.findall(line):
            type = _TRITON_TYPES.get(written) or elements.ALIASES.get(written, written)
            found.append(Declared(identifier(name), type if type in elements.STORAGE else None))
        if found and 0 <= count - len(found) <= len(_TRITON_SCRATCH):
            return [*found, *(Declared(name, "u8") for name in _TRITON_SCRATCH)][:count]
    return []


def _from_mangling(name: str) -> list[str | None]:
    text = readable(name)
    if not text.endswith(")"):
        return []
    parts: list[str] = []
    depth, end = 0, len(text) - 1
    for at in reversed(range(len(text))):
        depth += (text[at] in ")>") - (text[at] in "(<")
        if depth == 0 or (depth == 1 and text[at] == ","):
            parts.insert(0, text[at + 1 : end])
            end = at
        if depth == 0:
            break
    plain = [re.sub(r"\b(?:const|volatile|restrict)\b", "", part) for part in parts]
    return [_C_TYPES.get(each.strip().removesuffix("*").strip()) for each in plain]
