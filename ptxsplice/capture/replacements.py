"""The kernels that take others' places: reading them, matching them, and loading them."""

from __future__ import annotations

import os
import re
import threading
from dataclasses import dataclass, field
from pathlib import Path

from ptxsplice import ir
from ptxsplice.capture import variables
from ptxsplice.capture.code import Ptx
from ptxsplice.capture.driver import Driver
from ptxsplice.capture.folders import ORIGIN
from ptxsplice.capture.kernels import Loaded
from ptxsplice.ir.model import Function, Module, Variable
from ptxsplice.plan import load_plan
from ptxsplice.plan.footprint import footprint
from ptxsplice.plan.linking import require_supplied
from ptxsplice.plan.signature import shown
from ptxsplice.recipe.loading import Layer
from ptxsplice.recipe.splicing import Spliced, splice
from ptxsplice.source import PtxspliceError
from ptxsplice.source.files import StrPath
from ptxsplice.toolchain import ptxas

Source = Layer | Module | Spliced

# Of CUfunction_attribute.
_STATIC_SHARED, _DYNAMIC_SHARED = 1, 8
_SET_BY_PROGRAMS = (9, 11, 12, 13, 15)  # the carveout, the cluster, and how it is scheduled
_NON_PORTABLE_CLUSTERS = 14


@dataclass(eq=False)
class Replacement:
    name: str  # as the user gave it
    module: Module
    entries: dict[str, Function]
    original: Module | None  # what it was made from, if that is known
    # IR is built on first use, and several processes may ask at once.
    lock: threading.Lock = field(default_factory=threading.Lock)

    def is_for(self, loaded: Loaded) -> bool:
        """Builds of a kernel share its name, and Triton's differ in their tiles."""
        name = loaded.kernel.name
        if self.original is None or not loaded.sources or name not in self.original.functions:
            return True
        wanted = _statements(self.original.functions[name])
        return any(_statements(each.module.functions[name]) == wanted for each in loaded.sources)


def read(source: Source, entry: str | None, original: StrPath | None) -> Replacement:
    """Refuses what could not be loaded, before the program has started."""
    name = "the replacement"
    if isinstance(source, (str, os.PathLike)):
        name, suffix = os.fspath(source), Path(source).suffix.lower()
        if suffix == ".ptx" or (suffix != ".py" and os.path.isfile(name)):
            source = ir.load(name)
        elif Path(name, ORIGIN).is_file() and not Path(name, "recipe.py").exists():
            plan = load_plan(name)  # a capture, whose kernel.ptx has been edited
            source, entry = plan.open_module(), entry or plan.launches[0].entry
    if isinstance(source, Module):
        module, made_from = source, None if original is None else ir.load(original)
        chosen = [ir.select_function(module, entry)] if entry else module.entries
    else:
        spliced = source if isinstance(source, Spliced) else splice(source)
        module, made_from = spliced.module, spliced.original.module
        chosen = [module.functions[spliced.original.name]]
    if not chosen or not all(each.is_entry for each in chosen):
        raise PtxspliceError(f"{name} has no kernel to launch", hint="give PTX with an .entry")
    for each in chosen:
        for function in footprint(each).functions:
            if not (function.defined or function.alias_of):
                require_supplied(function)
    if ptxas.available():
        ptxas.check(module.text, module.source.name)
    return Replacement(name, module, {each.name: each for each in chosen}, made_from)


def check_parameters(driver: Driver, loaded: Loaded, entry: Function) -> None:
    sizes = [each.size for each in driver.parameters(loaded.function)]
    own = [each.size for each in entry.params]
    if sizes != own:
        raise PtxspliceError(f"its parameters have {own} bytes, but the program's have {sizes}")
    originals = loaded.kernel.ptx.module.functions[entry.name].params if loaded.kernel.ptx else ()
    for index, (new, old) in enumerate(zip(entry.params, originals, strict=False)):
        if {new.type[0], old.type[0]} in ({"f", "u"}, {"f", "s"}):
            raise PtxspliceError(
                f"its parameter {index} is {shown(new)}, but the program's is {shown(old)}"
            )


def shared_variables(driver: Driver, loaded: Loaded, module: Module) -> dict[Variable, int]:
    addresses = {}
    for variable in variables.shareable(module):
        if span := driver.variable(loaded.module, variable.name):
            if variable.size not in (0, len(span)):
                raise PtxspliceError(
                    f"its variable {variable.name} has {variable.size:,} bytes, "
                    f"but the program's has {len(span):,}",
                    hint="rename it, to keep it apart",
                )
            addresses[variable] = span.start
    return addresses


def other_initial_values(shared: dict[Variable, int], original: Ptx | None) -> list[str]:
    """The shared variables that the replacement would have started with other values."""
    theirs = original.module.variables if original else {}

    def values(variable: Variable) -> str:
        return re.sub(r"\s+", "", variable.span.text.partition("=")[2])

    return [
        each.name
        for each in shared
        if each.name in theirs and values(each) not in ("", values(theirs[each.name]))
    ]


def load(driver: Driver, loaded: Loaded, module: Module, fuse: bool) -> int:
    """Load a module beside a kernel's, with that one's variables. Returns its handle."""
    text = variables.sharing(module, shared_variables(driver, loaded, module))
    if not Ptx(text.encode()).runs_on(loaded.card.capability):
        raise PtxspliceError(f"it is for {module.target}, which {loaded.card.name} cannot run")
    if ptxas.available():
        arch = ptxas.arch_for(text, loaded.card.capability)
        image = ptxas.assemble(text, arch, name=module.source.name, fuse=fuse).cubin
    else:
        image = text.encode("ascii", "replace") + b"\n\0"  # the driver assembles it
    with driver.agent.copied(image) as address:
        return driver.get("cuModuleLoadData", address)


def stand_in(driver: Driver, loaded: Loaded, module: int) -> int:
    """The kernel's namesake in a module, ready for any launch that the program makes."""
    function = driver.get("cuModuleGetFunction", module, loaded.kernel.name)
    if driver.parameters(function) != driver.parameters(loaded.function):
        raise PtxspliceError("its parameters are aligned otherwise than the program's")
    room = loaded.card.shared_memory - driver.attribute(function, _STATIC_SHARED)
    driver.call("cuFuncSetAttribute", function, _DYNAMIC_SHARED, room)
    # These fail on a card without clusters, and where the PTX fixes the value.
    driver.status("cuFuncSetAttribute", function, _NON_PORTABLE_CLUSTERS, 1)
    for attribute in _SET_BY_PROGRAMS:
        value = driver.find("cuFuncGetAttribute", attribute, loaded.function)
        if value != driver.find("cuFuncGetAttribute", attribute, function):
            driver.status("cuFuncSetAttribute", function, attribute, value)
    return function


def _statements(function: Function) -> list[str]:
    return ["".join(each.span.text.split()) for each in function.body.instructions]
