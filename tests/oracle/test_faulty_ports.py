"""A port that is wrong in structure still gets its dump, and its fault a place."""

import pytest

from ptxsplice import Fault, PtxspliceError, compare_dumps, record, run, save_plan
from tests.oracle.kernels import A0, A1, B0, D0, FEED, ZERO, mma, module, plan
from tests.support import cli

TWO_PHASES = mma(D0, A0, B0) + FEED + mma(D0, A1, B0, D0)
UNSET = ".reg .f32 %unset;\n" + TWO_PHASES.replace(FEED, FEED + "add.f32 %d1, %d1, %unset;\n")


def test_an_undefined_output_is_a_fault_but_its_phase_is_found(tmp_path):
    with pytest.raises(Fault, match="undefined"):
        run(plan(UNSET))
    save_plan(plan(UNSET), tmp_path / "plan.toml")
    done = cli("oracle", tmp_path / "plan.toml", "-o", tmp_path / "port.npz", "--outputs")
    assert done.exit_code == 1 and "an undefined value reaches" in done.stderr
    assert "outputs not checked" in done.stdout
    found = compare_dumps(record(plan(TWO_PHASES), outputs=True), tmp_path / "port.npz")
    assert (found.first.site, found.first.b_bits) == ("P2", None)
    assert any("%unset" in note for note in found.objections)


def test_other_faults_end_the_run_unless_the_checks_are_off(monkeypatch):
    branching = plan(TWO_PHASES + "@%p3 bra END;\nmov.f32 %d7, %d0;\nEND:\n")
    with pytest.raises(Fault, match="undefined"):
        record(branching)
    monkeypatch.setenv("PTXSPLICE_CHECKS", "0")
    assert compare_dumps(record(plan(TWO_PHASES)), record(branching), sites="all")


def test_results_in_other_registers_are_traced_to_their_phase():
    rest = FEED + mma(D0, A0, B0, ZERO)
    swapped = mma("{%d1,%d0,%d2,%d3}", A0, B0, ZERO)
    found = compare_dumps(record(plan(mma(D0, A0, B0, ZERO) + rest)), record(plan(swapped + rest)))
    assert found.first.site == "P2"
    assert found.notes[0].startswith("P1's chains differ (word 0 is %d0 in A and %d1 in B)")


def test_results_of_runs_are_compared_as_they_are():
    right, wrong = run(plan(TWO_PHASES)), run(plan(mma(D0, A0, B0)))
    assert list(right) == ["out"] and "out" in right
    assert compare_dumps(right, {"out": right["out"]})
    assert compare_dumps(right, wrong).first.site == "out"


def test_mma_that_lie_only_in_a_callee_are_pointed_to():
    registers = ".reg .b32 %a<4>, %b<2>; .reg .f32 %d<4>;"
    callee = f".func inner() {{ {registers} {mma(D0, A0, B0)} ret; }}"
    with pytest.raises(PtxspliceError, match="--entry inner"):
        record(plan(module("call inner;", callee)))
