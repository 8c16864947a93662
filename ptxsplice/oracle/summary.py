"""What a recording holds, in a few lines."""

from __future__ import annotations

from typing import Any

from ptxsplice.dump import Dump


def summary(dump: Dump) -> dict[str, Any]:
    """The sites' shapes, the evidence, and whatever will keep `compare` from passing."""
    return {
        "sites": {name: list(site.data.shape) for name, site in dump.sites.items()},
        "blocks": list(dump.blocks or ()),
        "bytes": sum(site.data.nbytes for site in dump.sites.values()),
        "evidence": dump.evidence,
        "warnings": _warnings(dump),
    }


def describe(dump: Dump) -> str:
    names, evidence = list(dump.sites), dump.evidence
    shapes = [site.data.shape for site in dump.sites.values()]
    blocks, warps, visits = (max(shape[axis] for shape in shapes) for axis in range(3))
    which = f"{names[0]}..{names[-1]}" if len(names) > 3 else ", ".join(names)
    passes = "1 visit" if visits == 1 else f"up to {visits} visits"
    state = "replayed" if "replay" in evidence else evidence.get("checked", "outputs not checked")
    state += f"\npartial: only blocks {dump.only_blocks} ran" if dump.only_blocks else ""
    return (
        f"{_many(len(names), 'site')} ({which}), {_many(blocks, 'block')} of "
        f"{_many(warps, 'warp')}, {passes}\n{evidence['device']} ({evidence['model']}); {state}"
    )


def _many(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def _warnings(dump: Dump) -> list[str]:
    sites = dump.sites.items()
    lists = {
        "cut away, with no probe in the callee": dump.evidence.get("absent", "").split(","),
        "reached by no probed warp": [name for name, site in sites if not site.mask.any()],
        "more visits were made than kept": [name for name, site in sites if site.overflowed],
    }
    faults = [dump.evidence["fault"]] if "fault" in dump.evidence else []
    return faults + [f"{', '.join(names)}: {what}" for what, names in lists.items() if any(names)]
