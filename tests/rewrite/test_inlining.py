"""An inlined callee computes what the called one does, and leaves no call."""

import json
from dataclasses import replace

import numpy as np
import pytest

from ptxsplice import Cut, Rewrite, cut, ir, record, verify
from ptxsplice.compare import compare
from ptxsplice.recipe.loading import load_recipe
from ptxsplice.source import PtxspliceError, Unsupported
from ptxsplice.toolchain import ptxas
from tests.callee.kernels import BACKENDS, MIDDLE, MIXED, between, outcome
from tests.callee.test_link import HEAD, added, call, constant, function, line_of
from tests.recipe.support import LAYERS
from tests.support import ROOT, cli

STRUCT = """.func (.param .align 8 .b8 r[16]) parts(.param .align 8 .b8 s[16]) {
.reg .b32 %r<3>; .reg .b16 %h; .reg .b64 %q;
READ
st.param.v2.b32 [r], {%r1, %r2}; st.param.b64 [r+8], 7; ret; }
"""
PASS_STRUCT = """{ .param .align 8 .b8 s[16]; .param .align 8 .b8 t[16]; .reg .b32 a, b, c;
st.param.b32 [s], 0xfe0203; st.param.f32 [s+4], 0f00000005; st.param.b64 [s+8], 0x900000008;
call (t), parts, (s); ld.param.v2.b32 {a, b}, [t]; ld.param.b32 c, [t+8];
add.u32 a, a, b; add.u32 a, a, c; add.u32 %r1, %r1, a; }"""


def with_struct(read):
    return STRUCT.replace("READ", read) + function(PASS_STRUCT)


# A callee's module, and what it adds to its argument.
CALLEES = {
    "helpers twice": (constant("helper", 7) + function(call("helper") * 2), 14),
    "the kernel's labels and registers": (
        function(
            ".reg .pred %p<2>; .reg .b32 %h1; mov.u32 %h1, 0; add: add.u32 %h1, %h1, 3;"
            "setp.lt.u32 %p1, %h1, 9; @%p1 bra add; add.u32 %r1, %r1, %h1;"
        ),
        9,
    ),
    "early returns": (
        function(
            ".reg .pred p; add.u32 %r2, %r1, 5; st.param.b32 [r], %r2; mov.u32 %r3, %tid.x;"
            "setp.lt.u32 p, %r3, 9; @p ret; add.u32 %r1, %r1, 5;"
        ),
        5,
    ),
    "a branch table": (
        function(
            "mov.u32 %r2, 1; T: .branchtargets A, B; brx.idx %r2, T;"
            "A: add.u32 %r1, %r1, 100; B: add.u32 %r1, %r1, 6;"
        ),
        6,
    ),
    "module variables": (
        ".global .u32 table[1] = {30};\n.global .u64 at = table;\n"
        + function(
            ".reg .b64 q; ld.global.u64 q, [at]; ld.global.u32 %r2, [q]; add.u32 %r1, %r1, %r2;"
        ),
        30,
    ),
    "one static variable for two sites": (
        ".func (.param .b32 r) swap(.param .b32 x) { .shared .u32 kept[64], other; .reg .b32 a, v;"
        "mov.u32 v, %tid.x; mov.u32 a, kept; mad.lo.u32 a, v, 4, a; ld.param.b32 v, [x];"
        ".reg .pred p; setp.ne.u32 p, v, 0; @p st.shared.u32 [a], v; ld.shared.u32 v, [a];"
        "st.param.b32 [r], v; ret; }\n"
        + function(
            ".param .b32 u, t; st.param.b32 [u], 11; call (t), swap, (u);"
            "st.param.b32 [u], 0; call (t), swap, (u); ld.param.b32 %r2, [t];"
            "add.u32 %r1, %r1, %r2;"
        ),
        11,
    ),
    "register parameters and a guard": (
        ".func (.reg .b32 %r2) plus(.reg .b32 %r1, .reg .b32 %r3) { add.u32 %r2, %r1, %r3; ret; }\n"
        + function(
            ".reg .pred p; setp.eq.u32 p, 1, 1; mov.u32 %r3, 4; call (%r1), plus, (%r3, %r1);"
            "@!p call (%r1), plus, (%r1, 50); @p call (%r1), plus, (%r1, 8);"
        ),
        12,
    ),
    "parts of words": (
        with_struct("ld.param.s8 %r1, [s+2]; ld.param.u16 %h, [s+12]; cvt.u32.u16 %r2, %h;"),
        -2 + 9 + 7,
    ),
    "a load over two words": (with_struct("ld.param.b64 %q, [s]; mov.b64 {%r1, %r2}, %q;"), 0x20F),
    "a parameter's address": (
        with_struct("mov.b64 %q, s; ld.local.u32 %r1, [%q+4]; ld.param.u32 %r2, [s+8];"),
        5 + 8 + 7,
    ),
}


def bumped(folder, text, **options):
    (folder / "bump.ptx").write_text(HEAD + text)
    return cut(ir.parse(MIXED), line_of("add.u16"), callee=folder / "bump.ptx", **options)


def calls(module):
    code = (i for f in module.functions.values() if f.defined for i in f.body.instructions)
    return [each for each in code if each.opcode.name == "call"]


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("name", CALLEES)
def test_any_ptx_callee(tmp_path, name, backend):
    text, amount = CALLEES[name]
    spliced = bumped(tmp_path, text, inline=True)
    assert (list(spliced.module.functions), calls(spliced.module)) == (["helper", "mixed"], [])
    assert added(spliced.module, backend) == amount
    assert ir.parse(MIXED).source.patched(spliced.edits) == spliced.text


