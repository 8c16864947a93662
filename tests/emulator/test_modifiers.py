"""A modifier is honoured or refused."""

import pytest

from ptxsplice.source import Unsupported
from tests.emulator.kernels import run


@pytest.mark.parametrize(
    ("code", "word"),
    [
        ("red.global.add.f32 [%o], %r1;", 0),
        ("red.global.add.noftz.f32 [%o], %r1;", 1),
        ("red.add.noftz.f32 [%o], %r1;", 1),
        ("atom.global.add.noftz.f32 %r2, [%o], %r1;", 1),
        ("red.global.add.v2.f32 [%o], {%r1, %r1};", 0),
        ("red.global.add.noftz.v2.f32 [%o], {%r1, %r1};", 1),
    ],
)
def test_noftz_keeps_a_subnormal_in_an_atomic_sum(code, word):
    assert run(f"mov.b32 %r1, 1; {code}", block=1, words=2)[0] == word


@pytest.mark.parametrize(
    ("code", "word"),
    [
        ("red.global.add.noftz.u32 [%o], %t;", "noftz"),
        ("redux.sync.min.abs.u32 %r1, %t, -1;", "abs"),
        ("redux.sync.exch.u32 %r1, %t, -1;", "exch"),
        ("ldmatrix.sync.aligned.m16n16.x1.b16 {%r1}, [%o];", "m16n16"),
        ("txq.depth.b32 %r1, [%o];", "depth"),
        ("prefetch.global.L2.valid_addr [%o];", "valid_addr"),
        (
            "mma.sync.aligned.m16n8k8.row.col.rz.f16.f16.f16.f16 {%r0,%w},{%t,%t},{%t},{%t,%t};",
            "rz",
        ),
    ],
)
def test_what_a_handler_does_not_implement_is_refused(code, word):
    with pytest.raises(Unsupported, match=rf"\.{word} is not emulated"):
        run(code)
