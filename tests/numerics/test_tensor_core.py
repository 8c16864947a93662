import numpy as np
import pytest

from ptxsplice.numerics import formats
from ptxsplice.numerics.tensor_core import MODELS, Form, NoRule, arithmetic, model_for_target
from ptxsplice.numerics.tensor_core.operand import Recent
from tests.support import shared

DEPTHS = {"f16": 16, "bf16": 16, "tf32": 8, "e4m3": 32, "e5m2": 32, "e2m1": 32}
KINDS = [
    (model, "mma", type, result)
    for model in ("sm_89", "sm_90", "sm_120")
    for type in ("f16", "bf16", "tf32", "e4m3", "e5m2")
    for result in (("f32",) if type in ("bf16", "tf32") else ("f16", "f32"))
] + [("sm_90", "wgmma", "e4m3", "f16"), ("sm_90", "wgmma", "e5m2", "f32")]
KINDS += [("sm_90", "wmma", "tf32", "f32"), ("sm_120", "mma", "e2m1", "f32")]


def unit_for(model, family, type, result):
    return arithmetic(model, Form(family, type, type, result, result, DEPTHS[type]))


def matrices(random, type, shape, scale, spread=2, zeros=0.1):
    values = random.normal(size=shape) * np.exp2(scale + spread * random.normal(size=shape))
    return formats.from_float64(values * (random.random(shape) > zeros), type, saturate=True)


def dot(model, family, type, a, b, c, result="f32"):
    """One result, from the first few values of a row and of a column."""
    rows = np.zeros((2, DEPTHS[type]))
    rows[0, : len(a)], rows[1, : len(b)] = a, b
    a, b = formats.from_float64(rows, type)
    c = formats.from_float64(np.array([[c]]), result)
    d = unit_for(model, family, type, result)(a[None], b[:, None], c)
    return formats.to_float64(d, result).item()


@pytest.mark.parametrize(("model", "family", "type", "result"), KINDS)
def test_quick_routes_equal_the_plain_one(model, family, type, result):
    random, unit, taken = np.random.default_rng(1), unit_for(model, family, type, result), 0
    scales = [(0, 0, 0), (0, -4, 3), (-7, -7, -20), (-14, -9, -22), (3, 1, -9), (7, 6, 9)]
    scales += [(-33, -33, -34), (30, 30, 70), (-60, 0, 0)]
    for left, right, addend in scales:
        for spread, zeros in ((0, 0), (1, 0.2), (2, 0.9)):
            depth = 2 * DEPTHS[type]
            a = matrices(random, type, (3, 2, 16, depth), left, spread, zeros)
            b = matrices(random, type, (1, 2, depth, 8), right, spread, zeros)
            c = matrices(random, result, (3, 1, 16, 8), addend, spread, zeros)
            taken += unit.shortcut(a, b, c) is not None
            assert (unit(a, b, c) == unit.plain(a, b, c)).all(), (left, right, addend, spread)
    assert taken >= 8


@pytest.mark.parametrize(("model", "family", "type", "result"), KINDS)
def test_the_largest_products_do_not_overflow_a_quick_route(model, family, type, result):
    unit, depth = unit_for(model, family, type, result), DEPTHS[type]
    form = formats.FLOATS[type]
    for size in (form.one - 1, form.one + (3 << form.fraction) - 1, form.largest):
        a = np.full((1, depth), min(size, form.largest) << form.padding, formats.storage(type))
        c = np.zeros((1, 1), formats.storage(result))
        assert unit(a, a.T, c) == unit.plain(a, a.T, c)


@pytest.mark.parametrize("model", ["sm_89", "sm_90"])
@pytest.mark.parametrize(
    "shapes", [((), (), ()), ((), (), (5,)), ((3, 1), (4,), ()), ((700,),) * 3]
)
def test_batches_broadcast(model, shapes):
    random, unit = np.random.default_rng(2), unit_for(model, "mma", "e4m3", "f16")
    a = matrices(random, "e4m3", (*shapes[0], 6, 32), 0, 0)
    b = matrices(random, "e4m3", (*shapes[1], 32, 3), 0, 0)
    c = matrices(random, "f16", (*shapes[2], 6, 3), 0)
    d = unit(a, b, c)
    assert d.shape == (*np.broadcast_shapes(*shapes), 6, 3)
    assert (d == unit.plain(a, b, c)).all()


