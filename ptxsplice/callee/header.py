"""The C++ side of a cut, for CUDA or HIP: its header, and a callee to fill in."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterator
from pathlib import Path

from ptxsplice.callee import members, names
from ptxsplice.callee.fragments import FragmentType, accumulator_places, fragment_type
from ptxsplice.callee.views import Views, views
from ptxsplice.probes.window import Window
from ptxsplice.rewrite import report
from ptxsplice.rewrite.calls import POINTERS, Slot
from ptxsplice.rewrite.interface import Abi
from ptxsplice.source import PtxspliceError, Unsupported, suggest

LANGUAGES = ("cuda", "hip")

_COMMENT = re.compile(r"(?:^|  ) *//.*", re.MULTILINE)


def header(abi: Abi, language: str = "cuda", window: Window | None = None) -> str:
    """The header through which C++ defines a cut's callee. It needs no other include file.

    With a `window`, its probe calls can also store into the host's buffer.
    """
    if language == "cuda":
        names.require_free(abi.name)
    return _header(abi, language, window, first_edition=False, duties=True)


def cuda_code(abi: Abi, window: Window | None) -> str:
    """What a CUDA callee is compiled against, if it includes its header."""
    return code_of(_header(abi, "cuda", window, first_edition=False))


def first_edition(abi: Abi, window: Window | None) -> str:
    """The CUDA header's code as version 0.1.0 wrote it, which its stored callees are stamped with.

    The template marks all that has been added since, and the rest of it must not change.
    """
    return code_of(_header(abi, "cuda", window, first_edition=True))


def _header(
    abi: Abi, language: str, window: Window | None, first_edition: bool, duties: bool = False
) -> str:
    _check(abi, language)
    probes = probed_phases(abi)
    given, taken = members.inputs(abi), members.outputs(abi, [*probes.values()])
    withheld = members.withheld(abi)
    typed = Views.none(given, taken) if first_edition else typed_views(abi)
    returned = [slot for slot in abi.prototype.results if slot.way == "param"]
    return render(
        "header.h.j2",
        abi=abi,
        hip=language == "hip",
        duties=report.obligations(abi) if duties else [],
        withheld=withheld.members,
        types=[*given.types, *withheld.types, *probes.values(), *taken.types, *typed.types],
        views=typed,
        given=given,
        taken=taken,
        known=list(members.known(abi)),
        probes=probes,
        window=window,
        window_code=list(_window_code(abi, [*probes], window)) if window else [],
        returned=returned,
        pointers=POINTERS,
        word=_word,
        fingerprint=fingerprint(abi),
        constants=constants_fingerprint(abi),
        first_edition=first_edition,
    )


def skeleton(abi: Abi, language: str = "cuda") -> str:
    """A callee that compiles, returns zeros and probes each phase."""
    _check(abi, language)
    probes = probed_phases(abi)
    typed = typed_views(abi)
    results = [view.member for view in typed.taken]
    return render(
        "callee.cu.j2",
        abi=abi,
        hip=language == "hip",
        given=[view.member for view in typed.given],
        probes=probes,
        results=results,
        kept={member.type: member.name for member in results},
    )


def fingerprint(abi: Abi) -> str:
    """What compiled code takes for granted about its arguments and results, beyond their widths."""
    types = [*members.inputs(abi).types, *members.outputs(abi, []).types]
    maps = [(kind.element, kind.maps) for kind in types]
    slots = [tuple(slot) for slot in (*abi.prototype.arguments, *abi.prototype.results)]
    return _digest(slots, maps)


def constants_fingerprint(abi: Abi) -> str:
    """What compiled code has taken from the header and is never told again: the inputs that it
    works out itself, the layouts of what is not passed, and the meaning of each exit code."""
    known = [(k.member.name, k.member.type, k.code, k.operands) for k in members.known(abi)]
    typed = typed_views(abi)
    types = [*members.withheld(abi).types, *probed_phases(abi).values(), *typed.types]
    parts = [[part.name for part in view.parts] for view in (*typed.given, *typed.taken)]
    layouts = [(kind.name, kind.element, kind.registers, kind.extents, kind.maps) for kind in types]
    return _digest(known, layouts, parts, [each.kind for each in abi.exits])


def _digest(*facts: object) -> str:
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:16]


def code_of(generated: str) -> str:
    """A header without its comments, which name lines and registers and so change with them."""
    return "\n".join(filter(None, _COMMENT.sub("", generated).split("\n")))


def render(template: str, **values: object) -> str:
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent / "templates"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["comment"] = lambda text: " ".join(text.split()).rstrip("\\/? ")
    return environment.get_template(template).render(values)


def require_language(language: str) -> None:
    if language not in LANGUAGES:
        raise PtxspliceError(
            f"there is no language {language!r}", hint=suggest(language, LANGUAGES)
        )


def _check(abi: Abi, language: str) -> None:
    require_language(language)
    names.require_identifier(abi.name)
    slots = (*abi.prototype.arguments, *abi.prototype.results)
    if abi.function.module.address_size != 64 or any(slot.size > 8 for slot in slots):
        raise Unsupported(
            "C++ callees take neither 128-bit registers nor 32-bit addresses",
            hint="write the callee in PTX, or choose another region",
        )
    if language == "hip" and sum(slot.way == "param" for slot in abi.prototype.results) > 1:
        raise Unsupported(
            "on amdgcn a returned struct does not have the signature of the call",
            hint="use the dialect zluda, or the way back local or shared",
        )


def typed_views(abi: Abi) -> Views:
    probes = [*probed_phases(abi).values()]
    given, taken = members.inputs(abi), members.outputs(abi, probes)
    declared = [*given.types, *members.withheld(abi).types, *probes, *taken.types]
    return views(abi, given, taken, declared)


def probed_phases(abi: Abi) -> dict[str, FragmentType]:
    """The accumulators of each phase that is completed inside the region."""
    found = {}
    for phase in abi.phases:
        if all(abi.region.holds(chain.final.index) for chain in phase.chains):
            places = [[place] for place in accumulator_places(phase)]
            if kind := fragment_type(f"{phase.name}_D", places):
                found[phase.name] = kind
    return found


def _window_code(
    abi: Abi, phases: list[str], window: Window
) -> Iterator[tuple[str, list[str], str]]:
    """A preprocessor condition, the phases that it turns on, and their functions."""
    from ptxsplice.probes.window_header import probe_functions

    if window.layout == "d4r":  # it holds one phase at a time
        for name in phases:
            code = probe_functions(abi.function, name, window, abi.policy)
            yield f"PTXSPLICE_PROBES == {name[1:]}", [name], code
    elif phases:
        yield "PTXSPLICE_PROBES", phases, probe_functions(abi.function, None, window, abi.policy)


def _word(slot: Slot) -> str:
    return f"u{8 * slot.size}"
