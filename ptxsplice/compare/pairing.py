"""Line up one site of two dumps, or say why their words do not correspond."""

from __future__ import annotations

from dataclasses import replace
from itertools import groupby
from typing import Any

import numpy as np

from ptxsplice.compare.pair import Array, Mismatch, Pair
from ptxsplice.compare.undefined import with_lost_halves, without_undefined
from ptxsplice.dump import matrices
from ptxsplice.dump.layout import Layout
from ptxsplice.dump.model import Contents, Site
from ptxsplice.numerics import formats
from ptxsplice.source import PtxspliceError


def line_up(name: str, a: Contents, b: Contents, type: str | None) -> Pair:
    """Raises Mismatch. `type` is for elements of which neither file states one."""
    for label, dump in ("A", a), ("B", b):
        if name not in dump:
            raise Mismatch("missing", f"it is missing from {label}; narrow with --sites if meant")
    first, second = a.site(name), b.site(name)
    if name in a.sites and name in b.sites:
        if a.only_blocks or b.only_blocks:
            first, second = _common_blocks(first, second)
        if a.predates_undefined_marks:
            first = with_lost_halves(first, second)
        return _probes(name, first, second, type)
    if first.data.shape != second.data.shape or name in a.sites or name in b.sites:
        _require_alike(first, second)
    if not first.data.size:
        raise Mismatch("unwritten", "it is empty")
    if a.only_blocks != b.only_blocks:  # with the same blocks, both must write the same elements
        both = first.mask & second.mask
        first, second = (replace(side, written=both) for side in (first, second))
    if not (first.mask.any() or second.mask.any()):
        raise Mismatch("unwritten", "no element of it was written on both sides")
    two_runs = "backend" in a.evidence and "backend" in b.evidence
    return _buffers(name, first, second, type, two_runs)


def _require_alike(a: Site, b: Site) -> None:
    if a.data.shape != b.data.shape or a.data.dtype != b.data.dtype:
        raise _unlike(a, b)


def _unlike(a: Site, b: Site, advice: str = "") -> Mismatch:
    first, second = (f"{s.layout.type or s.data.dtype} {list(s.data.shape)}" for s in (a, b))
    return Mismatch("shape", f"A is {first} but B is {second}{advice}")


def _buffers(name: str, a: Site, b: Site, type: str | None, two_runs: bool) -> Pair:
    """A reference that was computed elsewhere may be of another type than the kernel's."""
    types = _element_type(a, b, type), _element_type(b, a, type)
    arrays = [np.atleast_1d(side.data) for side in (a, b)]
    common, precise, remark = types[0], None, ""
    if types[0] != types[1]:
        if two_runs:
            raise _unlike(a, b)
        for side, held in zip((a, b), types, strict=True):
            if held[0] == "u" and not side.layout.type and any(map(formats.is_float, types)):
                raise _unlike(a, b, "; say what its bits are with --type")
        common, remark = _common_type(*types), f"A holds {types[0]} and B {types[1]}"
        first, second = (_values(data, held) for data, held in zip(arrays, types, strict=True))
        if common == "s64":
            arrays = [first.astype(np.int64), second.astype(np.int64)]
        else:
            arrays = [formats.from_float64(values, common) for values in (first, second)]
        if common in types and common not in ("s64", "f64"):
            precise = first.astype(np.float64), second.astype(np.float64)
            remark += f", so the wider was rounded to {common}"
    a, b = (
        Site(data, Layout((common,)), written=side.written)
        for data, side in zip(arrays, (a, b), strict=True)
    )
    return Pair(name, a, b, is_probe=False, precise=precise, remark=remark)


def _element_type(site: Site, other: Site, asked: str | None) -> str:
    """Unsigned integers may be the bits of a type that NumPy lacks."""
    dtype = site.data.dtype
    if site.layout.type:
        return site.layout.type
    for type in filter(None, (other.layout.type, asked)):
        if dtype.kind == "u" and formats.width(type) == 8 * dtype.itemsize:
            return type
    return f"{dict(f='f', i='s').get(dtype.kind, 'u')}{8 * dtype.itemsize}"


def _common_type(first: str, second: str) -> str:
    """The narrower of two floating-point types, or else one that holds every value of both."""
    if first in formats.FLOATS and second in formats.FLOATS:
        narrow, wide = sorted((first, second), key=formats.width)
        return narrow if formats.width(narrow) < formats.width(wide) else "f64"
    return "f64" if formats.is_float(first) or formats.is_float(second) else "s64"


def _values(data: Array, type: str) -> Array:
    bits = data.view(formats.storage(type))
    if formats.is_float(type):
        return formats.to_float64(bits, type)
    whole = formats.to_integer(bits, type)
    if max(int(whole.max()), -int(whole.min())) > 2**53:
        raise Mismatch("shape", f"its types differ, and its {type} is too large to convert")
    return whole


