"""What the files say about their runs counts as much as their sites do."""

import json
from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest

from ptxsplice import PtxspliceError, Tolerance, record, run
from ptxsplice.compare import compare
from ptxsplice.dump import Dump, Layout, Site, Tile
from tests.compare.planting import dump, passes, product
from tests.oracle.kernels import GEMM, plan
from tests.support import cli

WIDE = Tolerance(ulp=10**9)


def test_equal_sites_do_not_hide_other_outputs():
    a, b = record(plan(GEMM)), record(plan(GEMM + "neg.f32 %d7, %d7;\n"))
    for tolerance in Tolerance(), WIDE:
        found = compare(a, b, tolerance=tolerance)
        assert (found.equal, found.first.site, found.would_pass) == (False, "out", None)
    assert str(found).startswith("not equal") and "--outputs" in str(found)
    narrowed = compare(a, b, sites="P1")
    assert narrowed.equal and "1 chosen site" in str(narrowed) and "outputs differ" in str(narrowed)


def test_stored_outputs_are_judged_by_their_elements():
    a, b = (record(plan(GEMM + end), outputs=True) for end in ("", "add.f32 %d7, %d7, 0.25;\n"))
    assert compare(a, b).first.index == (0, 7)
    assert compare(a, b, tolerance=Tolerance(atol=0.25))


def test_the_first_releases_one_hash_of_the_outputs_counts():
    a, b = dump(product(), outputs="one"), dump(product(), outputs="two")
    assert (compare(a, b).equal, compare(a, b).first.site) == (False, "outputs")
    assert compare(a, a)


@pytest.mark.parametrize("sites", [None, "P1"])
def test_a_run_that_faulted_equals_nothing(sites):
    sound, faulted = dump(product()), dump(product(), fault="an undefined value")
    for a, b in (sound, faulted), (faulted, sound), (faulted, faulted):
        found = compare(a, b, sites=sites)
        assert (
            not found and found.first and "an undefined value" in found.to_json()["objections"][0]
        )


def test_another_launch_shape_is_not_other_inputs():
    a, b = plan(GEMM, grid=(2, 2), block=(32, 1, 2)), plan(GEMM, grid=(2, 1), block=(32, 1, 4))
    assert compare(run(a), run(b))
    found = compare(record(a), record(b))
    assert (found.sites[0].status, found.would_pass) == ("shape", None)
    for other in plan(GEMM, seed=1), plan(GEMM, n=4):
        with pytest.raises(PtxspliceError, match=r"different inputs \("):
            compare(run(a), run(other))


def relaid(original, places):
    site = original.sites["P1"]
    tiles = [Tile(site.layout.tiles[0].opcode, *place) for place in places]
    return Dump({"P1": replace(site, layout=Layout.of_tiles("d", tiles))})


@pytest.mark.parametrize(
    "places",
    [
        [(0, 8 * i) for i in range(8)],
        [(row, column) for column in range(0, 32, 8) for row in (0, 16)],
    ],
)
def test_sites_of_other_layouts_are_not_matched_by_word(places):
    a = dump(product())
    for words in a, dump(product(1)):
        found = compare(a, relaid(words, places), tolerance=WIDE)
        assert (found.sites[0].status, found.findings, found.would_pass) == ("shape", [], None)


def test_a_phase_whose_grid_was_broken_is_still_matched_by_word():
    stacked = [(16 * i, 0) for i in range(8)]
    assert compare(dump(product()), relaid(dump(product(1)), stacked)).first.lane == 0


def test_words_of_other_types_are_not_matched():
    words = np.ones((1, 1, 1, 32, 2), np.uint32)
    a, b = (Dump({"L1": Site(words, Layout(("f32", type)))}) for type in ("s32", "f16"))
    assert compare(a, b).sites[0].status == "shape"


def result(path, values, type, **more):
    evidence = {"version": 1, "backend": "cpu", "types": {"c": type}, **more.pop("evidence", {})}
    np.savez(path, c=values, _evidence=json.dumps(evidence), **more)
    return path


