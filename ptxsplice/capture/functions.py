"""From the handle in a launch to its kernel, its module and its PTX."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence

from ptxsplice.capture.code import Code, Loads, Ptx, best
from ptxsplice.capture.driver import Driver
from ptxsplice.capture.kernels import Kernel, Loaded, Watcher
from ptxsplice.source import PtxspliceError


class Functions:
    """`supplied` are the user's modules, for kernels that the program has only as machine code."""

    def __init__(
        self, driver: Driver, loads: Loads, watcher: Watcher, supplied: Sequence[Ptx]
    ) -> None:
        self._driver, self._loads, self._watcher, self._supplied = driver, loads, watcher, supplied
        self.kernels: dict[tuple[str, str], Kernel] = {}
        self._loaded: dict[tuple[int, int], Loaded] = {}  # by handle and context
        self._origins: dict[int, int] = {}  # the CUkernel that a CUfunction was taken from

    def note_origin(self, function: int, kernel: int) -> None:
        self._origins[function] = kernel

    def resolve(self, handle: int, context: int) -> Loaded:
        """A handle is a CUfunction, a CUkernel, or a replacement that a graph holds."""
        if (handle, context) not in self._loaded:
            driver, function = self._driver, handle
            if not (module := driver.find("cuFuncGetModule", handle)):
                function = driver.get("cuKernelGetFunction", handle)
                module = driver.get("cuFuncGetModule", function)
                self._origins[function] = handle
            if (function, context) not in self._loaded:
                self._loaded[function, context] = loaded = self._first_seen(
                    function, module, context
                )
                if loaded.replacement:
                    self._loaded[loaded.replacement, context] = loaded
            self._loaded[handle, context] = self._loaded[function, context]
        return self._loaded[handle, context]

    def unload(self, handle: int) -> set[int]:
        """Forget a module or library. Returns its handles, which the driver may use again."""
        code = self._loads.forget(handle)
        gone = {
            key
            for key, each in self._loaded.items()
            if each.module == handle or (code is not None and each.code is code)
        }
        for key in gone:
            del self._loaded[key]
            self._origins.pop(key[0], None)
        return {function for function, _ in gone}

    def _first_seen(self, function: int, module: int, context: int) -> Loaded:
        driver = self._driver
        name = driver.agent.string(driver.get("cuFuncGetName", function)).decode(errors="replace")
        card, code = driver.card(), self._code(function, module, name)
        cared = self._watcher.cares(name)
        sources, absence = self._sources(code, name) if cared else ([], "")
        kernel = Kernel(name, best(sources, card.capability), absence)
        kernel = self.kernels.setdefault(kernel.identity, kernel)
        loaded = Loaded(kernel, function, module, context, card, code, sources)
        if cared:
            with contextlib.suppress(PtxspliceError):
                loaded.fused = code is None or code.fused
            self._watcher.met(driver, loaded)
        return loaded

    def _code(self, function: int, module: int, name: str) -> Code | None:
        if function in self._origins:
            library = self._driver.find("cuKernelGetLibrary", self._origins[function])
            if library in self._loads.codes:
                return self._loads.codes[library]
        return self._loads.codes.get(module) or self._search_libraries(function, name)

    def _search_libraries(self, function: int, name: str) -> Code | None:
        """A graph's node has a function that the driver took from a library, without telling."""
        for library in reversed(self._loads.libraries) if self._watcher.cares(name) else ():
            kernel = self._driver.find("cuLibraryGetKernel", library, name)
            if kernel and self._driver.find("cuKernelGetFunction", kernel) == function:
                return self._loads.codes.get(library)
        return None

    def _sources(self, code: Code | None, name: str) -> tuple[list[Ptx], str]:
        absence = "it was loaded as machine code only"
        try:
            if code is None:
                absence = "it came from no module that the program was seen to load"
            elif own := code.sources(name, self._loads.triton_caches()):
                return own, ""
        except PtxspliceError as error:
            absence = f"its module cannot be read: {error.message}"
        return [each for each in self._supplied if name in each.entries], absence
