"""What a process has loaded into the driver, and the PTX that belongs to each of its kernels."""

from __future__ import annotations

import contextlib
import glob
import hashlib
import os
import re
import struct
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from ptxsplice import ir
from ptxsplice.binary import cubin, fatbin
from ptxsplice.binary.images import kernels, modules_of
from ptxsplice.capture.agent import Agent, Stop
from ptxsplice.ir.model import Module
from ptxsplice.source import PtxspliceError, limits
from ptxsplice.source.files import decode, read_bytes
from ptxsplice.toolchain import ptxas

_WRAPPER = struct.Struct(
    "<IIQQ"
)  # magic, version, the fatbin, and in version 2 those before linking
_WRAPPER_MAGIC = 0x466243B1
_ELF = struct.Struct("<32xQQ6xHHHH2x")  # the program and section tables: places, strides and counts
_UNFUSED = re.compile(rb"-fmad[ =]+(?:false|0)\b")


@dataclass(frozen=True, eq=False)
class Ptx:
    """One module's text."""

    text: bytes
    file: Path | None = None  # where it lies in Triton's cache, or the file that the user gave

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(self.text).hexdigest()

    @cached_property
    def entries(self) -> frozenset[str]:
        return frozenset(kernels(self.text))

    @cached_property
    def module(self) -> Module:
        return ir.parse(decode(self.text), "kernel.ptx")

    @cached_property
    def target(self) -> tuple[int, str]:
        return ptxas.target_of(decode(self.text[: 1 << 16]))

    @property
    def target_name(self) -> str:
        return "sm_{}{}".format(*self.target)

    def runs_on(self, capability: int) -> bool:
        number, suffix = self.target
        if suffix == "f":
            return number <= capability and number // 10 == capability // 10
        return number == capability if suffix else number <= capability


class Code:
    """One loaded image. `read` gives its bytes, and then those of what it was linked from."""

    def __init__(self, read: Callable[[], Sequence[bytes]], file: Path | None = None) -> None:
        self._read = read
        self.file = file

    @cached_property
    def _images(self) -> Sequence[bytes]:
        return self._read()

    @cached_property
    def modules(self) -> list[Ptx]:
        texts = [each.text for image in self._images for each in modules_of(image)]
        return [Ptx(text) for text in dict.fromkeys(texts)]

    @cached_property
    def fused(self) -> bool:
        """Whether ptxas was free to fuse `mul` and `add`. It records its options in the image."""
        return not any(map(_UNFUSED.search, self._images))

    def sources(self, kernel: str, triton_caches: Sequence[Path]) -> list[Ptx]:
        """The modules that define a kernel. Triton's own file has the source lines too."""
        cubins = [self.file] if self.file else []
        for folder in triton_caches if self._images[0].startswith(cubin.SIGNATURE) else ():
            cubins += folder.glob(f"*/{glob.escape(kernel[:150])}.cubin")
        for path in cubins:
            with contextlib.suppress(OSError):
                if path.with_suffix(".ttir").exists() and path.read_bytes() == self._images[0]:
                    cached = Ptx(path.with_suffix(".ptx").read_bytes(), path.with_suffix(".ptx"))
                    if kernel in cached.entries:
                        return [cached]
        return [each for each in self.modules if kernel in each.entries]


def best(sources: Sequence[Ptx], capability: int) -> Ptx | None:
    """The newest that the card can run, as the driver would choose; else the oldest."""
    runnable = [each for each in sources if each.runs_on(capability)]
    if runnable:
        return max(runnable, key=lambda each: each.target)
    return min(sources, key=lambda each: each.target, default=None)


class Loads:
    """Follows the calls that load and link code."""

    def __init__(self, agent: Agent) -> None:
        self._agent = agent
        self.codes: dict[int, Code] = {}  # by the handle of a module or library
        self.libraries: dict[int, None] = {}  # in the order of loading
        self._linking: dict[int, list[bytes]] = {}
        self._linked: dict[bytes, list[bytes]] = {}  # inputs, by the hash of the linker's cubin

    def note(self, stop: Stop) -> None:
        """A call that loads or links has succeeded."""
        agent = self._agent
        first, second = agent.words(stop.parameters, 2)
        if stop.function == "cuLinkAddData_v2":
            self._add_input(first, agent.read(*agent.words(stop.parameters + 16, 2)))
        elif stop.function == "cuLinkAddFile_v2":
            path = self._path(agent.word(stop.parameters + 16))
            self._add_input(first, read_bytes(path, limits.BINARY_BYTES))
        elif stop.function == "cuLinkComplete":
            linked = hashlib.sha256(self._image(agent.word(second))).digest()
            self._linked[linked] = self._linking.get(first, [])
        elif stop.function == "cuLibraryGetModule":
            if second in self.codes:
                self.codes[agent.word(first)] = self.codes[second]
        elif stop.function in ("cuModuleLoad", "cuLibraryLoadFromFile"):
            path = self._path(second)
            self.codes[agent.word(first)] = self._kept(read_bytes(path, limits.BINARY_BYTES), path)
        else:
            self.codes[agent.word(first)] = self._in_memory(second)
        if stop.function.startswith("cuLibraryLoad"):
            self.libraries[agent.word(first)] = None

    def forget(self, handle: int) -> Code | None:
        self.libraries.pop(handle, None)
        return self.codes.pop(handle, None)

    def end_linking(self, state: int) -> None:
        self._linking.pop(state, None)

    def triton_caches(self) -> list[Path]:
        chosen = self._agent.environment("TRITON_CACHE_DIR")
        home = self._agent.environment("TRITON_HOME") or self._agent.environment("HOME")
        folders = [chosen, home and os.path.join(home, ".triton/cache")]
        return [self._from_its_folder(each) for each in folders if each]

    def _in_memory(self, address: int) -> Code:
        if self._agent.read(address, 4) != struct.pack("<I", _WRAPPER_MAGIC):
            return self._kept(self._image(address))
        # The runtime registers thousands of these, and keeps them for as long as they are loaded.
        return Code(lambda: [self._image(each) for each in self._wrapped(address)])

    def _wrapped(self, address: int) -> Iterator[int]:
        _, version, image, inputs = _WRAPPER.unpack(self._agent.read(address, _WRAPPER.size))
        yield image
        while version == 2 and inputs and (image := self._agent.word(inputs)):
            yield image
            inputs += 8

    def _kept(self, image: bytes, file: Path | None = None) -> Code:
        inputs = self._linked.get(hashlib.sha256(image).digest(), []) if self._linked else []
        return Code(lambda: [image, *inputs], file)

    def _add_input(self, state: int, data: bytes) -> None:
        self._linking.setdefault(state, []).append(data)

    def _image(self, address: int) -> bytes:
        agent = self._agent
        start = agent.read(address, 4)
        if start == fatbin.SIGNATURE[:4]:
            size = 16 + agent.word(address + 8)
        elif start == cubin.SIGNATURE[:4]:
            programs, sections, *shapes = _ELF.unpack(agent.read(address, _ELF.size))
            size = max(programs + shapes[0] * shapes[1], sections + shapes[2] * shapes[3])
        else:
            return agent.string(address)
        if size > limits.BINARY_BYTES.value:
            raise PtxspliceError(f"a loaded image claims to have {size:,} bytes")
        return agent.read(address, size)

    def _path(self, address: int) -> Path:
        return self._from_its_folder(os.fsdecode(self._agent.string(address)))

    def _from_its_folder(self, path: str) -> Path:
        return Path(os.path.realpath(Path(f"/proc/{self._agent.pid}/cwd", path)))