@pytest.mark.parametrize(("type", "dtype"), [("f16", np.float16), ("bf16", ml_dtypes.bfloat16)])
def test_a_float64_reference_is_rounded_to_the_results_type(tmp_path, type, dtype):
    exact = product()[0, 0, 0]
    bits = exact.astype(dtype).view(np.uint16)
    found = compare({"c": exact}, result(tmp_path / "b.npz", bits, type))
    assert found.equal and "bit for bit" not in str(found) and f"rounded to {type}" in str(found)
    bits[3, 5] += 2
    path = result(tmp_path / "b.npz", bits, type)
    error = abs(exact[3, 5] - float(bits.view(dtype)[3, 5]))
    assert compare({"c": exact}, path).first.index == (3, 5)
    assert compare({"c": exact}, path).sites[0].largest_absolute == error
    verdicts = [compare({"c": exact}, path, tolerance=Tolerance(ulp=n)).equal for n in (1, 2)]
    assert verdicts == [False, True]


def test_a_bf16_reference_is_read_from_memory_and_from_a_file(tmp_path):
    values = product()[0, 0, 0].astype(ml_dtypes.bfloat16)
    np.savez(tmp_path / "a.npz", c=values)
    path = result(tmp_path / "b.npz", values.view(np.uint16), "bf16")
    assert compare({"c": values}, path) and compare(tmp_path / "a.npz", path)
    assert cli("compare", tmp_path / "a.npz", tmp_path / "a.npz", "--type", "bf16").exit_code == 0
    assert not compare({"c": values}, {"c": values.view(np.float16)})


def test_types_are_converted_only_where_their_meaning_is_known(tmp_path):
    ones = np.ones(4)
    assert compare({"c": ones}, {"c": ones.astype(np.int32)})
    assert compare({"c": ones.astype(np.int64)}, {"c": ones.astype(np.int32)})
    assert not compare({"c": ones + 0.5}, {"c": ones.astype(np.int32)})
    assert not compare({"c": np.array([2**62 + 1])}, {"c": np.array([2.0**62])})
    bits = ones.astype(np.float16).view(np.uint16)
    assert "--type" in compare({"c": ones}, {"c": bits}).sites[0].problem
    assert compare({"c": ones}, {"c": bits}, type="f16")
    a, b = (result(tmp_path / f"{t}.npz", ones.astype(f"f{t // 8}"), f"f{t}") for t in (16, 32))
    assert not compare(a, b)


def test_nan_with_other_payloads_is_still_blank():
    a = np.full(4, np.nan)
    assert not compare({"c": a}, {"c": -a}, tolerance=WIDE)


def test_psnr():
    a = np.array([4.0, 0, 0, 0])
    assert compare({"c": a}, {"c": a + 0.04}).sites[0].psnr == pytest.approx(40)


def test_a_partial_result_is_compared_only_where_written(tmp_path):
    def partial(name, blocks, written, values=(1.0, 2, 3, 4)):
        written = np.array(written, bool)
        more = {"_written.c": written, "evidence": {"only_blocks": blocks}}
        return result(tmp_path / f"{name}.npz", np.array(values) * written, "f64", **more)

    whole, first = {"c": np.array([1.0, 2, 3, 4])}, partial("first", "0", [1, 1, 0, 0])
    for found in compare(whole, first), compare(first, whole), compare(first, first):
        assert found.equal and found.sites[0].elements == 2
        assert "where written" in str(found) and "only blocks 0 ran" in str(found)
    assert compare(whole, partial("wrong", "0", [1, 1, 0, 0], (1.0, 5, 3, 4))).first.index == (1,)
    assert compare(first, partial("fewer", "0", [1, 0, 0, 0])).first.b_bits is None
    assert not compare(first, partial("other", "1", [0, 0, 1, 1]))


