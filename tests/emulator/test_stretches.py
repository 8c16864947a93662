"""Stretches of machine code give what the steps give: the same bits, and the same faults."""

import random

import numpy as np
import pytest

from ptxsplice import Buffer, Launch, Plan, ir, isa, sanitize
from ptxsplice.emulator import CpuDevice, stretches
from ptxsplice.emulator.native import floats, jit, stretch
from ptxsplice.isa import integers
from ptxsplice.source import Fault
from tests.emulator import kernels, test_cases
from tests.emulator.kernels import fault, launch, run
from tests.support import ROOT
from tools.differential.scalar import FORMS, Case

pytest.importorskip("llvmlite")

TILE = ".shared .align 16 .b8 tile[512]; mov.u32 %r8, tile; mad.lo.u32 %r9, %t, 4, %r8;"
NEIGHBOUR = "xor.b32 %r7, %t, 32; mad.lo.u32 %r7, %r7, 4, %r8;"
STORE = "st.global.u32 [%o], %r0;"


@pytest.fixture(autouse=True)
def runs(monkeypatch):
    """Every stretch runs as machine code, however short. Lists whether each run succeeded."""
    made, attempt = [], stretch.Stretch._run

    def counting(*arguments):
        made.append(bool(parts := attempt(*arguments)))
        return parts

    monkeypatch.setenv("PTXSPLICE_NATIVE", "1")
    monkeypatch.setenv("PTXSPLICE_WORKERS", "1")
    monkeypatch.setattr(stretches, "_SHORTEST", 1)
    monkeypatch.setattr(stretch, "_WORTH_AT_ONCE", 0)
    monkeypatch.setattr(stretch.Stretch, "_run", counting)
    return made


def operation_of(form):
    return isa.decode(form.partition(" ")[0])


FLOATING = [form for form in FORMS if floats.function(operation_of(form))]
INTEGER = [form for form in FORMS if integers.is_lowered(operation_of(form))]


