"""A plan from its TOML file."""

from __future__ import annotations

import math
import os
import unicodedata
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ptxsplice.ir.model import Module
from ptxsplice.plan import datafiles, elements, tensor_maps, tomlfiles, values, variables
from ptxsplice.plan.arguments import Argument, Locate, argument
from ptxsplice.plan.device import ImageFormat
from ptxsplice.plan.launches import Launch
from ptxsplice.plan.memory import Buffer, Image, Resident
from ptxsplice.plan.model import Plan
from ptxsplice.source import PtxspliceError, limits
from ptxsplice.source.files import StrPath

FORMAT = 1

_PLAN = (
    *("format", "module", "link", "allow", "model", "arch", "product", "device"),
    *("buffers", "images", "tensor_maps", "variables", "launch"),
)
_MEMORY = ("dtype", "shape", "size", "file", "key", "data", "output", "probe", "pointers")
_LAYOUT = ("kind", "width", "height", "channels", "format", "filter", "address", "normalized")
_LAUNCH = ("entry", "grid", "block", "shared", "args", "name", "cluster", "cooperative")


def load_plan(path: StrPath) -> Plan:
    """Read and check a plan; a folder stands for its `plan.toml`. No data is loaded yet."""
    path = Path(path, "plan.toml") if os.path.isdir(path) else Path(path)
    if path.suffix.lower() == ".ptx":
        raise PtxspliceError(
            f"{path} is a module, not a plan", hint="`ptxsplice plan` writes a starting plan for it"
        )
    document = tomlfiles.read(path, FORMAT)

    def locate(name: object) -> Path:
        return _located(path.parent, values.text(name, "a path"))

    with values.about(str(path)):
        top = values.table(document, _PLAN, required=("module", "launch"))
        settings = {name: _variable(name, form, locate) for name, form in _named(top, "variables")}
        link = top.get("link", [])
        return Plan(
            locate(top["module"]),
            [_buffer(name, table, locate) for name, table in _named(top, "buffers")],
            _launches(top["launch"], locate),
            images=[_image(name, table, locate) for name, table in _named(top, "images")],
            variables={name: value for name, (value, _) in settings.items() if value},
            output_variables={name: back for name, (_, back) in settings.items() if back},
            tensor_maps=[_tensor_map(name, table) for name, table in _named(top, "tensor_maps")],
            link=[locate(name) for name in (link if isinstance(link, list) else [link])],
            allow=top.get("allow", ()),
            model=top.get("model"),
            arch=top.get("arch"),
            product=top.get("product"),
            device=top.get("device", 0),
            path=path,
        )


def open_plan(plan: Plan | StrPath, module: StrPath | Module | None = None) -> Plan:
    """A plan from itself or its path, with another module if one is given."""
    return (plan if isinstance(plan, Plan) else load_plan(plan)).with_module(module)


def _located(folder: Path, name: str) -> Path:
    """Also finds a path that was written on Windows, or whose accents macOS took apart."""
    spellings = [name, name.replace("\\", "/")]
    spellings += [unicodedata.normalize(form, spellings[1]) for form in ("NFC", "NFD")]
    paths = [folder / spelling for spelling in spellings]
    found = next((path for path in paths if os.path.exists(path)), None)
    return found or _in_latin_1(folder, spellings[1]) or paths[0]


def _in_latin_1(folder: Path, name: str) -> Path | None:
    """TOML can only spell a name that is not UTF-8 by reading its bytes as Latin-1."""
    for part in Path(name).parts:
        stored = os.fsdecode(part.encode("latin-1")) if max(part) <= "\xff" else part
        folder /= part if os.path.exists(folder / part) else stored
    return folder if os.path.exists(folder) else None


def _named(table: dict[str, Any], key: str) -> Iterable[tuple[str, Any]]:
    found = table.get(key, {})
    if not isinstance(found, dict):
        raise values.wrong(key, found, "a table of names", f"begin each with [{key}.NAME]")
    limits.BUFFERS.check(len(found), key)
    return found.items()


def _memory_fields(table: dict[str, Any], locate: Locate) -> dict[str, Any]:
    """The same fields with the file located and `size` turned into a shape."""
    if "file" in table:
        table["file"] = locate(table["file"])
    if "data" in table and "dtype" not in table:
        raise PtxspliceError("`data` needs a type", hint='add one: `dtype = "f32"`')
    if "size" in table:
        size = values.whole(table.pop("size"), "size")
        dtype = elements.element_type(table.setdefault("dtype", "u8"))
        count, spare = divmod(size, elements.STORAGE[dtype].itemsize)
        shape = values.extents(table.setdefault("shape", [max(count, 1)]), "shape")
        if size == 0:
            raise PtxspliceError("its size is zero", hint="give it at least one element")
        if spare or count != math.prod(shape):
            raise PtxspliceError(
                f"size = {size} is not the bytes of {dtype}{list(shape)}", hint="keep only `shape`"
            )
    return table


def _buffer(name: str, written: object, locate: Locate) -> Buffer:
    with values.about(f"buffer {name}"):
        table = _memory_fields(values.table(written, (*_MEMORY, "residents")), locate)
        table["residents"] = [_resident(*item, locate) for item in _named(table, "residents")]
    return Buffer(name, **table)


def _resident(name: str, written: object, locate: Locate) -> Resident:
    with values.about(f"resident {name}"):
        table = values.table(written, (*_MEMORY, "offset", "align", "alias"), required=("offset",))
        table = _memory_fields(table, locate)
    return Resident(name, **table)


def _image(name: str, written: object, locate: Locate) -> Image:
    with values.about(f"image {name}"):
        table = values.table(written, (*_LAYOUT, "file", "output"))
        output, file = table.pop("output", False), table.pop("file", None)
        file = None if file is None else locate(file)
        found = datafiles.inspect(file, owner=name) if file else None
        if found and len(found.shape) in (2, 3):
            extents = dict(zip(("height", "width", "channels"), found.shape, strict=False))
            table = {"format": found.element_type, **extents, **table}
        table = values.table({"channels": 1, **table}, _LAYOUT, required=_LAYOUT[:5])
    return Image(name, ImageFormat(**table), file=file, output=output)


def _tensor_map(name: str, written: object) -> tensor_maps.TensorMap:
    with values.about(f"tensor map {name}"):
        table = values.table(written, tensor_maps.KEYS, required=("buffer", "dtype", "dims"))
    return tensor_maps.TensorMap(name, **table)


def _variable(
    name: str, form: object, locate: Locate
) -> tuple[Argument | None, variables.ReadBack | None]:
    with values.about(f"variable {name}"):
        return variables.setting(form, locate)


def _launches(written: object, locate: Locate) -> list[Launch]:
    tables = written if isinstance(written, list) else [written]
    limits.LAUNCHES.check(len(tables), "the plan")
    if not tables:
        raise PtxspliceError("it has no launch", hint="add a [[launch]]")
    launches = []
    for number, each in enumerate(tables, 1):
        with values.about(f"launch {number}"):
            table = values.table(each, _LAUNCH, required=("grid", "block"))
            if isinstance(table.get("args"), list):
                forms = enumerate(table["args"], 1)
                table["args"] = [_argument(f"argument {n}", form, locate) for n, form in forms]
            launches.append(Launch(table.pop("entry", None), **table))
    return launches


def _argument(subject: str, form: object, locate: Locate) -> Argument:
    with values.about(subject):
        return argument(form, locate)
