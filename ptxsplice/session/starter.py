"""A starting plan from an entry's signature, and from what its code does with each parameter."""

from __future__ import annotations

import contextlib
import math
import re
from pathlib import Path

from ptxsplice import ir
from ptxsplice.analysis.flow import flow
from ptxsplice.ir.externs import DRIVER_FUNCTIONS
from ptxsplice.ir.model import Function, Module, Special, Variable, leaves
from ptxsplice.plan import elements, tomlfiles
from ptxsplice.plan.device import TENSOR_MAP_BYTES
from ptxsplice.plan.footprint import Footprint, footprint
from ptxsplice.plan.launches import required_cluster
from ptxsplice.plan.linking import Linked, is_only_declared
from ptxsplice.plan.model import launchable
from ptxsplice.plan.reading import FORMAT
from ptxsplice.plan.signature import shown
from ptxsplice.plan.tomlfiles import section
from ptxsplice.plan.writing import relative
from ptxsplice.session.roles import Place, Role, roles_of
from ptxsplice.source import PtxspliceError
from ptxsplice.source.files import StrPath, write_text

_BUFFER_BYTES = 1 << 20
_SHARED_BYTES = 48 << 10
_IMAGE_SIDE = 256
_THREADS = 128
_MOST_NEIGHBOURS = 64  # the files beside a module that are searched for what it lacks
_NOTE = """\
# A starting plan. PTX does not say how large a buffer is or what a number should be, so set each
# buffer's dtype and shape (or file), the scalars, the grid and any `shared`. A struct is all zeros
# until `file = "params.bin"` replaces its `size`.
"""


_MAP_NOTE = (
    "# Set the type, the extents, the box and the swizzle to those that the kernel expects.\n"
)


def starter_plan(
    module: StrPath | Module, entry: str | None = None, output: StrPath | None = None
) -> str:
    """The TOML of a plan that suits the entry; with `output`, it is also written there."""
    function = launchable(ir.open_function(module, entry))
    source = function.module.source.name
    folder = Path() if output is None else Path(output).parent
    linked = _with_neighbours(function)
    reached, roles = footprint(function, linked), roles_of(function)
    names = {place: _name(function, place, role) for place, role in roles.items()}
    variables, stored = _variables(reached)
    any_written = stored or any(role.written for role in roles.values())
    head: dict[str, object] = {"format": FORMAT, "module": relative(source, folder)}
    head["link"] = [relative(each.source.name, folder) for each in linked.modules[1:]] or None
    parts = [_NOTE + section("", head) + _lacking(reached)]
    for place, role in roles.items():
        output_too = role.written or not any_written
        parts.append(_memory(names[place], role, output_too, _items(place, names)))
    parts += [*filter(None, [variables]), _launch(function, reached, roles, names)]
    text = "\n".join(parts)
    if output is not None:
        write_text(output, text, [source], backup=True)
    return text


def _with_neighbours(function: Function) -> Linked:
    """The module, and those in its folder that define what the entry reaches and it does not."""
    linked, own = Linked([function.module]), Path(function.module.source.name)
    if not (_undefined(footprint(function)) and own.is_file()):
        return linked
    others = []
    for path in sorted(set(own.parent.glob("*.ptx")) - {own})[:_MOST_NEIGHBOURS]:
        with contextlib.suppress(PtxspliceError):
            others.append(ir.load(path))
    while wanted := _undefined(footprint(function, linked)):
        for other in others:
            if any(Linked([other]).defines(name) for name in wanted):
                others.remove(other)
                linked = Linked([*linked.modules, other])
                break
        else:
            break
    return linked


def _undefined(reached: Footprint) -> list[str]:
    named: list[Function | Variable] = [*reached.functions]
    named += [each for each in reached.variables if each.space in ("global", "const")]
    return [n.name for n in named if is_only_declared(n) and n.name not in DRIVER_FUNCTIONS]


def _lacking(reached: Footprint) -> str:
    names = ", ".join(_undefined(reached))
    return names and f"# Name in `link` the modules that define {names}.\n"


