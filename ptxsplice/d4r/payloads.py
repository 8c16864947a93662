"""A debug payload, inside a buffer that was dumped after its launch, as a dump."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from ptxsplice.d4r.captures import Capture, dumped, read_capture, read_launch, results_beside
from ptxsplice.d4r.environment import DEBUG_BASE, PTX_DIR, debug_base, phases_of
from ptxsplice.d4r.plans import allocation_after, open_entry
from ptxsplice.dump import Dump
from ptxsplice.plan import datafiles
from ptxsplice.plan.device import Bytes
from ptxsplice.probes.window import Window
from ptxsplice.probes.window_reading import read_window
from ptxsplice.recipe.grouping import settled
from ptxsplice.recipe.loading import Layer, load_recipe
from ptxsplice.source import Fault, PtxspliceError
from ptxsplice.source.files import StrPath

_TERM = re.compile(r"(\d{1,9})?\*?(?:([xyz])|\(([^()]*)\))(?:\*(\d{1,9}))?(?:\+(?!$)|$)")


def index_weights(formula: str) -> tuple[int, int, int] | None:
    """The factors of x, y and z in a slot's index, such as `4(x+21y)+z`; None for `flat`."""
    text = "".join(formula.lower().split())
    if text == "flat":
        return None
    weights, at = [0, 0, 0], 0
    while at < len(text) or not at:
        if not (term := _TERM.match(text, at)):
            raise PtxspliceError(
                f"{formula!r} is not an index of slots",
                hint="write a sum of x, y (the block) and z (tid.z), as in 4(x+21y)+z; or flat",
            )
        inner = [int(term[2] == axis) for axis in "xyz"] if term[2] else index_weights(term[3])
        for axis, weight in enumerate(inner or ()):
            weights[axis] += int(term[1] or 1) * int(term[4] or 1) * weight
        at = term.end()
    return weights[0], weights[1], weights[2]


def import_payload(
    source: StrPath,
    output: StrPath | None = None,
    *,
    phases: str,
    recipe: Layer | None = None,
    base: int | None = None,
    index: str | None = None,
    pointer: int | None = None,
    module: StrPath | None = None,
    entry: str | None = None,
    capture: StrPath | None = None,
    grid: Sequence[int] | None = None,
    block: Sequence[int] | None = None,
    launch: int | None = None,
    delta: int | None = None,
) -> Dump:
    """The dump of what probes left in a window, written to `output` if given.

    `source` is a buffer's file or, with a replay `capture`, a launch dump's folder. `delta` is
    where the window's pointer points in that file. The capture supplies the kernel, grid, block and
    delta, and shows which slots the launch left untouched. `module` is the original kernel's.
    A `recipe` supplies the module, entry and window; else the window is in d4r's layout, at `base`
    from the `pointer` at that offset of the parameters, with slots by the formula `index`.
    """
    layer = None if recipe is None else load_recipe(recipe)
    window = _window(base, index, pointer, layer.window if layer else None)
    if layer is not None:
        module = module or os.environ.get(PTX_DIR) or layer.resolve(layer.module)
        entry = entry or layer.entry
    if capture is None and (Path(source) / "manifest.txt").is_file():
        capture = source  # as on Windows, where it holds its own results
    before = None if capture is None else read_capture(capture)
    file, delta = _locate(Path(source), window.pointer, before, launch, delta)
    named = dumped(file)
    if before is not None:
        entry, grid, block = entry or before.kernel, grid or before.grid, block or before.block
    if not grid or not block or min(*grid, *block) < 1:
        raise PtxspliceError(
            "a payload does not say how its kernel was launched",
            hint="give --grid and --block, or the launch's --capture",
        )
    function = open_entry(module, entry or (named.kernel if named else None))
    chosen, policy = phases_of(phases, settled(layer, function).policy if layer else "dataflow")

    def decoded(path: Path, start: int) -> Dump:
        data = _bytes_from(path, start)
        return read_window(data, function, window, chosen, block=block, grid=grid, policy=policy)

    dump = decoded(file, delta)
    if before is not None and window.layout == "d4r":  # the other layout has marks of its own
        number, start = _pointer(before, window.pointer)
        try:
            earlier = decoded(before.allocations[number].file, start)
        except Fault:
            pass  # it was blank, and blank slots are already taken for unwritten
        else:
            dump = _without_unchanged(dump, earlier)
    if output is not None:
        dump.save(output, [file, function.module.source.name, *(before.files if before else ())])
    return dump


def _pointer(capture: Capture, offset: int) -> tuple[int, int]:
    if offset not in capture.pointers:
        raise PtxspliceError(
            f"the capture has no pointer at offset {offset}",
            hint=f"give --pointer one of {', '.join(map(str, capture.pointers))}",
        )
    return capture.pointers[offset]


def _locate(
    source: Path, pointer: int, capture: Capture | None, launch: int | None, delta: int | None
) -> tuple[Path, int]:
    """The file that holds the window, and the byte of it that the kernel's pointer refers to."""
    if source.is_dir():
        if capture is None:
            raise PtxspliceError(
                f"{source} is a folder", hint="name the buffer's file, or give --capture as well"
            )
        beside = results_beside(capture) if source.samefile(capture.folder) else []
        files = beside or read_launch(source, capture.kernel, launch, capture)
        if not (found := allocation_after(capture, _pointer(capture, pointer)[0], files)):
            raise PtxspliceError(
                f"{source} lacks the buffer of argument {pointer}", hint="dump the launch again"
            )
        source = found.file
    named = dumped(source)
    if delta is not None:
        return source, delta
    if named is None:
        return source, _pointer(capture, pointer)[1] if capture else 0
    if named.kind == "buffer" and named.offset == pointer:
        return source, named.delta
    if capture is None or not allocation_after(capture, _pointer(capture, pointer)[0], [named]):
        raise PtxspliceError(
            f"{source.name} is filed under argument {named.offset}, so it does not say where "
            f"argument {pointer} points",
            hint="check the file and --pointer; give the launch's --capture, or else --delta",
        )
    return source, _pointer(capture, pointer)[1]


def _bytes_from(path: Path, start: int) -> Bytes:
    data = datafiles.inspect(path).read()
    if not 0 <= start < len(data):
        raise PtxspliceError(f"{path} has no byte {start:,}", hint="check the file and --delta")
    return data[start:]


def _without_unchanged(dump: Dump, earlier: Dump) -> Dump:
    """A slot that is as it was before the launch proves nothing, whatever it holds."""
    sites = {}
    for name, site in dump.sites.items():
        changed = (site.data != earlier[name]).any(axis=(3, 4), keepdims=True)
        written = np.logical_and(site.mask[..., :1], changed)
        if not written.any():
            raise Fault(
                f"the launch left the window of {name} as the capture has it",
                hint="check the base and the pointer, and that the debug build was launched",
            )
        sites[name] = replace(site, data=site.data * written, written=written)
    return replace(dump, sites=sites)


def _window(
    base: int | None, index: str | None, pointer: int | None, given: Window | None
) -> Window:
    """A recipe's window, else one in d4r's layout, with whatever else is stated."""
    if given is None and (index is None or (base is None and not os.environ.get(DEBUG_BASE))):
        raise PtxspliceError(
            "a payload's place differs from layer to layer",
            hint=f"give --index and --base (or {DEBUG_BASE}), or a --recipe that has a window",
        )
    window = given or Window(layout="d4r")
    return replace(
        window,
        base=debug_base(window.base) if base is None else base,
        pointer=window.pointer if pointer is None else pointer,
        weights=window.weights if index is None else index_weights(index),
    )
