"""Affine forms, ranges and uniformity; what they claim is checked by running random programs."""

import random

import pytest

from ptxsplice.analysis import intervals
from ptxsplice.analysis.cfg import Loop
from ptxsplice.analysis.fields import Field
from ptxsplice.ir.meaning import meaning
from ptxsplice.ir.model import Special
from ptxsplice.isa.expressions import evaluate
from tests.analysis.kernels import facts, register, wgmma

WORD = (1 << 32) - 1
TID = "mov.u32 %r0, %tid.x;"
TILE = "mov.u32 %r9, tile;"


def last_access(*lines, block=None, **options):
    f = facts(*lines, **options)
    return f.addresses(block).accesses(len(f.instructions) - 1)[-1]


def test_an_address_in_a_struct_parameter():
    access = last_access(
        "mov.b64 %rd9, s; ld.param.v2.u64 {%rd0, %rd1}, [%rd9+32]; cvta.to.global.u64 %rd2, %rd1;",
        "mov.u32 %r1, %tid.z; mul.wide.u32 %rd3, %r1, 24576; add.s64 %rd4, %rd2, %rd3;",
        "mov.u32 %r2, %laneid; shl.b32 %r3, %r2, 4; cvt.u64.u32 %rd5, %r3;",
        "add.s64 %rd6, %rd4, %rd5; ld.global.u32 %r4, [%rd6+1024];",
        params=".param .align 8 .b8 s[64]",
    )
    assert str(access.address) == "parameter +40, offset 1024 + 16*laneid + 24576*tid.z"
    assert (access.space, access.writes, access.extent) == ("global", False, None)


@pytest.mark.parametrize(
    ("step", "expected"),
    [
        ("add.s64 %rd0, %rd0, -64;", "parameter 0, offset 8 - 64*pass"),
        ("add.s64 %rd0, %rd0, %rd1;", "parameter 0, offset 8 + ..."),
        ("@%p1 add.s64 %rd0, %rd0, 4;", "parameter 0, offset 8 + ..."),
        ("M: add.s64 %rd0, %rd0, 4; @%p1 bra M;", "parameter 0, offset 8 + ..."),
        ("ld.global.u64 %rd0, [%rd0];", "8 + %rd0"),
    ],
)
def test_a_pointer_that_steps_keeps_its_base(step, expected):
    f = facts("ld.param.u64 %rd0, [out];", "L: st.global.u32 [%rd0+8], 0;", step, "@%p0 bra L;")
    assert str(f.addresses().accesses(1)[0].address) == expected


@pytest.mark.parametrize(
    ("code", "offset"),
    [
        ("shr.u32 %r1, %r0, 2; shl.b32 %r1, %r1, 5;", "32*(laneid>>2)"),
        ("shl.b32 %r1, %r0, 2; and.b32 %r1, %r1, 12;", "4*(laneid&3)"),
        ("bfe.u32 %r1, %r0, 1, 2;", "((laneid>>1)&3)"),
        ("shl.b32 %r1, %r0, 4; or.b32 %r1, %r1, 8;", "8 + 16*laneid"),
        ("shr.u32 %r1, %r0, 2; xor.b32 %r1, %r1, %r0;", "((laneid>>2)^laneid)"),
        ("and.b32 %r1, %r0, 255;", "laneid"),
        ("sub.s32 %r1, %r0, 4; shr.u32 %r1, %r1, 1;", "%r1"),
    ],
)
def test_bit_fields_of_an_index_are_terms(code, offset):
    load = "add.s32 %r2, %r9, %r1; ld.shared.u32 %r3, [%r2];"
    access = last_access("mov.u32 %r0, %laneid;", TILE, code, load)
    assert str(access.address) == f"tile, offset {offset}"


