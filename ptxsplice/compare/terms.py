"""Diagnoses that say a term of the sum is missing from B."""

from __future__ import annotations

import numpy as np

from ptxsplice.compare.arithmetic import Values
from ptxsplice.compare.pair import Array, Pair
from ptxsplice.compare.results import Finding
from ptxsplice.compare.sample import gather
from ptxsplice.dump import matrices
from ptxsplice.dump.model import Contents, Site
from ptxsplice.isa.matrix import matrix_op
from ptxsplice.numerics import formats

_LEAST_FOR_STATISTICS = 100


def idle_pass(pair: Pair, values: Values, outputs_differ: bool | None) -> Finding | None:
    """One pass of a loop left the accumulators as the pass before had."""
    if not pair.is_probe or pair.a.data.shape[2] < 2 or pair.layout.operand not in ("", "d"):
        return None
    assert pair.failing is not None
    block, group, visit = values.sample.at
    before = _numbers(pair, pair.a, (block, group, np.maximum(visit - 1, 0)))
    before = np.where(visit[:, None, None] > 0, before, 0.0)
    # A first pass that adds nothing leaves zeros, which only a later sum tells from a dead site.
    if not values.explained_by(values.a - before) or not pair.b.data[pair.failing].any():
        return None
    passes = ", ".join(map(str, np.unique(visit)[:4]))
    found = Finding(
        "missing_k_step",
        f"Missing k-step: visit {passes} adds nothing in B, which keeps its earlier values.",
    )
    # A probe that was given stale values would look the same, but the loss would not last.
    last = _last_visits(pair, block, group)
    a, b = (_numbers(pair, side, (block, group, last)) for side in (pair.a, pair.b))
    noise = values.noise + np.maximum(values.noise_of(a), values.noise_of(b))
    lasts = (np.abs(a - b - values.error) <= noise)[values.usable].all()
    return found if lasts and ((last > visit).all() or outputs_differ) else found.likely()


def _last_visits(pair: Pair, block: Array, group: Array) -> Array:
    grid = matrices.grid_of(pair.layout)
    made = pair.shared[block, group * (grid.warps if grid else 1)].any(axis=(2, 3))
    return np.asarray(made.shape[1] - 1 - made[:, ::-1].argmax(axis=1))


def _numbers(pair: Pair, side: Site, at: tuple[Array, ...]) -> Array:
    grid, type = matrices.grid_of(pair.layout), pair.layout.types[0]
    bits = gather(side.data, grid, at) if grid else matrices.elements(side.data[at], type)
    return formats.to_float64(bits, type)


def missing_operand(pair: Pair, values: Values, reference: Contents) -> Finding | None:
    """Find the missing term among the operands that the reference recorded."""
    if not pair.layout.tiles or pair.layout.operand != "d":
        return None
    a, b, c = (_operand(reference.sites.get(f"{pair.name}.{x}"), pair, values) for x in "ABC")
    if c is not None and c.shape == values.a.shape and values.explained_by(c):
        return Finding("missing_bias", "Missing bias: A - B is the phase's C operand.")
    op = matrix_op(pair.layout.tiles[0].opcode)
    if a is None or b is None or op is None or a.shape[2] != b.shape[1]:
        return None
    if (a.shape[1], b.shape[2]) != values.a.shape[1:]:
        return None
    steps = a.shape[2] // op.k
    for step in range(steps):
        depth = slice(step * op.k, (step + 1) * op.k)
        if values.explained_by(a[:, :, depth] @ b[:, depth]):
            return Finding(
                "missing_k_step",
                f"Missing k-step: A - B is the product of the recorded operands over k = "
                f"{depth.start}..{depth.stop - 1}, step {step + 1} of {steps}.",
            )
    return None


def _operand(site: Site | None, pair: Pair, values: Values) -> Array | None:
    if site is None or site.data.shape[:3] != pair.a.data.shape[:3]:
        return None
    grid = matrices.grid_of(site.layout)
    if grid is None or site.blocks not in (None, pair.a.blocks):
        return None
    return formats.to_float64(gather(site.data, grid, values.sample.at), grid.type)


def missing_term(values: Values, hint: bool) -> Finding | None:
    """Without the operands there are only statistics.

    A term that B lacks is part of A and unrelated to B. A term that B gained is the reverse, and a
    wrong term is half of each. The slope of B on the error tells them apart: 0, -1 and -1/2.
    """
    usable = values.usable
    if usable.sum() < _LEAST_FOR_STATISTICS:
        return None
    error, b = _centred(values.error, usable), _centred(values.b, usable)
    energy, kept = float(error @ error), float(b @ b)
    if not 0 < energy < 8 * kept:  # too little of A is left in B to call B a part of it
        return None
    slope = float(error @ b) / energy
    doubt = float(np.sqrt(np.sum((error * b) ** 2))) / energy
    if not abs(slope) + 2 * doubt < 0.4:
        return None
    return Finding(
        "missing_k_step",
        "Likely a missing k-step or C operand: the error behaves like a term that is part of A's "
        "sum and absent from B's."
        + (" To find which, record both dumps with `oracle --operands ABC`." if hint else ""),
        certain=False,
    )


def _centred(values: Array, chosen: Array) -> Array:
    """The chosen values less row and column means, which every k-step has in common."""
    values = np.where(chosen, values, 0.0)
    for axis in 1, 2:
        count = chosen.sum(axis=axis, keepdims=True)
        mean = values.sum(axis=axis, keepdims=True) / np.maximum(count, 1)
        values = values - mean * chosen * (count >= 4)
    return values[chosen]
