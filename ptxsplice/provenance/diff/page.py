"""A diff as one self-contained page: the outputs, and the inputs of the failing element."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ptxsplice.compare.pictures import png_uri
from ptxsplice.emulator.values import Array
from ptxsplice.provenance.diff.report import DiffReport, InputDifference, OutputVerdict
from ptxsplice.source.files import StrPath, write_text
from ptxsplice.source.pages import render_page

_LARGEST_SIDE = 512
_SHOWN_SIDE = 420  # pixels on the page
_ROW = 128  # elements, of a buffer that has one axis
# In the order of `judging.Status`. Where a pixel stands for several elements, the later one shows.
_OUTPUT_COLOURS = {
    "the same": "#eef1f5",
    "differs by rounding": "#86c8a0",
    "differs, not followed": "#f4b860",
    "undecided": "#a21caf",
    "differs by more": "#be123c",
}
_INPUT_COLOURS = {
    "not used": "#eef1f5",
    "used alike": "#8fb4dc",
    "another weight": "#0f766e",
    "used less often": "#a21caf",
    "used more often": "#7c3aed",
    "wrongly used": "#f97316",
    "missed": "#be123c",
}


class Picture(NamedTuple):
    title: str
    image: str
    width: int
    height: int
    legend: list[tuple[str, str, int]]  # meaning, colour and count
    mark: tuple[float, float] | None  # from the left and the top, in per cent


def write_page(report: DiffReport, path: StrPath, inputs: Iterable[StrPath] = ()) -> None:
    first = report.first
    outputs = [
        _output(each, first.index if first and first.output == each.name else None)
        for each in report.outputs
    ]
    used = [_input(each) for each in first.inputs] if first else []
    template = Path(__file__).with_name("page.html.j2")
    write_text(path, render_page(template, report=report, outputs=outputs, inputs=used), inputs)


def _output(output: OutputVerdict, index: Sequence[int] | None) -> Picture:
    mark = None if index is None else int(np.ravel_multi_index(tuple(index), output.shape))
    return _picture(output.name, output.status, _OUTPUT_COLOURS, mark)


def _input(change: InputDifference) -> Picture:
    states = np.zeros(change.shape, np.uint8)
    states.reshape(-1)[change.used] = 1
    kinds = change.reweighted, change.rarer, change.repeated, change.added, change.missed
    for state, boxes in enumerate(kinds, 2):
        for box in boxes:
            states[tuple(slice(first, last + 1) for first, last in box)] = state
    return _picture(change.buffer, states, _INPUT_COLOURS, None)


def _picture(name: str, states: Array, colours: dict[str, str], mark: int | None) -> Picture:
    """The last axis runs across, and all the others down."""
    columns = states.shape[-1] if states.ndim > 1 else min(states.size, _ROW)
    matrix = np.pad(states.reshape(-1), (0, -states.size % columns)).reshape(-1, columns)
    place = None
    if mark is not None:
        place = (mark % columns + 0.5) / columns * 100, (mark // columns + 0.5) / len(matrix) * 100
    scale = _SHOWN_SIDE / max(matrix.shape)
    height, width = (max(24, round(side * scale)) for side in matrix.shape)
    for axis, side in enumerate(matrix.shape):
        starts = np.arange(0, side, -(-side // min(_LARGEST_SIDE, (height, width)[axis])))
        matrix = np.maximum.reduceat(matrix, starts, axis)
    palette = np.array([list(bytes.fromhex(each[1:])) for each in colours.values()], np.uint8)
    counts = np.bincount(states.reshape(-1), minlength=len(colours)).tolist()
    legend = [(*pair, count) for pair, count in zip(colours.items(), counts, strict=True) if count]
    title = f"{name}[{', '.join(map(str, states.shape))}]"
    return Picture(title, png_uri(palette[matrix]), width, height, legend, place)
