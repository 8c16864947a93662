"""ptxas: a quick check of PTX text, and its assembly into a cubin."""

from __future__ import annotations

import functools
import json
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ptxsplice.source import PtxspliceError, Source, Span, Unsupported
from ptxsplice.toolchain import cache, locate

_VARIABLE = "PTXSPLICE_PTXAS"
_OLDEST = 90  # every ptxas since 11.8 knows it, and it takes the PTX of all earlier targets
_THOR = (101, 110)  # one chip, before CUDA 13 and since; a ptxas knows only one of the names
_TARGET = re.compile(r'//[^\n]*|/\*.*?\*/|"[^"\n]*"|\.target\b[^.]*?\bsm_(\d+)([af]?)', re.S)
_VERSION = re.compile(r"//[^\n]*|/\*.*?\*/|\.version\b[^.]*?(\d+\.\d+)", re.S)
_MINOR_BEHIND = re.compile(r"Unsupported \.version (\d+)\.\d+; current version is '(\1\.\d+)'")
_DIAGNOSTIC = re.compile(r"^ptxas (?:.*?, line (\d+); )?(?:error|fatal)\s*: (.*)$", re.M)
_KINDS = {"Unresolved extern": "unresolved_extern", "Special register": "special_register"}
_NEEDS_VERSION = re.compile(r"requires (?:PTX ISA )?\.version (\d+)\.(\d+)")
_WARNING = re.compile(r"^ptxas .*?(?:warning\s*:|info\s*:(?=.*Performance Loss)) (.*)$", re.M)
_MORE_DIAGNOSTICS = 5
_HEADING = re.compile(r"(?:Compiling entry function '|Function properties for )([^\s']+)")
_FIGURES = {
    "registers": r"Used (\d+) registers",
    "shared_bytes": r"(\d+) bytes smem",
    "stack_bytes": r"(\d+) bytes stack frame",
    "spill_stores": r"(\d+) bytes spill stores",
    "spill_loads": r"(\d+) bytes spill loads",
}


class NeedsVersion(PtxspliceError):
    """The text uses something that came after its `.version`."""

    version: tuple[int, int]


class Usage(NamedTuple):
    """What one function costs. `registers` and `shared_bytes` are 0 for a `.func`."""

    registers: int = 0
    shared_bytes: int = 0
    stack_bytes: int = 0
    spill_stores: int = 0  # bytes
    spill_loads: int = 0


class Assembly(NamedTuple):
    cubin: bytes
    arch: str
    usage: dict[str, Usage]  # by function name
    log: str  # with ptxas's warnings
    relocatable: bool  # it names something `.extern`, so it cannot be loaded as it is
    cached: bool

    @property
    def warnings(self) -> list[str]:
        """With those about speed, which ptxas gives only as information."""
        return list(dict.fromkeys(_WARNING.findall(self.log)))


def path() -> str | None:
    """The ptxas in use: $PTXSPLICE_PTXAS, else NVIDIA's wheel, else a toolkit's."""
    chosen = os.environ.get(_VARIABLE)
    if not chosen:
        return locate.program("ptxas")
    if chosen.lower() == "none":
        return None
    if found := shutil.which(chosen) or shutil.which("ptxas", path=chosen):
        return found
    raise PtxspliceError(  # a mistyped path must not turn the checks off
        f"{_VARIABLE} is {chosen}, which is no program",
        hint="give the path of ptxas, or `none` to do without it",
    )


def available() -> bool:
    return path() is not None


def version() -> str:
    """Such as `13.0.88`."""
    return _version(_required())


def target_of(text: str) -> tuple[int, str]:
    """The number and the suffix of the text's `.target`: (90, "a")."""
    found = next((match for match in _TARGET.finditer(text) if match[1]), None)
    return (int(found[1]), found[2]) if found else (_OLDEST, "")


def arch_for(text: str, card: int | None = None) -> str:
    """The architecture to assemble for on a card (90 for sm_90), or on none in particular."""
    number, suffix = target_of(text)
    number = card or (number if suffix else max(number, _OLDEST))
    if number in _THOR and available():
        number = _THOR[not version().startswith(("11.", "12."))]
    return f"sm_{number}{suffix}"


def check(text: str, name: str = "<ptx>") -> None:
    """Raise what ptxas's front end objects to; many times quicker than assembling."""
    _invoke(Source(text, name), ["-c", f"-arch={arch_for(text).replace('sm', 'compute')}"])


