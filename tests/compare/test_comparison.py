import json
import re
from dataclasses import replace

import numpy as np
import pytest

from ptxsplice.compare import Tolerance, compare
from ptxsplice.dump import Dump, Layout, Site
from ptxsplice.source import PtxspliceError
from tests.compare.planting import dump, passes, product, site, with_words
from tests.support import cli, shared


@pytest.fixture
def run(tmp_path):
    """Run the command on two dumps, or on two dicts of bare arrays."""

    def run(a, b, *options):
        for name, side in ("a", a), ("b", b):
            path = tmp_path / f"{name}.npz"
            side.save(path) if isinstance(side, Dump) else np.savez(path, **side)
        return cli("compare", tmp_path / "a.npz", tmp_path / "b.npz", *options)

    return run


def changed(original, **fields):
    return replace(original, sites={"P1": replace(original.sites["P1"], **fields)})


def test_equal_dumps(run):
    result = run(dump(product()), dump(product()), "--json")
    assert result.exit_code == 0
    assert (json.loads(result.stdout)["equal"], json.loads(result.stdout)["first"]) == (True, None)


def test_a_range_of_missing_sites_covers_none_that_is_there(run):
    one = dump(product())
    a, b = (
        replace(one, sites={f"P{n}": one.sites["P1"] for n in numbers})
        for numbers in ([2], [1, 2, 3, 4])
    )
    assert "P1,P3..P4: it is missing from A" in run(a, b).stdout


def test_the_first_difference_is_located_in_the_matrix(run):
    wrong = passes()
    wrong[4, 2, 1:, 27, 13] = 1000
    result = run(dump(passes(), "f16"), dump(wrong, "f16"), "--json")
    first = json.loads(result.stdout)["first"]
    # Tile 5 of 2 x 4; row 11 of it is lane group 3's second register, column 5 is its third lane's.
    expected = {"site": "P1", "block": 4, "warp": 2, "visit": 1, "lane": 14, "register": 11}
    expected |= {"row": 27, "column": 13, "element": 1, "block_xyz": [1, 1, 0], "b": 1000}
    assert result.exit_code == 1
    assert {key: first[key] for key in expected} == expected
    assert first["a"] == np.float16(passes()[4, 2, 1, 27, 13])


@pytest.mark.parametrize("bare", [False, True])
def test_first_means_first_executed(bare):
    """In a loop, the second phase's first pass comes before the first phase's second."""
    p1, p2 = passes(), passes(1)
    a = Dump({"P1": site(p1), "P2": site(p2, order=1)})
    p1[:, :, 1:] += 1
    p2[3] += 1
    b = Dump({"P1": site(p1), "P2": site(p2, order=1)})
    if bare:
        a, b = (Dump({name: Site(side[name]) for name in side}) for side in (a, b))
    first = compare(a, b).first
    assert (first.site, first.block, first.visit) == ("P2", 3, 0)


def test_a_bare_file_takes_the_other_sides_layout(run):
    wrong = product()
    wrong[0, 0, 0, 9, 3] += 1
    for a, b in ({"P1": dump(product())["P1"]}, dump(wrong)), (dump(wrong), dump(product())):
        assert "row 9, column 3" in run(a, b).stdout


@pytest.mark.parametrize("arrays", [{}, {"P1": np.zeros((0, 4, 1, 32, 4), np.uint32)}, {"c": []}])
def test_empty_files_never_pass(run, arrays):
    result = run(arrays, arrays)
    assert result.exit_code == 2
    assert "holds no data" in result.stderr


def test_unwritten_data_never_passes(run):
    good = site(product())
    blank = replace(good, written=np.zeros_like(good.written))
    assert run(Dump({"P1": blank}), Dump({"P1": blank})).exit_code == 2
    partly = Dump({"P1": good, "P2": blank})
    result = run(partly, partly)
    assert result.exit_code == 1
    assert "P2: nothing was written" in result.stdout
    assert run(partly, partly, "--sites", "P1").exit_code == 0


def test_unmarked_zeros_never_pass_but_marked_ones_do(run):
    zeros = dump(0 * np.abs(product()))
    assert run({"P1": zeros["P1"]}, {"P1": zeros["P1"]}).exit_code == 1
    assert run({"P1": zeros["P1"]}, zeros).exit_code == 0


