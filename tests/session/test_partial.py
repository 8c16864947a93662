"""Running only some of the blocks."""

import numpy as np
import pytest
from click.testing import CliRunner

import ptxsplice
from ptxsplice import Buffer, Launch, Plan, PtxspliceError, Session, Unsupported
from ptxsplice.cli import main
from ptxsplice.compare import compare
from ptxsplice.dump import archive
from tests.emulator.kernels import text
from tests.support import ROOT

GEMM = ROOT / "tests/cases/triton_f16_f16acc/plan.toml"
NUMBER = "mov.u32 %r0, %ctaid.y; mov.u32 %r1, %nctaid.x; mad.lo.u32 %r0, %r0, %r1, %b;"
# Each block of 32 threads adds its number to its own row of `in`.
ADD = f"""{NUMBER} mad.lo.u32 %r1, %r0, 32, %t; mad.wide.u32 %d0, %r1, 4, %in;
    mad.wide.u32 %o, %r1, 4, %out; ld.global.u32 %r2, [%d0]; add.u32 %r2, %r2, %r0;"""
STORE = "st.global.u32 [%o], %r2;"


def plan_of(body, *steps, **options):
    buffers = [Buffer(name, "u32", [8, 32], output=True) for name in ("out", "other")]
    launches = [
        Launch("k", [4, 2], [32], args=args, **options) for args in steps or [("out", "other")]
    ]
    return Plan(ptxsplice.parse(text(body)), buffers=buffers, launches=launches)


def rows(flags):
    assert (flags.all(axis=1) == flags.any(axis=1)).all()
    return np.flatnonzero(flags.all(axis=1)).tolist()


def cli(*words):
    return CliRunner().invoke(main, [str(word) for word in words])


@pytest.mark.parametrize("blocks", ["0,5..6", [6, 0, 5], iter((0, 5, 6))])
def test_only_the_chosen_blocks_write(blocks):
    result = ptxsplice.run(plan_of(ADD + STORE), blocks=blocks)
    assert result["out"][:, 0].tolist() == [0, 0, 0, 0, 0, 5, 6, 0]
    assert rows(result.written["out"]) == [0, 5, 6]  # block 0 stored what was there
    assert not result.written["other"].any()
    assert result.evidence.only_blocks == "0,5..6"


def test_all_the_blocks_are_a_whole_run():
    result = ptxsplice.run(plan_of(ADD + STORE), blocks="0..7")
    assert not result.written and not result.evidence.only_blocks


def test_earlier_launches_run_whole():
    plan = plan_of(ADD + STORE, ("out", "other"), ("out", "out"))
    result = ptxsplice.run(plan, blocks=3)
    assert result["out"][:, 0].tolist() == [0, 1, 2, 6, 4, 5, 6, 7]
    assert rows(result.written["out"]) == [3]
    with Session(plan, blocks=3) as session:
        session.launch()
        with pytest.raises(PtxspliceError, match="incomplete"):
            session.launch(0)


def test_a_cluster_runs_whole():
    result = ptxsplice.run(plan_of(ADD + STORE, cluster=[2, 2, 1]), blocks=3)
    assert result.evidence.only_blocks == "2..3,6..7"
    assert rows(result.written["out"]) == [2, 3, 6, 7]
    assert result["out"][:, 0].tolist() == [0, 0, 2, 3, 0, 0, 6, 7]


@pytest.mark.parametrize("add", ["red.global.add.u32 [%in], 1;", "atom.add.u32 %r3, [%in], 1;"])
def test_a_share_of_a_sum_is_not_written(add):
    result = ptxsplice.run(plan_of(ADD + STORE + add), blocks=1)
    assert result["other"][0, 0] == 32
    assert not result.written["other"].any()
    assert rows(result.written["out"]) == [1]


@pytest.mark.parametrize(
    ("plan", "options", "why"),
    [
        (plan_of(f"atom.add.u32 %r2, [%in], 1; {STORE}"), {}, "pass values on"),
        (plan_of(f"ld.volatile.global.u32 %r2, [%in]; {STORE}"), {}, "pass values on"),
        (plan_of(ADD + STORE, cooperative=True), {}, "wait for each other"),
        (plan_of(ADD + STORE), {"backend": "cuda"}, "only the CPU"),
    ],
)
def test_refusals(plan, options, why):
    with pytest.raises(Unsupported, match=why):
        ptxsplice.run(plan, blocks=1, **options)


@pytest.mark.parametrize(
    ("blocks", "why"), [(8, "no block 8"), ("x", "names no"), ([], "no block")]
)
def test_bad_blocks(blocks, why):
    with pytest.raises(PtxspliceError, match=why):
        ptxsplice.run(plan_of(ADD + STORE), blocks=blocks)


def test_a_partial_result_is_compared_only_where_written(tmp_path):
    part, expected = tmp_path / "part.npz", GEMM.with_name("expected.npz")
    ran = cli("run", GEMM, "--model", "sm_90", "--blocks", "1", "-o", part)
    assert "partial: only blocks 1 ran" in ran.output
    compared = cli("compare", part, expected)
    assert compared.exit_code == 0 and "partial" in compared.output
    with np.load(part) as stored, np.load(expected) as whole:
        (name,) = whole.files
        written = stored[f"_written.{name}"]
        assert 0 < written.sum() < written.size
        for place, equal in ((written.argmax(), False), (written.argmin(), True)):
            changed = whole[name].copy()
            changed.flat[place] += 1
            assert compare(part, {name: changed}).equal == equal


@pytest.mark.parametrize(
    "words", [("--only-blocks", "1", GEMM), ("--blocks", "1", "--only-blocks", GEMM)]
)
def test_a_partial_dump_equals_the_whole_ones_blocks(words, tmp_path):
    path = tmp_path / "dump.npz"
    assert "partial: only blocks 1 ran" in cli("oracle", *words, "--outputs", "-o", path).output
    part, whole = archive.load(path), ptxsplice.record(GEMM, outputs=True)
    assert part.blocks == (1,) and part.evidence["checked"]
    assert (part["P1"][0] == whole["P1"][1]).all()
    assert compare(part, whole).equal


def test_probed_and_running_blocks_must_agree():
    with pytest.raises(PtxspliceError, match="different blocks"):
        ptxsplice.record(GEMM, blocks=0, only_blocks=1)


def test_an_output_that_other_blocks_write_is_left_out_and_named():
    plan = plan_of(ADD + STORE + "red.global.add.u32 [%in], 1;")
    whole, part = ptxsplice.run(plan), ptxsplice.run(plan, blocks=1)
    for found in compare(whole, part), compare(part, whole), compare(part, part):
        assert found.equal and "finish none of it: other" in str(found)
    assert not compare(whole, part, sites="other")
    assert not compare(part, ptxsplice.run(plan, blocks=2))


def test_whole_runs_are_not_called_partial():
    whole = ptxsplice.run(plan_of(ADD + STORE))
    assert str(compare(whole, whole)).startswith("equal bit for bit: ")
