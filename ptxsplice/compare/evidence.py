"""What two files say about their runs, and what that means for their comparison."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from ptxsplice.dump.model import Contents
from ptxsplice.source import PtxspliceError

OUTPUT_HASH = "output "  # and a buffer's name: a key of the evidence
ZLUDA_MODEL = "sm_120"  # ZLUDA's fp8 mma sums each instruction exactly, as this does
_HASH_SHOWN = 19


class Objection(NamedTuple):
    """Why two dumps are not equal, whatever their sites hold."""

    site: str
    message: str


def require_comparable(
    a: Contents, b: Contents, other_inputs: bool, other_model: bool
) -> list[str]:
    """Refuse runs that were not meant to agree. Returns notes of what was allowed."""
    notes = []
    if _differ(a, b, "inputs"):
        if not _both(a, b, "data"):  # one hash covers both in a file of the first release
            notes += _allow(a, b, "inputs", "inputs or launch shapes", other_inputs, "inputs")
        elif _differ(a, b, "data"):
            notes += _allow(a, b, "data", "inputs", other_inputs, "inputs")
        else:
            notes.append("A and B have the same inputs, and were launched in different shapes")
    if a.model and b.model and a.model != b.model:
        notes += _allow(a, b, "model", "arithmetic models", other_model, "model")
    return notes


def _allow(a: Contents, b: Contents, key: str, what: str, allowed: bool, flag: str) -> list[str]:
    first, second = (dump.evidence[key][:_HASH_SHOWN] for dump in (a, b))
    message = f"A and B come from different {what} ({first} and {second})"
    if not allowed:
        hint = f"record both alike, or compare them anyway with --other-{flag}"
        raise PtxspliceError(message, hint=hint)
    return [message]


def _both(a: Contents, b: Contents, key: str) -> bool:
    return bool(a.evidence.get(key) and b.evidence.get(key))


def _differ(a: Contents, b: Contents, key: str) -> bool:
    return _both(a, b, key) and a.evidence[key] != b.evidence[key]


def same_program(a: Contents, b: Contents) -> bool:
    """Whether both ran one module on the same inputs, if perhaps on different devices."""
    return all(_both(a, b, key) and not _differ(a, b, key) for key in ("module", "inputs"))


def is_replay(a: Contents, b: Contents) -> bool:
    return "replay" in a.evidence or "replay" in b.evidence


def changed_outputs(a: Contents, b: Contents) -> list[str] | None:
    """The output buffers whose hashes differ; None if the files cannot tell."""
    if a.only_blocks != b.only_blocks or any("fault" in dump.evidence for dump in (a, b)):
        return None
    if keys := [key for key in a.evidence if key.startswith(OUTPUT_HASH) and key in b.evidence]:
        return [key.removeprefix(OUTPUT_HASH) for key in keys if _differ(a, b, key)]
    if not _both(a, b, "outputs"):
        return None
    return ["outputs"] if _differ(a, b, "outputs") else []


def objections(a: Contents, b: Contents, narrowed: bool, inherited: bool) -> Iterator[Objection]:
    """A comparison `narrowed` to some sites claims nothing about the rest of the run.

    Outputs that may have `inherited` a difference in the sites have other hashes however small it
    is, so those say nothing against a tolerance.
    """
    for label, dump in ("A", a), ("B", b):
        if "fault" in dump.evidence:
            yield Objection("outputs", f"{label}'s run faulted: {dump.evidence['fault']}")
        if "lost" in dump.evidence and not narrowed:
            lost = dump.evidence["lost"].split(",")
            yield Objection(lost[0], f"{', '.join(lost)} was removed from {label}'s file")
    if not (narrowed or inherited) and (changed := _changed_unseen(a, b)):
        yield Objection(
            changed[0],
            f"{_outputs(changed)}; record both with --outputs to see where and by how much",
        )


def _changed_unseen(a: Contents, b: Contents) -> list[str]:
    """Buffers that both files store are judged by their elements instead."""
    stored = a.outputs.keys() & b.outputs.keys()
    changed = changed_outputs(a, b) or []
    return [] if stored and changed == ["outputs"] else [n for n in changed if n not in stored]


def _outputs(changed: list[str]) -> str:
    named = "" if changed == ["outputs"] else f" ({', '.join(changed)})"
    return f"the two runs' outputs differ{named}"


def remarks(
    a: Contents, b: Contents, narrowed: bool, sites_agree: bool, inherited: bool
) -> Iterator[str]:
    if is_replay(a, b):
        yield "replayed: each phase started from the same results of those before it"
    for label, dump in ("A", a), ("B", b):
        if dump.only_blocks:
            yield (
                f"{label} is partial: only blocks {dump.only_blocks} ran, and only what they "
                "wrote is compared"
            )
    if narrowed and sites_agree and (changed := _changed_unseen(a, b)):
        yield f"beyond the chosen sites, {_outputs(changed)}"
    elif inherited and sites_agree and (changed := _changed_unseen(a, b)):
        yield (
            f"{_outputs(changed)} too, and are not checked; record both with --outputs to hold "
            "them to the tolerance"
        )
    only_hashed = a.sites and not (a.outputs and b.outputs)
    if only_hashed and not sites_agree and changed_outputs(a, b) == []:
        yield "the outputs are identical, so the difference lies in a probe or in unused values"
    for payload, other in (a, b), (b, a):
        borrowed = payload.evidence.get("backend", "").endswith(" window")
        if not sites_agree and borrowed and other.model not in (None, ZLUDA_MODEL):
            yield (
                f"a payload does not say what arithmetic made it, and the other side has "
                f"{other.model}'s. ZLUDA on RDNA4 gives the bits of {ZLUDA_MODEL}: record with "
                f"`ptxsplice oracle --model {ZLUDA_MODEL}`"
            )
