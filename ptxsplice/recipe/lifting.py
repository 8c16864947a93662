"""`lift`: a layer or a kernel as C++, checked against the original where there is a plan."""

from __future__ import annotations

import re
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ptxsplice import ir
from ptxsplice.callee.header import require_language
from ptxsplice.callee.support import FILE_NAME, support_header
from ptxsplice.compare import Comparison, compare_dumps
from ptxsplice.ir.model import Function, Module
from ptxsplice.lift.source_file import callee_source, kernel_source
from ptxsplice.lift.tokens import count_tokens
from ptxsplice.plan import open_plan
from ptxsplice.recipe import reference
from ptxsplice.recipe.loading import load_recipe
from ptxsplice.recipe.scaffolding import launched_kernel, new_layer
from ptxsplice.recipe.verification import Verification
from ptxsplice.recipe.verifying import verify
from ptxsplice.source import Edit, PtxspliceError
from ptxsplice.source.files import StrPath, protect_inputs, write_text
from ptxsplice.toolchain import clang, nvrtc


@dataclass(frozen=True)
class Lifted:
    """What was written. It is false if a plan showed it to differ from the original."""

    source: Path
    text: str  # of `source`
    files: tuple[Path, ...]
    instructions: int  # of the PTX that was lifted
    notes: tuple[str, ...] = ()
    check: Verification | Comparison | None = None  # None without a plan

    @property
    def tokens(self) -> int:
        return count_tokens(self.text)

    @property
    def verified(self) -> bool | None:
        """None where there was no plan to check with."""
        if self.check is None:
            return None
        return self.check.passed if isinstance(self.check, Verification) else self.check.equal

    def __bool__(self) -> bool:
        return self.verified is not False

    def __str__(self) -> str:
        """The report that the command prints."""
        lines = [f"wrote {path}" for path in self.files]
        lines += (f"note: {note}" for note in self.notes)
        lines.append(
            f"{self.instructions:,} instructions became {len(self.text.splitlines()):,} lines"
        )
        if self.check is None:
            return "\n".join([*lines, "not verified: give --plan to check it against the original"])
        lines += ["", str(self.check)]
        if not self.verified:
            lines.append("not verified: do not rely on the lifted code")
        return "\n".join(lines)

    def to_json(self) -> dict[str, Any]:
        return {
            "source": str(self.source),
            "files": [str(path) for path in self.files],
            "instructions": self.instructions,
            "tokens": self.tokens,
            "notes": list(self.notes),
            "verified": self.verified,
            "check": None if self.check is None else self.check.to_json(),
        }


def lift_layer(
    module: StrPath,
    folder: StrPath,
    *,
    region: str = "body",
    entry: str | None = None,
    name: str | None = None,
    language: str = "cuda",
    arch: str | None = None,
    plan: StrPath | None = None,
    returns: str | None = None,
    dialect: str | None = None,
    block: Sequence[int] | None = None,
    return_space: str | None = None,
    policy: str = "dataflow",
    backend: str = "cpu",
    model: str | None = None,
) -> Lifted:
    """Write a layer whose callee is a region of the kernel, as C++ with the same bits.

    With a `plan`, also record the layer's dump and verify the callee against it. A file that is
    there with other contents is kept as NAME.bak.
    """
    folder = Path(folder)
    layer = new_layer(
        module,
        region,
        folder,
        entry=entry,
        name=name,
        language=language,
        arch=arch,
        plan=plan,
        returns=returns,
        dialect=dialect,
        block=block,
        return_space=return_space,
        policy=policy,
        by_lines=True,
    )
    text = callee_source(layer.abi, language)
    texts = {**layer.texts, layer.source: text, folder / FILE_NAME: support_header()}
    _write(texts, layer.abi.function, plan)
    found = Lifted(
        layer.source, text, tuple(texts), len(layer.abi.region.instructions), layer.abi.notes
    )
    if plan is None:
        return found
    dump = reference.record_layer(folder, backend=backend, model=model)
    found = replace(found, files=(*found.files, dump))
    if language == "cuda":
        return replace(found, check=verify(folder, backend=backend, model=model))
    if backend == "cpu" and clang.available():
        return replace(found, check=verify(folder, model=model, rounding=True))
    note = "its text was checked as CUDA: running it as HIP takes the `hip` extra and the CPU"
    return replace(
        found,
        notes=(*found.notes, note),
        check=_as_cuda(folder, layer.abi.name, text, backend, model),
    )


