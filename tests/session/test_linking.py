"""Linked modules, pointer tables and variables, on both backends."""

import numpy as np
import pytest

from ptxsplice import ir
from ptxsplice.plan import Buffer, Launch, Plan
from ptxsplice.session import Session, admit, run
from ptxsplice.source import PtxspliceError
from tests.plan.kernels import BACKENDS, kernel, plan_of, words

HEAD = ".version 8.7\n.target sm_80\n.address_size 64\n"
MAIN = kernel(
    """ld.param.u64 %rd0, [out]; call (%r0), twice, (20); call (%r1), own, ();
    call (%r2), choice, (); ld.const.u32 %r3, [gain]; red.global.add.u32 [calls], 1;
    st.v4.u32 [%rd0], {%r0, %r1, %r2, %r3};""",
    ".param .u64 out",
    before=""".extern .func (.reg .b32 y) twice(.reg .b32 x);
    .extern .global .u32 calls; .extern .const .u32 gain;
    .func (.reg .b32 y) own() { mov.u32 y, 1; ret; }
    .weak .func (.reg .b32 y) choice() { mov.u32 y, 3; ret; }\n""",
)
HELPER = (
    HEAD
    + """.visible .global .u32 calls = 10; .visible .const .u32 gain;
    .func (.reg .b32 y) own() { mov.u32 y, 2; ret; }
    .visible .func (.reg .b32 y) choice() { mov.u32 y, 4; ret; }
    .visible .func (.reg .b32 y) twice(.reg .b32 x) {
        .reg .b32 t; call (t), own, (); mul.lo.u32 y, x, t; red.global.add.u32 [calls], 100; ret;
    }
    .visible .entry again() { red.global.add.u32 [calls], 1000; ret; }"""
)


def linked(*texts, **more):
    modules = [ir.parse(text, f"m{n}.ptx") for n, text in enumerate(texts)]
    launches = [Launch("k", 1, 1, ["out"]), Launch("again", 1, 1)][: len(modules)]
    return Plan(modules[0], [words(count=4)], launches, link=modules[1:], **more)


@pytest.mark.parametrize("backend", BACKENDS)
def test_names_resolve_as_the_linker_has_them(backend):
    variables = {"gain": {"u32": 7}, "calls": {"output": True}}
    result = run(linked(MAIN, HELPER, variables=variables), backend=backend)
    assert result["out"].tolist() == [40, 1, 4, 7]
    assert result["calls"] == 1111


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        ((MAIN,), "twice is no .func of this module, or of the plan's `link`"),
        ((MAIN, HELPER, HELPER), "is defined twice"),
        ((MAIN, HELPER.replace("twice(.reg .b32 x", "twice(.reg .b64 x")), "declared differently"),
        ((MAIN, HELPER.replace(".const .u32 gain", ".global .u32 gain")), "declared differently"),
    ],
)
def test_what_does_not_link(texts, message):
    with pytest.raises(PtxspliceError, match=message):
        run(linked(*texts))


def test_admission_sees_every_module():
    newer = HELPER.replace("mul.lo.u32 y, x, t", "mov.u32 y, %cluster_ctarank")
    refusal = admit(linked(MAIN, newer), "a100").refusal
    assert refusal.demand == "instruction" and refusal.location.startswith("m1.ptx")
    with pytest.raises(PtxspliceError, match="twice is declared but not defined"):
        admit(linked(MAIN, HELPER.replace("twice", "thrice")), "a100")


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_table_keeps_its_pointers_and_a_variable_is_memory(backend):
    text = kernel(
        """ld.param.u64 %rd0, [table]; ld.u32 %r0, [%rd0]; ld.u64 %rd1, [%rd0+8];
        ld.global.u32 %r1, [sums+4]; add.u32 %r0, %r0, %r1; st.u32 [%rd1], %r0;
        st.global.u32 [sums], %r0;""",
        ".param .u64 table",
        before=".global .align 4 .b8 sums[8];\n",
    )
    table = Buffer("table", data=np.uint32([5, 0, 0, 0]), pointers={8: "out+4"})
    variables = {"sums": {"dtype": "u32", "data": [0, 10], "output": True}}
    plan = plan_of(text, [table, words(count=2)], ["table"], variables=variables)
    with Session(plan, backend=backend) as session:
        session.launch()
        assert session.read("out").tolist() == [0, 15]
        session.upload("table", [6, 0, 0, 0])
        session.upload("sums", [0, 20])
        session.launch()
        result = session.result()
    assert (result["out"].tolist(), result["sums"].tolist()) == ([0, 26], [26, 20])