def test_a_swizzle_is_bounded_by_the_blocks_shape():
    lines = (
        TID + TILE + "shl.b32 %r1, %r0, 4; and.b32 %r2, %r0, 56; xor.b32 %r3, %r1, %r2;",
        "and.b32 %r4, %r3, -16; add.s32 %r5, %r9, %r4; st.shared.v4.b32 [%r5+64], {0, 0, 0, 0};",
    )
    assert last_access(*lines, directives=".reqntid 128").extent == range(64, 64 + 2048)
    assert last_access(*lines, directives=".maxntid 16, 4").extent == range(64, 64 + 1024)
    assert last_access(*lines, block=(32, 4)).extent == range(64, 64 + 512)
    assert last_access(*lines).variable.name == "tile"


@pytest.mark.parametrize(
    ("lines", "extent"),
    [
        # a pipeline's stage, which wraps round
        (
            "mov.b32 %r1, -1; L: add.s32 %r2, %r1, 1; setp.gt.s32 %p0, %r2, 2;"
            "selp.b32 %r1, 0, %r2, %p0; @%p1 bra L; mad.lo.s32 %r5, %r1, 1024, %r9;",
            range(2052),
        ),
        # a strided loop, and a guard
        (
            "mov.b32 %r1, %r0; L: mad.lo.s32 %r5, %r1, 4, %r9; add.s32 %r1, %r1, 32;"
            "setp.lt.s32 %p0, %r1, 1000; @%p0 bra L;",
            range(4000),
        ),
        (
            "ld.param.u32 %r1, [n]; setp.ge.u32 %p0, %r1, 9; @%p0 ret; add.s32 %r5, %r9, %r1;",
            range(12),
        ),
        # a pointer that steps beside a counter
        (
            "mov.b32 %r1, 0; mov.b32 %r5, %r9; L: add.s32 %r5, %r5, 8; add.s32 %r1, %r1, 1;"
            "setp.ne.s32 %p0, %r1, 100; @%p0 bra L;",
            range(8, 804),
        ),
        ("ld.param.u32 %r1, [n]; add.s32 %r5, %r9, %r1;", None),
        ("mov.b32 %r5, %r9; L: add.s32 %r5, %r5, 8; @%p0 bra L;", None),
        ("mov.u32 %r1, other; selp.b32 %r5, %r1, %r9, %p0;", None),
        ("@%p0 mov.b32 %r5, %r9;", None),
        ("xor.b32 %r5, %r9, 64;", None),
    ],
)
def test_extents(lines, extent):
    assert last_access(TID, TILE, lines, "ld.shared.b32 %r6, [%r5];", block=(32,)).extent == extent


@pytest.mark.parametrize(
    ("instruction", "extent"),
    [
        ("ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%r1}, [tile+32];", range(32, 48)),
        ("cp.async.ca.shared.global [%r9+8], [%rd0], 8;", range(8, 16)),
        ("mbarrier.init.shared.b64 [%r9], 1;", range(8)),
        ("atom.shared.add.u64 %rd0, [%r9], 1;", range(8)),
        ("cvta.shared.u64 %rd0, tile; st.u16 [%rd0+2], 0;", range(2, 4)),
        (
            "wmma.store.d.sync.aligned.row.m16n16k16.shared.f16 [%r9], {%r1, %r2, %r3, %r4}, 24;",
            range(752),
        ),
        (
            wgmma(0, 1, 2),
            None,
        ),
    ],
)
def test_sizes_of_accesses(instruction, extent):
    access = last_access(TILE, instruction)
    assert (access.space, access.extent) == ("shared", extent)


@pytest.mark.parametrize(
    ("start", "step", "test", "passes"),
    [
        (0, 1, "lt.s32 %p0, %r1, 8", 8),
        (0, 3, "le.u32 %p0, %r1, 9", 4),
        (64, -16, "gt.s32 %p0, %r1, 0", 4),
        (0, 4, "gt.s32 %p0, 10, %r1", 3),
        (9, 1, "lt.s32 %p0, %r1, 3", 1),
        (0, 2, "ne.s32 %p0, %r1, 7", None),
        (5, -2, "gt.u32 %p0, %r1, 0", None),
        (0, 1, "lt.s32 %p0, %r1, %r2", None),
    ],
)
def test_passes_of_a_loop(start, step, test, passes):
    f = facts(f"mov.b32 %r1, {start}; L: add.s32 %r1, %r1, {step}; setp.{test}; @%p0 bra L;")
    assert f.addresses().passes(f.cfg.loops[0]) == (passes and (passes, True))


