"""This side of agent.c: the memory that the two share, and calls made inside the program."""

from __future__ import annotations

import contextlib
import ctypes
import mmap
import os
import socket
import struct
from collections.abc import Iterator
from ctypes import c_char, c_uint8, c_uint64
from typing import NamedTuple, TypeVar

from ptxsplice.capture import callbacks
from ptxsplice.source import PtxspliceError, Unsupported

NEVER = (1 << 64) - 1
WINDOW_BYTES = 8 << 20  # data passes through it a piece at a time
_ARGUMENT_BYTES = 1 << 20
_CALLBACKS, _SLOTS, _ARGUMENTS = 2048, 1 << 17, 15
_CALL, _RESUME, _RESUME_UNTIL_EXIT = range(3)
_RETIRED = NEVER  # no context has this number

Struct = TypeVar("Struct", bound=ctypes.Structure)


class Slot(ctypes.Structure):
    """The agent counts a handle's launches here, and stops once they reach `stop_at`."""

    _fields_ = [
        (name, c_uint64) for name in ("handle", "context", "launches", "stop_at", "replacement")
    ]


class _Shared(ctypes.Structure):
    _fields_ = [
        *((name, c_uint64) for name in ("address", "descriptor", "callback", "site", "parameters")),
        *((name, c_uint64) for name in ("result", "context", "counted", "replaced", "order")),
        ("arguments", c_uint64 * _ARGUMENTS),
        ("returned", c_uint64),
        ("function", c_char * 64),
        ("recordings", c_uint64),
        ("roles", c_uint8 * _CALLBACKS),
        ("per_thread", c_uint8 * _CALLBACKS),
        ("slots", Slot * _SLOTS),
    ]


