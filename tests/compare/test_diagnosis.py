"""Each usual mistake is planted and must be named; unrelated damage must get no name."""

import numpy as np
import pytest

from ptxsplice.compare import compare
from ptxsplice.dump import Dump, Site
from ptxsplice.oracle import record
from tests.compare.planting import dump, operands, passes, product, site, with_words
from tests.support import ROOT, shared

PLACES = {"one_warp", "one_block", "edge_block", "region"}
LANES = np.arange(32)
both_types = pytest.mark.parametrize("type", ["f16", "f32"])


def causes(a, b, **options):
    return [f for f in compare(a, b, **options).findings if f.kind not in PLACES]


def only_cause(a, b, kind, *words, **options):
    (found,) = causes(a, b, **options)
    assert found.kind == kind, found
    assert all(word in found.message for word in words), found
    return found


def places(a, b):
    return {f.kind: f.message for f in compare(a, b).findings if f.kind in PLACES}


def bare(original):
    return Dump({name: Site(original[name]) for name in original})


def transposed(values, side):
    cut = values.reshape(*values.shape[:3], 32 // side, side, 32 // side, side)
    return cut.swapaxes(4, 6).reshape(values.shape)


@both_types
@pytest.mark.parametrize("side", [8, 16, 32])
def test_transposed_tiles(type, side):
    a, b = dump(product(), type), dump(transposed(product(), side), type)
    only_cause(a, b, "transposed_tile", f"{side}x{side}")


def test_one_transposed_tile_is_also_located():
    wrong = product()
    wrong[..., 16:, :16] = wrong[..., 16:, :16].swapaxes(-1, -2).copy()
    only_cause(dump(product()), dump(wrong), "transposed_tile")
    assert "rows 16..31 and columns 0..15" in places(dump(product()), dump(wrong))["region"]


@both_types
def test_transposed_tiles_in_bare_files(type):
    a, b = dump(product(), type), dump(transposed(product(), 8), type)
    only_cause(bare(a), bare(b), "transposed_tile")


def test_swapped_halves():
    a = dump(product(), "f16")
    only_cause(a, with_words(a, lambda w: w << 16 | w >> 16), "swapped_halves")


def test_swapped_halves_of_a_tile():
    a, b = dump(product()), dump(product()[..., LANES ^ 8, :])
    only_cause(a, b, "permuted_registers", "halves", "xor 2")


@both_types
@pytest.mark.parametrize(
    ("order", "rule"),
    [(LANES ^ 1, "xor 1"), ((LANES + 5) % 32, "(i + 5) mod 32"), (LANES * 5 % 32, "lanes 5, 10")],
)
def test_permuted_lanes(type, order, rule):
    a = dump(product(), type)
    only_cause(a, with_words(a, lambda w: w[..., order, :]), "permuted_lanes", rule)


def test_two_swapped_registers():
    a = dump(product(), "f16")
    order = [0, 1, 2, 9, 4, 5, 6, 7, 8, 3, *range(10, 16)]
    b = with_words(a, lambda w: w[..., order])
    only_cause(bare(a), bare(b), "permuted_registers", "3, 9 of B hold A's registers 9, 3")


def test_permuted_warps():
    only_cause(dump(product()), dump(product()[:, [1, 0, 2, 3]]), "permuted_warps")


def test_one_warp_only():
    wrong = product()
    wrong[:, 2] = product(1)[:, 2]
    assert list(places(dump(product()), dump(wrong))) == ["one_warp"]
    assert "warp 2" in places(dump(product()), dump(wrong))["one_warp"]


@pytest.mark.parametrize(
    ("blocks", "expected"),
    [([5], ["edge_block"]), ([2, 5], ["edge_block"]), ([1], ["one_block"]), ([1, 5], [])],
)
def test_edge_blocks_only(blocks, expected):
    wrong = product()
    wrong[blocks] = product(1)[blocks]
    assert list(places(dump(product()), dump(wrong))) == expected


@both_types
@pytest.mark.parametrize("factor", [2, 0.125, -1, 0.7071, 1.05])
def test_constant_factor(type, factor):
    a, b = dump(product(), type), dump(product() * factor, type)
    found = only_cause(a, b, "constant_factor")
    assert float(found.message.split()[4]) == pytest.approx(factor, rel=2e-3)


@both_types
@pytest.mark.parametrize(("shape", "word"), [((1, 32), "column"), ((32, 1), "row"), ((), "is ")])
def test_missing_bias(type, shape, word):
    bias = np.random.default_rng(5).normal(2, 1, shape)
    only_cause(dump(product() + bias, type), dump(product(), type), "missing_bias", word)


@both_types
def test_recorded_operands_prove_a_missing_k_step(type):
    a, b = operands()
    reference = dump(a @ b, type)
    reference.sites.update({"P1.A": site(a, type, "a"), "P1.B": site(b, type, "b")})
    wrong = dump(a @ b - a[..., 32:48] @ b[..., 32:48, :], type)
    wrong.sites.update({name: reference.sites[name] for name in ("P1.A", "P1.B")})
    assert only_cause(reference, wrong, "missing_k_step", "k = 32..47").certain


def test_a_recorded_c_operand_proves_a_missing_bias():
    c = {"P1.C": site(product(3), operand="c")}
    a, b = (Dump({**c, "P1": site(values)}) for values in (product() + product(3), product()))
    only_cause(a, b, "missing_bias", "C operand")


@pytest.mark.parametrize("mean", [0, 1])
def test_without_operands_a_missing_k_step_is_only_likely(mean):
    a, b = operands(mean=mean)
    wrong = dump(a[..., :48] @ b[..., :48, :])
    assert not only_cause(dump(a @ b), wrong, "missing_k_step", "Likely").certain


@both_types
@pytest.mark.parametrize("visit", [0, 2, 3])
def test_a_pass_that_adds_nothing(type, visit):
    right = passes()
    wrong = right.copy()
    wrong[:, :, visit:] -= np.diff(right, axis=2, prepend=0)[:, :, [visit]]
    found = only_cause(dump(right, type), dump(wrong, type), "missing_k_step", f"visit {visit}")
    assert found.certain == (visit < 3)  # the last visit alone may only be a stale probe
    a, b = dump(right, type, outputs="one"), dump(wrong, type, outputs="two")
    assert only_cause(a, b, "missing_k_step").certain


def test_a_loss_that_does_not_last_is_no_certain_k_step():
    stale = passes()
    stale[:, :, 1] = stale[:, :, 0]
    a, b = dump(passes(), outputs="one"), dump(stale, outputs="two")
    assert not only_cause(a, b, "missing_k_step", "Likely").certain


@pytest.mark.parametrize(
    ("visits", "kind"),
    [
        ([0, 0, 1, 1, 2, 2, 3, 3], "repeated_probe"),
        ([0, 1, 2, 3, 3], "repeated_probe"),
        ([1, 3], "skipped_probe"),
        ([3], "skipped_probe"),
        ([0, 0, 1, 2], "early_probe"),
    ],
)
def test_a_misplaced_probe_is_no_missing_k_step(visits, kind):
    assert only_cause(dump(passes()), dump(passes()[:, :, visits]), kind).certain


def test_visits_that_do_not_line_up_prove_no_arithmetic():
    wrong = 2 * passes()[:, :, [0, 0, 1, 2, 3]]
    assert not only_cause(dump(passes()), dump(wrong), "constant_factor", "visits").certain


def test_equal_outputs_contradict_a_missing_term():
    a, b = dump(product() + 3, outputs="same"), dump(product(), outputs="same")
    assert not only_cause(a, b, "missing_bias", "outputs agree").certain
    a, b = dump(passes(), outputs="same"), dump(passes()[:, :, :3], outputs="same")
    only_cause(a, b, "skipped_probe")
    assert "outputs are identical" in str(compare(a, b))


def test_elements_that_a_rule_leaves_out_keep_it_from_being_certain():
    wrong = 2 * product()
    wrong[0, 0, 0, 0, 0] = np.nan
    assert not only_cause(dump(product()), dump(wrong), "constant_factor", "not finite").certain


def test_a_loop_that_stops_early():
    a, b = dump(passes(), outputs="one"), dump(passes()[:, :, :3], outputs="two")
    assert not only_cause(a, b, "missing_k_step", "3 passes", "makes 4").certain
    starts = np.concatenate([0 * product(), passes()[:, :, :3]], axis=2)
    a.sites["P1.C"] = b.sites["P1.C"] = site(starts, operand="c")
    assert only_cause(a, b, "missing_k_step", "3 passes", "makes 4").certain


def test_another_order_of_summation_may_be_rounding():
    a, b = (side.astype(np.float32) for side in operands())
    backwards = sum(a[..., k, None] * b[..., None, k, :] for k in reversed(range(64)))
    only_cause(dump(product()), dump(backwards), "rounding")


def test_a_last_bit_is_never_called_rounding_for_certain():
    a = dump(product(), "f16")
    assert not only_cause(a, with_words(a, lambda w: w ^ 1), "rounding", "--rounding").certain


def test_a_narrower_accumulator_is_named():
    a = product().astype(np.float32)
    only_cause(dump(a), dump(a.astype(np.float16)), "rounding", "f16")


@pytest.mark.parametrize(("value", "kind"), [(np.nan, "nan"), (0.0, "zeros")])
def test_nan_and_zeros(value, kind):
    wrong = product()
    wrong[..., :16, :8] = value
    only_cause(dump(product()), dump(wrong), kind)


def wrong_step(seed):
    (a, b), (other, _) = operands(seed), operands(seed + 100)
    a[..., :16] = other[..., :16]
    return a @ b


DAMAGE = {
    "unrelated": lambda right, seed: product(seed + 100),
    "noise": lambda right, seed: right + 0.1 * product(seed + 100),
    "tiny garbage": lambda right, seed: 1e-3 * product(seed + 100),
    "a wrong operand in one step": lambda right, seed: wrong_step(seed),
    "absolute": lambda right, seed: np.abs(right) + 0.5 * right,
    "squared": lambda right, seed: right * right,
    "clamped": lambda right, seed: np.clip(right, -4, 4),
    "constant": lambda right, seed: np.full_like(right, 3),
    "scaled by row": lambda right, seed: right * np.linspace(0.5, 2, 32)[:, None],
    "one element": lambda right, seed: right + (right == right.max()) * 7,
}


@both_types
@pytest.mark.parametrize("damage", DAMAGE)
def test_no_certain_cause_is_invented(type, damage):
    for seed in range(2):
        right = product(seed)
        found = causes(dump(right, type), dump(DAMAGE[damage](right, seed), type))
        assert [f for f in found if f.certain or damage != "absolute"] == []


def test_later_sites_get_no_cause_from_an_inherited_error():
    a, b = (Dump({"P1": site(product() * f), "P2": site(product(1) * f, order=1)}) for f in (1, 2))
    first, second = compare(a, b).sites
    assert [f.kind for f in first.findings] == ["constant_factor"]
    assert second.findings == []


def test_results_of_runs_are_diagnosed_too():
    right = product()[0, 0, 0].astype(np.float32)
    a, b = (Dump({}, {"c": Site(values)}) for values in (right, right.T.copy()))
    only_cause(a, b, "transposed_tile")


def test_a_large_result_is_diagnosed_from_a_sample(monkeypatch):
    monkeypatch.setattr("ptxsplice.compare.sample._MOST_WORDS", 200)
    right = product().astype(np.float32)
    a, b = (Dump({}, {"c": Site(values)}) for values in (right, right * 3))
    assert not only_cause(a, b, "constant_factor", "3 times", "sample").certain


def test_one_ulp_beside_an_overflow_is_rounding_and_no_factor():
    right = np.abs(product()) + 1
    right[..., 0, 0] = 65504
    a = dump(right, "f16")
    only_cause(a, with_words(a, lambda words: words + 0x10001), "rounding")


def test_a_few_larger_errors_of_another_model_are_still_rounding():
    plan = shared("cases", "swin_fp8", "plan.toml")
    a, b = (record(plan, phases="P1", model=m, check=False) for m in ("sm_89", "sm_90"))
    only_cause(a, b, "rounding", other_model=True)


def test_an_fp8_sum_may_be_coarser_than_its_type():
    plan = ROOT / "tests" / "cases" / "triton_e5m2" / "plan.toml"
    a, b = (record(plan, model=model, check=False) for model in ("sm_89", "sm_90"))
    only_cause(a, b, "rounding", other_model=True)


def test_visits_are_counted_for_each_warp():
    """One block leaves the loop early on both sides, and in B another does too."""
    a, b = dump(passes()), dump(passes())
    a.sites["P1"].written[0, :, 2:] = b.sites["P1"].written[0, :, 2:] = False
    b.sites["P1"].written[1, :, 3:] = False
    for side in a, b:
        side.sites["P1"].written[:, :, :, 20:] = False  # a partial warp
    only_cause(a, b, "missing_k_step", "3 passes where A makes 4")
    early = dump(passes()[:, :, [0, 0, 1, 2]])
    early.sites["P1"].written[:] = a.sites["P1"].written
    only_cause(a, early, "early_probe")


def test_two_visits_cannot_show_an_early_probe():
    found = causes(dump(passes()[:, :, :2]), dump(passes()[:, :, [3, 0]]))
    assert "early_probe" not in [finding.kind for finding in found]


def test_a_probe_that_is_also_called_before_the_phase_is_no_missing_k_step():
    after = passes()
    before = np.concatenate([np.zeros_like(after[:, :, :1]), after[:, :, :-1]], axis=2)
    both = np.stack([before, after], axis=3).reshape(*after.shape[:2], -1, *after.shape[3:])
    assert compare(dump(after), dump(both)).findings[0].kind == "repeated_probe"
    both[:, :, -1] += 1
    assert "repeated_probe" not in [f.kind for f in compare(dump(after), dump(both)).findings]
