"""A starting plan from an entry's signature, and from what its code does with each parameter."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path

from ptxsplice import ir
from ptxsplice.analysis.affine import Affine, Parameter
from ptxsplice.analysis.flow import flow
from ptxsplice.ir.effects import info
from ptxsplice.ir.model import Function, Module
from ptxsplice.ir.operands import Address, Variable
from ptxsplice.plan import elements, tomlfiles
from ptxsplice.plan.arguments import POINTER_BYTES
from ptxsplice.plan.footprint import footprint
from ptxsplice.plan.model import launchable
from ptxsplice.plan.reading import FORMAT
from ptxsplice.plan.signature import shown
from ptxsplice.plan.tomlfiles import section
from ptxsplice.plan.writing import relative
from ptxsplice.source.files import StrPath, write_text

_BUFFER_BYTES = 1 << 20
_SHARED_BYTES = 48 << 10
_IMAGE_SIDE = 256
_THREADS = 128
_IMAGES = {
    **dict.fromkeys(("tex", "tld4", "txq"), "texture"),
    **dict.fromkeys(("suld", "sust", "sured", "suq"), "surface"),
}
_NOTE = """\
# A starting plan. PTX does not say how large a buffer is or what a number should be, so set each
# buffer's dtype and shape (or file), the scalars, the grid and any `shared`. A struct is all zeros
# until `file = "params.bin"` replaces its `size`.
"""


@dataclass
class _Role:
    """What 8 bytes of a parameter stand for."""

    kind: str = "buffer"  # or texture, or surface
    written: bool = False


def starter_plan(
    module: StrPath | Module, entry: str | None = None, output: StrPath | None = None
) -> str:
    """The TOML of a plan that suits the entry; with `output`, it is also written there."""
    function = launchable(ir.open_function(module, entry))
    source = function.module.source.name
    folder = Path() if output is None else Path(output).parent
    roles = _roles(function)
    names = {place: _name(function, *place) for place in roles}
    any_written = any(role.written for role in roles.values())
    parts = [_NOTE + section("", {"format": FORMAT, "module": relative(source, folder)})]
    parts += [_memory(names[at], r, r.written or not any_written) for at, r in roles.items()]
    parts.append(_launch(function, names))
    text = "\n".join(parts)
    if output is not None:
        write_text(output, text, [source], backup=True)
    return text


def _roles(function: Function) -> dict[tuple[int, int], _Role]:
    """By a parameter's index and a byte offset in it."""
    roles: dict[tuple[int, int], _Role] = {}
    addresses = flow(function).addresses()

    def note(form: Affine | None, kind: str, written: bool) -> None:
        base = form.base if form else None
        if isinstance(base, Parameter):
            place = function.params.index(base.variable), base.offset
            if 0 <= base.offset <= base.variable.size - POINTER_BYTES:
                roles.setdefault(place, _Role(kind)).written |= written

    for at, instruction in enumerate(function.body.instructions):
        name, operands = instruction.opcode.name, instruction.operands
        if name in _IMAGES:
            for handle in (each for each in operands if isinstance(each, Address)):
                form = addresses.forms.at(at, Address(handle.base))
                note(form, _IMAGES[name], bool(info(instruction).stores))
        elif name == "cvta" and "global" in instruction.opcode.modifiers:
            note(addresses.forms.at(at, operands[-1]), "buffer", False)
        else:
            for access in addresses.accesses(at, bound=False):
                if access.space in ("global", "generic"):
                    note(access.address, "buffer", access.writes)
    used = set(footprint(function).variables)
    for index, parameter in enumerate(function.params):
        if parameter.pointer and parameter in used and parameter.size == POINTER_BYTES:
            roles.setdefault((index, 0), _Role())
    return dict(sorted(roles.items()))


def _name(function: Function, index: int, offset: int) -> str:
    """The parameter's own name, unless a compiler made that up."""
    parameter = function.params[index]
    plain = re.fullmatch(r"[A-Za-z]\w*", parameter.name) and "_param_" not in parameter.name
    name = parameter.name if plain else f"arg{index}"
    return f"{name}_at_{offset}" if parameter.dims else name


def _memory(name: str, role: _Role, output: bool) -> str:
    fields: dict[str, object] = {"dtype": "u8", "shape": [_BUFFER_BYTES]}
    if role.kind != "buffer":
        size = {"width": _IMAGE_SIDE, "height": _IMAGE_SIDE, "channels": 4}
        fields = {"kind": role.kind, **size, "format": "f16"}
    table = "buffers" if role.kind == "buffer" else "images"
    return section(f"[{table}.{name}]", fields | {"output": output or None})


def _launch(function: Function, names: dict[tuple[int, int], str]) -> str:
    reached = footprint(function)
    dynamic = any(each.space == "shared" and each.size == 0 for each in reached.variables)
    fields = {
        "entry": function.name,
        "grid": _three(function.directives.get("reqnctapercluster", ())),
        "block": _block(function),
        "shared": _SHARED_BYTES if dynamic else None,
    }
    lines = []
    for index, parameter in enumerate(function.params):
        pointers = {offset: name for (owner, offset), name in names.items() if owner == index}
        form = tomlfiles.value(_argument(parameter, pointers))
        remark = shown(parameter) + ", never read" * (parameter not in reached.variables)
        lines.append(f"  {form},  # {remark}\n")
    return section("[[launch]]", fields) + f"args = [\n{''.join(lines)}]\n"


def _block(function: Function) -> list[int]:
    stated = function.directives.get("reqntid") or function.directives.get("maxntid")
    return _three(stated or (_THREADS,))


def _three(extents: tuple[int, ...]) -> list[int]:
    return [*extents, 1, 1, 1][:3]


def _argument(parameter: Variable, pointers: dict[int, str]) -> object:
    type = elements.ALIASES.get(parameter.type, parameter.type)
    if parameter.dims or parameter.vector > 1 or type not in elements.STORAGE:
        return {"size": parameter.size} | ({"pointers": pointers} if pointers else {})
    return pointers.get(0) or {type: 0.0 if type[0] == "f" else 0}
