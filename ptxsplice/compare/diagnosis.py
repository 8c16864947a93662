"""Name the mistake behind a difference, or say nothing."""

from __future__ import annotations

import numpy as np

from ptxsplice.compare import arithmetic, terms
from ptxsplice.compare.extent import extent
from ptxsplice.compare.pair import Pair
from ptxsplice.compare.rearrangement import rearrangement
from ptxsplice.compare.results import Finding
from ptxsplice.compare.sample import Sample, sample_of
from ptxsplice.dump import Dump, matrices
from ptxsplice.isa.matrix import matrix_op


def diagnose(pair: Pair, reference: Dump) -> list[Finding]:
    """At most one cause, then where the differences lie."""
    if pair.failing is None:
        return []
    if not (pair.failing & pair.shared).any():
        return [*filter(None, [terms.missing_visits(pair)]), *extent(pair, None)]
    sample = sample_of(pair, matrices.grid_of(pair.layout))
    cause = rearrangement(pair, sample)
    if sample and not cause:
        with np.errstate(all="ignore"):
            cause = _arithmetic(pair, sample, reference)
    return [*filter(None, [cause]), *extent(pair, sample)]


def _arithmetic(pair: Pair, sample: Sample, reference: Dump) -> Finding | None:
    """The most specific rule first."""
    values = arithmetic.Values(sample.thinned())
    is_sum = pair.layout.operand in ("", "d")
    can_record = bool(pair.layout.tiles) and f"{pair.name}.B" not in reference.sites
    op = matrix_op(pair.layout.tiles[0].opcode) if pair.layout.tiles and is_sum else None
    of_fp8 = op is not None and op.a_type in ("e4m3", "e5m2")
    return (
        arithmetic.not_a_number(values)
        or terms.idle_pass(pair, values)
        or terms.missing_operand(pair, values, reference)
        or arithmetic.zeros(values)
        or arithmetic.rounding(values, of_fp8)
        or arithmetic.constant_factor(values)
        or arithmetic.bias(values)
        or (terms.missing_term(values, can_record) if is_sum else None)
    )
