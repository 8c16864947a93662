"""Right ports pass with no number typed, and a small mistake fails at its phase."""

import json
import re
from dataclasses import replace

import numpy as np
import pytest

from ptxsplice import (
    Buffer,
    Cut,
    Launch,
    Plan,
    Recipe,
    Rewrite,
    load_plan,
    parse,
    record,
    run,
    save_plan,
    verify,
)
from ptxsplice.dump import archive
from ptxsplice.rounding import judge_rounding
from tests.oracle import kernels
from tests.oracle.kernels import A0, A1, B0, B1, D0, ZERO, mma
from tests.support import HEADER, ROOT, cli, shared

# P1, then x / (1 + 2**(c x)) of its results, rounded to f16, as the A of P2.
SLOPE = "0fC01D265F"
ACTIVATE = "".join(
    f"mul.rn.f32 %d8, %d{i}, {SLOPE}; ex2.approx.f32 %d8, %d8; add.rn.f32 %d8, %d8, 0f3F800000;\n"
    f"div.rn.f32 %d9, %d{i}, %d8; cvt.rn.f16x2.f32 %a{i}, %d9, %d{i};\n"
    for i in range(4)
)
TWO_LAYERS = mma(D0, A0, B0, ZERO) + mma(D0, A1, B1) + ACTIVATE + mma(D0, A0, B1, ZERO)
TWO_LAYERS += "mul.rn.f32 %d4, %d0, 0f3EAAAAAB;\n"
RECIPROCAL = r"div.rn.f32 (\S+), (\S+), (\S+);", r"rcp.approx.f32 %d10, \3; mul.f32 \1, \2, %d10;"


def two_layers():
    plan = kernels.plan(TWO_LAYERS)
    values = np.random.default_rng(0).normal(0, 0.5, (256, 24)).astype(np.float16)
    return replace(plan, buffers=[Buffer("in", data=values), plan.buffers[1]])


def judged(plan, *edits, model=None, change=None, unprobed=()):
    """A port that is the plan's kernel with edits, run under another model."""
    text = plan.open_module().text
    for pattern, new in edits:
        text, count = re.subn(pattern, new, text)
        assert count
    module, original = parse(text), plan.entry(plan.launches[0])
    free = record(plan, outputs=True, check=False)
    found = record(plan, module=module, model=model, outputs=True, check=False)
    found = found.select(n for n in (*found.sites, *found.outputs) if n not in unprobed)
    found = replace(found, evidence={"model": free.model})
    if change:
        change(found)
    return judge_rounding(plan, original, module.functions[original.name], free, found)


def test_other_sums_and_an_approximate_division_pass():
    result = judged(two_layers(), RECIPROCAL, model="sm_90")
    assert result.equal and result.sites[0].status == "within rounding"
    assert all(site.rounding.margin > 1 for site in result.sites)


@pytest.mark.parametrize(
    ("edit", "site"),
    [
        ((SLOPE, "0fC021DD4D"), "P2"),  # 3% more
        (("0f3EAAAAAB", "0f3EAAD659"), "out"),  # 0.1% more
        ((r"%a4,%a5(,%a6,%a7}, {)", r"%a5,%a4\1"), "P1"),
    ],
)
def test_a_mistake_fails_at_its_own_site_only(edit, site):
    result = judged(two_layers(), RECIPROCAL, edit, model="sm_90")
    assert [each.name for each in result.sites if not each.passed] == [site]
    assert result.first.site == site and result.findings[0].kind == "beyond_rounding"
    assert result.culprit.rounding.margin < 1


@pytest.mark.parametrize("value", [np.nan, np.inf, 0.0])
def test_one_wrong_element_is_found(value):
    def change(found):
        found["P2"].view(np.float32)[2, 1, 0, 9, 3] = value

    first = judged(two_layers(), model="sm_90", change=change).first
    assert (first.site, first.block, first.warp, first.lane, first.register) == ("P2", 2, 1, 9, 3)


def test_without_probes_fine_sums_still_pass_and_a_failure_blames_nothing():
    options = {"model": "sm_90", "unprobed": ("P1", "P2")}
    assert judged(two_layers(), RECIPROCAL, **options)
    wrong = judged(two_layers(), (SLOPE, "0fC021DD4D"), **options)
    assert wrong.first.site == "out" and "cannot be judged" in wrong.culprit.problem
    assert any("P1, P2 could not be replayed" in note for note in wrong.notes)


