"""Name the mistake behind a difference, or say nothing."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ptxsplice.compare import arithmetic, terms, visits
from ptxsplice.compare.extent import extent
from ptxsplice.compare.pair import Pair
from ptxsplice.compare.rearrangement import rearrangement
from ptxsplice.compare.results import Finding
from ptxsplice.compare.sample import Sample, is_spread, sample_of
from ptxsplice.dump import matrices
from ptxsplice.dump.model import Contents
from ptxsplice.isa.matrix import matrix_op

_MISSING_TERMS = ("missing_k_step", "missing_bias")


def diagnose(pair: Pair, reference: Contents, outputs_differ: bool | None) -> list[Finding]:
    """At most one cause, then where the differences lie."""
    if pair.failing is None:
        return []
    if pair.is_probe and (cause := visits.misplaced_probe(pair)):
        return [cause, *extent(pair, None)]
    if not (pair.failing & pair.shared).any():
        cause = visits.missing_visits(pair, reference, outputs_differ) if pair.is_probe else None
        return [*filter(None, [cause]), *extent(pair, None)]
    sample = sample_of(pair, matrices.grid_of(pair.layout))
    cause = rearrangement(pair, sample)
    spread = pair.is_probe and is_spread(pair)
    if sample and not cause:
        thinned = sample.thinned()
        spread |= thinned is not sample
        with np.errstate(all="ignore"):
            cause = _arithmetic(pair, thinned, reference, outputs_differ)
        if cause and cause.kind in _MISSING_TERMS and outputs_differ is False and pair.is_probe:
            cause = _doubted(cause, "Yet the outputs agree, so check what the probe is given.")
        elif cause and pair.is_probe and not visits.line_up(pair):
            cause = _doubted(cause, "But the two make different numbers of visits.")
    if cause and spread:
        cause = _doubted(cause, "That was checked on a sample of the differences.")
    places = extent(pair, None if pair.is_probe and spread else sample)
    return [*filter(None, [cause]), *places]


def _doubted(finding: Finding, why: str) -> Finding:
    return replace(finding.likely(), message=f"{finding.likely().message} {why}")


def _arithmetic(
    pair: Pair, sample: Sample, reference: Contents, outputs_differ: bool | None
) -> Finding | None:
    """The most specific rule first."""
    values = arithmetic.Values(sample)
    is_sum = pair.layout.operand in ("", "d")
    can_record = bool(pair.layout.tiles) and f"{pair.name}.B" not in reference.sites
    op = matrix_op(pair.layout.tiles[0].opcode) if pair.layout.tiles and is_sum else None
    of_fp8 = op is not None and op.a_type in ("e4m3", "e5m2")
    if found := arithmetic.not_a_number(values):
        return found
    rule = terms.idle_pass(pair, values, outputs_differ)
    rule = rule or terms.missing_operand(pair, values, reference)
    if not rule and (found := arithmetic.zeros(values) or arithmetic.last_bits(values, of_fp8)):
        return found
    rule = rule or arithmetic.constant_factor(values)
    if is_sum:
        rule = rule or arithmetic.bias(values) or terms.missing_term(values, can_record)
    if rule and rule.certain and (values.differs & ~values.usable).any():
        return _doubted(rule, "Some differing elements are not finite, and show nothing.")
    return rule
