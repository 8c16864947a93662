import json

import numpy as np
import pytest

import ptxsplice
from ptxsplice.numerics import formats
from tests.provenance.kernels import SHUFFLED_SUMS, X, each, plan
from tests.provenance.test_diff import TOTAL, in_two_launches
from tests.support import ROOT, cli

MLP = ROOT / "tests/cases/triton_mlp_f16"


def test_a_formula_has_values_roundings_and_arguments():
    traced = ptxsplice.trace(each("fma.rn.f32 %f1, %f0, %s, 0f3F000000;"), "y[7]")
    _, formula = traced.formulas
    exact = float(X[7]) * float(np.float32(0.3)) + 0.5
    assert (formula.text, formula.given) == (
        "x[7] * arg2 + 0.5",
        {"x[7]": X[7], "arg2": np.float32(0.3)},
    )
    assert (formula.value, traced.exact) == (np.float32(exact), exact)
    assert formula.rounding == formula.value - exact


def test_a_sum_over_shuffles_is_folded_and_can_be_listed():
    folded = ptxsplice.trace(SHUFFLED_SUMS, "y[40]").formulas[1]
    assert (folded.terms, folded.through) == (("32 of x[32..63]",), ("shfl",))
    listed = ptxsplice.trace(SHUFFLED_SUMS, "y[40]", terms=True).formulas[1]
    assert listed.given == {f"x[{i}]": X[i] for i in range(32, 64)}


def test_earlier_launches_and_atomics_are_followed():
    for built in (in_two_launches(8), plan(TOTAL + "@%p0 red.global.add.f32 [%y], %f0;")):
        traced = ptxsplice.trace(built, "y[0]")
        assert [(each.buffer, each.ranges) for each in traced.inputs] == [("x", (((0, 255),),))]
        assert traced.exact == pytest.approx(X.astype(float).sum(), rel=1e-13)
        assert " of x[" in str(traced)


def test_two_products_fit_a_screen_and_open_on_request():
    traced = ptxsplice.trace(MLP, "y[3,5]")
    assert traced.value == ptxsplice.run(MLP)["y"][3, 5]
    assert {each.buffer: each.ranges for each in traced.inputs} == {
        "x": (((3, 3), (0, 31)),),
        "w1": (((0, 31), (0, 95)),),
        "w2": (((0, 95), (5, 5)),),
    }
    assert len(str(traced).splitlines()) < 50
    shallow = ptxsplice.trace(MLP, "y[3,5]", depth=2)
    (closed,) = (each.name for each in shallow.formulas if each.operator == "unopened")
    deeper = ptxsplice.trace(MLP, "y[3,5]", depth=2, open=[closed])
    assert next(each for each in deeper.formulas if each.name == closed).operator == "sum"


def test_the_command_traces_accumulators_and_operands():
    dump = ptxsplice.record(MLP, operands="AB")
    for name in ("P1", "P2.A", "P2.B"):
        result = cli("trace", MLP, "--of", f"{name}[3,5]", "--warp", 1, "--visit", 1, "--json")
        assert json.loads(result.stdout)["value"] == dump.matrices(name)[0, 1, 1, 3, 5]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["y"], "names no element"),
        (["z[0]"], "no buffer z"),
        (["y[40,0]"], "has the shape [40, 32]"),
        (["P9[0,0]"], "no phase P9"),
        (["P1[0,0]", "--visit", 9], "visits to P1"),
        (["P1[0,0]", "--block", 9], "no block 9"),
        (["y[0,0]", "--open", "t999"], "has no t999"),
    ],
)
def test_bad_requests_are_explained(words, message):
    result = cli("trace", MLP, "--of", *words)
    assert (result.exit_code, message in result.stderr) == (2, True), result.stderr


def test_malloc_is_refused():
    with pytest.raises(ptxsplice.Unsupported, match="malloc"):
        ptxsplice.trace(ROOT / "tests/cases/cuda_runtime", "out[0]")


@pytest.mark.parametrize("case", ["wgmma_attention_f16", "wmma_bf16_m32n8", "triton_mlp_f16"])
def test_a_loaded_operand_is_the_bytes_at_its_offsets(case):
    opened = ptxsplice.load_plan(ROOT / "tests/cases" / case / "plan.toml")
    origins, checked = ptxsplice.operand_origins(opened, operands="AB"), 0
    for each_one in origins.values():
        for name, _, item in (source for source in each_one.sources if source.item):
            own = (each_one.names == name) & ~each_one.computed
            stored = opened.memory(name).contents().view(formats.storage(each_one.type))
            assert (stored[each_one.offsets[own] // item] == each_one.bits[own]).all()
            checked += own.sum()
    assert checked > 1000


def test_origins_are_laid_out_as_a_dump_is_and_are_stored_in_it(tmp_path):
    assert (
        cli("oracle", MLP, "--operands", "ABC", "--origins", "-o", tmp_path / "d.npz").exit_code
        == 0
    )
    dump = ptxsplice.Dump.load(tmp_path / "d.npz")
    assert sorted(dump.origins) == [f"P{n}.{role}" for n in (1, 2) for role in "ABC"]
    for name, origins in dump.origins.items():
        np.testing.assert_array_equal(origins.values, dump.matrices(name))
    hidden, weights = dump.origins["P2.A"], dump.origins["P1.B"]
    assert (set(hidden.names.ravel()), hidden.computed.all()) == ({"P1", ""}, True)  # or padding
    row, column = weights.indices("w1")[0, 0, 1, 3, 5]
    assert str(weights[0, 0, 1, 3, 5]) == f"w1[{row}, {column}]"
    assert weights.values[0, 0, 1, 3, 5] == np.load(MLP / "w1.npy")[row, column]
    assert str(dump.origins["P1.C"][0, 0, 0, 0, 0]) == "a constant"


def test_a_dump_with_damaged_origins_is_refused(tmp_path):
    ptxsplice.record(MLP, tmp_path / "d.npz", phases="P1", origins=True)
    arrays = dict(np.load(tmp_path / "d.npz"))
    arrays["_origin.P1.A.offsets"] += 1 << 30
    np.savez(tmp_path / "d.npz", **arrays)
    with pytest.raises(ptxsplice.PtxspliceError, match="origins"):
        ptxsplice.Dump.load(tmp_path / "d.npz")