def test_an_operand_is_known_by_its_contents():
    recent, a = Recent("e4m3"), np.zeros((16, 32), np.uint8)
    first = recent(a)
    a[15, 31] = 1
    assert recent(a) is not first
    assert recent(np.zeros((32, 16), np.uint8)) is not first
    assert recent(np.zeros((16, 32), np.uint8)) is first
    assert not first.bits.any()


@pytest.mark.parametrize(
    ("model", "family", "type", "window"),
    [
        *[(model, "mma", "f16", 24 if model in MODELS[:3] else 25) for model in MODELS],
        ("sm_89", "mma", "e5m2", 13),
        ("sm_90", "wgmma", "e5m2", 13),
        ("sm_120", "mma", "e5m2", 25),
    ],
)
def test_each_models_window(model, family, type, window):
    # Two large products cancel, and a small one survives only within the window.
    for below, survives in ((window, True), (window + 1, False)):
        small = 2.0 ** (13 - below)
        assert dot(model, family, type, [2**13, 2**13, small], [1, -1, 1], 0) == small * survives


def test_fp8_mma_adds_c_last_on_hopper_and_blackwell_but_not_on_ada():
    # The product is 3/4 of twice the last place below 2: an add rounds it up, and Ada loses it.
    operands = "e5m2", [-3 * 2.0**-13], [2.0**-11], 2
    assert dot("sm_90", "mma", *operands) == dot("sm_100", "mma", *operands) == 2 - 2.0**-22
    assert dot("sm_89", "mma", *operands) == 2


def test_integer_quick_route_equals_the_plain_one():
    random = np.random.default_rng(3)
    for type, k in (("u8", 32), ("s8", 32), ("s4", 64), ("b1", 256)):
        unit = arithmetic("sm_80", Form("mma", type, type, "s32", "s32", k, satfinite=True))
        a, b = random.integers(0, 1 << formats.width(type), (2, 8, 3 * k), np.uint8)
        c = random.integers(2**31 - 300, 2**31 + 300, (8, 8), np.uint32)
        assert (unit(a, b.T, c) == unit.plain(a, b.T, c)).all()


@pytest.mark.parametrize(
    ("model", "form", "why"),
    [
        ("sm_80", Form("mma", "e4m3", "e4m3", "f32", "f32", 32), "sm_80 has no mma on .e4m3"),
        ("sm_90", Form("mma", "e2m1", "e2m1", "f32", "f32", 32), "sm_90 has no mma on .e2m1"),
        ("sm_120", Form("wgmma", "f16", "f16", "f32", "f32", 16), "only sm_90"),
        ("sm_75", Form("mma", "f16", "f16", "f32", "f32", 8), "no arithmetic model sm_75"),
        ("sm_100", Form("tcgen05", "f16", "f16", "f32", "f32", 16), "not modelled"),
        ("sm_80", Form("wmma", "f16", "f16", "f32", "f32", 16, satfinite=True), "satfinite"),
    ],
)
def test_what_is_not_known_is_refused(model, form, why):
    with pytest.raises(NoRule, match=why):
        arithmetic(model, form)


def test_models_of_targets():
    targets = ["sm_52", "sm_87", "sm_89", "sm_90a", "sm_103f", "sm_121", "sm_130", "debug"]
    expected = ["sm_80", "sm_86", "sm_89", "sm_90", "sm_100", "sm_120", None, None]
    assert [model_for_target(target) for target in targets] == expected


@pytest.mark.parametrize("name", ["ampere-ada.npz", "a2-b200.npz"])
def test_published_measurements(name):
    data = np.load(shared("tensor-core", name))
    keys = [key for key in data if ".d_" in key]
    assert len(keys) == 12
    for key in keys:
        model, type, result = key.replace("d_", "").split(".")
        a, b = (formats.from_float64(data[f"{model}.{type}.{x}"], type, "rz") for x in "ab")
        c, d = (formats.from_float64(data[k], result) for k in (f"{model}.{type}.c", key))
        unit = arithmetic(model, Form("mma", type, type, result, result, a.shape[1]))
        for route in (unit, unit.plain):
            assert (
                route(a[:, None], b[..., None], c.reshape(-1, 1, 1)).ravel() == d.ravel()
            ).all(), key
