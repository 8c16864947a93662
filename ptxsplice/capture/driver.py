"""The CUDA driver of a stopped process, in the context that its thread has current."""

from __future__ import annotations

import ctypes
from ctypes import c_int32, c_uint64
from typing import NamedTuple

import numpy as np

from ptxsplice.capture.agent import WINDOW_BYTES, Agent
from ptxsplice.plan.device import Bytes
from ptxsplice.source import PtxspliceError

_MAJOR, _MINOR, _SHARED_OPT_IN = 75, 76, 97  # of CUdevice_attribute
_RANGE_START, _RANGE_SIZE = 11, 12  # of CUpointer_attribute


class DriverError(PtxspliceError):
    """A call made on ptxsplice's behalf failed."""


class Card(NamedTuple):
    name: str
    capability: int  # 90 for sm_90
    shared_memory: int  # the most that a block can have


class Parameter(NamedTuple):
    offset: int
    size: int


class Driver:
    def __init__(self, agent: Agent) -> None:
        self.agent = agent
        self._cards: dict[int, Card] = {}

    def status(self, function: str, *arguments: object) -> int:
        return self.agent.call(function, *arguments) & 0xFFFFFFFF

    def call(self, function: str, *arguments: object) -> None:
        if status := self.status(function, *arguments):
            raise DriverError(f"{function} failed with {self.error_name(status)}")

    def get(self, function: str, *arguments: object) -> int:
        """What a function stores through its first parameter."""
        self.call(function, out := c_uint64(), *arguments)
        return out.value

    def find(self, function: str, *arguments: object) -> int:
        """The same, or 0 if it fails."""
        out = c_uint64()
        return 0 if self.status(function, out, *arguments) else out.value

    def ask(self, function: str, *arguments: object) -> int:
        """What a function stores through its last parameter."""
        self.call(function, *arguments, out := c_uint64())
        return out.value

    def error_name(self, status: int) -> str:
        text = c_uint64()
        if self.status("cuGetErrorName", status, text):
            return f"error {status}"
        return self.agent.string(text.value).decode()

    def synchronize(self) -> None:
        self.call("cuCtxSynchronize")

    def card(self) -> Card:
        device = self.get("cuCtxGetDevice")
        if device not in self._cards:
            self.call("cuDeviceGetName", name := ctypes.create_string_buffer(256), 256, device)
            major, minor, shared = (
                self.get("cuDeviceGetAttribute", attribute, device)
                for attribute in (_MAJOR, _MINOR, _SHARED_OPT_IN)
            )
            self._cards[device] = Card(name.value.decode(), 10 * major + minor, shared)
        return self._cards[device]

    def attribute(self, function: int, attribute: int) -> int:
        self.call("cuFuncGetAttribute", value := c_int32(), attribute, function)
        return value.value

    def parameters(self, function: int) -> list[Parameter]:
        found: list[Parameter] = []
        offset, size = c_uint64(), c_uint64()
        while not self.status("cuFuncGetParamInfo", function, len(found), offset, size):
            found.append(Parameter(offset.value, size.value))
        return found

    def variable(self, module: int, name: str) -> range | None:
        """The addresses of a module's `.global` or `.const` variable."""
        start, size = c_uint64(), c_uint64()
        if self.status("cuModuleGetGlobal_v2", start, size, module, name):
            return None
        return range(start.value, start.value + size.value)

    def allocation(self, address: int) -> range | None:
        """All the memory around an address that belongs together, if the driver knows it."""
        start, size = c_uint64(), c_uint64()
        if self.status("cuPointerGetAttribute", start, _RANGE_START, address):
            return self._mapping(address)
        self.call("cuPointerGetAttribute", size, _RANGE_SIZE, address)
        reserved = range(start.value, start.value + size.value)
        # A growing pool reserves a vast range and maps it piece by piece; tensors span the pieces.
        if (piece := self._mapping(address)) is None:
            return reserved if address in reserved else None
        low, high = piece.start, piece.stop
        while low - 1 in reserved and (piece := self._mapping(low - 1)):
            low = piece.start
        while high in reserved and (piece := self._mapping(high)):
            high = piece.stop
        return range(low, high)

    def _mapping(self, address: int) -> range | None:
        start, size = c_uint64(), c_uint64()
        if self.status("cuMemGetAddressRange_v2", start, size, address):
            return None
        found = range(start.value, start.value + size.value)
        return found if address in found else None

    def read(self, span: range) -> Bytes:
        data, window = np.empty(len(span), np.uint8), np.frombuffer(self.agent.window, np.uint8)
        for at in range(0, len(span), WINDOW_BYTES):
            part = data[at : at + WINDOW_BYTES]
            self.call("cuMemcpy", self.agent.window_address, span.start + at, part.size)
            part[:] = window[: part.size]
        return data

    def write(self, address: int, data: Bytes) -> None:
        for at in range(0, data.size, WINDOW_BYTES):
            part = data[at : at + WINDOW_BYTES]
            self.agent.window[: part.size] = part.data
            self.call("cuMemcpy", address + at, self.agent.window_address, part.size)
        self.synchronize()