def test_the_kernels_own_functions_and_the_drivers_stay_calls(tmp_path):
    text = ".extern .func (.param .b32 r) helper();\n.extern .func free(.param .b64 p);\n"
    text += function(call("helper") + "{ .param .b64 p; st.param.b64 [p], 0; call free, (p); }")
    module = bumped(tmp_path, text, inline=True).module
    assert len(calls(module)) == 2 and added(module) == 1000


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (".func (.param .b32 r) again() { .param .b32 t; call (t), again; ret; }\n", "recursive"),
        (".func (.param .b32 r) again() { .reg .b64 p; alloca.u64 p, 8; ret; }\n", "freed"),
        (
            ".global .u32 extra;\n.func (.param .b32 r) again() { st.global.u32 [extra], 1; }\n",
            "has a extra of its own",
        ),
    ],
)
def test_what_cannot_be_inlined_is_refused(tmp_path, text, cause):
    with pytest.raises(Unsupported, match=cause):
        bumped(tmp_path, text + function(call("again")), inline=True)


def test_a_function_that_is_only_declared_is_refused():
    for attempt in (
        lambda: cut(ir.parse(MIXED), "body", extern="f", inline=True),
        lambda: Cut("P1", extern="f", inline=True),
        lambda: Rewrite("ex2", count=1, call="f", inline=True),
    ):
        with pytest.raises(PtxspliceError, match="only declared"):
            attempt()


@pytest.mark.nvrtc
@pytest.mark.parametrize("options", [{}, {"returns": "shared"}, {"dialect": "zluda"}])
def test_a_cuda_callee_keeps_the_modules_version_inlined_or_not(tmp_path, options):
    (tmp_path / "middle.cu").write_text(MIDDLE)
    for inline in (False, True):
        module = cut(
            ir.parse(MIXED), between(MIXED), callee=tmp_path / "middle.cu", inline=inline, **options
        ).module
        assert (module.version, bool(calls(module))) == ((7, 8), not inline)
        assert np.array_equal(outcome(module), outcome(ir.parse(MIXED)))


@pytest.mark.parametrize(
    ("statement", "version"),
    [
        ("", (7, 8)),
        ("ld.param::func.b32 %r1, [x];", (8, 3)),
        ("{ .reg .b128 wide; }", (8, 3)),
        ("mov.u32 %r2, %aggr_smem_size;", (8, 1)),
    ],
)
def test_the_version_is_raised_only_as_far_as_the_callee_needs(
    tmp_path, monkeypatch, statement, version
):
    (tmp_path / "bump.ptx").write_text(HEAD.replace("7.8", "9.0") + function(statement))
    kernel = ir.parse(MIXED.replace("sm_80", "sm_90"))
    assert cut(kernel, line_of("add.u16"), callee=tmp_path / "bump.ptx").module.version == version
    monkeypatch.setattr(ptxas, "available", lambda: False)
    assert cut(kernel, line_of("add.u16"), callee=tmp_path / "bump.ptx").module.version == version


@pytest.mark.ptxas
def test_ptxas_raises_the_version_for_what_the_tables_miss(tmp_path, monkeypatch):
    monkeypatch.setattr("ptxsplice.rewrite.versions.needed", lambda *_: (1, 0))
    assert bumped(tmp_path, function("ld.param::func.b32 %r1, [x];")).module.version == (8, 3)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("layer", LAYERS)
def test_inlined_layers_keep_their_probes(layer, backend):
    recipe = load_recipe(layer)
    cuts = [
        replace(each, inline=layer != "swin_block" or not n) for n, each in enumerate(recipe.cuts)
    ]
    found = verify(
        replace(recipe, cuts=cuts), backend=backend, fresh=backend == "cuda", strict=True
    )
    assert found and len(found.checked) == recipe.phases
    assert len(calls(found.spliced.module)) == (layer == "swin_block")


def test_one_of_a_files_two_callees_may_be_inlined():
    recipe = load_recipe("flash_attention")
    found = verify(replace(recipe, cuts=[replace(recipe.cuts[0], inline=True), recipe.cuts[1]]))
    assert found and list(found.spliced.module.functions) == ["mix", "flash_attention"]


def test_an_inlined_outline_keeps_its_phases_and_can_be_cut_again():
    plan = ROOT / "layers/flash_attention/plan.toml"
    once = cut(plan.with_name("kernel.ptx"), "loop:P1", outline=True, inline=True).module
    twice = cut(once, "P2", outline=True).module
    assert not calls(once) and compare(record(plan), record(plan, module=twice))


@pytest.mark.nvrtc
@pytest.mark.parametrize("backend", BACKENDS)
def test_a_rewrite_is_inlined_at_each_site(tmp_path, backend):
    (tmp_path / "power.cu").write_text(
        "static __device__ __noinline__ float f(float x) {"
        ' asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));'
        ' return x; }\nextern "C" __device__ float power(float x) { return f(x); }'
    )
    power = Rewrite("ex2.approx", count=18, call="power", callee=tmp_path / "power.cu", inline=True)
    recipe = replace(load_recipe("flash_attention"), cuts=[], rewrites=[power])
    found = verify(recipe, backend=backend, fresh=backend == "cuda")
    assert found and not calls(found.spliced.module)


@pytest.mark.ptxas
def test_usage_shows_that_ptxas_serialises_the_wgmma_of_a_callee(tmp_path):
    command = ["cut", ROOT / "tests/cases/wgmma_int8/kernel.ptx", "--region", "all", "--outline"]
    command += ["--usage", "-o", tmp_path / "cut.ptx"]
    assert "ptxas warns: " in cli(*command).stdout
    usage = json.loads(cli(*command, "--json").stdout)["usage"]
    assert not usage["before"]["warnings"] and "serialized" in usage["after"]["warnings"][0]
    assert "ptxas warns" not in cli(*command, "--inline").stdout
