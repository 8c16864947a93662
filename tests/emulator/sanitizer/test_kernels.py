"""CUDA kernels with locks, pipelines and clusters: silent when right, and exact when wrong."""

import functools
from pathlib import Path

import numpy as np
import pytest

from ptxsplice import Buffer, Launch, Plan, Scalar, parse, run, sanitize
from ptxsplice.toolchain import nvrtc

pytestmark = pytest.mark.nvrtc
SOURCE = Path(__file__).with_name("kernels.cu")
GLOBAL, SHARED, WARP = "global_memory_race", "shared_memory_race", "warp_race"
COPY, PROXY = "async_copy_race", "missing_proxy_fence"
RELEASE, ACQUIRE, SCOPE = "nothing releases", "nothing acquires", "too narrow a scope"
BEFORE, AFTER = "a release covers only", "covers only its own thread:"

# For each bug in turn: the kinds that it gives, and words of the first finding's hint.
BUGS = {
    "last_block": [(GLOBAL, RELEASE), (GLOBAL, ACQUIRE), (GLOBAL, SCOPE), (GLOBAL, BEFORE)],
    "global_lock": [(GLOBAL, ACQUIRE), (GLOBAL, RELEASE), (GLOBAL, "")],
    "bucket_locks": [(SHARED, RELEASE), (SHARED, "")],
    "split_k": [(GLOBAL, ACQUIRE), (GLOBAL, SCOPE), (GLOBAL, BEFORE)],
    "look_back": [(GLOBAL, RELEASE), (GLOBAL, "")],
    "packed_look_back": [],
    "histogram": [(GLOBAL, "split the launch"), (GLOBAL, SCOPE), (GLOBAL, "atomic")],
    "overlapping_tiles": [(GLOBAL, "its own addresses"), (WARP, "only one of them")],
    "in_place": [(GLOBAL, "__syncthreads"), ("read_only_load", "__ldg")],
    "warp_tree": [(WARP, "__syncwarp")] * 3,
    "volatile_scan": [(WARP, "volatile does not keep lanes in step")],
    "half_warps": [(WARP, "__syncwarp")],
    "matrix_load": [(WARP, "__syncwarp")],
    "named_pipeline": [(SHARED, "bar.sync")] * 2,
    "one_stage": [(f"{COPY} mbarrier_phase exit_before_copy", "parity")] * 2,
    "bulk_pipeline": [
        (f"{COPY} exit_before_copy", "every reader"),
        (f"{COPY} mbarrier_phase exit_before_copy", "every reader"),
        (COPY, BEFORE),
        ("mbarrier_bytes", "expect_tx"),
        (f"{COPY} mbarrier_bytes exit_before_copy", "expect_tx covers every copy"),
        (SHARED, "bar.sync"),
    ],
    "copy_groups": [(COPY, "only the thread's own"), (COPY, "lower N"), (COPY, "lower N")],
    "copy_mbarrier": [(COPY, "cp.async.wait_group"), (SHARED, "bar.sync")],
    "bulk_store": [
        (PROXY, "fence.proxy.async.shared::cta"),
        (PROXY, "each thread that writes"),
        (COPY, "bar.sync"),
        (COPY, ".read does not wait for the writes"),
        (PROXY, "fence.proxy.async.shared::cta"),
        ("exit_before_copy", "wait_group.read 0"),
    ],
    "global_proxy": [(PROXY, "fence.proxy.async.global")],
    "multicast": [
        (COPY, "every reader"),
        (f"{SHARED} {COPY} peer_not_started", "cluster.sync"),
        ("peer_exited", "before they exit"),
    ],
    "exchange": [(SHARED, RELEASE), ("peer_exited", "before they exit")],
    "rescaled": [
        ("missing_wgmma_fence", "wgmma.fence"),
        ("missing_wgmma_fence", "wgmma.fence"),
        ("accumulator_in_flight", "wait_group 0"),
    ],
    "specialised": [
        ("wgmma_race", "only then"),
        ("wgmma_race", "only its own share"),
        (COPY, "wait on the copy's mbarrier"),
    ],
}
THREADS = {"rescaled": 128, "specialised": 160}
IN_CLUSTERS = ("multicast", "exchange")


@functools.cache
def module():
    return parse(
        nvrtc.compile_ptx(SOURCE.read_text(), str(SOURCE), "sm_90a", options=["-lineinfo"])
    )


def plan(kernel, bug, blocks=4, **options):
    given = np.random.default_rng(0).permutation(max(4096, 64 * blocks)).astype(np.int32) + 1
    buffers = [Buffer("in", data=given)]
    buffers += (
        Buffer(n, dtype="s32", shape=[512 * blocks], output=True) for n in ("flags", "work", "out")
    )
    launch = Launch(
        entry=kernel,
        grid=blocks,
        block=THREADS.get(kernel, 64),
        cluster=2 if kernel in IN_CLUSTERS else None,
        args=["in", "flags", "work", "out", Scalar("s32", bug)],
    )
    return Plan(module(), buffers=buffers, launches=[launch], **options)


@pytest.mark.parametrize("kernel", BUGS)
def test_a_correct_kernel_has_no_finding(kernel):
    report = sanitize(plan(kernel, 0))
    assert report and report.complete, str(report)
    run(plan(kernel, 0))


@pytest.mark.parametrize(
    ("kernel", "bug"), [(name, n + 1) for name, bugs in BUGS.items() for n in range(len(bugs))]
)
def test_a_bug_is_found_with_its_cure(kernel, bug):
    kinds, words = BUGS[kernel][bug - 1]
    report = sanitize(plan(kernel, bug))
    assert {finding.kind for finding in report.findings} == set(kinds.split()), str(report)
    first = report.findings[0]
    assert words in first.hint
    others = {RELEASE, ACQUIRE, SCOPE, BEFORE, AFTER} - {words}
    assert not [other for other in others if other in first.hint], first.hint
    assert first.source.file == str(SOURCE)