@pytest.mark.parametrize(
    ("lines", "block", "uniform"),
    [
        ("mov.u32 %r1, %ctaid.x; ld.param.u32 %r2, [n]; add.s32 %r1, %r1, %r2;", None, True),
        ("mov.u32 %r1, %laneid;", None, False),
        ("mov.u32 %r1, %clock;", None, False),
        ("mov.u32 %r1, %tid.z;", (32, 1, 4), True),
        ("mov.u32 %r1, %tid.z;", (16, 1, 4), False),
        ("mov.u32 %r1, %tid.z;", None, False),
        (TID + "shr.u32 %r1, %r0, 5;", (128,), True),
        (TID + "shr.u32 %r1, %r0, 5;", (48, 2), False),
        (TID + "shr.u32 %r1, %r0, 4;", (128,), False),
        (TID + "setp.lt.u32 %p1, %r0, 64; selp.b32 %r1, 1, 2, %p1;", (128,), True),
        (TID + "setp.le.u32 %p1, %r0, 64; selp.b32 %r1, 1, 2, %p1;", (128,), False),
        (TID + "shfl.sync.idx.b32 %r1, %r0, 0, 31, -1;", None, True),
        (TID + "shfl.sync.idx.b32 %r1, %r0, 0, 0x181f, -1;", None, False),
        (TID + "setp.eq.u32 %p1, %r0, 0; vote.sync.ballot.b32 %r1, %p1, -1;", None, True),
        (TID + "setp.eq.u32 %p1, %r0, 0; mov.b32 %r1, 0; @%p1 mov.b32 %r1, 1;", None, False),
        ("ld.shared.u32 %r1, [tile];", None, True),
        ("ld.volatile.shared.u32 %r1, [tile];", None, False),
        ("atom.shared.add.u32 %r1, [tile], 1;", None, False),
        (".local .u32 x; ld.local.u32 %r1, [x];", None, False),
    ],
)
def test_uniform_values_and_branches(lines, block, uniform):
    f = facts(lines, "setp.eq.u32 %p0, %r1, 0; @%p0 bra L; bar.sync 0; L: ret;")
    found, last = f.uniformity(block), len(f.instructions) - 1
    assert found.value(last, register(f, "%r1")) == uniform
    assert found.splitting_branch(last - 1) is (None if uniform else f.instructions[last - 2])
    assert found.reached(last)


def test_nothing_is_uniform_after_some_lanes_leave():
    f = facts(TID, "setp.eq.u32 %p0, %r0, 0; @%p0 exit; bar.sync 0; ret;")
    assert [f.uniformity().reached(index) for index in range(5)] == [True] * 3 + [False] * 2


def random_program(seed):
    rng, size = random.Random(seed), 12

    def number():
        return str(rng.choice([0, 1, 2, 3, 4, 5, 8, 31, 32, 96, 1000, -1, -2, -32, 1 << 31]))

    def source():
        return rng.choice([number(), f"%r{rng.randrange(4)}"])

    lines = [TID, "mov.u32 %r1, %ctaid.x;", *(f"mov.b32 %r{n}, {number()};" for n in (2, 3))]
    for place in range(size):
        d, a, kind = f"%r{rng.randrange(4)}", f"%r{rng.randrange(4)}", rng.choice(["s32", "u32"])
        test = f"setp.{rng.choice(RELATIONS)}.{kind} %p0, {a}, {source()};"
        guard = rng.choice(["@%p0", "@!%p0"])
        name = rng.choice(["add", "add", "sub", "mul.lo", "min", "max", "shr", "div", "rem"])
        choices = [
            f"{name}.{kind} {d}, {a}, {source()};",
            f"{rng.choice(['and', 'or', 'xor', 'shl'])}.b32 {d}, {a}, {source()};",
            f"add.s32 {a}, {a}, {number()};",
            f"mad.lo.{kind} {d}, {a}, {number()}, {source()};",
            f"bfe.{kind} {d}, {a}, {rng.randrange(8)}, {rng.randrange(1, 6)};",
            f"{rng.choice(['not.b32', 'neg.s32', 'cvt.s32.s8', 'cvt.u32.u16'])} {d}, {a};",
            f"{test} selp.b32 {d}, {rng.choice([a, number()])}, {source()}, %p0;",
            f"{test} {guard} add.s32 {d}, {a}, {source()};",
            f"{test} {guard} bra L{rng.randrange(size + 1)};",
        ]
        lines.append(f"L{place}: " + rng.choices(choices, [4, 4, 3, 1, 1, 1, 1, 1, 4])[0])
    return facts(*lines, f"L{size}: ret;", directives=".reqntid 64")


