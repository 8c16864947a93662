"""An outlined region is its own code, so no cut may change a bit."""

import functools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ptxsplice import ir
from ptxsplice.analysis.phases import find_phases
from ptxsplice.plan import load_plan
from ptxsplice.recipe.direct import cut
from ptxsplice.rewrite.returning import WAYS
from ptxsplice.session import run
from tests.rewrite.kernels import TANGLE, between, kernel, outline_or_nearest, programs, words
from tests.support import ROOT, shared, shared_names

BACKENDS = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
OWN_CASES = [
    path.parent
    for path in sorted(ROOT.glob("tests/cases/*/kernel.ptx"))
    if "mma" in path.read_text()
]
OPTIONS = st.fixed_dictionaries({"returns": st.sampled_from(WAYS), "inline": st.booleans()})


@functools.cache
def tangle():
    module = ir.load(TANGLE)
    return module, words(module)


def some_region(data, function):
    lines = st.sampled_from([each.line for each in function.body.instructions])
    return "L{}..L{}".format(*sorted([data.draw(lines), data.draw(lines)]))


@pytest.mark.parametrize("backend", BACKENDS)
@settings(max_examples=60)
@given(data=st.data(), options=OPTIONS)
def test_any_region_of_a_tangled_kernel(backend, data, options):
    module, expected = tangle()
    spliced = outline_or_nearest(module, some_region(data, module.entries[0]), **options)
    assert words(spliced, backend) == expected


@settings(max_examples=80)
@given(module=programs, data=st.data(), options=OPTIONS | st.just({"dialect": "zluda"}))
def test_any_region_of_any_program(module, data, options):
    spliced = outline_or_nearest(module, some_region(data, module.entries[0]), **options)
    assert words(spliced) == words(module)


@pytest.mark.parametrize("way", WAYS)
def test_several_cuts_at_once(way):
    module, expected = tangle()
    regions = [
        between(module, "mov.b64 %rd2", "mov.v2"),
        between(module, "st.local", "@%p1 ret"),
        between(module, "add.u32 %r11, %r11, %r10", "@%p3 bra BREAK"),
        between(module, "add.u32 %r15, %r14", "mul.lo.u32 %r4"),
        between(module, "add.u32 %r15, %r15"),
    ]
    splice = cut(module, *regions, outline=True, returns=way)
    assert len(splice.module.functions) == 2 + len(regions)
    assert words(splice.module) == expected


def test_a_cut_module_can_be_cut_again():
    module, expected = tangle()
    once = cut(module, "body", outline=True, name="whole").module
    region = between(once, "add.u32 %r11, %r11, %r10", "JOIN:")
    assert words(cut(once, region, entry="whole", outline=True).module) == expected
    assert words(cut(once, "body", outline=True).module) == expected


