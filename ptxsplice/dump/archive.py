"""A dump and its `.npz` file. Results of `run` and bare arrays are read as dumps too."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import math
import os
import re
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from ptxsplice.dump.layout import WARP, Layout, Tile, Written
from ptxsplice.dump.members import Arrays, read_arrays
from ptxsplice.dump.model import Contents, Site
from ptxsplice.dump.origins import ARRAYS, Origins
from ptxsplice.numerics import formats
from ptxsplice.source import PtxspliceError, Unsupported
from ptxsplice.source.files import StrPath
from ptxsplice.source.npz import write_npz

VERSION = 1
RESULT_VERSION = 1  # of what `run` stores
_OUTPUT, _WRITTEN, _ORDER, _UNDEFINED = "_output.", "_written.", "_order.", "_undefined."
_ML_DTYPES = {"bfloat16": "bf16", "float8_e4m3fn": "e4m3", "float8_e5m2": "e5m2"}
_DEFLATE_UNDER = 2 << 20  # accumulators barely shrink, so larger dumps are not worth the time
_LARGEST_MATRIX = 1 << 22  # elements; a warp's registers hold far fewer


class Dump(Contents):
    """What `oracle` or `run` stored. `dump["P17"]` is the array of that name."""

    @staticmethod
    def load(path: StrPath) -> Dump:
        """Read a dump of `oracle`, a result of `run`, or any `.npz` of numeric arrays."""
        return load(path)

    def save(self, path: StrPath, inputs: Iterable[StrPath] = ()) -> None:
        """Write an `.npz` file, whole or not at all, and never over one of `inputs`."""
        _save(self, path, inputs)


class _Evidence(Protocol):
    def to_json(self) -> dict[str, Any]: ...


@runtime_checkable
class Ran(Protocol):
    """The result of a run."""

    @property
    def outputs(self) -> Mapping[str, NDArray[Any]]: ...

    @property
    def evidence(self) -> _Evidence: ...


Dumplike = Dump | Ran | Mapping[str, Any] | StrPath


def opened(source: Dumplike) -> Dump:
    """A dump from itself, its path, the result of a run, or arrays by name."""
    if isinstance(source, Dump):
        return source
    if isinstance(source, (str, os.PathLike)):
        return load(source)
    if isinstance(source, Ran):
        written = getattr(source, "written", None) or {}
        arrays = {**source.outputs, **{_WRITTEN + name: written[name] for name in written}}
        return _from_bare(arrays, source.evidence.to_json(), "the result")
    if not isinstance(source, Mapping):
        raise PtxspliceError(
            f"a {type(source).__name__} is not a dump",
            hint='give a path, a Dump, a Result, or arrays by name: {"c": array}',
        )
    with _explained("the mapping"):
        return _from_arrays({name: _as_array(source[name]) for name in source}, "the mapping")


def _as_array(value: Any) -> NDArray[Any]:
    """A tensor of a type that NumPy lacks is widened, which changes no value."""
    dtype = str(getattr(value, "dtype", ""))
    if dtype.startswith("torch."):
        value = value.detach().cpu()
        value = value.float() if dtype.removeprefix("torch.") in _ML_DTYPES else value
    return np.asarray(value)


def _save(dump: Contents, path: StrPath, inputs: Iterable[StrPath]) -> None:
    stored = dump.sites | {_OUTPUT + name: site for name, site in dump.outputs.items()}
    arrays: Arrays = {key: site.data for key, site in stored.items()}
    for key, site in stored.items():
        marks = {_WRITTEN: site.written, _ORDER: site.order, _UNDEFINED: site.undefined}
        arrays |= {prefix + key: held for prefix, held in marks.items() if held is not None}
    header = {
        "version": VERSION,
        "evidence": dump.evidence,
        "sites": {name: _describe(site) for name, site in dump.sites.items()},
        "types": {name: site.layout.type for name, site in dump.outputs.items()},
    }
    if dump.origins:
        header["origins"] = {name: each.description() for name, each in dump.origins.items()}
    for name, each in dump.origins.items():
        arrays |= {f"_origin.{name}.{part}": getattr(each, part) for part in ARRAYS}
    arrays["_dump"] = np.frombuffer(json.dumps(header, separators=(",", ":")).encode(), np.uint8)
    small = sum(array.nbytes for array in arrays.values()) < _DEFLATE_UNDER
    write_npz(path, arrays, inputs, {key for key in arrays if small or key not in stored})


def load(path: StrPath) -> Dump:
    """Read a dump of `oracle`, a result of `run`, or any `.npz` of numeric arrays."""
    with _explained(path):
        return _from_arrays(read_arrays(path), path)


@contextlib.contextmanager
def _explained(path: StrPath) -> Iterator[None]:
    try:
        yield
        return
    except OSError as error:
        raise PtxspliceError(
            f"cannot read {path}: {error.strerror or error}",
            hint="check the path and its permissions",
        ) from None
    except (json.JSONDecodeError, UnicodeError):
        cause = "its description is not JSON"
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError) as error:
        cause = str(error)
    except (LookupError, TypeError, AttributeError, OverflowError) as error:
        cause = f"its description is malformed ({type(error).__name__}: {error})"
    raise PtxspliceError(
        f"{path} is not a readable .npz dump: {cause}",
        hint="give a file that `ptxsplice oracle`, `ptxsplice run` or numpy.savez wrote",
    )


def _describe(site: Site) -> dict[str, object]:
    layout = {field.name: getattr(site.layout, field.name) for field in dataclasses.fields(Layout)}
    return {**layout, "blocks": site.blocks, "grid": site.grid, "visits_made": site.visits_made}


def _from_arrays(arrays: Arrays, path: StrPath) -> Dump:
    if "_dump" in arrays:
        return _from_header(arrays, path)
    if "_evidence" not in arrays and any(key.startswith((_ORDER, _OUTPUT)) for key in arrays):
        raise ValueError("it has a dump's marks, but its description `_dump` is lost")
    return _from_bare(arrays, json.loads(str(arrays.get("_evidence", "{}"))), path)


def _from_bare(arrays: Arrays, stated: dict[str, Any], path: StrPath) -> Dump:
    _require_known(stated.get("version", 1), RESULT_VERSION, path)
    types = stated.get("types", {})
    dump = Dump({}, {}, {key: value for key, value in stated.items() if isinstance(value, str)})
    for name in sorted((key for key in arrays if not key.startswith("_")), key=_phase_number):
        if not stated and _is_site(arrays[name]):
            dump.sites[name] = _site(name, arrays, None)
        else:
            dump.outputs[name] = _output(name, arrays, types.get(name))
    return _with_losses(dump, types)


def _from_header(arrays: Arrays, path: StrPath) -> Dump:
    header = json.loads(arrays["_dump"].tobytes())
    _require_known(header["version"], VERSION, path)
    dump = Dump({}, {}, {key: str(value) for key, value in header["evidence"].items()})
    for name in dict.fromkeys([*header["sites"], *arrays]):
        if name in arrays and not name.startswith("_"):
            dump.sites[name] = _site(name, arrays, header["sites"].get(name))
        elif name.startswith(_OUTPUT):
            buffer = name.removeprefix(_OUTPUT)
            dump.outputs[buffer] = _output(name, arrays, header["types"].get(buffer))
    for name, stated in header.get("origins", {}).items():
        parts = [arrays[f"_origin.{name}.{part}"] for part in ARRAYS]
        dump.origins[name] = Origins.read(stated, parts)
    return _with_losses(dump, [*header["sites"], *header["types"]])


def _with_losses(dump: Dump, described: Iterable[str]) -> Dump:
    """Arrays that were taken out of a sound file. What is left may be read, but proves less."""
    if lost := [name for name in described if name not in dump]:
        dump.evidence["lost"] = ",".join(lost)
    return dump


def _require_known(version: int, newest: int, path: StrPath) -> None:
    if version > newest:
        raise Unsupported(
            f"{path} is of version {version}, and this release reads up to {newest}",
            hint="upgrade ptxsplice",
        )


def _site(name: str, arrays: Arrays, stated: dict[str, Any] | None) -> Site:
    data = arrays[name]
    if not _is_site(data):
        raise ValueError(f"{name} is not uint32 [block, warp, visit, {WARP} lanes, register]")
    marks = (arrays.get(prefix + name) for prefix in (_WRITTEN, _ORDER, _UNDEFINED))
    written, order, undefined = marks
    site = Site(data, written=written, order=order, undefined=undefined)
    if stated is not None:
        blocks, grid = (stated[key] and tuple(map(int, stated[key])) for key in ("blocks", "grid"))
        site = dataclasses.replace(
            site,
            layout=_layout(stated),
            blocks=blocks,
            grid=grid,
            visits_made=int(stated["visits_made"]),
        )
    if not (_fits_description(site) and _fits_marks(site)):
        raise ValueError(f"{name} has shape {data.shape}, which is not what was recorded")
    return site


def _layout(stated: dict[str, Any]) -> Layout:
    return Layout(
        tuple(map(_known_type, stated["types"])),
        tuple(map(str, stated["registers"])),
        str(stated["operand"]),
        tuple(Tile(str(opcode), int(row), int(column)) for opcode, row, column in stated["tiles"]),
        tuple((int(line), str(text)) for line, text in stated["lines"]),
        tuple(Written(int(a), str(b), int(c), str(d)) for a, b, c, d in stated.get("sources", ())),
    )


def _fits_description(site: Site) -> bool:
    shape, layout = site.data.shape, site.layout
    corners = [(tile.row + 1, tile.column + 1) for tile in layout.tiles] or [(1, 1)]
    return (
        layout.words in (0, shape[4])
        and len(layout.registers) in (0, shape[4])
        and len(layout.types) in (0, 1, shape[4])
        and min(map(min, corners)) > 0
        and math.prod(map(max, zip(*corners, strict=True))) < _LARGEST_MATRIX
        and (site.blocks is None or len(site.blocks) == shape[0])
        and (site.grid is None or (len(site.grid) == 3 and min(site.grid) > 0))
    )


def _fits_marks(site: Site) -> bool:
    shape = site.data.shape
    expected = (
        (site.written, bool, (shape, (*shape[:4], 1))),
        (site.order, np.uint32, (shape[:3],)),
        (site.undefined, np.uint8, (shape,)),
    )
    return all(
        marks is None or (marks.dtype == dtype and marks.shape in shapes)
        for marks, dtype, shapes in expected
    )


def _output(key: str, arrays: Arrays, type: str | None) -> Site:
    data, written = arrays[key], arrays.get(_WRITTEN + key)
    if data.dtype.name in _ML_DTYPES:
        type = type or _ML_DTYPES[data.dtype.name]
        data = data.view(formats.storage(type))
    elif data.dtype.byteorder == ">":
        data = data.astype(data.dtype.newbyteorder("<"))
    elif data.dtype.name in ("void8", "void16") and not data.dtype.names:
        # NumPy stores those types as opaque bytes. Only bf16 has two.
        type, data = type or "bf16" * (data.itemsize == 2), data.view(f"u{data.itemsize}")
    if data.dtype.kind not in "biuf" or data.itemsize > 8:
        raise ValueError(f"{key} holds {data.dtype}, not integers or floats")
    if type and formats.storage(_known_type(type)).itemsize != data.itemsize:
        raise ValueError(f"{key} holds {data.dtype}, but was recorded as {type}")
    if written is not None and (written.dtype != bool or written.shape != data.shape):
        raise ValueError(f"the marks of {key} do not have its shape")
    return Site(data, Layout((type,) if type else ()), written=written)


def _known_type(type: str) -> str:
    if type:
        formats.width(type)
    return type


def _is_site(data: NDArray[Any]) -> bool:
    return bool(data.dtype == np.uint32 and data.ndim == 5 and data.shape[3] == WARP)


def _phase_number(name: str) -> float:
    """Phases sort by number, whatever order a bare file has them in; other names keep theirs."""
    found = re.match(r"P(\d{1,9})\b", name)
    return int(found[1]) if found else math.inf