RELATIONS = ("eq", "ne", "lt", "le", "gt", "ge")


def run(f, specials, steps=120):
    """Yield each instruction that one thread comes to, its registers, and its loops' passes."""
    state, passes, index, before = dict(specials), {}, 0, f.cfg.entry
    for _ in range(steps):
        instruction, block = f.instructions[index], f.cfg.block_at[index]
        if index == block.first:
            for loop in f.cfg.loops_around(block):
                if block in loop.entries:
                    passes[loop] = passes[loop] + 1 if before in loop.blocks else 0
            before = block
        runs = not instruction.guard or bool(state[instruction.guard]) != instruction.negated
        yield index, runs, state, passes
        index += 1
        if instruction.opcode.name == "ret":
            return
        if runs and instruction.opcode.name == "bra":
            index = instruction.operands[0].index
        elif runs:
            ((target, result),) = meaning(instruction).items()
            state[target] = evaluate(result, state.__getitem__)


def field_values(form, tid, ctaid):
    """A field's text is an expression, and its bounds hold."""
    values = {}
    for field in (term for term in form.terms if isinstance(term, Field)):
        text = str(field).replace("ctaid.x", str(ctaid)).replace("tid.x", str(tid))
        values[field] = eval(text.replace("/", "//"))
        indices = {Special("%tid.x"): tid, Special("%ctaid.x"): ctaid}
        assert evaluate(field.expression, indices.get) == values[field]
        assert field.bounds.low <= values[field] <= field.bounds.high
    return values


def check_program(seed):
    f = random_program(seed)
    addresses, uniformity = f.addresses(), f.uniformity()
    registers = [register(f, f"%r{n}") for n in range(4)]
    uniform_views = []
    for tid in (32, 33, 47, 63):
        view = []
        for index, runs, state, passes in run(
            f, {Special("%tid.x"): tid, Special("%ctaid.x"): seed % 5}
        ):
            for loop, done in passes.items():
                assert done < (addresses.passes(loop) or (done + 1,))[0]
            held = [r for r in registers if r in state]
            if uniformity.reached(index):
                view.append((index, [state[r] for r in held if uniformity.value(index, r)]))
            for r in held if runs else ():
                bounds = intervals.view(addresses.ranges.at(index, r), 32, False)
                assert bounds.low <= state[r] <= bounds.high and not state[r] & ~bounds.ones
                form = addresses.forms.at(index, r)
                if all(isinstance(term, (Special, Field, Loop)) for term in form.terms):
                    known = state | passes | field_values(form, tid, seed % 5)
                    total = sum(n * known[term] for term, n in form.terms.items())
                    assert (form.constant + total) & WORD == state[r]
        uniform_views.append(view)
    shortest = min(map(len, uniform_views))
    assert all(view[:shortest] == uniform_views[0][:shortest] for view in uniform_views)


@pytest.mark.parametrize("first", range(0, 200, 50))
def test_every_claim_holds_when_random_programs_run(first):
    for seed in range(first, first + 50):
        check_program(seed)
