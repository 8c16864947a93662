"""What recorded forms cannot show: faults of clusters and copies, and the device's runtime."""

import numpy as np
import pytest

from ptxsplice import ir, session
from ptxsplice.emulator import formatting
from ptxsplice.emulator.tma import encoding
from ptxsplice.plan import Buffer, Launch, Plan, TensorMap
from ptxsplice.source import Fault, Unsupported
from tests.emulator.generators import tma_forms
from tests.emulator.kernels import fault, line_of, run, text
from tests.support import ROOT

SYNC = "barrier.cluster.arrive; barrier.cluster.wait;"
WORDS = ".shared .align 128 .b32 words[64]; .shared .align 8 .b64 bar;"
# %r0 is the thread's own word, and %r1 the same word of the other block.
PEER = """mov.u32 %r0, words; mad.lo.u32 %r0, %t, 4, %r0; mov.u32 %r1, %cluster_ctarank;
xor.b32 %r1, %r1, 1; mapa.shared::cluster.u32 %r1, %r0, %r1;"""
COPY = """setp.eq.u32 %p0, %t, 0; @%p0 mbarrier.init.shared.b64 [bar], 1; bar.sync 0;
@%p0 mbarrier.arrive.expect_tx.shared.b64 _, [bar], {expected};
@%p0 cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes {operands}, [bar]; {mark}
"""
WAIT = "W: mbarrier.try_wait.parity.shared.b64 %p1, [bar], 0; @!%p1 bra W;"
READ = "ld.shared.u32 %r0, [words+8]; st.u32 [%o], %r0;"
HEAP = """.extern .func (.param .b64 at) malloc(.param .b64 size);
.extern .func free(.param .b64 at);"""


def clustered(body, grid=4, block=32, cluster=2, **more):
    memory = [Buffer("out", "u32", [grid * block], output=True), Buffer("in", "u32", [64])]
    launch = Launch("k", grid, block, ["out", "in"], cluster=cluster, **more)
    return session.run(Plan(ir.parse(text(body, WORDS)), memory, [launch]))["out"]


def cluster_fault(body, **options):
    with pytest.raises(Fault) as caught:
        clustered(body, **options)
    assert caught.value.line == line_of("// here", body, WORDS), caught.value
    return caught.value


def copy(operands="[words], [%in], 256", expected=256, mark=""):
    return COPY.format(operands=operands, expected=expected, mark=mark)


def test_blocks_of_a_cluster_keep_their_own_barriers():
    """Only the odd blocks meet at a barrier, and count only their own threads there."""
    body = """and.b32 %r0, %b, 1; setp.eq.u32 %p0, %r0, 0; mov.u32 %r1, 0; @%p0 bra END;
    bar.red.popc.u32 %r1, 0, !%p0; END: barrier.cluster.arrive; barrier.cluster.wait;
    st.u32 [%o], %r1;"""
    assert clustered(body, block=64)[::64].tolist() == [0, 64, 0, 64]


def test_the_clusters_barrier_is_split_and_counts_only_the_living():
    body = f"""{PEER} st.shared.u32 [%r0], %g; setp.ge.u32 %p0, %t, 32; @%p0 ret;
    barrier.cluster.arrive; add.u32 %r3, %g, 1; barrier.cluster.wait;
    ld.shared::cluster.u32 %r2, [%r1]; st.u32 [%o], %r2; {SYNC}"""
    assert clustered(body, block=64)[::64].tolist() == [64, 0, 192, 128]


def test_a_race_between_blocks_names_the_block():
    body = f"""{PEER} st.shared.u32 [%r0], %g;
    ld.shared::cluster.u32 %r2, [%r1]; // here
    st.u32 [%o], %r2; {SYNC}"""
    message = cluster_fault(body).message
    assert "race" in message and "in the block of rank" in message


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (f"{PEER} ld.shared.u32 %r2, [%r1]; // here\nst.u32 [%o], %r2;", "through .shared::cta"),
        (
            f"{PEER} st.shared::cluster.u32 [%r1+0x2000000], 1; // here\n",
            "the cluster has 2 blocks",
        ),
        (f"{PEER} st.shared::cluster.u32 [%r1+256], 1; // here\n", "out-of-bounds store"),
        (
            "mapa.shared::cluster.u32 %r1, words, 2;\nst.shared::cluster.u32 [%r1], 1; // here\n",
            "mapa",
        ),
        ("barrier.cluster.arrive;\nbarrier.cluster.arrive; // here\n", "second arrival"),
        ("barrier.cluster.wait; // here\n", "the cluster's barrier waits"),
        (
            "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster "
            "[words], [%in], 16, [bar], 5; // here\n",
            "its mask is 0b101, in a cluster of 2",
        ),
    ],
)
def test_faults_of_a_cluster(body, message):
    assert message in cluster_fault(body).message


def test_a_fault_names_the_block_in_the_grid():
    found = cluster_fault("setp.eq.u32 %p0, %g, 101; @%p0 trap; // here\n")
    assert "block (3, 0, 0), thread (5, 0, 0)" in found.message


def test_a_grid_barrier_needs_a_cooperative_launch():
    body = "mov.u32 %r0, %envreg1; setp.eq.u32 %p0, %r0, 0;\n@%p0 trap; // here\nst.u32 [%o], 1;"
    assert clustered(body, cluster=None, cooperative=True).all()
    assert "cooperative = true" in cluster_fault(body, cluster=None).hint


def test_a_copy_is_undefined_until_its_wait():
    assert run(copy() + WAIT + READ, WORDS) == [2] * 32
    message = fault(copy() + READ + " // here", WORDS)
    assert f"in a race with the bulk copy of line {line_of('cp.async', copy(), WORDS)}" in message


