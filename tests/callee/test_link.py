"""Callees given as PTX: linking them into the module's text, and refusing those that do not fit."""

import numpy as np
import pytest

from ptxsplice import ir
from ptxsplice.callee.supply import Call, supply
from ptxsplice.rewrite import cut
from ptxsplice.rewrite.abi import derive
from ptxsplice.rewrite.checks import checked
from ptxsplice.source import PtxspliceError
from tests.callee.kernels import BACKENDS, MIXED, interface, outcome, spliced

HEAD = ".version 7.8\n.target sm_80\n.address_size 64\n"


def line_of(statement):
    return f"L{next(n for n, text in enumerate(MIXED.split(chr(10)), 1) if statement in text)}"


def increment(name="bump"):
    """The cut of `add.u16 %h2, %h1, 1`: one word in, one word out."""
    return interface(region=line_of("add.u16"), name=name)


def function(body, name="bump", result=".param .b32 r", parameters=".param .b32 x"):
    return (
        f".visible .func ({result}) {name}({parameters})\n{{\n.reg .b32 %r<4>;\n"
        f"ld.param.b32 %r1, [x];\n{body}\nst.param.b32 [r], %r1;\nret;\n}}\n"
    )


def call(name):
    return f"{{ .param .b32 t; call (t), {name}; ld.param.b32 %r2, [t]; }} add.u32 %r1, %r1, %r2;"


def constant(name, value):
    return f".func (.param .b32 r) {name}() {{ st.param.b32 [r], {value}; ret; }}\n"


def added(module, backend="cpu"):
    """What the callee added to each thread's 16-bit value."""
    found = (outcome(module, backend)[:, 1] - outcome(ir.parse(MIXED))[:, 1] + 1) & 0xFFFF
    (amount,) = np.unique(found)
    return amount


@pytest.mark.parametrize("backend", BACKENDS)
def test_helpers_and_variables_whose_names_clash_stay_the_callees_own(tmp_path, backend):
    text = HEAD + ".global .u32 table[1] = {30};\n" + constant("helper", 7)
    text += function(call("helper") + "ld.global.u32 %r2, [table]; add.u32 %r1, %r1, %r2;")
    assert added(spliced(increment(), tmp_path / "bump.ptx", text), backend) == 37


@pytest.mark.parametrize("backend", BACKENDS)
def test_extern_names_are_the_kernels(tmp_path, backend):
    text = HEAD + ".extern .global .u32 table[2];\n.extern .func (.param .b32 r) helper();\n"
    text += function(call("helper") + "ld.global.u32 %r2, [table+4]; add.u32 %r1, %r1, %r2;")
    assert added(spliced(increment(), tmp_path / "bump.ptx", text), backend) == 1006


def test_two_callees_may_use_one_name_for_different_helpers(tmp_path):
    kernel = ir.select_function(ir.parse(MIXED))
    first = derive(kernel, line_of("add.u16"), name="one")
    second = derive(kernel, line_of("add.rn.f32"), name="two", beside=[first])
    calls = []
    for abi, value in ((first, 2), (second, 9)):
        path = tmp_path / f"{abi.name}.ptx"
        path.write_text(HEAD + constant("own", value) + function(call("own"), abi.name))
        calls.append(Call(abi.prototype, path, abi))
    module = checked(kernel, cut.edits(kernel, [first, second]) + supply(kernel, calls))
    assert added(module) == 2
    floats = np.linspace(-3, 3, 64, dtype=np.float32).view(np.uint32)
    assert (outcome(module)[:, 2] == floats + 9).all()


def test_the_only_function_is_taken_even_if_it_is_named_like_an_instruction(tmp_path):
    text = HEAD + function("add.u32 %r1, %r1, 4;", name="add")
    module = spliced(increment(), tmp_path / "bump.ptx", text)
    assert "add" not in module.functions
    assert added(module) == 4


def test_debug_data_and_entries_are_left_out(tmp_path):
    text = ".version 8.0\n.target sm_90\n.address_size 64\n"
    text += function(".loc 1 2 3\nadd.u32 %r1, %r1, 5; // .loc stays in a comment")
    text += '.visible .entry mixed() { ret; }\n.file 1 "callee.cu", 1, 2\n'
    text += ".section .debug_str {\n$L__info: // }\n.b8 0\n}\n"
    module = spliced(increment(), tmp_path / "bump.ptx", text)
    assert (module.version, module.target) == ((7, 8), "sm_80")
    assert not any(word in module.text for word in ("callee.cu", ".loc 1 2 3", ".section"))
    assert added(module) == 5


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (HEAD + function("", parameters=".param .b32 x, .param .b32 y"), "takes 2 parameters"),
        (HEAD + function("", parameters=".param .b64 x"), "parameter 1 is .param .b64"),
        (HEAD + function("", result=".param .align 4 .b8 r[8]"), r"returns .*\[8\]"),
        (HEAD + ".func bump(.param .b32 x) { ret; }", "returns nothing"),
        (HEAD + ".func (.reg .b32 r) bump(.reg .b32 x) { mov.b32 r, x; ret; }", r"is \.reg"),
        (HEAD + function("", "bunp") + function("", "other"), "did you mean bunp"),
        (HEAD + ".visible .entry bump() { ret; }", "defines no device function bump"),
        (HEAD + ".extern .func (.param .b32 r) lost();\n" + function(call("lost")), "lost"),
        (HEAD + ".extern .global .u32 lost;\n" + function(""), "declares lost"),
        (HEAD + ".extern .func helper();\n" + function(""), "signature of helper"),
        (HEAD + function("mov.u32 %r2, %clusterid.x;"), "needs sm_90"),
        (HEAD.replace("size 64", "size 32") + function(""), "32-bit addresses"),
    ],
)
def test_a_callee_that_does_not_fit_is_refused(tmp_path, text, cause):
    with pytest.raises(PtxspliceError, match=cause) as refusal:
        spliced(increment(), tmp_path / "bump.ptx", text)
    assert refusal.value.exit_code == 2
    assert refusal.value.hint
