"""Lane-to-matrix maps as C++ expressions that a person can read."""

from __future__ import annotations

from collections.abc import Sequence

from ptxsplice.isa.layouts import Layout, terms


def expression(offsets: Sequence[int], tile: Layout | None = None, coordinate: str = "") -> str:
    """A sum in `lane`, `reg` and `element`: each register's offset, and what the lanes and
    elements of a tile add to its `row` or `column`."""
    origin = offsets[0]
    lanes = tile.terms("lane", coordinate) if tile else []
    elements = tile.terms("element", coordinate) if tile else []
    registers = _register_terms([offset - origin for offset in offsets])
    return " + ".join([*[str(origin)] * bool(origin), *lanes, *registers, *elements]) or "0"


def _register_terms(offsets: Sequence[int]) -> list[str]:
    """A compiler may have left registers in any order: digits where those fit, else a table."""
    digits = []  # stride, radix, step
    stride = 1
    while stride < len(offsets):
        run = offsets[::stride]
        radix = next((i for i, found in enumerate(run) if found != i * run[1]), len(run))
        digits.append((stride, radix, run[1]))
        stride *= radix
    fitted = (sum(i // s % r * step for s, r, step in digits) for i in range(len(offsets)))
    if list(fitted) != list(offsets):
        return [f"ptxsplice::pick(reg, {', '.join(map(str, offsets))})"]
    return terms("reg", [(radix, step) for _, radix, step in digits])
