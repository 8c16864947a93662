"""Seeded programs that mix what lifting must get right: edge values, aliasing, unrolled code that
is almost regular, and control flow of every kind."""

import itertools
import random

import numpy as np

from ptxsplice import ir
from ptxsplice.plan import Buffer, Launch, Plan, Struct
from tests.support import HEADER

WORDS = [0, 1, 2, 3, 4, 7, 8, 15, 16, 31, 32, 33, 63, 64, 255, 256, 0xFFFF, 0x7FFFFFFF, 0x80000000]
WORDS += [0xFFFFFFFF, 0xFFFFFFFE, 0xFFFFFFE0, 0xFFFFFF00, 0x40000000]
FLOATS = [0, 0x80000000, 0x3F800000, 0xBF800000, 0x40000000, 0x3F000000, 0x7F800000, 0xFF800000]
FLOATS += [0x7FC00001, 0xFFC12345, 1, 0x00800000, 0x3DCCCCCD, 0x42C80000]
THREADS, ROW = 64, 64  # each thread has its own row of words, in every state space

# r, d, h and p are registers of 32, 64, 16 bits and predicates; R, D, H and F may be constants.
# A lower-case letter after the opcode is written.
FORMS = """
add.s32 r R R | sub.s32 r R R | mul.lo.s32 r R R | mad.lo.s32 r R R R | mul.hi.s32 r r R
mul.hi.u32 r r R | div.s32 r r R | div.u32 r r R | rem.s32 r r R | rem.u32 r r R | neg.s32 r r
abs.s32 r r | min.s32 r r R | max.u32 r r R | and.b32 r r R | or.b32 r r R | xor.b32 r r R
not.b32 r r | shl.b32 r R R | shr.u32 r R R | shr.s32 r R R | popc.b32 r r | clz.b32 r r
brev.b32 r r | bfind.u32 r r | bfe.u32 r r r S | bfe.s32 r r S S | bfi.b32 r r r S S
prmt.b32 r r r R | lop3.b32 r r r r S | shf.l.wrap.b32 r r r R | add.sat.s32 r r R | sad.s32 r r r r
dp4a.s32.u32 r r r r | mul24.lo.s32 r r r | mov.b32 r R | selp.b32 r R R p | mov.u32 r %laneid
and.b32 r r S | shl.b32 r r S | shr.u32 r r S | shr.s32 r r S | add.s32 r r S | or.b32 r r S
add.s64 d d D | sub.s64 d D d | mul.lo.s64 d d D | mul.hi.u64 d d D | mul.wide.s32 d r R
mul.wide.u32 d r R | mad.wide.s32 d r R d | shl.b64 d d R | shr.s64 d d R | shr.u64 d d S
and.b64 d d D | xor.b64 d d D | or.b64 d d D | div.s64 d d D | min.s64 d d D | selp.b64 d D D p
cvt.s64.s32 d r | cvt.u64.u32 d r | cvt.u32.u64 r d | cvt.u16.u32 h r | cvt.s32.s16 r h
cvt.u32.u16 r h | cvt.s32.s8 r r | cvt.u32.u8 r r | cvt.s16.s8 h h | cvt.sat.u8.s32 r r
add.s16 h h H | sub.s16 h H h | mul.lo.u16 h h H | shr.s16 h h S | shl.b16 h h S | and.b16 h h H
not.b16 h h | max.s16 h h H | div.s16 h h H | mul.wide.s16 r h H | selp.b16 h H H p | neg.s16 h h
setp.lt.s32 p r R | setp.ge.u32 p R r | setp.eq.b32 p r R | setp.le.s64 p d D | setp.gt.u64 p d D
setp.lt.s16 p h H | setp.ne.b16 p h H | setp.gt.and.s32 p r R p | and.pred p p p | or.pred p p p
xor.pred p p p | not.pred p p | set.lt.u32.s32 r r r
add.f32 r r F | sub.f32 r F F | mul.f32 r r F | fma.rn.f32 r r F F | div.rn.f32 r F F | neg.f32 r r
abs.f32 r r | min.f32 r r F | max.f32 r F r | max.NaN.f32 r r r | sqrt.rn.f32 r r | rcp.rn.f32 r r
add.rz.ftz.f32 r r F | fma.rn.ftz.f32 r r r F | mul.sat.f32 r r F | copysign.f32 r r r
selp.f32 r F F p | setp.lt.f32 p r F | setp.ne.f32 p r F | setp.geu.f32 p r F | setp.nan.f32 p r r
setp.eq.ftz.f32 p r F | cvt.rzi.s32.f32 r r | cvt.rn.f32.s32 r r | cvt.rz.f32.u64 r d
cvt.rmi.f32.f32 r r | cvt.rn.f16.f32 h r | cvt.f32.f16 r h | cvt.rn.f16x2.f32 r r r
cvt.rn.bf16x2.f32 r r r | cvt.rn.satfinite.e4m3x2.f32 h r r | cvt.rn.f16x2.e5m2x2 r h
add.f16x2 r r r | fma.rn.f16x2 r r r r | max.f16x2 r r r | mul.f16 h h h | setp.gt.f16 p h h
fma.rn.bf16x2 r r r r | add.f64 d d d | fma.rn.f64 d d d d | cvt.f64.f32 d r | cvt.rn.f32.f64 r d
setp.leu.f64 p d d | testp.normal.f32 p r | slct.b32.f32 r r r r
"""
FORMS = [form.split() for line in FORMS.strip().splitlines() for form in line.split("|")]