CORNERS = {
    "a local array in a scope in a loop": """mov.u32 %r1, 0;
        TOP: setp.eq.u32 %p0, %r1, 0; // from
        { .local .u32 kept; @%p0 st.local.u32 [kept], %r0; ld.u32 %r2, [kept];
        add.u32 %r2, %r2, 3; st.local.u32 [kept], %r2; } // to
        add.u32 %r1, %r1, 1; setp.lt.u32 %p1, %r1, 3; @%p1 bra TOP;
        st.global.u32 [%rd1], %r2;""",
    "a shared array declared inside": """ld.global.u32 %r1, [%rd1]; // from
        .shared .align 4 .b8 late[256];
        mov.u64 %rd2, late+4; cvta.shared.u64 %rd3, late; mad.wide.u32 %rd3, %r0, 4, %rd3;
        st.u32 [%rd3], %r1; bar.sync 0; // to
        ld.shared.u32 %r2, [%rd2]; ld.shared.u32 %r3, [late];
        st.global.v2.u32 [%rd1], {%r2, %r3};""",
    "the generic address of a parameter": """ld.global.u32 %r1, [%rd1]; and.b32 %r1, %r1, 12;
        mov.b64 %rd2, table; cvt.u64.u32 %rd3, %r1; add.u64 %rd2, %rd2, %rd3; // from
        cvta.param.u64 %rd3, %rd2; ld.u32 %r2, [%rd3]; // to
        st.global.u32 [%rd1], %r2;""",
    "a 128-bit register": """.reg .b128 wide; ld.global.v2.u64 {%rd2, %rd3}, [%rd1];
        mov.b128 wide, {%rd2, %rd3}; ld.global.u32 %r1, [%rd1+16]; setp.gt.s32 %p0, %r1, 0;
        @%p0 mov.b128 wide, {%rd3, %rd3}; // from // to
        mov.b128 {%rd3, %rd2}, wide; st.global.v2.u64 [%rd1], {%rd2, %rd3};""",
    "dead code": """st.global.u32 [%rd1], %r0; bra END;
        add.u32 %r1, %r2, 1; // from
        st.global.u32 [%rd1], %r1; // to
        END: ret;""",
}


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("corner", CORNERS)
def test_corners(corner, backend):
    module = kernel(CORNERS[corner])
    for way in WAYS:
        spliced = cut(module, between(module, "// from", "// to"), outline=True, returns=way).module
        assert words(spliced, backend) == words(module)


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_function_that_returns_from_inside_the_region(backend):
    module = kernel(
        "ld.global.u32 %r1, [%rd1]; call (%r2), clip, (%r1); st.global.u32 [%rd1], %r2;",
        """.func (.reg .b32 r) clip(.reg .b32 a) { .reg .pred p;
        setp.lt.s32 p, a, 0; mov.u32 r, 5; // from
        @p ret;
        shr.u32 r, a, 3; // to
        add.u32 r, r, 1; ret; }""",
    )
    splice = cut(module, between(module, "// from", "// to"), entry="clip", outline=True)
    assert [each.kind for each in splice.abis[0].exits] == ["next", "return"]
    assert words(splice.module, backend) == words(module)


def same_outputs(plan, module, expected, backend):
    model = "sm_90" if backend == "cpu" else None
    result = run(plan, module=module, backend=backend, model=model)
    return all(result[name].tobytes() == expected[name].tobytes() for name in expected.files)


def check_case(folder, way, backend, every_region):
    plan = load_plan(folder / "plan.toml")
    entry, expected = plan.entry(plan.launches[0]), np.load(folder / "expected.npz")
    names = [phase.name for phase in find_phases(entry)]
    if not names:
        pytest.skip("no mma")
    options = {"entry": entry.name, "outline": True, "returns": way}
    groups = [["all"]] + ([[name] for name in names] if len(names) > 1 else [])
    if len(names) > 8:  # each phase on its own would take minutes: cut them all at once
        groups = [["all"], names]
    for regions in groups if every_region else groups[-1:]:
        module = cut(entry.module, *regions, **options).module
        assert same_outputs(plan, module, expected, backend), regions


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("name", shared_names("cases"))
def test_phases_of_the_external_cases(name, way, backend):
    check_case(shared("cases", name), way, backend, way == "param" or backend == "cuda")


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("folder", OWN_CASES, ids=lambda folder: folder.name)
def test_phases_of_our_own_cases(folder, backend):
    ways = WAYS if backend == "cuda" else [WAYS[OWN_CASES.index(folder) % len(WAYS)]]
    for way in ways:
        check_case(folder, way, backend, every_region=True)


@pytest.mark.parametrize("name", ["triton_attn_causal_f16", "wgmma_attn_f16", "cutlass_f16_f32acc"])
@settings(max_examples=6)
@given(data=st.data(), way=st.sampled_from(WAYS))
def test_any_region_of_a_compiler_s_kernel(name, data, way):
    folder = shared("cases", name)
    plan = load_plan(folder / "plan.toml")
    entry = plan.entry(plan.launches[0])
    module = outline_or_nearest(entry.module, some_region(data, entry), returns=way)
    assert same_outputs(plan, module, np.load(folder / "expected.npz"), "cpu")