@pytest.mark.parametrize(
    ("operands", "message"),
    [
        ("[words], [%in], 24", "its size is 8 past a multiple of 16"),
        ("[words], [%in+4], 16", "misaligned load"),
        ("[words+16], [%in], 256", "out-of-bounds store"),
        ("[words], [%in+1008], 32", "out-of-bounds load"),
    ],
)
def test_faults_of_a_copy(operands, message):
    assert message in fault(copy(operands, mark="// here"), WORDS)


def test_bytes_that_never_come():
    assert "deadlock" in fault(copy(expected=272) + WAIT + " // here", WORDS)


def test_a_map_that_was_never_made():
    body = """cp.async.bulk.tensor.1d.global.shared::cta.bulk_group [%out, {0}], [words]; // here"""
    assert "bad tensor map" in fault(body, WORDS)


def test_a_load_takes_a_tensor_that_ends_with_its_buffer():
    plan = tma_forms.load("u8", (77,), (48,), [(64,)])
    buffers = [
        Buffer("tensor", data=np.uint8(range(77))) if b.name == "tensor" else b
        for b in plan.buffers
    ]
    tight = Plan(
        plan.module,
        buffers,
        plan.launches,
        tensor_maps=[TensorMap("map", "tensor", "u8", [77], box=[48])],
    )
    assert session.run(tight)["out"][0, :16].tolist() == [*range(64, 77), 0, 0, 0]


def test_forms_after_hopper_are_refused():
    body = """cp.async.bulk.tensor.2d.shared::cta.global.tile::gather4.mbarrier::complete_tx::bytes
    [words], [%in, {0, 0, 1, 2, 3}], [bar];"""
    with pytest.raises(Unsupported, match="gather4"):
        run(body, WORDS)


# The driver's own bytes 8 to 80, from an H100.
@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        (
            dict(dims=(21, 5, 4, 3), strides=(96, 512, 2080), lower_corner=(-1, -2),
                 upper_corner=(0, 1), channels=64, pixels=24, swizzle=128, fill="nan", dtype="f16"),
            "31e30000 06000000 20000000 82000000 00000000 00000000 14000000 04000000 03000000 "
            "02000000 00000000 0000003f fffe0001 17000000 000c0000 00000000 00040000 00000000",
        ),
        (
            dict(dims=(11, 5, 3), strides=(384, 1952), box=(8, 3, 2), element_strides=(2, 2, 1),
                 interleave=32, swizzle=32, dtype="u32"),
            "20310000 18000000 7a000000 00000000 00000000 00000000 0a000000 04000000 02000000 "
            "00000000 00000000 09000007 02010000 00000000 20000000 00000000 00010000 00000000",
        ),
    ],
)  # fmt: skip
def test_a_map_has_the_drivers_bytes(fields, expected):
    layout = TensorMap("map", "a", **fields).layout
    data = encoding.encode(layout, 0x1234560)
    assert data == (0x1234560).to_bytes(8, "little") + bytes.fromhex(expected) + bytes(48)
    assert encoding.decode(data[encoding.LAYOUT_BYTES]) == layout


def test_printf_prints_what_the_gpu_did(capsys):
    session.run(ROOT / "tests/cases/cuda_runtime")
    assert capsys.readouterr() == ("", (ROOT / "tests/cases/cuda_runtime/printed.txt").read_text())


@pytest.mark.parametrize(
    ("format", "given", "expected"),
    [
        ("%*d|%-*d|%.*s", [4, 7, 2**32 - 3, 8, 1, "ab"], "   7|8  |a"),
        ("%hhd %hhu %zu %#o %#.3x", [255, 511, 2**40, 0, 10], "-1 255 1099511627776 0 0x00a"),
        ("%y 100%", [], "%y 100%"),
    ],
)
def test_formats(format, given, expected):
    pieces = formatting.parse(format)
    assert len(list(formatting.arguments(pieces))) == len(given)
    assert formatting.render(pieces, iter(given)) == expected


def test_alloca_grows_and_is_given_back():
    body = """stacksave.u64 %d0; alloca.u64 %d1, 12; st.local.u32 [%d1+8], %t;
    alloca.u64 %d2, 4, 64; st.local.u32 [%d2], 5; ld.local.u32 %r0, [%d1+8]; st.u32 [%o], %r0;
    stackrestore.u64 %d0;
    """
    assert run(body) == list(range(32))
    assert "what alloca has given" in fault(body + "st.local.u32 [%d1], 0; // here")
    stale = "alloca.u64 %d3, 12; ld.local.u32 %r0, [%d3+8]; st.u32 [%o], %r0; // here"
    assert "alloca that was never written" in fault(body + stale)
    assert "stack overflow" in fault("alloca.u64 %d1, 600000; // here")


def test_the_heap_knows_its_blocks():
    body = "call (%d0), malloc, (8); st.u32 [%d0+4], %t; ld.u32 %r0, [%d0+4]; st.u32 [%o], %r0;\n"
    free = "call free, (%d0);\n"
    assert run(body + free, HEAP) == list(range(32))
    assert "out-of-bounds" in fault(body + "st.u32 [%d0+8], 0; // here", HEAP)
    assert "was freed" in fault(body + free + "st.u32 [%d0], 0; // here", HEAP)
    assert "bad free" in fault(body + free + "call free, (%d0); // here", HEAP)
    too_much = "call (%d0), malloc, (9000000); cvt.u32.u64 %r0, %d0; st.u32 [%o], %r0;"
    assert run(too_much, HEAP) == [0] * 32
