"""The `phases` command: its JSON, its text and its page."""

import contextlib
import json
import random
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from ptxsplice import ir
from ptxsplice.analysis.flow import flow
from ptxsplice.explain import explain_phases
from ptxsplice.explain import text as terminal
from ptxsplice.explain.document import document
from ptxsplice.source import PtxspliceError
from tests.analysis.kernels import kernel, mma, text
from tests.support import HEADER, ROOT, cli

COMPILED = Path(__file__).parent / "compiled"
ATTENTION = COMPILED / "attention.ptx"
STAGED = (
    "mov.b32 %z, 0; mov.u32 %r1, %laneid; ld.param.u64 %rd0, [out];",
    "mad.wide.u32 %rd1, %r1, 16, %rd0; ld.global.v4.b32 {%a0, %a1, %b0, %b1}, [%rd1+1024];",
    mma(0, 0, 0),
    "max.f16x2 %r2, %d0, %z; st.shared.b32 [tile+64], %r2; st.shared.b32 [tile], %b0;",
    "bar.sync 0; ld.shared.v2.b32 {%a2, %a3}, [tile+64];",
    mma(1, 1, 1, 0),
)


def phases(*args):
    result = cli("phases", *args, "--json")
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout)


def words(function):
    return "\n".join(terminal.paragraphs(explain_phases(function)))


def test_the_fixed_fields(tmp_path):
    (tmp_path / "k.ptx").write_text(text(mma(0, 0, 0), mma(1, 1, 1, 0).replace(", {", ",\n{")))
    found = phases(tmp_path / "k.ptx")
    fixed = {"name": "P1", "first_line": 7, "last_line": 11, "mma": 2, "chains": 1}
    fixed |= {"accumulators": ["%d2", "%d3"], "m": 16, "n": 8, "k": 16}
    assert found["entry"] == "k"
    assert [{key: phase[key] for key in fixed} for phase in found["phases"]] == [fixed]


def test_operands_are_traced_to_memory_and_to_earlier_phases():
    said = words(kernel(*STAGED))
    assert "A       global memory at parameter 0, offset 1024 + 16*laneid (1 load, line 8)" in said
    assert "C       zero" in said
    assert "shared memory at tile, offset 64 (1 load, line 11)" in said
    assert "last stored at line 10, from P1\n" in said
    assert "C       P1's result\n" in said
    assert "then    E1, lines 10..11: 1 arithmetic, 1 barrier, 2 stores, 1 load" in said


def test_a_warps_own_staging_is_traced_to_its_latest_stores():
    stage = "st.shared.u32 [tile], {}; bar.warp.sync -1; ld.shared.u32 %a0, [tile];"
    lines = ["ld.param.f32 %r1, [n];", stage.format("%r1"), mma(0, 0, 0), "bar.warp.sync -1;"]
    report = explain_phases(ir.parse(text(*lines, stage.format("%d0"), mma(1, 0, 0))))
    first, second = (each.origins["a"][0].stored_from for each in report.explanations)
    assert [origin.base for origin in first] == ["parameter 1"]
    assert [(origin.phase, origin.previous_pass) for origin in second] == [("P1", False)]


def test_a_counted_loop_gives_the_whole_k():
    loop = "add.s32 %r1, %r1, 1; setp.lt.s32 %p0, %r1, 6; @%p0 bra L;"
    said = words(kernel("mov.b32 %r1, 0;", "L: " + mma(0, 0, 0, 0), loop))
    assert "lines 8..9, 6 passes, each pass adds to the last, to K=48" in said
    assert "may be unset" in said


def test_repeated_epilogues_are_grouped():
    relu, store = "max.f16x2 %r1, %d0, %z;", "st.shared.b32 [tile], %d0;"
    lines = [line for tail in (relu, relu * 2, relu, store, relu) for line in (mma(0, 0, 0), tail)]
    said = words(kernel(*lines))
    assert "E1: after P1..P3, P5\n  arithmetic  1-2 max.f16x2" in said
    assert "E2: after P4\n  stores  1 st.shared.b32" in said


def test_a_residual_stream_is_one_line():
    lines = ["mov.b32 %a0, 0; mov.b32 %a1, 0;", *[mma(0, 0, 0), "add.f16x2 %a0, %a0, %d0;"] * 6]
    assert "computed from the results of P1..P5\n" in words(kernel(*lines))


@pytest.mark.parametrize("name", ["attention", "attention_wgmma_unrolled"])
def test_attention(name):
    scores, output = phases(COMPILED / f"{name}.ptx")["phases"][:2]

    def stored_from(origins):
        return [source["base"] for source in origins[0]["stored"]["from"] if "base" in source]

    assert scores["loop"] == output["loop"] and not scores["loop"]["accumulates"]
    assert [origin["kind"] for origin in scores["c"]] == ["zero"]
    assert [stored_from(origins) for origins in (scores["a"], scores["b"], output["b"])] == [
        ["parameter 0"],
        ["parameter 1"],
        ["parameter 2"],
    ]
    assert output["a"][0] == {
        "kind": "phase",
        "computed": True,
        "phase": "P1",
        "previous_pass": False,
    }
    assert any(origin.get("previous_pass") for origin in output["c"])
    assert "special functions" in scores["epilogue"]["work"]
    assert bool(scores["waits"]) == ("wgmma" in name)


