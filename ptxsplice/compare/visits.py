"""Diagnoses that say B's visits to a site do not line up with A's."""

from __future__ import annotations

import numpy as np

from ptxsplice.compare.pair import Array, Pair
from ptxsplice.compare.results import Finding
from ptxsplice.dump.model import Contents


def counts(pair: Pair) -> tuple[Array, Array]:
    """The visits that each warp of each block made, in A and in B."""
    a, b = (side.reached.any(axis=(3, 4)).sum(axis=2) for side in (pair.a, pair.b))
    return a, b


def line_up(pair: Pair) -> bool:
    return bool(np.array_equal(*counts(pair)))


def misplaced_probe(pair: Pair) -> Finding | None:
    """B holds A's own bits, in A's order, yet at other visits."""
    made_a, made_b = counts(pair)
    if (made_b > made_a).any() and _in_order(pair, complete=True):
        at = made_b > made_a
        return Finding(
            "repeated_probe",
            f"Repeated probe: B makes {made_b[at][0]} visits where A makes {made_a[at][0]}, and "
            "each extra one repeats the one before. Look for a probe that is called twice, or "
            "for passes that add nothing.",
        )
    at = made_b > made_a
    if at.any() and _in_order(pair, complete=False, within_b=True):
        return Finding(
            "repeated_probe",
            f"Repeated probe: B makes {made_b[at][0]} visits where A makes {made_a[at][0]}, and "
            "all of A's are among them, in order. Look for a probe that is also called before "
            "the phase is complete.",
        )
    at = made_b < made_a
    if at.any() and _in_order(pair, complete=False):
        return Finding(
            "skipped_probe",
            f"Skipped probe: B makes {made_b[at][0]} visits where A makes {made_a[at][0]}, each "
            "holds one of A's, and the last agrees. Call the probe once in every pass.",
        )
    if not at.any() and _lags(pair):
        return Finding(
            "early_probe",
            "Early probe: each visit of B holds what A's visit before it did. Look for a probe "
            "that comes before the phase, or is given its C operand.",
        )
    return None


def _in_order(pair: Pair, complete: bool, within_b: bool = False) -> bool:
    """Whether each warp's states in B are those of A (all, or some), and end with A's last.

    `within_b` asks the same of A's states in B's.
    """
    sides = (pair.b, pair.a) if within_b else (pair.a, pair.b)
    for at in np.ndindex(pair.a.data.shape[:2]):
        a, b = (_states(side.data[at], side.mask[at]) for side in sides)
        remaining = iter(a)
        if a[-1:] != b[-1:] or not (a == b if complete else all(s in remaining for s in b)):
            return False
    return True


def _states(data: Array, written: Array) -> list[bytes]:
    """One warp's words at each visit that changed them."""
    states: list[bytes] = []
    for words, marks in zip(data, written, strict=True):
        if marks.any() and (state := (words * marks).tobytes()) not in states[-1:]:
            states.append(state)
    return states


def _lags(pair: Pair) -> bool:
    """With under three visits, a first pass that adds nothing could look the same."""
    both = pair.a.mask[:, :, :-1] & pair.b.mask[:, :, 1:]
    if not both[:, :, 1:].any():
        return False
    lagging = (pair.a.data[:, :, :-1] == pair.b.data[:, :, 1:])[both]
    return bool(lagging.all() and (pair.a.data != pair.b.data)[:, :, 1:][both].mean() > 0.5)


def missing_visits(pair: Pair, reference: Contents, outputs_differ: bool | None) -> Finding | None:
    """B stops early, having agreed until then."""
    assert pair.failing is not None
    if (pair.failing & pair.b.reached).any():
        return None
    a, b = counts(pair)
    fewer = b < a
    if not fewer.any() or not b[fewer].all():
        return None
    fact = f"B makes {b[fewer][0]} passes where A makes {a[fewer][0]}, and those agree"
    if outputs_differ is False:
        return Finding("skipped_probe", f"Skipped probe: {fact}, as do the outputs.")
    if outputs_differ and _accumulates(pair, reference, fewer, b[fewer]):
        return Finding("missing_k_step", f"Missing k-step: {fact}. Check the loop's bound.")
    return Finding(
        "missing_k_step",
        f"Likely a missing k-step: {fact}. Check the loop's bound, and that every pass calls the "
        "probe.",
        certain=False,
    )


def _accumulates(pair: Pair, reference: Contents, warps: Array, visit: Array) -> bool:
    """Whether the first pass that B lacks starts, in A, from the result of the one before."""
    c = reference.sites.get(f"{pair.name}.C")
    if c is None or c.data.shape != pair.a.data.shape:
        return False
    block, warp = np.nonzero(warps)
    return bool(np.array_equal(c.data[block, warp, visit], pair.a.data[block, warp, visit - 1]))