def test_an_error_under_every_elements_bound_shows_in_its_columns_mean():
    plan = load_plan(ROOT / "layers" / "swin_block" / "plan.toml")

    def change(found):
        found["P5"].view(np.float16)[:, :, :, 0::4, [0, 2]] += np.float16(0.004)

    result = judged(plan, model="sm_120", change=change)
    assert result.first.site == "P5" and result.first.column == 0
    assert result.culprit.rounding.where != "an element"
    assert [site.status for site in result.sites[:4]] == ["within rounding"] * 4


def test_phases_whose_operands_lie_in_shared_memory_are_judged_too():
    plan = load_plan(ROOT / "tests" / "cases" / "wgmma_attention_f16" / "plan.toml")
    power = r"ex2.approx.ftz.f32\s+(\S+), (\S+);"
    root = r"{ .reg .f32 t; mul.f32 t, \2, FACTOR; ex2.approx.f32 t, t; mul.f32 \1, t, t; }"
    assert judged(plan, (power, root.replace("FACTOR", "0f3F000000")))
    assert judged(plan, (power, root.replace("FACTOR", "0f3F03D70A"))).first.site == "P2"


SCALAR = """.visible .entry k(.param .u64 x) {
.reg .b64 %x; .reg .b32 %t; .reg .f32 %f<4>;
ld.param.u64 %x, [x]; mov.u32 %t, %tid.x; mad.wide.u32 %x, %t, 4, %x; ld.global.f32 %f0, [%x];
BODY st.global.f32 [%x], %f1; }"""


def scalar(original, port, dtype=np.float32, data=None):
    data = np.random.default_rng(0).uniform(1, 9, 256) if data is None else data
    data = data.astype(np.float32).view(dtype)
    a, b = (parse(HEADER + SCALAR.replace("BODY", body)) for body in (original, port))
    plan = Plan(a, [Buffer("x", data=data, output=True)], [Launch("k", [1], [256], ["x"])])
    free, found = (archive.opened(run(plan, module=module)) for module in (a, b))
    return judge_rounding(plan, a.functions["k"], b.functions["k"], free, found)


def test_fusion_is_rounding_even_where_the_sum_cancels():
    fused = "neg.f32 %f2, %f0; fma.rn.f32 %f1, %f0, 0f3F800347, %f2;"
    unfused = "mul.rn.f32 %f2, %f0, 0f3F800347; sub.rn.f32 %f1, %f2, %f0;"
    for result in scalar(fused, unfused), scalar(unfused, fused):
        assert result.sites[0].differing and result.sites[0].rounding.margin > 1


def test_a_pass_that_would_prove_nothing_is_refused():
    fused = "neg.f32 %f2, %f0; fma.rn.f32 %f1, %f0, 0f3F800003, %f2;"
    result = scalar(fused, "mul.rn.f32 %f2, %f0, 0f3F800003; sub.rn.f32 %f1, %f2, %f0;")
    assert not result.equal and "cannot be told from a mistake" in result.sites[0].problem


def test_a_port_may_skip_a_rounding_in_the_middle():
    halved = "{ .reg .f16 h; cvt.rn.f16.f32 h, %f0; cvt.f32.f16 %f2, h; } mul.f32 %f1, %f2, %f2;"
    assert scalar(halved, "mul.f32 %f1, %f0, %f0;")
    assert not scalar("mul.f32 %f1, %f0, %f0;", halved)


def test_rounding_by_a_large_constant_is_not_disturbed():
    whole = "add.rn.f32 %f2, %f0, 0f4B400000; add.rn.f32 %f2, %f2, 0fCB400000;"
    third = whole + "div.rn.f32 %f1, %f2, 0f40400000;"
    assert scalar(third, whole + "mul.f32 %f1, %f2, 0f3EAAAAAB;")
    assert not scalar(third, "cvt.rzi.f32.f32 %f2, %f0; div.rn.f32 %f1, %f2, 0f40400000;")