_ARGUMENTS_AT = -(-ctypes.sizeof(_Shared) // mmap.PAGESIZE) * mmap.PAGESIZE
_WINDOW_AT = _ARGUMENTS_AT + _ARGUMENT_BYTES


class Stop(NamedTuple):
    """A thread of the program waits in a call of the driver."""

    symbol: str
    role: callbacks.Role
    entering: bool
    parameters: int  # the address of the call's arguments, laid out as a struct
    result: int  # on exit, the address of its CUresult
    context: int  # a number that no other context of the process has had
    counted: bool  # a launch that the agent has added to its slot
    replaced: int  # on exit, the handle that the agent took out of the launch

    @property
    def function(self) -> str:
        """Its name, the same for its variant with per-thread default streams."""
        return self.symbol.removesuffix("_ptsz")


class Ended(Exception):
    """The program's process is gone."""


class Agent:
    """One process of the program. Its methods are for use while a thread of it is stopped."""

    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection
        credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
        self.pid: int = struct.unpack("3i", credentials)[0]
        self._slots_used = 0
        size = _WINDOW_AT + WINDOW_BYTES
        descriptor = os.memfd_create("ptxsplice")
        try:
            os.ftruncate(descriptor, size)
            self._memory = memoryview(mmap.mmap(descriptor, size))
            self._shared = _Shared.from_buffer(self._memory)
            for number, role in callbacks.ROLES.items():
                self._shared.roles[number] = role
                self._shared.per_thread[number] = callbacks.NAMES[number].endswith("_ptsz")
            socket.send_fds(connection, [struct.pack("Q", size)], [descriptor])
        finally:
            os.close(descriptor)
        self.window = self._memory[_WINDOW_AT:]

    def attach(self) -> None:
        """Wait until the agent has subscribed. It says so itself if it cannot."""
        self._wait()
        self.resume()

    def next_stop(self) -> Stop:
        self._wait()
        shared = self._shared
        return Stop(
            callbacks.NAMES[shared.callback],
            callbacks.ROLES[shared.callback],
            shared.site == 0,
            shared.parameters,
            shared.result,
            shared.context,
            bool(shared.counted),
            shared.replaced,
        )

    def resume(self, until_exit: bool = False) -> None:
        """Let the thread go on. With `until_exit` it stops again, and other threads wait."""
        self._order(_RESUME_UNTIL_EXIT if until_exit else _RESUME)

    def call(self, function: str, *arguments: object) -> int:
        """Call a function of the driver or of libc. A string or a ctypes object goes by address,
        and the object gets back what the function left in it."""
        shared, end, placed = self._shared, _ARGUMENTS_AT, []
        for index, argument in enumerate(arguments):
            if isinstance(argument, int):
                shared.arguments[index] = argument
                continue
            if isinstance(argument, str):
                argument = ctypes.create_string_buffer(os.fsencode(argument))
            data = memoryview(argument).cast("B")  # type: ignore[arg-type]
            if end + len(data) > _WINDOW_AT:
                raise Unsupported(f"the arguments of {function} are too large")
            self._memory[end : end + len(data)] = data
            shared.arguments[index] = shared.address + end
            placed.append((data, end))
            end += -(-len(data) // 64) * 64
        shared.function = function.encode()
        self._order(_CALL)
        self._wait()
        if not shared.function:
            raise Unsupported(
                f"the driver has no {function}", hint="update it to CUDA 12.5 (555) or later"
            )
        for data, start in placed:
            data[:] = self._memory[start : start + len(data)]
        return int(shared.returned)

    @property
    def window_address(self) -> int:
        return int(self._shared.address) + _WINDOW_AT

    def staged(self, data: bytes) -> int:
        """The address of a copy of a few bytes, which lasts until the window is next used."""
        self.window[: len(data)] = data
        return self.window_address

    def read(self, address: int, size: int) -> bytes:
        """The program's own memory. The system copies it, so a bad address harms nothing."""
        data = bytearray()
        while len(data) < size:
            data += self._read_some(address + len(data), min(size - len(data), WINDOW_BYTES))
        return bytes(data)

    def words(self, address: int, count: int) -> tuple[int, ...]:
        return struct.unpack(f"{count}Q", self.read(address, 8 * count))

    def word(self, address: int) -> int:
        return self.words(address, 1)[0]

    def struct(self, kind: type[Struct], address: int) -> Struct:
        return kind.from_buffer_copy(self.read(address, ctypes.sizeof(kind)))

    def string(self, address: int) -> bytes:
        return self.read(address, self.call("strlen", address))

    def write(self, address: int, data: bytes) -> None:
        start = _WINDOW_AT - len(data)  # leaves the window as it is
        self._memory[start:_WINDOW_AT] = data
        if self.call("pread", self._shared.descriptor, address, len(data), start) != len(data):
            raise PtxspliceError(f"the program's memory at {address:#x} cannot be written")

    def write_word(self, address: int, value: int) -> None:
        self.write(address, struct.pack("Q", value))

    def environment(self, name: str) -> str | None:
        address = self.call("getenv", name)
        return os.fsdecode(self.string(address)) if address else None

    @contextlib.contextmanager
    def copied(self, data: bytes) -> Iterator[int]:
        """The address of a copy of some bytes in the program's heap."""
        address = self.call("malloc", len(data) + 1)
        if not address:
            raise PtxspliceError("the program has no memory left")
        try:
            for at in range(0, len(data), _ARGUMENT_BYTES):
                self.write(address + at, data[at : at + _ARGUMENT_BYTES])
            yield address
        finally:
            self.call("free", address)

    @property
    def recordings(self) -> int:
        """How many streams are being recorded into graphs."""
        return int(self._shared.recordings)

    @recordings.setter
    def recordings(self, count: int) -> None:
        self._shared.recordings = max(count, 0)

    def new_slot(self, handle: int, context: int) -> Slot:
        """A slot at which the agent stops. Other threads may be searching the table meanwhile."""
        at = (handle * 0x9E3779B97F4A7C15 & NEVER) >> 32
        while (slot := self._shared.slots[at % _SLOTS]).handle and slot.context != _RETIRED:
            at += 1
        if not slot.handle:
            if self._slots_used >= _SLOTS // 2:
                raise Unsupported(f"the program uses more than {_SLOTS // 2:,} kernels at once")
            self._slots_used += 1
        slot.context, slot.launches, slot.stop_at, slot.replacement = _RETIRED, 0, 0, 0
        slot.handle = handle
        slot.context = context
        return slot  # type: ignore[no-any-return]

    @staticmethod
    def retire(slot: Slot) -> None:
        """The driver may give the handle to something else."""
        slot.context = _RETIRED

    def _read_some(self, address: int, size: int) -> memoryview:
        count = self.call("pwrite", self._shared.descriptor, address, size, _WINDOW_AT)
        if not 0 < count <= size:
            raise PtxspliceError(f"the program's memory at {address:#x} cannot be read")
        return self.window[:count]

    def _order(self, order: int) -> None:
        self._shared.order = order
        try:
            self._connection.sendall(b"\0", socket.MSG_NOSIGNAL)
        except OSError:
            raise Ended from None

    def _wait(self) -> None:
        with contextlib.suppress(OSError):
            if self._connection.recv(1):
                return
        raise Ended
