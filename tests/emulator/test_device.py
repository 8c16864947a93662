"""The device as plans see it: refusals, watched buffers, big grids and worker processes."""

import tracemalloc

import numpy as np
import pytest

from ptxsplice import ir
from ptxsplice.emulator import CpuDevice, coverage, grid
from ptxsplice.plan import ImageFormat
from ptxsplice.source import Fault, PtxspliceError, Unsupported
from tests.emulator.kernels import fault, launch, line_of, run, text
from tests.support import ROOT


def entry(body, before=""):
    return ir.parse(text(body, before)).functions["k"]


def test_all_that_is_unsupported_is_listed_before_the_run():
    before = ".extern .func outside();\n.func inner() {\ntcgen05.wait::st.sync.aligned; // one\n}"
    body = """st.global.u32 [%o], 1; call inner;
        tcgen05.wait::ld.sync.aligned; // two
        call outside; // three
        frobnicate.b32 %r0; // four
        tcgen05.wait::ld.sync.aligned; // five"""
    with pytest.raises(Unsupported) as caught:
        CpuDevice().prepare(entry(body, before))
    one, two, three, four, five = (
        line_of(f"// {word}", body, before) for word in ("one", "two", "three", "four", "five")
    )
    for lines in (f"line {one})", f"lines {two}, {five})", f"line {three})", f"line {four})"):
        assert lines in caught.value.message


def test_what_the_entry_cannot_reach_does_not_matter():
    assert run("st.global.u32 [%o], 1;", ".func f() { barrier.cluster.arrive; }", block=1) == [1]


@pytest.mark.parametrize(
    "statement",
    [
        "ld.global.u32 %r0;",
        "ld.global.v2.u32 {%r0}, [%in];",
        "ld.global.u64 %r0, [%in];",
        "ld.global %r0, [%in];",
        "st.global.u32 %r0, %r0;",
        "mov.u32 7, %r0;",
        "mov.b32 {%h0, %h1, %h2}, %r0;",
        "add.u32 %r0, %r0;",
        "shfl.sync.b32 %r0, %r0, 1, 31, -1;",
        "bar.sync;",
        "atom.global.u32 %r0, [%in], 1;",
        "cp.async.ca.shared.global [%r0], [%in], 5;",
        "mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%r0}, {%r0}, {%r0}, {%r0};",
        "tex.2d.v2.f32.f32 {%r0, %r1}, [%in, {%t, %t}];",
        "mov.u32 %r0, %current_graph_exec;",
    ],
)
def test_a_malformed_instruction_is_refused_at_its_line(statement):
    with pytest.raises(PtxspliceError) as caught:
        run(f"{statement} // here")
    assert caught.value.exit_code == 2 and caught.value.line == line_of("// here", "// here")


def test_the_model_follows_the_target_unless_it_is_chosen():
    for chosen, expected in ((None, "sm_90"), ("sm_80", "sm_80")):
        device = CpuDevice(chosen)
        device.prepare(entry(""))
        assert device.describe()["model"] == expected
    with pytest.raises(PtxspliceError, match="did you mean sm_90"):
        CpuDevice("sm90")


def test_bad_requests_of_the_host(monkeypatch):
    device = CpuDevice()
    buffer = device.allocate("a", 8)
    for request in (
        lambda: device.read(buffer + 4, 8),
        lambda: device.write(8, np.zeros(1, np.uint8)),
        lambda: device.written(buffer, 8),
        lambda: device.read_image(7),
        lambda: device.create_image("i", ImageFormat("surface", 2, 2, 1, "u8"), np.zeros(3, "u1")),
        lambda: device.variable_address(entry("").module, "absent"),
        lambda: launch(device, entry(""), 1, 1, [buffer]),
        lambda: launch(device, entry(""), 1, 2048, [buffer, buffer]),
        lambda: monkeypatch.setenv("PTXSPLICE_WORKERS", "many") or CpuDevice(),
    ):
        with pytest.raises(PtxspliceError):
            request()


def test_a_modules_variables_last_from_launch_to_launch():
    device, kernel = CpuDevice(), entry("red.global.add.u32 [count], 1;", ".global .u32 count = 5;")
    for _ in range(2):
        launch(device, kernel, 2, 3, [0, 0])
    assert device.read(device.variable_address(kernel.module, "count"), 4).view("u4") == 17


def test_a_watched_buffer_tells_what_was_read_written_and_undefined():
    device = CpuDevice()
    out = device.allocate("out", 16)
    device.watch(out, allow_undefined=True)
    body = """ld.global.u8 %r0, [%out+1]; mov.b32 %r0, {0, %h0}; st.global.u32 [%out+4], %r0;
        red.global.add.u32 [%out+12], 0;"""
    launch(device, entry(body), 1, 1, [out, out])
    marked = (np.flatnonzero(ask(out, 16)) for ask in (device.loaded, device.written))
    assert [places.tolist() for places in marked] == [
        [1, 12, 13, 14, 15],
        [4, 5, 6, 7, 12, 13, 14, 15],
    ]
    assert np.flatnonzero(device.undefined(out, 16)).tolist() == [6, 7]