def _probes(name: str, a: Site, b: Site, type: str | None) -> Pair:
    if a.grid and b.grid and a.grid != b.grid:
        if a.blocks != b.blocks or not np.array_equal(a.data, b.data):
            raise _retiled(f"A has a grid of {a.grid} but B of {b.grid}")
    elif a.blocks and b.blocks and a.blocks != b.blocks:
        held = f"A holds blocks {_listed(a.blocks)} but B holds {_listed(b.blocks)}"
        raise Mismatch("shape", f"{held}; record both with one --blocks")
    if a.data.shape[:2] + a.data.shape[3:] != b.data.shape[:2] + b.data.shape[3:]:
        raise _unlike(a, b)
    _require_same_layout(a.layout, b.layout, a.data.shape[4])
    layout = max(a.layout, b.layout, key=lambda known: (bool(known.tiles), bool(known.type)))
    if type and not all(layout.types or ("",)):
        if formats.width(type) == 64 and (layout.types[1:] or a.data.shape[4] % 2):
            raise PtxspliceError(f"{name}'s words do not pair up into {type}", hint="check --type")
        layout = replace(layout, types=tuple(known or type for known in layout.types or ("",)))
    visits = a.data.shape[2], b.data.shape[2]
    known: dict[str, Any] = {
        "layout": layout,
        "blocks": a.blocks or b.blocks,
        "grid": a.grid or b.grid,
    }
    a, b = _marked_like(a, b), _marked_like(b, a)
    a, b = (replace(_padded(side, max(visits)), **known) for side in (a, b))
    a, b, undefined = without_undefined(a, b)
    return Pair(name, a, b, True, visits, undefined=undefined)


def _retiled(how: str) -> Mismatch:
    return Mismatch(
        "shape",
        f"{how}, so their words do not correspond; compare the results of `run`, or use `diff`",
    )


def _require_same_layout(a: Layout, b: Layout, words: int) -> None:
    first, second = (
        [type for span, type in side.runs(words) for _ in range(words)[span]] for side in (a, b)
    )
    for own, other in zip(first, second, strict=True):
        if own and other and own != other:
            raise Mismatch("shape", f"A holds {own} but B holds {other}")
    one, two = matrices.grid_of(a), matrices.grid_of(b)
    if one is None or two is None:
        return
    if np.array_equal(one.rows, two.rows) and np.array_equal(one.columns, two.columns):
        return
    # An edit of one mma can break a phase's grid, whose tiles are then stacked with no places.
    pieces = [[t.fragment(side.operand).indices[0].shape for t in side.tiles] for side in (a, b)]
    if pieces[0] == pieces[1] and a.operand == b.operand and (_is_stack(a) or _is_stack(b)):
        return
    sizes = ["x".join(map(str, grid.shape)) for grid in (one, two)]
    if sizes[0] == sizes[1]:
        raise _retiled(f"A and B hold their {sizes[0]} matrices in different layouts")
    raise _retiled(f"A holds {sizes[0]} matrices but B holds {sizes[1]}")


def _is_stack(layout: Layout) -> bool:
    return len(layout.tiles) > 1 and not any(tile.column for tile in layout.tiles)


def _common_blocks(a: Site, b: Site) -> tuple[Site, Site]:
    if not (a.blocks and b.blocks) or a.blocks == b.blocks or a.grid != b.grid:
        return a, b
    common = tuple(sorted({*a.blocks} & {*b.blocks}))
    if not common:
        return a, b
    return a.of_blocks(common), b.of_blocks(common)


def _listed(blocks: tuple[int, ...]) -> str:
    """As `--blocks` takes them."""
    runs = [list(run) for _, run in groupby(enumerate(blocks), lambda at: at[1] - at[0])]
    return ",".join(f"{run[0][1]}{f'..{run[-1][1]}' * (len(run) > 1)}" for run in runs)


def _marked_like(site: Site, other: Site) -> Site:
    """A bare array holds zeros where nothing was written, so it takes the other side's marks."""
    if site.written is not None or other.written is None or site.data.shape != other.data.shape:
        return site
    return replace(site, written=other.reached | (site.data != 0))


def _padded(site: Site, visits: int) -> Site:
    short = visits - site.data.shape[2]
    if not short:
        return site
    room = [(0, 0), (0, 0), (0, short), (0, 0), (0, 0)]
    return replace(
        site,
        data=np.pad(site.data, room),
        written=np.pad(site.mask, room),
        order=None if site.order is None else np.pad(site.order, room[:3]),
        undefined=None if site.undefined is None else np.pad(site.undefined, room),
    )
