"""Whole kernels against what a Hopper GPU returned for them."""

import json

import numpy as np
import pytest

from ptxsplice import ir, session
from ptxsplice.emulator import CpuDevice
from tests.emulator.generators.forms import FORMS, answer
from tests.emulator.kernels import launch
from tests.support import ROOT, shared, shared_names

OWN = sorted(plan.parent.name for plan in ROOT.glob("tests/cases/*/plan.toml"))
RECORDED = json.loads((ROOT / "tests/emulator/recorded.json").read_text())


def check(folder, **options):
    outputs = session.run(folder / "plan.toml", **options).outputs
    with np.load(folder / "expected.npz") as expected:
        assert expected.files
        for name in expected.files:
            assert outputs[name].tobytes() == expected[name].tobytes(), name


@pytest.mark.parametrize("name", OWN)
def test_own_case_equals_the_gpu(name):
    check(ROOT / "tests/cases" / name, model="sm_90")


@pytest.mark.parametrize("name", OWN)
def test_own_case_equals_the_gpu_with_checks_off(name, monkeypatch):
    monkeypatch.setenv("PTXSPLICE_CHECKS", "0")
    check(ROOT / "tests/cases" / name, model="sm_90")


@pytest.mark.parametrize("name", shared_names("cases"))
def test_shared_case_equals_the_gpu(name):
    check(shared("cases", name), model="sm_90")


@pytest.mark.parametrize("backend", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("name", shared_names("hopper"))
def test_shared_hopper_case_equals_the_gpu(name, backend):
    check(shared("hopper", name), model="sm_90", backend=backend)


@pytest.mark.parametrize("name", FORMS)
def test_form_equals_the_gpu(name):
    assert answer(FORMS[name]()) == RECORDED[name]


def test_syntax_modules_give_the_gpus_values():
    with np.load(shared("syntax", "expected.npz")) as expected:
        assert expected.files
        for name in expected.files:
            device = CpuDevice()
            out = device.allocate("out", 256)
            launch(device, ir.load(shared("syntax", f"{name}.ptx")).functions["k"], 1, 1, [out])
            assert device.read(out, 256).tobytes() == expected[name].tobytes(), name


@pytest.mark.gpu
@pytest.mark.parametrize("name", OWN)
def test_stored_answer_is_still_the_gpus(name):
    folder = ROOT / "tests/cases" / name
    with session.Session(folder / "plan.toml", backend="cuda") as opened:
        if opened.device.describe()["model"] != "sm_90":
            pytest.skip("the answers are Hopper's")
    check(folder, backend="cuda")