def test_the_table_and_its_options():
    full, brief = cli("phases", ATTENTION).stdout, cli("phases", ATTENTION, "--brief").stdout
    assert full.startswith(brief) and "for each warp: 1 x 2 tiles" in full
    assert re.search(r"P2 +\d+\.\.\d+ +4 +4 +16x32x16 +f16 x f16 -> f32 .* P1,P2' ", brief)
    assert [phase["name"] for phase in phases(ATTENTION, "--phases", "P2")["phases"]] == ["P2"]
    assert phases(ATTENTION, "--policy", "ADJACENT")["policy"] == "adjacent"
    refused = cli("phases", ATTENTION, "--phases", "P3")
    assert refused.exit_code == 2 and "P1..P2" in refused.stderr


def test_a_folder_a_mangled_name_and_a_callee(tmp_path):
    callee = text(mma(0, 0, 0), params="").replace(".entry k", ".func inner")
    (tmp_path / "a.ptx").write_text(callee + ".entry _ZN4demo5outerEv() { call inner; }")
    shutil.copy(ATTENTION, tmp_path)
    assert phases(tmp_path, "--entry", "outer")["phases"] == []
    assert len(phases(tmp_path, "--entry", "inner")["phases"]) == 1
    said = cli("phases", tmp_path, "--entry", "outer").stdout
    assert said.startswith("demo::outer: no phases") and "--entry inner" in said


def test_tensor_memory_is_not_passed_over_in_silence():
    function = kernel("tcgen05.mma.cta_group::1.kind::f16 [%r0], %rd0, %rd1, %r1, %p0;")
    assert "1 tcgen05.mma, from line 7" in terminal.headline(explain_phases(function))


def test_the_page_is_whole_and_escapes_the_kernels_text(tmp_path):
    source, page = tmp_path / "<b>.ptx", tmp_path / "k.html"
    source.write_text(text(*STAGED).replace("bar.sync 0;", "bar.sync 0; /* </pre><script> */"))
    assert cli("phases", source, "--html", page).exit_code == 0
    html = page.read_text()
    assert "<script" not in html and "<b>.ptx" not in html and "&lt;script&gt;" in html
    assert not re.search(r"src=|url\(|href=\"[^#]", html)
    assert set(re.findall(r'href="#(\w+)"', html)) <= set(re.findall(r'id="(\w+)"', html))
    assert re.findall(r'<g class="arrow (.*?)"', html) == ["a staged", "c"]
    assert html.count("<mark>mma.sync") == 2
    assert "lift --region between:P1" in html and "store_shared(" in html
    assert cli("phases", source, "--html", source).exit_code == 2


def test_a_page_with_no_phases(tmp_path):
    (tmp_path / "k.ptx").write_text(HEADER + ".entry k() { ret; }")
    assert cli("phases", tmp_path / "k.ptx", "--html", tmp_path / "k.html").exit_code == 0
    assert "no phases" in (tmp_path / "k.html").read_text()


def test_nothing_heavy_is_imported():
    script = (
        "import sys; from ptxsplice.cli import main;"
        "main(['phases', sys.argv[1]], standalone_mode=False);"
        "assert not {'numpy', 'jinja2', 'rich'} & sys.modules.keys()"
    )
    done = subprocess.run([sys.executable, "-c", script, ATTENTION], cwd=ROOT, capture_output=True)
    assert done.returncode == 0, done.stderr


def mutated(source, rng):
    """Statements that still parse, with the wrong operands, opcodes or guards."""
    lines = source.split("\n")
    places = [n for n, line in enumerate(lines) if re.match(r"\t[a-z@].*[%$].*;", line)]
    for place in rng.sample(places, 12):
        opcode, operands = lines[place].rstrip(";").split(None, 1)
        if opcode.startswith("@") or ("mma" in opcode and rng.random() < 0.7):
            continue
        parts = re.findall(r"\{.*?\}|\[.*?\]|[^\s,]+", operands)
        odd = rng.choice(
            ["0", "-1", "0f3F800000", "_", "%tid", "{%r1, %r2}", "[%r1]", "!%p1", "%p1"]
        )
        at = rng.randrange(len(parts))
        parts[at : at + 1] = rng.choices([[odd], [], [odd, odd]], (20, 1, 1))[0]
        opcode = rng.choices([opcode, opcode.split(".")[0], f"@%p1 {opcode}"], (12, 1, 4))[0]
        lines[place] = f"{opcode} {', '.join(parts)};"
    return "\n".join(lines)


def analyse_fully(source):
    function = ir.select_function(ir.parse(source))
    report, facts = explain_phases(function), flow(function)
    json.dumps([document(report), *terminal.paragraphs(report)])
    for index, effects in enumerate(facts.effects):
        facts.addresses().accesses(index)
        for register in effects.reads[:1]:
            facts.uniformity().value(index, register)


@pytest.mark.parametrize("name", ["attention", "matmul_wgmma_unrolled"])
def test_wrong_operands_raise_only_the_projects_error(name):
    source, analysed = (COMPILED / f"{name}.ptx").read_text(), 0
    for seed in range(25):
        with contextlib.suppress(PtxspliceError):
            analyse_fully(mutated(source, random.Random(seed)))
            analysed += 1
    assert analysed
