"""A report in words. The terminal and the HTML page share these."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence

from ptxsplice.analysis.origins.model import Lines, Origin, loaded_through
from ptxsplice.analysis.phases import Phase, op_of
from ptxsplice.binary.demangle import short
from ptxsplice.explain.model import Explanation, Findings, LoopFacts, Stretch
from ptxsplice.explain.stretches import GLUE

_WORDS = {
    "zero": "zero",
    "constant": "a constant",
    "undefined": "a register that may be unset, or is a .reg parameter",
    "call": "the result of a call",
    "earlier": "earlier values, not followed",
}
_NAMED_IN_A_CELL = 3
_BASE_WIDTH = 20
_OPCODES_A_KIND = 6
_MOST_LISTED = 6


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}" + ("" if number == 1 else "es" if noun.endswith("s") else "s")


def lines(span: Lines) -> str:
    return f"line{'s' * (span.first != span.last)} {span}"


def summary(report: Findings) -> str:
    mma = sum(len(explanation.phase.mma) for explanation in report.explanations)
    return f"{counted(len(report.explanations), 'phase')}, {mma} mma" if mma else "no phases"


def title(report: Findings) -> str:
    return short(report.function.name, 160)


def shape(phase: Phase) -> str:
    return "-" if phase.m is None else f"{phase.m}x{phase.n}x{phase.k}"


def types(phase: Phase) -> str:
    return ", ".join(f"{a} x {b} -> {d}" for a, b, d in _each(phase, "a_type", "b_type", "d_type"))


def _each(phase: Phase, *fields: str) -> list[tuple[object, ...]]:
    """The different values that the phase's instructions have for some fields."""
    ops = dict.fromkeys(map(op_of, phase.mma))
    return list(dict.fromkeys(tuple(getattr(op, field) for field in fields) for op in ops))


def gemm(phase: Phase) -> str:
    """The shape, and how the instructions make it up."""
    op, steps = phase.op, sorted({len(chain.steps) for chain in phase.chains})
    each = counted(steps[0], "k-step") if len(steps) == 1 else f"{steps[0]} to {steps[-1]} k-steps"
    forms = " and ".join(f"{family} {shape}" for family, shape in _each(phase, "family", "shape"))
    parts = f"{each} of {'sparse ' * (op.sparse and op.family == 'wgmma')}{forms}"
    if phase.m is None or phase.n is None:
        return f"no full grid: {counted(len(phase.chains), 'chain')}, {parts}"
    who = "warpgroup" if op.family == "wgmma" else "warp"
    if (op.family, op.shape, op.a_type) == ("mma", "m8n8k4", "f16"):
        who = "quarter of a warp"
    tiles = f"{phase.m // op.m} x {phase.n // op.n} tiles"
    return f"M={phase.m} N={phase.n} K={phase.k} for each {who}: {tiles}, {parts}"


def loop(facts: LoopFacts, phase: Phase) -> str:
    parts = [lines(facts.lines)]
    if facts.depth > 1:
        parts.append(f"inside {counted(facts.depth - 1, 'other loop')}")
    if facts.passes:
        parts.append(counted(facts.passes, "pass"))
    if facts.accumulates and facts.always:
        parts.append("each pass adds to the last" + f", to K={facts.k}" * bool(facts.k))
    elif facts.accumulates:
        parts.append("a pass may add to the last")
    elif not facts.always:
        parts.append("a pass may skip mma")
    if not facts.whole:
        parts.append("with more of the phase's mma outside it")
    return ", ".join(parts)


def merged(origins: Sequence[Origin]) -> list[Origin]:
    """The origins, with a long list of earlier phases, as a residual stream has, made one."""
    alike = [o for o in origins if o.phase and o.computed and not o.previous_pass]
    if len(alike) <= _NAMED_IN_A_CELL:
        return list(origins)
    runs = phase_list([o.phase for o in alike if o.phase]).split(", ")
    names = ", ".join(["earlier phases"] * (len(runs) > _MOST_LISTED) + runs[-_MOST_LISTED:])
    return [Origin("phases", True, names), *(o for o in origins if o not in alike)]


def origin(found: Origin) -> str:
    """One origin in full, less what was stored there."""
    if found.kind in _WORDS:
        return "constants and indices" if found.computed else _WORDS[found.kind]
    if found.kind == "phase":
        text = f"{found.phase}'s result" + " of the previous pass" * found.previous_pass
    elif found.kind == "phases":
        text = f"the results of {found.phase}"
    elif found.kind == "parameter":
        text = str(found.base)
    else:
        text = (
            f"{found.kind} memory"
            if found.kind not in ("texture", "surface")
            else f"a {found.kind}"
        )
        if found.pointers and not (found.address or "").startswith(str(found.base)):
            text += f" {_through(found)}"
        elif found.address:
            text += f" at {found.address}"
        how = counted(found.loads, "load") if found.loads else "by descriptor"
        text += f" ({how}, {lines(found.lines)})" if found.lines else ""
    return ("converted from " if found.only_converted else "computed from " * found.computed) + text