class Writer:
    def __init__(self, seed):
        self.random, self.labels = random.Random(seed), itertools.count()

    def pick(self, *choices):
        return self.random.choice(choices)

    def operand(self, letter):
        number, constant = self.random.randrange, self.random.random() < 0.4
        if letter == "S":
            return str(number(1, 32))
        if letter == "F" and constant:
            return f"0f{self.pick(*FLOATS):08X}"
        if letter in "RDH" and constant:
            value = self.pick(*WORDS)
            wide = self.pick(value, -value, value << 32)
            return str({"R": value, "H": value & 0xFFFF, "D": wide}[letter])
        kind = "r" if letter == "F" else letter.lower()
        count = {"r": 16, "d": 3, "h": 3, "p": 3}.get(kind)
        return f"%{kind}{number(count)}" if count else letter

    def guard(self):
        return self.pick("", "", "", "", f"@{self.operand('p')} ", f"@!{self.operand('p')} ")

    def simple(self):
        opcode, *letters = self.pick(*FORMS)
        return [f"{self.guard()}{opcode} {', '.join(map(self.operand, letters))};"]

    def moves(self):
        r, h, d = (self.operand(letter) for letter in "rhd")
        return self.pick(
            [f"mov.b32 {{%h0, %h1}}, {r};"],
            [f"mov.b32 {r}, {{{h}, %h2}};"],
            [f"mov.b64 {d}, {{{r}, %r1}};"],
            [f"mov.b64 {{%r2, %r3}}, {d};"],
            [f"add.cc.u32 {r}, {r}, %r4;", "addc.cc.u32 %r5, %r5, %r6;", "subc.u32 %r7, %r7, 1;"],
            ["mov.b32 %t, %r0;", "mov.b32 %r0, %r1;", "mov.b32 %r1, %r2;", "mov.b32 %r2, %t;"],
            [f"ld.param.{self.pick('u32', 's8', 'u16')} {r}, [table+{self.pick(0, 4, 12)}];"],
            [f"{{ .param .b32 a; .param .b32 b; st.param.b32 [a], {r};", "call (b), mix, (a);",
             f"ld.param.b32 {self.operand('r')}, [b]; }}"],
        )  # fmt: skip

    def access(self, space, word, register, store, guard=""):
        """`%moved` is a place in the row that depends on the data, and so may be any other."""
        base = self.pick(f"%{space}", f"%{space}", f"%{space}", f"%moved_{space}")
        type = self.pick("b32", "b32", "f32", "u8", "s16") if self.random.random() < 0.2 else "b32"
        place, state = f"[{base}+{4 * word}]", "" if space == "generic" else f".{space}"
        if store:
            return f"{guard}st{state}.{type} {place}, {register};"
        return f"{guard}ld{state}.{type} {register}, {place};"

    def unrolled(self, together):
        """One statement for several registers, with an exception now and then."""
        count = self.pick(2, 3, 4, 4, 6, 8)
        first, step = self.random.randrange(16), self.pick(1, 1, 2, 15)
        registers = [f"%r{(first + step * n) % 16}" for n in range(count)]
        space, stride = self.pick("global", "shared", "local", "generic"), self.pick(0, 1, 1, 2, 3)
        words = [self.pick(*[n * stride] * 9, 5) for n in range(count)]
        other, guard, total = self.operand("r"), self.guard(), self.operand("r")
        opcode, *letters = self.pick(
            *(form for form in FORMS if form[1:3] in (["r", "r"], ["r", "R"]))
        )
        rest = "".join(f", {self.operand(letter)}" for letter in letters[2:])
        steps = [
            lambda n, r: [self.access(space, words[n], r, False, guard)],
            lambda n, r: [self.access(space, words[n], r, True, guard)],
            lambda n, r: [f"{opcode} {r}, {r}{rest};"],
            lambda n, r: [f"{opcode} {r}, {r}{rest};"],
            lambda n, r: [f"add.s32 %t, {other}, {stride * n};", f"xor.b32 {r}, {r}, %t;"],
            lambda n, r: [f"xor.b32 %t, {other}, {16 * n};", f"mad.lo.s32 {r}, %t, {n + 3}, {r};"],
            lambda n, r: [f"setp.lt.s32 %p2, {other}, {n - 1};", f"selp.b32 {r}, {r}, {n}, %p2;"],
            lambda n, r: [f"add.f32 {total}, {total}, {r};"],
            lambda n, r: [f"fma.rn.f32 {total}, {r}, {other}, {total};"],
            lambda n, r: [f"mul.f32 %t, {r}, {r};", "fma.rn.f32 %t, %t, 0f3DCCCCCD, 0f40000000;",
                          f"mul.f32 %t, %t, {r};", f"max.f32 {r}, %t, {other};"],
            lambda n, r: [f"ld.global.v2.b32 {{{r}, %t}}, [%global+{8 * words[n]}];"],
            lambda n, r: [f"st.shared.v2.b32 [%shared+{8 * words[n]}], {{{r}, {other}}};"],
            lambda n, r: [f"atom.global.add.u32 {r}, [%global+{4 * words[n]}], {r};"],
        ]  # fmt: skip
        if together:
            steps += [
                lambda n, r: (
                    [f"shfl.sync.bfly.b32 {r}, {r}, {1 + words[n]}, 31, -1;"] * (n % 3 == 1)
                ),
                lambda n, r: (
                    [f"shfl.sync.bfly.b32 %t, {r}, 1, 31, -1;", f"add.f32 {r}, {r}, %t;"] * 2
                ),
            ]
        chosen = self.random.choices(steps, k=self.pick(1, 2, 3, 4))
        pairs = list(itertools.product(chosen, enumerate(registers)))
        if self.pick(True, False):
            pairs.sort(key=lambda pair: pair[1][0])
        return [line for make, (n, r) in pairs for line in make(n, r)]

    def warp(self):
        r = [self.operand("r") for _ in range(6)]
        sums = self.pick("{%r0, %r1, %r2, %r3}", "{%r4, %r5, %r6, %r7}")
        product = "mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32"
        return self.pick(
            [f"{product} {sums}, {{{', '.join(r[:4])}}}, {{{r[4]}, {r[5]}}}, {sums};"],
            [f"vote.sync.ballot.b32 {r[0]}, {self.operand('p')}, -1;"],
            [f"shfl.sync.down.b32 {r[0]}|%p1, {r[1]}, 3, 31, -1;"],
            [f"redux.sync.max.s32 {r[0]}, {r[1]}, -1;"],
            [
                "bar.sync 0;",
                f"ld.shared.b32 {r[0]}, [%neighbour+{self.pick(0, 4)}];",
                "bar.sync 0;",
            ],
        )

    def block(self, depth, together):
        """`together` is where all threads run the same code."""
        kinds = [self.simple] * 6 + [self.moves] + [lambda: self.unrolled(together)] * 3
        kinds += [self.warp] * together + [lambda: self.control(depth - 1, together)] * (
            2 * bool(depth)
        )
        return [
            line
            for _ in range(self.random.randint(1, 4 + 3 * depth))
            for line in self.pick(*kinds)()
        ]

    def control(self, depth, together):
        a, b, c = (f"L{next(self.labels)}" for _ in range(3))
        p, q, counter = self.operand("p"), self.operand("p"), f"%i{depth}"
        one, two = self.block(depth, False), self.block(depth, False)
        start = [f"mov.u32 {counter}, 0;"]
        again = [
            f"add.s32 {counter}, {counter}, 1;",
            f"setp.lt.s32 %again, {counter}, 3;",
            f"@%again bra {a};",
        ]
        return self.pick(
            [f"@{p} bra {a};", *one, f"{a}:"],
            [f"@!{p} bra {a};", *self.simple(), f"{a}:"],
            [f"@{p} bra {a};", *one, f"bra {b};", f"{a}:", *two, f"{b}:"],
            [f"@{p} bra {a};", *self.simple(), f"@!{q} bra {a};", *one, f"bra {b};", f"{a}:", *two,
             f"{b}:"],
            [*start, f"{a}:", *self.block(depth, together), f"xor.b32 %r9, %r9, {counter};",
             *again],
            [*start, f"{a}:", *one, f"@{p} bra {b};", *two, *again, *self.simple(), f"{b}:"],
            [*start, f"{a}:", *one, f"@{p} bra {c};", *two, f"{c}:", *again],
            [*start, f"@{p} bra {c};", f"{a}:", *one, f"{c}:", *two, *again],
            [f"and.b32 %t, {self.operand('r')}, 3;", f"T{a}: .branchtargets {a}, {b}, {c}, {a};",
             f"brx.idx %t, T{a};", f"{a}:", *one, f"{b}:", *two, f"{c}:"],
        )  # fmt: skip