def test_an_integer_output_may_differ_only_where_it_was_nearly_a_tie():
    data = np.random.default_rng(0).uniform(1, 9, 256)
    data[:40] = 7 * (np.arange(40) % 20 + 0.5)
    whole = " cvt.rni.s32.f32 %t2, %f2; mov.b32 %f1, %t2;"
    divided, right, wrong = (
        f".reg .b32 %t2; {code}.rn.f32 %f2, %f0, {number};{whole}"
        for code, number in (("div", "0f40E00000"), ("mul", "0f3E124926"), ("mul", "0f3E16AC9E"))
    )
    result = scalar(divided, right, np.int32, data)
    assert result.equal and result.sites[0].differing
    assert not scalar(divided, wrong, np.int32, data)


def layer(folder, **changes):
    save_plan(two_layers(), folder / "plan.toml")
    return Recipe(module=next(folder.glob("*.ptx")), plan=folder / "plan.toml", **changes)


def divided(factor):
    snippet = f"rcp.approx.f32 %d10, $2; mul.f32 %d10, %d10, {factor}; mul.f32 $0, $1, %d10;"
    return [Rewrite("div.rn.f32", count=4, snippet=snippet)]


def test_verify_says_rounding_only_where_the_test_shows_it(tmp_path):
    right, wrong = (layer(tmp_path, rewrites=divided(x)) for x in ("0f3F800008", "0f3F83D70A"))
    for recipe in right, wrong:
        plain = verify(recipe, fresh=True)
        assert not plain and plain.to_json()["would_pass"] is None
        assert not re.search("Rounding only|would pass|--atol", str(plain))
    passed, failed = (verify(recipe, rounding=True) for recipe in (right, wrong))
    assert passed and "Rounding only" in str(passed) and " dB" in str(passed)
    assert passed.to_json()["would_pass"] and passed.to_json()["sites"][-1]["psnr"] > 60
    assert not failed and not re.search("Rounding only|would pass|--atol", str(failed))
    assert (failed.to_json()["first"]["site"], failed.to_json()["would_pass"]) == ("P2", None)
    assert re.search(r"out +equal when replayed +[\d.]+ dB", str(failed))
    failed.write_html(tmp_path / "page.html")
    assert "Beyond rounding" in (tmp_path / "page.html").read_text()


def test_every_block_is_judged_even_if_few_are_probed(tmp_path):
    last = "mov.u32 %r7, %ctaid.y; setp.eq.u32 %p3, %r7, 1; div.rn.f32 $0, $1, $2;"
    snippet = last + " @%p3 mul.f32 $0, $0, 0f3F83D70A;"
    recipe = layer(tmp_path, rewrites=[Rewrite("div.rn.f32", count=4, snippet=snippet)], blocks="0")
    first = verify(recipe, rounding=True).comparison.first
    assert (first.site, first.block) == ("P2", 2)


def test_equal_bits_pass_at_once_and_a_tolerance_is_refused(tmp_path):
    result = verify(layer(tmp_path, cuts=[Cut("P1", outline=True)]), rounding=True)
    assert "equal bit for bit" in str(result) and "Rounding only" not in str(result)
    assert cli("verify", "gemm_f16", "--rounding", "--ulp", 1).exit_code == 2


def test_a_dump_of_unknown_arithmetic_is_traced_to_its_model(tmp_path):
    recipe = layer(tmp_path, cuts=[Cut("P1", outline=True)])
    payload = record(two_layers(), model="sm_120")
    np.savez(tmp_path / "payload.npz", **{name: payload[name] for name in payload})
    assert "equal under sm_120" in str(verify(recipe, dump=tmp_path / "payload.npz"))


@pytest.mark.nvrtc
def test_the_wrong_gelu_fails_at_p6():
    done = cli("verify", shared("ports", "wrong_gelu"), "--rounding", "--json")
    sites = json.loads(done.stdout)["sites"]
    assert (done.exit_code, json.loads(done.stdout)["first"]["site"]) == (1, "P6")
    assert [site["name"] for site in sites if site["status"] == "differs"] == ["P6"]


@pytest.mark.gpu
def test_a_port_that_ran_on_a_card(tmp_path):
    right, wrong = (layer(tmp_path, rewrites=divided(x)) for x in ("0f3F800008", "0f3F83D70A"))
    assert verify(right, rounding=True, backend="cuda")
    assert verify(wrong, rounding=True, backend="cuda").comparison.first.site == "P2"
