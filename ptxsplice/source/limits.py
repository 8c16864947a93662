"""Every stated limit. Each is above real use; past one comes a quick refusal."""

from __future__ import annotations

import os
from typing import NamedTuple

from ptxsplice.source.errors import PtxspliceError
from ptxsplice.source.text import Span


class Limit(NamedTuple):
    name: str
    default: int
    what: str

    @property
    def variable(self) -> str:
        """The environment variable that moves this limit."""
        return f"PTXSPLICE_MAX_{self.name}"

    @property
    def value(self) -> int:
        text = os.environ.get(self.variable)
        try:
            return int(text, 0) if text else self.default
        except ValueError:
            raise PtxspliceError(f"{self.variable} is {text!r}, not a whole number") from None

    def check(self, amount: int, subject: str, span: Span | None = None) -> None:
        """Refuse an amount above the limit."""
        if amount > self.value:
            raise PtxspliceError(
                f"{subject}: {amount:,} {self.what} is over the limit of {self.value:,}",
                span,
                hint=f"if that is intended, raise the limit with {self.variable}",
            )


TEXT_BYTES = Limit("TEXT_BYTES", 1 << 30, "bytes of text")
BINARY_BYTES = Limit("BINARY_BYTES", 16 << 30, "bytes in a library or executable")
DECOMPRESSED_BYTES = Limit("DECOMPRESSED_BYTES", 4 << 30, "bytes after decompression")
PLAN_BYTES = Limit("PLAN_BYTES", 16 << 20, "bytes in a plan or target file")
NESTING = Limit("NESTING", 200, "levels of nesting")
REGISTERS = Limit("REGISTERS", 1 << 24, "registers in one declaration")
BUFFERS = Limit("BUFFERS", 4096, "buffers, images and residents")
BUFFER_BYTES = Limit("BUFFER_BYTES", 1 << 38, "bytes in one buffer or variable")
LAUNCHES = Limit("LAUNCHES", 65536, "launches")
PROBE_BYTES = Limit("PROBE_BYTES", 4 << 30, "bytes of probes")
CAPTURE_BYTES = Limit("CAPTURE_BYTES", 1 << 30, "bytes of memory in one captured or checked launch")
REPLAY_SECONDS = Limit("REPLAY_SECONDS", 30, "seconds for replaying one capture on the CPU")
STEPS = Limit("STEPS", 2_000_000, "instructions executed by one warp")
CALL_DEPTH = Limit("CALL_DEPTH", 128, "nested calls")
GPU_SECONDS = Limit("GPU_SECONDS", 60, "seconds for one GPU launch")
