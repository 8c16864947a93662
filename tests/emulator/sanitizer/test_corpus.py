"""Compiled kernels: none of the correct ones has a finding, and each needs its synchronisation."""

import re
from dataclasses import replace

import numpy as np
import pytest

from ptxsplice import Buffer, load_plan, parse, sanitize
from tests.support import ROOT, SHARED, shared, shared_names

OWN = sorted([*ROOT.glob("tests/cases/*/plan.toml"), *ROOT.glob("layers/*/plan.toml")])
EXTERNAL = sorted([*SHARED.glob("hopper/*/plan.toml"), *SHARED.glob("cases/*gm*/plan.toml")])
# The kind, and the two lines, of each case's first finding.
EXPECTED = {
    "cluster_exit_early": ("peer_exited", 84, 96),
    "cp_async_commit_late": ("async_copy_race", 98, 48),
    "global_readback_race": ("global_memory_race", 48, 37),
    "hash_peek_then_cas": ("shared_memory_race", 73, 68),
    "mbarrier_reinit": ("mbarrier_initialised_twice", 75, 42),
    "splitk_no_fence": ("global_memory_race", 50, 53),
    "tma_read_before_wait": ("async_copy_race", 96, 79),
    "tma_store_source_reused": ("async_copy_race", 58, 74),
    "warp_compact_race": ("warp_race", 81, 54),
    "wgmma_acc_before_wait": ("accumulator_in_flight", 91, 80),
    "wgmma_barrier_before_wait": ("wgmma_race", 90, 78),
    "wgmma_no_proxy_fence": ("missing_proxy_fence", 77, 44),
}


@pytest.mark.parametrize("plan", OWN + EXTERNAL, ids=lambda path: path.parent.name)
def test_a_correct_kernel_has_no_finding(plan):
    report = sanitize(plan)
    assert report, str(report)


def test_an_overflow_in_a_wgmma_is_named_and_a_masked_softmax_is_not():
    plan = load_plan(ROOT / "tests" / "cases" / "wgmma_attention_f16" / "plan.toml")
    assert sanitize(plan, nonfinite=True)
    plan = load_plan(ROOT / "tests" / "cases" / "wgmma_bf16_transposed" / "plan.toml")
    huge = [
        each if each.output else Buffer(each.name, data=np.full(each.size // 2, 0x7F00, np.uint16))
        for each in plan.buffers
    ]
    (finding,) = sanitize(replace(plan, buffers=huge), nonfinite=True).findings
    assert "wgmma.mma_async" in plan.open_module().text.split("\n")[finding.line - 1]


@pytest.mark.parametrize("name", shared_names("checks"))
def test_the_external_checks(name):
    found = sanitize(shared("checks", name, "plan.toml")).findings
    first = [(each.kind, each.line, each.other_line) for each in found[:1]]
    assert first == ([EXPECTED[name]] if name in EXPECTED else [])


@pytest.mark.parametrize(
    ("case", "dropped", "kind"),
    [
        ("triton_locked_sum", r"acq_rel(?=\.gpu\.cas)\.", "global_memory_race"),
        ("triton_locked_sum", r"acq_rel(?=\.exch)\.", "global_memory_race"),
        ("triton_mlp_f16", r"cp\.async\.wait_group.*", "async_copy_race"),
        ("wgmma_attention_f16", r"fence\.proxy\.async.*", "missing_proxy_fence"),
        ("wgmma_attention_f16", r"wgmma\.fence.*", "missing_wgmma_fence"),
        ("wgmma_int8", r"wgmma\.wait_group.*", "accumulator_in_flight"),
        ("cuda_atomics", r"membar\.gl;", "global_memory_race"),
    ],
)
def test_dropping_synchronisation_is_found(case, dropped, kind):
    plan = load_plan(ROOT / "tests" / "cases" / case / "plan.toml")
    text, count = re.subn(dropped, "", plan.open_module().text)
    assert count
    assert kind in {each.kind for each in sanitize(plan, module=parse(text)).findings}