def test_a_partial_dump_is_compared_in_its_own_blocks():
    def partial(values):
        site = dump(values).sites["P1"].of_blocks((1, 4))
        return Dump({"P1": site}, evidence={"only_blocks": "1,4", "outputs": "part"})

    whole, wrong = dump(passes(), outputs="whole"), passes()
    assert compare(whole, partial(passes())) and compare(partial(passes()), whole)
    assert not compare({"P1": whole["P1"]}, partial(passes()))  # which blocks are these?
    wrong[4, 0, 2, 0, 0] += 1
    assert compare(whole, partial(wrong)).first.block == 4


def test_a_payload_that_differs_leads_to_zludas_arithmetic():
    payload = dump(product(1), backend="d4r window")
    assert "--model sm_120" in str(compare(dump(product(), model="sm_89"), payload))
    assert "sm_120" not in str(compare(dump(product(), model="sm_120"), payload))


def test_sites_of_other_grids_are_matched_only_if_identical():
    def regridded(original, **fields):
        return Dump({"P1": replace(original.sites["P1"], grid=(6, 1, 1), **fields)})

    a = dump(product())
    assert compare(a, regridded(a))
    for b in regridded(dump(product(1))), regridded(a, blocks=(0, 1, 2, 3, 4, 9)):
        assert compare(a, b, tolerance=WIDE).sites[0].status == "shape"


def test_identical_outputs_are_mentioned_only_beside_a_difference_in_the_sites():
    a, b = dump(product(), outputs="same"), dump(product(1), outputs="same")
    assert "outputs are identical" in str(compare(a, b))
    for x, y in (a, a), (a, dump(product(1))), (a, dump(product(1), outputs="other")):
        assert "outputs are identical" not in str(compare(x, y))


def test_one_replayed_side_makes_every_site_its_own_case():
    a, b = (Dump({n: dump(product() * f).sites["P1"] for n in ("P1", "P2")}) for f in (1, 2))
    b.evidence["replay"] = "the original"
    assert [site.findings[0].kind for site in compare(a, b).sites] == ["constant_factor"] * 2


def test_one_nan_among_other_differences_leaves_no_tolerance():
    found = compare({"c": [1.0, 2.0, np.inf]}, {"c": [1.5, np.nan, np.inf]})
    assert (found.sites[0].largest_ulp, found.would_pass) == (np.inf, None)
    masked = compare({"c": [4.0, 0, 0, 0, -np.inf]}, {"c": [4.04, 0.04, 0.04, 0.04, -np.inf]})
    assert masked.sites[0].psnr == pytest.approx(40)


def test_words_that_do_not_pair_up_are_not_read_as_doubles():
    odd = {"P1": np.ones((1, 1, 1, 32, 3), np.uint32)}
    assert compare(odd, odd, type="f32")
    with pytest.raises(PtxspliceError, match="pair up"):
        compare(odd, odd, type="f64")


def test_a_bare_files_zeros_stand_for_what_the_other_side_left_unwritten():
    marked = dump(product())
    marked.sites["P1"].written[2, 1], marked["P1"][2, 1] = False, 0
    bare = {"P1": marked["P1"].copy()}
    assert compare(marked, bare)
    bare["P1"][2, 1, 0, 3, 0] = 1
    assert compare(marked, bare).first.lane == 3


def test_an_empty_buffer_beside_others_does_not_pass():
    arrays = {"c": np.ones(2), "d": np.ones(0)}
    assert [site.status for site in compare(arrays, arrays).sites] == ["equal", "unwritten"]


def test_a_suggested_tolerance_passes_though_the_outputs_inherit_the_difference():
    a, b = dump(product(), outputs="one"), dump(product() * 1.001, outputs="two")
    passing = compare(a, b).would_pass
    found = compare(a, b, tolerance=Tolerance(ulp=passing.ulp))
    assert found and "outputs differ too, and are not checked" in str(found)


def test_arrays_are_read_by_their_values_or_refused():
    values = np.linspace(1, 2, 8)
    assert compare({"c": values.astype(">f4")}, {"c": values.astype("<f4")})
    amds = values.astype(ml_dtypes.float8_e4m3fnuz)
    with pytest.raises(PtxspliceError, match="float8_e4m3fnuz"):
        compare({"c": amds}, {"c": amds.view(ml_dtypes.float8_e4m3fn)})