def test_a_slot_written_on_one_side_only_fails_at_any_tolerance():
    a = dump(product())
    marks = a.sites["P1"].written.copy()
    marks[1, 3] = False
    b = changed(a, written=marks)
    result = compare(a, b, tolerance=Tolerance(ulp=10**9))
    assert (result.equal, result.first.block, result.first.warp) == (False, 1, 3)
    assert result.first.b_bits is None
    assert result.would_pass is None
    assert compare(b, b).equal  # a warp that took no part in either run is no difference


def test_overflow_never_passes(run):
    full = changed(dump(passes()), visits_made=9)
    result = run(full, full)
    assert result.exit_code == 1
    assert "9 visits were made and 4 kept" in result.stdout


def test_missing_sites_never_pass(run):
    one, two = dump(product()), Dump({"P1": site(product()), "P2": site(product(1))})
    for a, b in (one, two), (two, one):
        result = run(a, b, "--json")
        assert (result.exit_code, json.loads(result.stdout)["first"]["site"]) == (1, "P2")
    assert run(one, two, "--sites", "p1").exit_code == 0
    assert run(one, two, "--sites", "P3").exit_code == 2


def test_other_shapes_types_and_blocks_never_pass(run):
    a = dump(product())
    others = [
        dump(product()[:1]),
        dump(product()[:, :2]),
        dump(product(), "f16"),
        changed(a, blocks=(0, 1, 2, 3, 4, 7)),
        changed(a, layout=replace(a.sites["P1"].layout, types=("s32",))),
        {"P1": np.concatenate([a["P1"], 0 * a["P1"]], axis=2)},
        {"P1": a["P1"].view(np.float32)},
    ]
    assert [run(a, b).exit_code for b in others] == [1] * len(others)
    ones = np.ones(4, np.float32)
    assert run({"c": ones}, {"c": ones.reshape(1, 4)}).exit_code == 1


def test_a_site_of_another_shape_comes_before_the_differences_that_follow_it(run, tmp_path):
    a = Dump({"P1": site(product()), "P2": site(product(1), order=1)})
    b = Dump({"P1": site(product(), "f16"), "P2": site(2 * product(1), order=1)})
    assert (compare(a, b).first.site, compare(a, b).findings) == ("P1", [])
    assert "first failure: P1" in run(a, b, "--html", tmp_path / "page.html").stdout


@pytest.mark.parametrize("key", ["inputs", "model"])
def test_other_inputs_and_models_need_their_flag(run, key):
    a, b = dump(product(), **{key: "one"}), dump(product(), **{key: "two"})
    refused = run(a, b)
    assert refused.exit_code == 2
    assert f"--other-{key}" in refused.stderr
    assert run(a, b, f"--other-{key}").exit_code == 0


def test_results_carry_evidence_and_types(run):
    def result(bits, model):
        evidence = {"version": 1, "model": model, "types": {"c": "bf16"}}
        return {"c": np.array([[0x3F80, bits]], np.uint16), "_evidence": json.dumps(evidence)}

    shown = run(result(0x4000, "sm_90"), result(0x4040, "sm_90")).stdout
    assert "index [0, 1]" in shown
    assert "3 (0x4040)" in shown
    assert run(result(0x4000, "sm_90"), result(0x4000, "sm_89")).exit_code == 2


@pytest.mark.parametrize("type", ["f16", "f32"])
def test_each_reported_tolerance_passes_and_a_tighter_one_fails(run, type):
    a, b = dump(product(), type), dump(product() * 1.003, type)
    assert not re.search("would pass|--atol|Rounding only", run(a, b).stdout)
    limits = json.loads(run(a, b, "--json").stdout)["would_pass"]
    assert list(limits) == ["ulp", "atol", "rtol"]
    for option, value in ((f"--{name}", value) for name, value in limits.items()):
        tighter = int(value) - 1 if option == "--ulp" else float(value) * 0.95
        assert [run(a, b, option, x).exit_code for x in (value, tighter)] == [0, 1]


def test_special_values():
    def equal(a, b, **tolerance):
        sides = (Dump({}, {"c": Site(np.array([1, x], np.float32))}) for x in (a, b))
        return compare(*sides, tolerance=Tolerance(**tolerance)).equal

    assert equal(np.nan, np.nan)
    assert not equal(0.0, -0.0)
    assert not equal(np.nan, -np.nan)
    assert equal(0.0, -0.0, ulp=0)
    assert equal(np.nan, -np.nan, ulp=0)
    assert not equal(1, np.nan, ulp=2**70, atol=1e300)
    assert not equal(np.inf, 1, rtol=1e300)
    with pytest.raises(PtxspliceError, match="tolerance"):
        Tolerance(atol=float("nan"))


