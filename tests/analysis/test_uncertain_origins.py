"""Origins that hold on only some runs, or that lead to no parameter."""

import pytest

from ptxsplice import ir
from ptxsplice.explain import explain_phases
from ptxsplice.explain import text as terminal
from tests.analysis.kernels import mma, text
from tests.analysis.test_origins import LOADED, POINTERS, phases

STAGED = "ld.global.b32 %r1, [%rd11]; ld.global.b32 %r2, [%rd12]; st.shared.b32 [tile], %r1;"
READ = "bar.sync 0; ld.shared.b32 %b0, [tile];" + mma(0, 0, 0)


@pytest.mark.parametrize(
    ("test", "parameters"),
    [
        ("setp.eq.u64 %p0, %rd13, 0;", [1, 2]),
        ("mov.u32 %r3, %ctaid.x; setp.eq.u32 %p0, %r3, 5;", [1, 2]),
        ("mov.u32 %r3, 1; setp.eq.u32 %p0, %r3, 1;", [2]),
        ("mov.u32 %r3, 1; setp.eq.u32 %p0, %r3, 0;", [1]),
    ],
)
@pytest.mark.parametrize("guarded", ["@%p0 {}", "@!%p0 bra OVER; {} OVER:"])
def test_a_store_that_may_be_skipped_hides_no_earlier_one(test, parameters, guarded):
    [phase] = phases(STAGED, test, guarded.format("st.shared.b32 [tile], %r2;"), READ)
    assert phase["parameters"]["b"] == parameters


@pytest.mark.parametrize(("space", "sure"), [("shared", False), ("global", True)])
def test_a_callee_may_store_to_shared_memory_too(space, sure):
    callee = f".func f() {{ .reg .b64 %a; mov.b64 %a, 0; st.{space}.b32 [%a], 1; ret; }}\n"
    source = text(LOADED, STAGED, "call f;", READ, **POINTERS).replace(".entry", callee + ".entry")
    said = "\n".join(terminal.paragraphs(explain_phases(ir.parse(source))))
    assert ("last stored" in said, "perhaps stored" in said) == (sure, not sure)


def test_an_offset_into_a_variable_is_no_pointer():
    load = "mov.u64 %rd1, table; add.s64 %rd1, %rd1, %rd11; ld.global.b32 %b0, [%rd1];"
    source = text(LOADED, load, mma(0, 0, 0), **POINTERS)
    module = ir.parse(source.replace(".entry", ".global .b32 table[64];\n.entry"))
    assert explain_phases(module).to_json()["phases"][0]["parameters"]["b"] == []