@pytest.mark.parametrize(
    ("access", "problem"),
    [
        ("sust.b.2d.b32.trap [%in, {%r0, %t}], {%t};", "out-of-bounds.*thread .2,.*row 2 of image"),
        ("suld.b.2d.b32.zero {%r1}, [%in, {%t, %r0}];", "misaligned.*thread .1,"),
        ("sust.p.2d.b32.zero [%in, {%r0, %t}], {%r9};", "undefined value reaches image"),
        ("tex.2d.v4.f32.s32 {%r1, %r2, %r3, %r4}, [%in, {%t, %t}];", "is no texture"),
    ],
)
def test_faults_on_images(access, problem):
    device = CpuDevice()
    handle = device.create_image("i", ImageFormat("surface", 2, 2, 1, "f32"), np.zeros(16, "u1"))
    with pytest.raises(Fault, match=problem):
        launch(device, entry(f"mov.u32 %r0, 0; {access}"), 1, 4, [0, handle])


def test_three_dimensions():
    device = CpuDevice()
    out = device.allocate("out", 4 * 24 * 60)
    names = ["%ctaid.z", "%ctaid.y", "%ctaid.x", "%tid.z", "%tid.y", "%tid.x"]
    body = "mov.u32 %r0, 0;" + "".join(
        f"mov.u32 %r1, {name}; mov.u32 %r2, %n{name[1:]}; mad.lo.u32 %r0, %r0, %r2, %r1;"
        for name in names
    )
    body += "mad.wide.u32 %o, %r0, 4, %out; mov.u32 %r0, %laneid; st.global.u32 [%o], %r0;"
    device.launch(entry(body), (2, 3, 4), (5, 4, 3), 0, [out.to_bytes(8, "little")] * 2)
    assert device.read(out, 4 * 24 * 60).view("u4").tolist() == [t % 32 for t in range(60)] * 24


@pytest.fixture
def small_batches(monkeypatch):
    monkeypatch.setattr(grid, "_BATCH_THREADS", 256)
    monkeypatch.setattr(grid, "_LEAST_THREADS_FOR_A_CORE", 256)


@pytest.mark.parametrize("workers", [1, 3])
def test_batches_and_workers_change_nothing(small_batches, workers):
    assert run("st.global.u32 [%o], %g;", block=96, grid=37, workers=workers) == [*range(96 * 37)]


@pytest.mark.parametrize("workers", [1, 3])
def test_the_first_faulty_block_is_the_one_reported(small_batches, workers):
    message = fault("st.global.u32 [%o], %g; // here", grid=99, words=32 * 41, workers=workers)
    assert "block (41, 0, 0), thread (0, 0, 0)" in message


def test_atomics_between_blocks_keep_their_order_with_workers(small_batches):
    body = "atom.global.add.u32 %r0, [%in], 1; st.global.u32 [%o], %r0;"
    assert run(body, grid=50, workers=3) == [*range(32 * 50)]


def test_blocks_may_wait_for_later_ones(small_batches):
    body = """setp.eq.u32 %p0, %t, 0; @%p0 red.global.add.u32 [%in], 1;
        WAIT: ld.acquire.gpu.global.u32 %r0, [%in]; setp.lt.u32 %p0, %r0, 50; @%p0 bra WAIT;
        st.global.u32 [%o], %r0;"""
    assert set(run(body, grid=50)) == {50}


@pytest.mark.parametrize("load", ["ld.acquire.gpu.global", "ld.global.cg"])
def test_blocks_take_turns_by_a_semaphore_that_one_thread_polls(load):
    body = f"""setp.eq.u32 %p0, %t, 0; mov.u32 %r0, -1;
        WAIT: @!%p0 bra VOTE; {load}.u32 %r0, [%in];
        VOTE: setp.ne.u32 %p1, %r0, %b; bar.red.and.pred %p1, 0, %p1; @%p1 bra WAIT;
        add.u32 %r0, %b, 1; @%p0 st.release.gpu.global.u32 [%in], %r0; st.global.u32 [%o], %r0;"""
    assert run(body, block=64, grid=2) == [1] * 64 + [2] * 64


def test_memory_grows_neither_with_the_grid_nor_with_the_kernel(small_batches, monkeypatch):
    monkeypatch.setattr(grid, "_keep_heap", lambda: None)

    def peak(blocks, length):
        chain = "".join(f"add.u32 %v{i + 1}, %v{i}, %g;" for i in range(length))
        body = f".reg .b32 %v<999>; mov.u32 %v0, %g; {chain} st.global.u32 [%o], %v{length};"
        device, kernel = CpuDevice(workers=1), entry(body)
        out = device.allocate("out", 1024 * blocks)
        device.prepare(kernel)
        tracemalloc.start()
        launch(device, kernel, blocks, 256, [out, out])
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    peak(200, 900)  # whatever is imported or compiled on first use
    assert max(peak(200, 10), peak(1, 900)) < 2 * peak(1, 10)


def test_the_coverage_page_is_current():
    page = (ROOT / "docs/reference/coverage.md").read_text()
    assert page == coverage.page(), (
        "run: python -m ptxsplice.emulator.coverage > docs/reference/coverage.md"
    )


def test_an_unknown_opcode_is_blamed_on_itself_alone():
    with pytest.raises(Unsupported) as raised:
        run("add.u32 %r0, %t, 1; frob.b32 %r0;")
    assert [line.split(":")[0].strip() for line in raised.value.message.splitlines()[1:]] == [
        "frob.b32"
    ]