def test_rtol_is_a_share_of_the_reference():
    def equal(a, b, **limits):
        return compare({"c": [a]}, {"c": [b]}, tolerance=Tolerance(**limits)).equal

    assert equal(2.0, 1.0, rtol=0.5)
    assert not equal(1.0, 2.0, rtol=0.5)
    assert equal(1.0, 2.0, rtol=0.5, atol=0.5)
    assert not equal(1.0, 2.0, rtol=0.5, atol=0.49)


def test_large_integers_are_not_rounded_into_agreement():
    a, b = (Dump({}, {"c": Site(np.array([2**62 + x], np.int64))}) for x in (0, 3))
    assert not compare(a, b, tolerance=Tolerance(atol=2)).equal


def test_value_tolerances_need_a_type(run):
    a, b = ({"P1": dump(product() * factor)["P1"]} for factor in (1, 1.001))
    assert "--type" in run(a, b, "--rtol", 0.01).stderr
    assert run(a, b, "--rtol", 0.01, "--type", "f32").exit_code == 0


def test_statistics_of_each_site():
    wrong = product()
    wrong[0, 0, 0, :3] = np.nan
    comparison = compare(dump(product(), "f16"), dump(wrong, "f16"))
    (report,) = comparison.sites
    assert (report.differing, report.nan_a, report.nan_b) == (96, 0, 96)
    assert report.share == 96 / wrong.size
    assert comparison.would_pass is None
    json.dumps(comparison.to_json(), allow_nan=False)


def test_words_of_mixed_types():
    layout = Layout(("f32", "f64", "f64", ""), ("%f", "%d", "%d", "%r"))
    words = np.ones((1, 1, 1, 32, 4), np.uint32)
    words[..., 1:3] = np.array([1.5]).view(np.uint32)
    a = Dump({"P1": Site(words, layout)})
    b = with_words(a, lambda w: w[0, 0, 0, 7, 1:3].view(np.float64).fill(2.5))
    first = compare(a, b).first
    assert (first.lane, first.register_name, first.a, first.b) == (7, "%d", 1.5, 2.5)


def test_outputs_beside_sites_count_when_both_have_them():
    a, b = (replace(dump(product()), outputs={"c": Site(np.array([x]))}) for x in (1, 2))
    assert compare(a, b).first.site == "c"
    assert compare(a, dump(product())).equal


def test_the_page_is_self_contained_and_escapes_text(tmp_path):
    a = dump(product(), device="<b>card</b>")
    lines = ((7, "mma <script>alert(1)</script>;"),)
    a = changed(a, layout=replace(a.sites["P1"].layout, lines=lines))
    compare(a, dump(2 * product())).write_html(tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text()
    assert "First difference in P1" in page
    assert "Constant factor" in page
    assert "mma &lt;script&gt;" in page
    assert "<b>card" not in page
    assert page.count('src="data:image/png') == 4
    assert not re.search(r"""(src|href)="(?!data:|#)|https?:""", page)


@pytest.mark.parametrize("shape", [(), (5,), (300, 2), (2, 3, 600)])
def test_pages_of_results_of_any_shape(run, tmp_path, shape):
    a = np.random.default_rng(0).normal(size=shape)
    b = np.where(a == a.flat[-1], np.inf, a)
    assert run({"c": a}, {"c": b}, "--html", tmp_path / "page.html").exit_code == 1
    assert "data:image/png" in (tmp_path / "page.html").read_text()


def test_the_page_never_replaces_an_input(run, tmp_path):
    assert run(dump(product()), dump(product()), "--html", tmp_path / "a.npz").exit_code == 2


def test_recorded_accumulators_equal_themselves():
    path = shared("cases", "swin_fp8", "accumulators.npz")
    assert "48 sites" in cli("compare", path, path).stdout
    assert cli("compare", path, path).exit_code == 0


@pytest.mark.parametrize("filling", [0.0, np.nan])
def test_results_that_are_wholly_blank_never_pass(filling):
    blank = {"c": np.full((4, 4), filling, np.float32)}
    assert [site.status for site in compare(blank, blank).sites] == ["unwritten"]
    partly = compare(blank | {"d": np.arange(3)}, blank | {"d": np.arange(3)})
    assert partly.equal and partly.notes[0].startswith("c holds only")


def test_a_comparison_is_true_only_if_equal():
    assert compare({"c": [1, 2]}, {"c": [1, 2]})
    assert not compare({"c": [1, 2]}, {"c": [1, 3]})
    with pytest.raises(PtxspliceError, match="ndarray is not a dump"):
        compare(np.arange(3), np.arange(3))
