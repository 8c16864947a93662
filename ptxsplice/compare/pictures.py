"""Heat maps of a differing matrix, as images that a page can embed."""

from __future__ import annotations

import base64
import struct
import zlib
from dataclasses import dataclass

import numpy as np

from ptxsplice.compare.pair import RAW, Array, Pair
from ptxsplice.compare.results import Difference
from ptxsplice.compare.sample import Sample, sample_of
from ptxsplice.dump import matrices

_LARGEST_SIDE = 256
_MOST_HOVER_VALUES = 1 << 14
_VALUE_COLOURS = ("#2166ac", "#92c5de", "#f7f7f7", "#dfc27d", "#8c510a")
_ERROR_COLOURS = ("#fde68a", "#f97316", "#be123c", "#4c0519")
_EQUAL, _NOT_FINITE, _UNWRITTEN = "#eef1f5", "#a21caf", "#94a3b8"


@dataclass(frozen=True)
class HeatMap:
    """One matrix of A, of B and of their difference; of a large one, a window."""

    rows: int
    columns: int
    origin: tuple[int, int]
    mark: tuple[int, int]  # the first difference, within the window
    axes: tuple[str, str]
    images: dict[str, str]  # data URIs by title
    largest_value: float
    errors: tuple[float, float]  # the ends of the scale
    hover: str  # A then B as float32, in base64; empty for a large matrix


def heat_map(pair: Pair, first: Difference) -> HeatMap:
    sample, instance, cell = _instance(pair, first)
    top, left = (place // _LARGEST_SIDE * _LARGEST_SIDE for place in cell)
    window = np.s_[instance : instance + 1, top : top + _LARGEST_SIDE, left : left + _LARGEST_SIDE]
    shown = Sample(sample.a[window], sample.b[window], sample.shared[window], sample.type, True)
    (a,), (b,) = shown.values()
    differs, absent = shown.differs[0], ~shown.shared[0]
    with np.errstate(all="ignore"):
        error = np.abs(a - b)
        sizes = np.abs(a[np.isfinite(a) & ~absent])
        largest = float(np.percentile(sizes, 99)) if sizes.size else 0.0
        errors = error[differs & np.isfinite(error) & (error > 0)]
        low, high = (float(errors.min()), float(errors.max())) if errors.size else (0.0, 0.0)
        low = max(low, high / 1e3)
        level = np.log(error / low) / np.log(high / low) if high > low else np.full_like(a, 0.6)
        layers = {
            title: _paint(values / (2 * largest or 1) + 0.5, _VALUE_COLOURS, values)
            for title, values in (("A", a), ("B", b))
        }
        layers["|A - B|"] = _paint(level, _ERROR_COLOURS, error)
        hover = np.stack([a, b]).astype("<f4").tobytes() if a.size <= _MOST_HOVER_VALUES else b""
    layers["|A - B|"][~differs] = _rgb(_EQUAL)
    for pixels in layers.values():
        pixels[absent] = _rgb(_UNWRITTEN)
    return HeatMap(
        *(a.shape[0], a.shape[1], (top, left), (cell[0] - top, cell[1] - left)),
        axes=("row", "column") if sample.is_matrix or not pair.is_probe else ("lane", "element"),
        images={title: png_uri(pixels) for title, pixels in layers.items()},
        largest_value=largest,
        errors=(low, high),
        hover=base64.b64encode(hover).decode(),
    )


def warp_map(pair: Pair) -> str:
    """The share of failing words in each warp (down) of each block (across)."""
    assert pair.failing is not None
    failing = pair.failing.sum(axis=(2, 3, 4)).T
    present = (pair.a.mask | pair.b.mask).sum(axis=(2, 3, 4)).T
    pixels = _paint(failing / np.maximum(present, 1) * 0.7, _ERROR_COLOURS, failing)
    pixels[failing == 0] = _rgb(_EQUAL)
    pixels[present == 0] = _rgb(_UNWRITTEN)
    return png_uri(pixels)


def _instance(pair: Pair, first: Difference) -> tuple[Sample, int, tuple[int, int]]:
    """The matrix that holds the first difference, and the difference's place in it."""
    index = first.index or ()
    if not pair.is_probe:
        sample = sample_of(pair, None)
        assert sample is not None
        flat = np.ravel_multi_index(index, pair.a.data.shape)
        instance, row, column = map(int, np.unravel_index(flat, sample.a.shape))
        return sample, instance, (row, column)
    block, warp, visit, lane, word = index
    grid = matrices.grid_of(pair.layout)
    at = tuple(np.array([i]) for i in (block, warp // grid.warps if grid else warp, visit))
    words = Sample(pair.a.data[at], pair.b.data[at], pair.shared[at], RAW, False)
    sample = sample_of(pair, grid, at) or words
    if first.row is not None and first.column is not None:
        return sample, 0, (first.row, first.column)
    column = word * sample.a.shape[2] // words.a.shape[2]
    return sample, 0, (lane, column + (0 if sample is words else first.element or 0))


def _rgb(colour: str) -> list[int]:
    return list(bytes.fromhex(colour[1:]))


def _paint(level: Array, colours: tuple[str, ...], values: Array) -> Array:
    stops, places = np.array([_rgb(colour) for colour in colours]), np.linspace(0, 1, len(colours))
    channels = [np.interp(np.nan_to_num(level), places, channel) for channel in stops.T]
    pixels = np.stack(channels, axis=-1).astype(np.uint8)
    pixels[~np.isfinite(values)] = _rgb(_NOT_FINITE)
    return pixels


def png_uri(pixels: Array) -> str:
    def chunk(kind: bytes, body: bytes) -> bytes:
        return (
            struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))
        )

    height, width, _ = pixels.shape
    lines = np.pad(pixels.reshape(height, -1), [(0, 0), (1, 0)])  # each starts with filter 0
    image = (
        b"\x89PNG\r\n\x1a\n"
        + chunk(b"IHDR", struct.pack(">2I5B", width, height, 8, 2, 0, 0, 0))
        + chunk(b"IDAT", zlib.compress(lines.tobytes()))
        + chunk(b"IEND", b"")
    )
    return "data:image/png;base64," + base64.b64encode(image).decode()


def legend() -> dict[str, str]:
    """The colours, for the page's style sheet."""
    return {
        "values": ", ".join(_VALUE_COLOURS),
        "errors": ", ".join(_ERROR_COLOURS),
        "equal": _EQUAL,
        "not_finite": _NOT_FINITE,
        "unwritten": _UNWRITTEN,
    }
