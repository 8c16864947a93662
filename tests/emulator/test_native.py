"""Machine code gives the bits of the arithmetic's definition, or leaves the work to NumPy."""

import numpy as np
import pytest

from ptxsplice import session
from ptxsplice.emulator import matrices
from ptxsplice.emulator.native import jit
from ptxsplice.emulator.native.products import NativeProduct
from ptxsplice.emulator.ops import mma, wgmma
from ptxsplice.emulator.values import EVERY
from ptxsplice.isa import fragments
from ptxsplice.isa.matrix import matrix_op
from ptxsplice.numerics import formats
from tests.emulator import test_cases, test_undefined
from tests.emulator.generators.forms import FORMS, digest
from tests.emulator.kernels import fault, run
from tests.numerics.test_tensor_core import matrices as random_matrices
from tests.support import ROOT

pytest.importorskip("llvmlite")

KINDS = [
    ("sm_80", "m16n8k16", "f32.f16.f16.f32"),
    ("sm_80", "m16n8k16", "f16.f16.f16.f16"),
    ("sm_80", "m16n8k8", "f32.tf32.tf32.f32"),
    ("sm_89", "m16n8k32", "f16.e4m3.e4m3.f16"),
    ("sm_89", "m16n8k32", "f32.e5m2.e4m3.f32"),
    ("sm_90", "m16n8k16", "f32.f16.f16.f32"),
    ("sm_90", "m16n8k16", "f32.bf16.bf16.f32"),
    ("sm_90", "m16n8k8", "f16.f16.f16.f16"),
    ("sm_90", "m16n8k32", "f16.e4m3.e5m2.f16"),
    ("sm_90", "m16n8k32", "f32.e4m3.e4m3.f32"),
    ("sm_120", "m16n8k32", "f32.e4m3.e4m3.f32"),
]


@pytest.fixture(autouse=True)
def calls(monkeypatch):
    """Machine code is used for any amount of work. Lists whether each call of it succeeded."""
    made, call = [], NativeProduct.__call__

    def counting(*arguments):
        made.append((result := call(*arguments)) is not None)
        return result

    monkeypatch.setenv("PTXSPLICE_NATIVE", "1")
    monkeypatch.setenv("PTXSPLICE_WORKERS", "1")
    monkeypatch.setattr(NativeProduct, "__call__", counting)
    yield made
    mma._native.cache_clear()
    wgmma._native.cache_clear()


class Instruction:
    def __init__(self, model, shape, types):
        self.op = op = matrix_op(f"mma.sync.aligned.{shape}.row.col.{types}")
        self.unit = mma._unit(op, model)
        self.shapes = (op.m, op.k), (op.k, op.n), (op.m, op.n)
        self.types = op.a_type, op.b_type, op.c_type
        self.native = mma._native(op, self.unit)
        assert self.native.expect(0)

    def __call__(self, operands, active=EVERY):
        layouts = [matrices.layout(fragments.fragment(self.op, role)) for role in "abc"]
        d = self.native([[x.fragment(m) for x, m in zip(layouts, operands, strict=True)]], active)
        return d and layouts[2].matrix(d)

    def check(self, operands):
        d = self(operands)
        assert d is None or (d == self.unit.plain(*operands)).all()

    def random(self, random, scales, spread=1, zeros=0.1):
        leads = (3, 2), (1, 2), (3, 1)
        return [
            random_matrices(random, type, (*lead, *shape), scale, spread, zeros)
            for type, lead, shape, scale in zip(self.types, leads, self.shapes, scales, strict=True)
        ]


@pytest.mark.parametrize("kind", KINDS, ids=" ".join)
def test_it_equals_the_definition(kind, calls):
    instruction, random = Instruction(*kind), np.random.default_rng(1)
    scales = [(0, 0, 0), (0, -4, 3), (-7, -7, -20), (-14, -9, -22), (3, 1, -9), (7, 6, 9)]
    scales += [(-16, -16, -30), (-33, -33, -60), (30, 30, 90), (-60, 0, 0), (-60, -60, -110)]
    for each in scales:
        for spread, zeros in ((0, 0), (1, 0.2), (2, 0.9)):
            instruction.check(instruction.random(random, each, spread, zeros))
    assert sum(calls) >= 15


@pytest.mark.parametrize("kind", KINDS, ids=" ".join)
def test_the_ends_of_each_format(kind):
    instruction = Instruction(*kind)
    ends = []
    for type in instruction.types:
        form = formats.FLOATS[type]
        sizes = 0, 1, form.one - 1, form.one + (3 << form.fraction) - 1, form.largest
        codes = [*sizes, form.largest + 1, form.sign, form.sign | form.one - 1]
        ends.append(np.array(codes, formats.storage(type)) << form.padding)
    for a, b in zip(*ends[:2], strict=True):
        for c in ends[2]:
            pairs = zip(instruction.shapes, (a, b, c), strict=True)
            instruction.check([np.full((1, 1, *shape), code) for shape, code in pairs])


def test_what_an_idle_warp_holds_does_not_matter():
    instruction = Instruction(*KINDS[0])
    a, b, c = instruction.random(np.random.default_rng(2), (0, 0, 0))
    expected = instruction.unit.plain(a, b, c)
    a[1, 0, 3, 3] = 0x7FFF
    assert instruction((a, b, c)) is None
    active = np.array([True, False, True]).reshape(3, 1, 1)
    assert (instruction((a, b, c), active)[::2] == expected[::2]).all()


@pytest.mark.parametrize(
    "name", [name for name in test_cases.OWN if any(t in name for t in ("f16", "tf32", "e4", "e5"))]
)
def test_kernels_equal_the_gpu(name, calls):
    test_cases.check(ROOT / "tests/cases" / name, model="sm_90")
    assert any(calls)


def test_forms_of_wmma_and_wgmma_equal_the_gpu(calls):
    for name in [name for name in FORMS if "mma" in name][::5]:
        assert digest(session.run(FORMS[name]()).outputs) == test_cases.RECORDED[name], name
    assert any(calls)


def test_an_undefined_row_spoils_only_its_results(calls):
    product = f"{test_undefined.MMA} {{%r0, %r1, %r2, %r3}}, {{0, %r9, 0, 0}}, {{0, 0}}, "
    product += "{%t, %t, %t, %t};".replace("%t", "0f3F800000")
    assert run(f"{product}\n{test_undefined.STORE}") == [0x3F800000] * 32
    assert "undefined" in fault(f"{product} mov.b32 %r0, %r2;\n{test_undefined.STORE}")
    assert calls == [True, True]


def test_without_llvmlite_numpy_does_the_work(monkeypatch, calls):
    monkeypatch.setattr(jit, "compiled", lambda text: None)
    test_cases.check(ROOT / "tests/cases/triton_mlp_f16", model="sm_90")
    assert not calls


def test_a_small_run_does_not_load_llvm(monkeypatch, calls):
    monkeypatch.delenv("PTXSPLICE_NATIVE")
    monkeypatch.setattr(jit, "_work", 0)
    test_cases.check(ROOT / "tests/cases/triton_mlp_f16", model="sm_90")
    assert not calls
