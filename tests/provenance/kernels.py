"""Small kernels over `x` and `y`, in which each test changes what it is about."""

import numpy as np

import ptxsplice
from tests.support import HEADER

_START = """.visible .entry {name}(.param .u64 _x, .param .u64 _y, .param .f32 _s) {{
.reg .pred %p<4>; .reg .b16 %h<8>; .reg .b32 %r<16>, %t, %b, %i; .reg .f32 %f<16>, %s;
.reg .b64 %d<8>, %x, %y; .shared .align 16 .b8 tile[1024]; .local .align 4 .b8 own[16];
ld.param.u64 %x, [_x]; ld.param.u64 %y, [_y]; ld.param.f32 %s, [_s];
mov.u32 %t, %tid.x; mov.u32 %b, %ctaid.x; mad.lo.u32 %i, %b, 32, %t;
mad.wide.u32 %d0, %i, 4, %x; mad.wide.u32 %d1, %i, 4, %y;
{body}
ret; }}
"""
X = np.random.default_rng(0).standard_normal(256).astype(np.float32)


def text(*bodies, before=""):
    entries = (_START.format(name=f"k{n}", body=body) for n, body in enumerate(bodies))
    return HEADER + before + "".join(entries)


def plan(*bodies, before="", x=X, y=("f32", 256), grid=8, launches=None):
    """`launches` has each one's grid and two buffers, where they are not `x` and `y`."""
    buffers = [
        ptxsplice.Buffer("x", data=x),
        ptxsplice.Buffer("y", y[0], y[1:], output=True),
        ptxsplice.Buffer("work", "f32", [256]),
    ]
    steps = [
        ptxsplice.Launch(f"k{n}", (blocks,), (32,), args=[*names, {"f32": 0.3}])
        for n, (blocks, *names) in enumerate(launches or [(grid, "x", "y")])
    ]
    return ptxsplice.Plan(ptxsplice.parse(text(*bodies, before=before)), buffers, steps)


def each(formula, **options):
    """y[i] is %f1, as some instructions make it of x[i] in %f0."""
    return plan(f"ld.global.f32 %f0, [%d0];\n{formula}\nst.global.f32 [%d1], %f1;", **options)


def row_sums(first=0, stop=32, step=1, index="%r0", guard="", term="%f0"):
    """y[i] is the sum of the 32 elements of its block's row, in a loop of each thread's own."""
    return plan(f"""mov.f32 %f1, 0f00000000; mov.u32 %r0, {first};
again:
xor.b32 %r1, %r0, 1; and.b32 %r2, %r0, 30; setp.lt.u32 %p1, %r0, 30;
mad.lo.u32 %r3, %b, 32, {index}; mad.wide.u32 %d2, %r3, 4, %x; mov.f32 %f0, 0f00000000;
{guard} ld.global.f32 %f0, [%d2];
mul.f32 %f2, %f0, %s;
add.f32 %f1, %f1, {term};
add.s32 %r0, %r0, {step}; setp.ne.s32 %p0, %r0, {stop};
@%p0 bra again;
st.global.f32 [%d1], %f1;""")


BUTTERFLY = "".join(
    f"shfl.sync.bfly.b32 %f2, %f0, {step}, 31, -1; add.f32 %f0, %f0, %f2;\n"
    for step in (16, 8, 4, 2, 1)
)
SHUFFLED_SUMS = each(BUTTERFLY + "mov.f32 %f1, %f0;")


def line_with(plan, part):
    lines = plan.open_module().text.splitlines()
    return next(number for number, line in enumerate(lines, 1) if part in line)