def _as_cuda(folder: Path, name: str, text: str, backend: str, model: str | None) -> Verification:
    recipe = load_recipe(folder)
    with tempfile.TemporaryDirectory() as scratch:
        write_text(source := Path(scratch, f"{name}.cu"), text)
        write_text(Path(scratch, FILE_NAME), support_header())
        cut = replace(recipe.cuts[0], callee=source, arch=None, name=name)
        found = verify(replace(recipe, cuts=[cut], dialect="ptx"), backend=backend, model=model)
    return replace(found, recipe=recipe)


def lift_kernel(
    module: StrPath,
    output: StrPath,
    *,
    entry: str | None = None,
    language: str = "cuda",
    plan: StrPath | None = None,
    policy: str = "dataflow",
    backend: str = "cpu",
    model: str | None = None,
) -> Lifted:
    """Write a whole kernel as one `__global__` function, and the support header beside it.

    With a `plan`, also compile it and compare its results with the original's.
    """
    output = Path(output)
    require_language(language)
    if output.is_dir() or output.name == FILE_NAME:
        raise PtxspliceError(
            f"{output} cannot be the source file", hint="name a file such as kernel.cu"
        )
    function, _ = launched_kernel(module, entry, plan, None)
    text = kernel_source(function, language, policy)
    texts = {output: text, output.with_name(FILE_NAME): support_header()}
    _write(texts, function, plan)
    found = Lifted(output, text, tuple(texts), len(function.body.instructions))
    if plan is None:
        return found
    original = open_plan(plan).with_module(function.module)
    rebuilt = original.with_module(
        with_kernel(function, compile_kernel(text, function, str(output)))
    )
    results = (reference.run_outputs(each, backend, model) for each in (original, rebuilt))
    return replace(found, check=compare_dumps(*results))


def compile_kernel(text: str, function: Function, name: str = "lifted.cu") -> Module:
    """A lifted kernel, for the target of the one that it was lifted from."""
    options = [
        "-std=c++17",
        *["-rdc=true"] * bool(re.search(r'^extern "C" __device__', text, re.MULTILINE)),
    ]
    ptx = nvrtc.compile_ptx(
        text, name, function.module.target, {FILE_NAME: support_header()}, options
    )
    return ir.parse(ptx, f"{name} as PTX")


def with_kernel(function: Function, compiled: Module) -> Module:
    """The function's module with another in its place, and the other kernels still there."""
    host = function.module
    spans = {
        variable.span for name, variable in host.variables.items() if name in compiled.variables
    }
    spans |= {each.span for name, each in host.functions.items() if name in compiled.functions}
    edits = [Edit(span.start, span.end, "") for span in spans]
    rest = host.source.patched(edits, host.header_end)
    if (
        all(each.name in compiled.functions for each in host.entries)
        and host.variables.keys() <= compiled.variables.keys()
    ):
        return compiled
    return ir.parse(compiled.text + rest, compiled.source.name)


def _write(texts: dict[Path, str], function: Function, plan: StrPath | None) -> None:
    """Nothing is written if the plan cannot check it."""
    inputs = [Path(function.module.source.name)]
    if plan is not None:
        checking = open_plan(plan).with_module(function.module)
        inputs += checking.paths
        if (
            not any(checking.entry(launch) is function for launch in checking.launches)
            and function.is_entry
        ):
            raise PtxspliceError(
                f"{plan} does not launch {function.name}", hint="give a plan that does"
            )
    for path in texts:
        protect_inputs(path, inputs)
    for path, text in texts.items():
        write_text(path, text, backup=path.name != FILE_NAME)