def check_form(form):
    case = Case(form)
    sources, expected = case.inputs(), case.on_cpu()
    count, blocks = len(sources[0]), -(-len(sources[0]) // 256)
    rows = np.zeros((blocks * 256, len(sources) + len(expected)), np.uint64)
    rows[:count, : len(sources)] = np.stack([each.astype(np.uint64) for each in sources], axis=1)
    device = CpuDevice()
    address = device.allocate("rows", rows.nbytes)
    device.write(address, rows.view(np.uint8))
    launch(device, ir.parse(case.kernel()).entries[0], blocks, 256, [address])
    rows = device.read(address, rows.nbytes).view(np.uint64).reshape(rows.shape)
    for found, wanted in zip(rows[:count, len(sources) :].T, expected, strict=True):
        assert (found.astype(wanted.dtype) == wanted).all(), form


def test_floating_point_routines_equal_their_twins(runs):
    for form in FLOATING:
        check_form(form)
        assert runs.pop() or "ftz" in form, form


def test_integer_routines_equal_their_twins(runs):
    one_of_each = {
        (op.name, op.mode, op.type.signed): f for f in INTEGER if (op := operation_of(f))
    }
    for form in one_of_each.values():
        check_form(form)
    assert len(runs) >= len(one_of_each) and all(runs)


def test_flushing_is_native_but_at_the_least_normal_number(runs):
    square = "mov.b32 %r0, {}; mul.ftz.f32 %r0, %r0, {};" + STORE
    assert run(square.format("0x00000001", "0f7F000000")) == [0] * 32
    assert run(square.format("0x80800000", "0f3F000000")) == [0x80000000] * 32
    assert all(runs)
    assert run(square.format("0x00800000", "0f3F7FFFFF")) == [0] * 32
    assert not all(runs)


def random_program(choose):
    """Nested branches and loops, with guards, loads and now and then a step that is not native."""
    labels = iter(range(1000))

    def register():
        return f"%r{choose.randrange(5)}"

    def simple():
        d, a, b = register(), register(), choose.choice([register(), "%t", "%w", "%b", "7"])
        guard = choose.choice(["", "", "@%p0", "@!%p1"])
        index = f"and.b32 %r5, {a}, 60;"
        return choose.choice(
            [
                f"{guard} add.u32 {d}, {a}, {b};",
                f"{guard} xor.b32 {d}, {a}, {b};",
                f"{guard} mov.b32 {d}, {b};",
                f"and.b32 %r5, {a}, 5; setp.lt.u32 %p{choose.randrange(2)}, %r5, 2;",
                f"{index} add.u32 %r5, %r5, %r8; {guard} ld.shared.s8 {d}, [%r5+1];",
                f"{index} mad.wide.u32 %d0, %r5, 2, %in; {guard} ld.v2.u32 {{{d}, %r5}}, [%d0];",
                f"{guard} ld.shared.u32 {d}, [tile+8];",
                f"activemask.b32 %r5; add.u32 {d}, {a}, %r5;",
            ][: choose.choice([7, 7, 7, 8])]
        )

    def statement(depth):
        kind, label = choose.random() if depth < 2 else 1, f"L{next(labels)}"
        inner = " ".join(statement(depth + 1) for _ in range(choose.randrange(1, 4) * (kind < 0.4)))
        if kind < 0.2:
            return f"@%p{choose.randrange(2)} bra {label}; {inner} {label}:"
        if kind < 0.4:
            count = f"%r{10 + depth}"
            return (
                f"and.b32 {count}, {register()}, 3; {label}: {inner} @%p1 bra {label}_end; "
                f"sub.u32 {count}, {count}, 1; setp.gt.s32 %p2, {count}, 0; @%p2 bra {label}; "
                f"{label}_end:"
            )
        return simple()

    start = "mov.b32 %r0, %t; mov.b32 %r1, %w; mov.b32 %r2, %b; mov.b32 %r3, %g; mov.b32 %r4, 3;"
    start += "setp.lt.u32 %p0, %t, 20; setp.eq.u32 %p1, %b, 1; mul.lo.u32 %r5, %g, 0x9E3779B9;"
    end = " ".join(f"mad.lo.u32 %r0, %r0, 31, %r{n};" for n in range(1, 5))
    body = "\n".join(statement(0) for _ in range(12))
    return f"{TILE} {start} st.shared.u32 [%r9], %r5; bar.sync 0;\n{body}\n{end} {STORE}"


@pytest.mark.parametrize("seed", range(40))
def test_random_programs(seed, runs, monkeypatch):
    program, options = random_program(random.Random(seed)), {"grid": 3, "checks": seed % 5 > 0}
    found = run(program, block=80, **options)
    assert any(runs)
    monkeypatch.setenv("PTXSPLICE_NATIVE", "0")
    assert found == run(program, block=80, **options)


@pytest.mark.parametrize(
    ("body", "complaint"),
    [
        ("ld.global.u32 %r0, [%in+1024]; // here", "out-of-bounds"),
        ("ld.global.u32 %r0, [%in+-4]; // here", "out-of-bounds"),
        ("ld.global.v2.u32 {%r0, %r1}, [%in+4]; // here", "misaligned"),
        ("mov.b64 %d0, -8; ld.u32 %r0, [%d0]; // here", "in no buffer"),
        (f"{TILE} ld.shared.u32 %r0, [%r8+512]; // here", "out-of-bounds"),
        (f"{TILE} ld.shared.u32 %r0, [%r8+-4]; // here", "out-of-bounds"),
        (f"{TILE} ld.shared.u32 %r0, [%r9]; {STORE} // here", "undefined"),
        (f"add.u32 %r0, %r1, 1; {STORE} // here", "undefined"),
        (
            f"{TILE} {NEIGHBOUR} st.shared.u32 [%r9], %t;\nld.shared.u32 %r0, [%r7]; // here",
            "reads what warp 1 wrote",
        ),
        (
            f"{TILE} {NEIGHBOUR} st.shared.u8 [%r9], %t; st.shared.u32 [%r9], %t; bar.sync 0;\n"
            "ld.shared.u32 %r0, [%r7];\nst.shared.u8 [%r9+3], 1; // here",
            "writes what warp 1 read",
        ),
        (
            f"{TILE} {NEIGHBOUR} st.shared.u32 [%r9], 0; bar.sync 0;\n"
            "red.shared.add.u32 [%r9], 1;\nld.shared.u32 %r0, [%r7]; // here",
            "atomically wrote",
        ),
        ("mov.b32 %r0, 1; AGAIN: setp.ne.u32 %p0, %r0, 0;\n@%p0 bra AGAIN; // here", "runaway"),
    ],
)
def test_faults_are_reported_as_ever(body, complaint, monkeypatch):
    message = fault(f"{body}\n{STORE}", block=64, grid=2)
    monkeypatch.setenv("PTXSPLICE_NATIVE", "0")
    assert complaint in message
    assert message == fault(f"{body}\n{STORE}", block=64, grid=2)


def test_the_gaps_between_variables_are_out_of_bounds_with_checks_off():
    assert "out-of-bounds" in fault(
        f"{TILE} ld.shared.u32 %r0, [%r8+-4]; // here\n{STORE}", checks=False
    )


def test_a_long_loop_counts_against_the_limit_on_steps(monkeypatch):
    monkeypatch.setenv("PTXSPLICE_MAX_STEPS", "3000")
    loop = "mov.b32 %r0, 0; L: add.u32 %r0, %r0, 1; setp.lt.u32 %p0, %r0, {}; @%p0 bra L;" + STORE
    assert run(loop.format(900)) == [900] * 32
    with pytest.raises(Fault, match="over 3,000"):
        run(loop.format(1100))


def test_loads_mark_a_watched_buffer(runs):
    device = CpuDevice()
    out, source = device.allocate("out", 128), device.allocate("in", 256)
    device.watch(source)
    body = f"mad.wide.u32 %d0, %t, 8, %in; ld.global.u16 %r0, [%d0+2]; {STORE}"
    launch(device, ir.parse(kernels.text(body)).functions["k"], 1, 32, (out, source))
    assert all(runs)
    assert device.loaded(source, 256).tolist() == [i % 8 in (2, 3) for i in range(256)]


def test_a_batch_that_is_run_again_finds_its_buffers_as_they_were(runs):
    """The racing read is not used, which only a second run can tell."""
    body = f"""ld.global.u32 %r0, [%o]; add.u32 %r0, %r0, 1; {STORE}
        {TILE} {NEIGHBOUR} st.shared.u32 [%r9], %t; ld.shared.u32 %r1, [%r7];"""
    assert run(body, block=64) == [1] * 64
    assert any(runs)


@pytest.mark.parametrize("name", ["cuda_calls", "triton_attention_bf16", "triton_row_statistics"])
def test_kernels_equal_the_gpu(name, runs):
    test_cases.check(ROOT / "tests/cases" / name, model="sm_90")
    assert any(runs)


def test_without_machine_code_the_steps_run(monkeypatch):
    monkeypatch.setattr(jit, "compiled", lambda text: None)
    assert run(f"cnot.b32 %r0, %t; szext.wrap.s32 %r0, %r0, 1; {STORE}")[:2] == [2**32 - 1, 0]


OWN_WORD = f"{TILE} st.shared.u32 [%r9], %t;"
NEXT_LANE = "xor.b32 %r7, %t, 1; mad.lo.u32 %r7, %r7, 4, %r8;"
WARP = "bar.warp.sync -1;"
READ = "\nld.shared.u8 %r0, [%r7+1];\nld.shared.u32 %r1, [%r9]; add.u32 %r0, %r0, %r1;\n"


@pytest.mark.parametrize(
    ("body", "count"),
    [
        (f"{OWN_WORD} {NEXT_LANE} {WARP} {READ}", 0),
        (f"{OWN_WORD} {NEXT_LANE} {READ}", 1),
        (f"{OWN_WORD} {NEXT_LANE} {WARP} {READ} st.shared.u8 [%r9+1], 9;", 1),
        (f"{OWN_WORD} {NEXT_LANE} {WARP} {READ} st.shared.u8 [%r9+2], 9;", 0),
        (f"{OWN_WORD} {NEXT_LANE} {WARP} {READ} {WARP} st.shared.u8 [%r9+1], 9;", 0),
        (f"{OWN_WORD} {NEIGHBOUR} {WARP} {READ}", 1),
        ("ld.global.u32 %r0, [%o]; add.u32 %r0, %r0, 1;\n", 0),
        ("ld.global.u32 %r0, [%out]; add.u32 %r0, %r0, 1;\n", 1),
    ],
)
def test_the_sanitizer_finds_the_same_with_machine_code(body, count, runs, monkeypatch):
    buffers = [Buffer(name, "u32", [128]) for name in ("out", "other")]
    launches = [Launch("k", [2], [64], args=["out", "other"])]
    plan = Plan(ir.parse(kernels.text(body + STORE)), buffers=buffers, launches=launches)
    found = sanitize(plan).findings
    assert any(runs) and len(found) == count
    monkeypatch.setenv("PTXSPLICE_NATIVE", "0")
    assert found == sanitize(plan).findings