def assemble(
    text: str,
    arch: str | None = None,
    *,
    name: str = "<ptx>",
    options: Sequence[str] = (),
    use_cache: bool = True,
    fuse: bool = False,
) -> Assembly:
    """Assemble with fusion off, so that storing a product cannot change any result.

    With `fuse`, ptxas may make one `fma` of a `mul` and an `add`, as it does for programs.
    """
    arch = arch or arch_for(text)
    flags = [f"-arch={arch}", f"--fmad={str(fuse).lower()}", "-v", *options]
    key = cache.key_of("ptxas", version(), text, *flags)
    if use_cache and (stored := cache.fetch(key)):
        head, _, cubin = stored.partition(b"\n")
        log, relocatable = json.loads(head)
        return Assembly(cubin, arch, _usage(log), log, relocatable, cached=True)
    source, relocatable = Source(text, name), "-c" in options
    try:
        cubin, log = _invoke(source, flags)
    except PtxspliceError as error:
        if error.kind != "unresolved_extern":
            raise
        (cubin, log), relocatable = _invoke(source, [*flags, "-c"]), True
    if use_cache:
        cache.store(key, json.dumps([log, relocatable]).encode() + b"\n" + cubin)
    return Assembly(cubin, arch, _usage(log), log, relocatable, cached=False)


def _required() -> str:
    if found := path():
        return found
    raise Unsupported(
        "there is no ptxas to use", hint=f"{locate.INSTALL}, or name one in {_VARIABLE}"
    )


def _execute(command: Sequence[str], folder: str | None = None) -> tuple[int, str]:
    try:
        done = subprocess.run(command, cwd=folder, capture_output=True, stdin=subprocess.DEVNULL)
    except OSError as error:
        raise Unsupported(
            f"cannot start {command[0]}: {error.strerror}", hint=locate.INSTALL
        ) from None
    return done.returncode, (done.stdout + done.stderr).decode(errors="replace").replace("\r", "")


@functools.cache
def _version(program: str) -> str:
    found = re.search(r"\bV(\d[\d.]*)", _execute([program, "--version"])[1])
    return found[1] if found else "unknown"


def _invoke(source: Source, flags: Sequence[str]) -> tuple[bytes, str]:
    program = os.path.abspath(_required())
    try:
        with tempfile.TemporaryDirectory(prefix="ptxsplice-") as folder:

            def attempt(text: str) -> tuple[int, str]:
                # ptxas refuses any non-ASCII byte, even in a comment, and a last line left open.
                Path(folder, "in.ptx").write_bytes(text.encode("ascii", "replace") + b"\n")
                return _execute([program, *flags, "in.ptx", "-o", "out.cubin"], folder)

            status, log = attempt(source.text)
            if status and (behind := _MINOR_BEHIND.search(log)):
                # Compilers state their own newest version, whether or not they use any of it.
                status, again = attempt(_with_version(source.text, behind[2]))
                log = log + again if status else again
            if status:
                raise _refusal(source, status, log)
            output = Path(folder, "out.cubin")
            return output.read_bytes() if output.exists() else b"", log
    except OSError as error:
        raise PtxspliceError(
            f"cannot use the temporary folder: {error.strerror}",
            hint="free some space, or set TMPDIR",
        ) from None


def _with_version(text: str, version: str) -> str:
    stated = next(match for match in _VERSION.finditer(text) if match[1])
    return text[: stated.start(1)] + version + text[stated.end(1) :]


def _refusal(source: Source, status: int, log: str) -> PtxspliceError:
    found = [(line, text) for line, text in _DIAGNOSTIC.findall(log) if "aborted due" not in text]
    if not found:
        return PtxspliceError(
            f"ptxas ended with status {status} on {source.name}: {log.strip()[-500:]}",
            hint=f"try another ptxas with {_VARIABLE}",
        )
    (line, first), *others = found
    message = f"ptxas refuses {'this' if line else source.name}: {first}"
    for other_line, text in others[:_MORE_DIAGNOSTICS]:
        message += f"\n  also{other_line and ' line '}{other_line}: {text}"
    span = line_span(source, int(line)) if line else None
    if "Unsupported .version" in first or "is not defined for option" in first:
        hint = f"name a newer ptxas in {_VARIABLE}; {_VARIABLE}=none does without its checks"
        return Unsupported(message, span, hint=hint, kind="old_ptxas")
    if needs := [tuple(map(int, n)) for _, text in found for n in _NEEDS_VERSION.findall(text)]:
        error = NeedsVersion(message, span, hint="raise the module's .version")
        error.version = max(needs)[0], max(needs)[1]
        return error
    kind = next((kind for words, kind in _KINDS.items() if words in log), "ptxas")
    return PtxspliceError(message, span, hint="correct the PTX", kind=kind)


def line_span(source: Source, line: int) -> Span:
    """A 1-based line without its indentation."""
    start = source.line_start(max(line, 1))
    text = source.text[start : source.line_start(max(line, 1) + 1)].rstrip()
    return Span(source, start + len(text) - len(text.lstrip()), start + len(text))


def _usage(log: str) -> dict[str, Usage]:
    """Code that does without the calling convention gets no `Function properties` heading."""
    figures: dict[str, dict[str, int]] = {}
    _, *parts = _HEADING.split(log)
    for name, text in zip(parts[::2], parts[1::2], strict=True):
        found = {field: re.search(pattern, text) for field, pattern in _FIGURES.items()}
        figures.setdefault(name, {}).update(
            {f: int(match[1]) for f, match in found.items() if match}
        )
    return {name: Usage(**fields) for name, fields in figures.items()}