def _through(found: Origin) -> str:
    if any(pointer.indirect for pointer in found.pointers):
        return f"at an address that is read through {found.base}"
    return f"of {found.base}"


def staging(found: Origin) -> str | None:
    """What was stored in shared memory, where an origin is that."""
    if found.stored_at is None:
        return "what is stored there is not known" if found.kind == "shared" else None
    names = list(dict.fromkeys(_stored(found.stored_from)))
    names = [name for name in names if name != "zero"] or names
    if len(names) > _MOST_LISTED:
        names = ["...", *names[-_MOST_LISTED:]]
    verb = "last stored" if found.surely_stored else "an address is not known; perhaps stored"
    return f"{verb} at {lines(found.stored_at)}" + f", from {', '.join(names)}" * bool(names)


def _stored(origins: Iterable[Origin], computed: bool = False) -> Iterator[str]:
    for found in origins:
        is_computed = computed or (found.computed and not found.only_converted)
        if found.phase:
            yield found.phase + "'" * found.previous_pass
        elif found.stored_from and found.surely_stored:
            yield from _stored(found.stored_from, is_computed)
        elif found.kind in ("zero", "constant", "call", "earlier"):
            yield origin(found)
        elif found.kind != "undefined":
            name = found.base or f"{found.kind} memory"
            if any(pointer.indirect for pointer in found.pointers):
                name = f"an address read through {name}"
            yield name + " by a tensor map" * found.tensor_map + " (computed)" * is_computed


def _briefly(origins: Iterable[Origin], spaces: bool) -> list[str]:
    names = []
    for found in origins:
        if found.phase:
            names.append(found.phase + "'" * found.previous_pass)
        elif not spaces and found.base:
            names.append(found.base)
        elif found.kind not in ("undefined", "earlier"):
            names.append(found.kind)
    return list(dict.fromkeys(names))


def cell(origins: Sequence[Origin]) -> str:
    """Origins in a word each; a prime marks the previous pass."""
    names = _briefly(origins, spaces=True)
    names = [name for name in names if name != "parameter"] or names  # a scale is no source
    shown = names if len(names) <= _NAMED_IN_A_CELL else ["...", *names[-_NAMED_IN_A_CELL:]]
    return ",".join(shown) or "?"


def behind(origins: Sequence[Origin], space: str) -> str:
    """What one memory space of a cell holds: the source of what was stored, else its base."""
    for found in origins:
        if found.kind == space:
            # The latest phase, else the one parameter that it is loaded through.
            phases = [each for each in found.stored_from if each.phase and found.surely_stored]
            names = _briefly(phases[-1:], False) or sorted(
                {p.name for p in loaded_through([found])}
            )
            if found.stored_at and len(names) == 1:
                return f"from {names[0]}"
            return (found.base or "")[:_BASE_WIDTH]
    return ""


def work(kinds: Mapping[str, Mapping[str, tuple[int, int]]]) -> list[tuple[str, str]]:
    """For each kind of work but glue, its commonest opcodes with their counts."""
    rows = []
    for kind, opcodes in kinds.items():
        ranked = sorted(opcodes.items(), key=lambda item: -item[1][1])
        parts = [
            f"{least}{f'-{most}' * (most != least)} {opcode}"
            for opcode, (least, most) in ranked[:_OPCODES_A_KIND]
        ]
        if rest := len(ranked[_OPCODES_A_KIND:]):
            parts.append(counted(rest, "other"))
        if kind != GLUE:
            rows.append((kind, ", ".join(parts)))
    return rows


def stretch(code: Stretch) -> str:
    if code.lines is None:
        return "nothing"
    totals = [
        f"{sum(opcodes.values())} {_noun(kind, sum(opcodes.values()))}"
        for kind, opcodes in code.work.items()
        if kind != GLUE
    ]
    return f"{spans(code)}: " + (", ".join(totals) or f"only {GLUE}")


def spans(code: Stretch) -> str:
    first, *others = code.spans
    more = f" and {len(others) - _MOST_LISTED} more" * (len(others) > _MOST_LISTED)
    head = f"lines {first}" if others else lines(first)
    return ", ".join([head, *map(str, others[:_MOST_LISTED])]) + more


def conditional(explanation: Explanation) -> str:
    count, total = explanation.conditional, len(explanation.phase.mma)
    return f"{count} of its {total} mma may not run; the shape counts each that adds to a sum"


def _noun(kind: str, count: int) -> str:
    singular = {"copies": "copy", "branches": "branch"}.get(kind, kind.removesuffix("s"))
    return singular if count == 1 else kind


def then(explanation: Explanation) -> str:
    return f"{explanation.epilogue}, " * bool(explanation.epilogue) + stretch(explanation.after)


def phase_list(names: Sequence[str]) -> str:
    """`P1..P3, P7`."""
    runs: list[list[str]] = []
    for name in names:
        if runs and int(runs[-1][-1][1:]) + 1 == int(name[1:]):
            runs[-1].append(name)
        else:
            runs.append([name])
    return ", ".join(f"{run[0]}..{run[-1]}" if len(run) > 2 else ", ".join(run) for run in runs)
