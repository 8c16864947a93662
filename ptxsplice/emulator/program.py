"""What is known about an entry and all that it may call, apart from their instructions."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from ptxsplice.emulator.layout import FrameLayout, SharedLayout
from ptxsplice.emulator.native.products import NativeProduct
from ptxsplice.emulator.symbols import Symbols
from ptxsplice.ir.model import Function, Register
from ptxsplice.source import Span


@dataclass(eq=False)
class Code:
    """One function of a program."""

    function: Function
    number: int
    frame: FrameLayout
    ranks: Sequence[int] = ()  # of each step, in an order that keeps loops together
    is_live: Callable[[int], Callable[[Register], bool]] = field(init=False)
    # The two 64-bit registers that stand for each 128-bit one.
    halves: dict[Register, tuple[Register, Register]] = field(default_factory=dict)


class Program:
    """Filled in as `translation.translate` meets the instructions."""

    def __init__(self, entry: Function, symbols: Symbols, model: str | None) -> None:
        self.entry = entry
        self.symbols = symbols
        self.model = model
        self.parameters = entry.param_offsets
        self.shared = SharedLayout()
        self.narrowest_store = 16  # to shared memory, in bytes
        self.orders_blocks = False  # has atomics or flags through which blocks may talk
        self.polls_blocks = False  # and reads some in a loop, perhaps waiting for another block
        self.signal: Span | None = None  # the first of those whose value is used
        self.products: Counter[NativeProduct] = Counter()  # a guess at one warp's work in each
        self.has_stretches = False
        self.seeks_stretches = True  # they are looked for once machine code pays
        self.untranslated: list[Code] = []
        self._codes: dict[Function, Code] = {}
        self.start = self.code(entry)

    def code(self, function: Function) -> Code:
        """A function's code. Asking for it makes the function a part of the program."""
        if function not in self._codes:
            self._codes[function] = code = Code(function, len(self._codes), FrameLayout(function))
            self.untranslated.append(code)
        return self._codes[function]
