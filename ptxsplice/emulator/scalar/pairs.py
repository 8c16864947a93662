"""Functions of 16- and 32-bit elements, applied to the packed pairs that registers hold."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ptxsplice.emulator.scalar.op import dtype
from ptxsplice.isa import Type
from ptxsplice.numerics.formats import Array

_CALL = 1 << 13  # the elements that could be computed in the time that a call takes to start
_WORTH = 1 << 17  # the work, in elements, after which a table has paid for itself
_TABLES = 32


def on_halves(function: Callable[..., Array], type: Type) -> Callable[..., Array]:
    """Make a function of elements into one of `type`, which may be a packed pair of them."""
    whole, part = dtype(type), dtype(type.element)
    if type.element in ("f16", "bf16"):
        function = Tabulating(function)
    if type.lanes == 1:
        return function

    def apply(*sources: Array) -> Array:
        shapes = {source.shape for source in sources if source.size != 1}
        shape = shapes.pop() if len(shapes) == 1 else np.broadcast(*sources).shape
        result = function(*[_halves(source, shape, part) for source in sources])
        return np.ascontiguousarray(result).view(whole)

    return apply


def _halves(words: Array, shape: tuple[int, ...], part: np.dtype[Any]) -> Array:
    if words.shape != shape:
        if words.size == 1 and (pair := words.view(part)).item(0) == pair.item(1):
            return pair[..., :1]
        words = np.broadcast_to(words.ravel() if words.size == 1 else words, shape)
    return np.ascontiguousarray(words).view(part)


class Tabulating:
    """A function of 16-bit values that becomes a look-up where all but one keep being the same.

    Activation functions in half precision are long runs of such instructions.
    """

    def __init__(self, function: Callable[..., Array]) -> None:
        self._function = function
        self._known: dict[tuple[int | None, ...], int | Array] = {}  # the work so far, or the table

    def __call__(self, *sources: Array) -> Array:
        key = tuple([source.item() if source.size == 1 else None for source in sources])
        if key.count(None) != 1:
            return self._function(*sources)
        varying, table = sources[key.index(None)], self._known.get(key, 0)
        if isinstance(table, int):
            if key not in self._known and len(self._known) == _TABLES:
                self._known.clear()
            self._known[key] = work = table + varying.size + _CALL
            if work < _WORTH:
                return self._function(*sources)
            every = np.arange(1 << 16, dtype=np.uint16)
            table = self._function(*[every if s is varying else s.ravel() for s in sources])
            self._known[key] = table
        return table.take(varying, mode="wrap")