def _variables(reached: Footprint) -> tuple[str, bool]:
    """The table of variables, and whether it has an output."""
    written = set()
    for function in (each for each in reached.functions if each.defined):
        addresses = flow(function).addresses()
        for instruction in (i for i in function.body.instructions if i.operation.stores):
            for access in addresses.accesses(instruction.index, bound=False):
                if access.writes and access.address and isinstance(access.address.base, Variable):
                    written.add(access.address.base.name)
    lines, any_output = [], False
    for variable in reached.variables:
        settable = variable.space in ("global", "const") and variable.scope is None
        name, remark = tomlfiles.key(variable.name), f"  # .{variable.space} {shown(variable)}\n"
        if not settable or is_only_declared(variable):
            continue
        if variable.name in written:
            any_output = True
            lines.append(f"{name} = {{ output = true }}{remark}")
        elif variable.read_init is None:  # so the host probably sets it
            lines.append(f"{name} = {tomlfiles.value(_argument(variable, {}))}{remark}")
    return "".join(["[variables]\n"] * bool(lines) + lines), any_output


def _name(function: Function, place: Place, role: Role) -> str:
    """The parameter's own name, unless a compiler made that up."""
    index, offset, *inside = place
    parameter = function.params[index]
    plain = re.fullmatch(r"[A-Za-z]\w*", parameter.name) and "_param_" not in parameter.name
    name = parameter.name if plain else f"arg{index}"
    is_struct = parameter.dims and (inside or not _is_map(parameter, role))
    return name + f"_at_{offset}" * bool(is_struct) + "".join(f"_item_{at}" for at in inside)


def _is_map(parameter: Variable, role: Role) -> bool:
    return role.kind == "tensor map" and parameter.size == TENSOR_MAP_BYTES


def _items(owner: Place, names: dict[Place, str]) -> dict[int, str]:
    """The `pointers` of a parameter or of a table."""
    return {place[-1]: name for place, name in names.items() if place[:-1] == owner}


def _memory(name: str, role: Role, output: bool, pointers: dict[int, str]) -> str:
    stored = {"output": (output and not pointers) or None}
    if role.kind == "tensor map":
        return "\n".join([_memory(f"{name}_data", Role(), output, {}), _tensor_map(name, role)])
    if role.kind == "buffer":
        fields = {"dtype": "u8", "shape": [_BUFFER_BYTES], "pointers": pointers or None}
        return section(f"[buffers.{name}]", fields | stored)
    size = {"width": _IMAGE_SIDE, "height": _IMAGE_SIDE, "channels": 4}
    return section(f"[images.{name}]", {"kind": role.kind, **size, "format": "f16", **stored})


def _tensor_map(name: str, role: Role) -> str:
    dims = [64, 64, 4, 4, 4][: role.rank]
    fields: dict[str, object] = {"buffer": f"{name}_data", "dtype": "f16", "dims": dims}
    fields["strides"] = [2 * math.prod(dims[:axis]) for axis in range(1, role.rank)] or None
    if role.im2col:
        corner = [0] * (role.rank - 2)
        fields |= {"lower_corner": corner, "upper_corner": corner, "channels": 64, "pixels": 64}
    else:
        fields["box"] = [64, 64, 1, 1, 1][: role.rank]
    return _MAP_NOTE + section(f"[tensor_maps.{name}]", fields | {"swizzle": 0})


def _launch(
    function: Function, reached: Footprint, roles: dict[Place, Role], names: dict[Place, str]
) -> str:
    dynamic = any(each.space == "shared" and each.size == 0 for each in reached.variables)
    cluster = _cluster(function, reached)
    operands = (leaf for each in reached.instructions for leaf in leaves(each.operands))
    fields = {
        "entry": function.name,
        "grid": cluster or [1, 1, 1],
        "block": _block(function),
        "shared": _SHARED_BYTES if dynamic else None,
        "cluster": cluster,
        "cooperative": Special("%envreg1") in operands or None,  # where a grid's barrier lies
    }
    lines = []
    for index, parameter in enumerate(function.params):
        pointers = _items((index,), names)
        whole = 0 in pointers and _is_map(parameter, roles[index, 0])
        form = tomlfiles.value(pointers[0] if whole else _argument(parameter, pointers))
        remark = shown(parameter) + ", never read" * (parameter not in reached.variables)
        lines.append(f"  {form},  # {remark}\n")
    return section("[[launch]]", fields) + f"args = [\n{''.join(lines)}]\n"


def _cluster(function: Function, reached: Footprint) -> list[int] | None:
    if required := required_cluster(function):
        return list(required)
    needed = "explicitcluster" in function.directives or any(
        each.operation.name == "mapa" or "multicast::cluster" in each.operation.flags
        for each in reached.instructions
    )
    return [min(2, *function.directives.get("maxclusterrank", [2])), 1, 1] if needed else None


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