_MIX = """.func (.param .b32 result) mix(.param .b32 given) { .reg .b32 x; .reg .pred p;
ld.param.b32 x, [given]; setp.lt.s32 p, x, 0; @p bra DONE; mul.lo.s32 x, x, 77;
DONE: st.param.b32 [result], x; ret; }
"""


def program(seed):
    """A module whose kernel `k` leaves all its registers and memory in `data`."""
    writer = Writer(seed)
    start = [
        "ld.param.u64 %global, [data];", "mov.u32 %t, %tid.x;",
        f"mad.wide.u32 %global, %t, {16 * ROW}, %global;", "mov.u64 %generic, %global;",
        "cvta.to.global.u64 %global, %global;", "mov.u32 %neighbour, rows;",
        f"mad.lo.u32 %shared, %t, {4 * ROW}, %neighbour;", "xor.b32 %t, %t, 33;",
        f"mad.lo.u32 %neighbour, %t, {4 * ROW}, %neighbour;", "mov.u64 %local, own;",
    ]  # fmt: skip
    for n in range(0, ROW, 4):
        four = "{%r0, %r1, %r2, %r3}"
        start.append(f"ld.global.v4.b32 {four}, [%global+{4 * n}];")
        start += (f"st.{s}.v4.b32 [%{s}+{4 * n}], {four};" for s in ("shared", "local"))
    start += (f"ld.global.b32 %r{n}, [%global+{4 * n}];" for n in range(16))
    start += (f"ld.global.b64 %d{n}, [%global+{64 + 8 * n}];" for n in range(3))
    start += (f"ld.global.b16 %h{n}, [%global+{96 + 4 * n}];" for n in range(3))
    start += (f"setp.lt.s32 %p{n}, %r{n}, %r{n + 4};" for n in range(3))
    start += ["and.b32 %t, %r15, 12;", "add.s32 %moved_shared, %shared, %t;", "cvt.u64.u32 %w, %t;"]
    start += (f"add.s64 %moved_{s}, %{s}, %w;" for s in ("global", "local", "generic"))
    body = [line for _ in range(3) for line in writer.block(2, True)]
    end = [f"st.global.b32 [%global+{4 * ROW + 4 * n}], %r{n};" for n in range(16)]
    for n in range(3):
        end.append(f"st.global.b64 [%global+{4 * ROW + 64 + 8 * n}], %d{n};")
        end.append(f"st.global.b16 [%global+{4 * ROW + 96 + 4 * n}], %h{n};")
        end.append(f"@%p{n} st.global.b16 [%global+{4 * ROW + 98 + 4 * n}], {n};")
    for n, (place, space) in itertools.product(range(0, 32, 4), ((2, "shared"), (3, "local"))):
        end.append(f"ld.{space}.v4.b32 {{%r0, %r1, %r2, %r3}}, [%{space}+{4 * n}];")
        end.append(f"st.global.v4.b32 [%global+{4 * ROW * place + 4 * n}], {{%r0, %r1, %r2, %r3}};")
    lines = "\n".join([*start, "// from", *body, "// to", *end])
    return ir.parse(
        f"""{HEADER}{_MIX}
.visible .entry k(.param .u64 data, .param .align 8 .b8 table[16]) .maxntid {THREADS}
{{
.shared .align 16 .b8 rows[{4 * ROW * THREADS}]; .local .align 16 .b8 own[{4 * ROW}];
.reg .b32 %r<16>, %i<3>, %t, %shared, %moved_shared, %neighbour; .reg .b16 %h<3>;
.reg .b64 %d<3>, %w, %global, %local, %generic, %moved_global, %moved_local, %moved_generic;
.reg .pred %p<3>, %again;
{lines}
ret;
}}
""",
        f"program{seed}.ptx",
    )


def plan_of(module):
    numbers = np.random.default_rng(1)
    shape = THREADS, 4 * ROW
    kinds = [
        numbers.integers(0, 1 << 32, shape, dtype=np.uint32),
        numbers.choice(np.array(WORDS + FLOATS, np.uint32), shape),
        numbers.normal(size=shape).astype(np.float32).view(np.uint32),
    ]
    data = np.choose(numbers.integers(0, 3, shape), kinds)
    launch = Launch("k", 1, THREADS, ["data", Struct(bytes(range(122, 138)))])
    return Plan(module, [Buffer("data", "u32", shape, data=data, output=True)], [launch])
