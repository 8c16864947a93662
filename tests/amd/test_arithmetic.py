"""RDNA's arithmetic, against results that AMD captured on a W7900 and an R9700.

The values are quoted from the fixtures of AMD's simulator rocjitsu (MIT), in ROCm/rocm-systems.
"""

import numpy as np
import pytest

from ptxsplice.emulator.ops.amd import Wmma
from ptxsplice.numerics import formats, rdna

# Type, two factors of A, two of B, C, and the results on gfx1100 and on gfx1201.
PAIRS = """
f16 48004200 44004800 bf800000 425c0001 425c0000
f16 c800c200 44004800 3f800000 c25c0001 c25c0000
f16 3c00bc00 3c003c00 3f800000 3f7fffff 3f800000
f16 3c003c00 3c003c00 c0000000 34000000 00000000
f16 3c004000 3c003c00 c0000000 3f800002 3f800000
f16 4800c800 48004800 3f800000 3f7fffc0 3f800000
f16 3c00bc00 3c000000 00000000 3f7fffff 3f800000
f16 3c003c00 3c000000 80000000 3f800001 3f800000
f16 3c003c00 3c003c00 ff812345 ffc12345 ffc12345
f16 3c007c01 3c003c00 00000000 ffc00a3d ffc00a3d
f16 3c007c00 3c000000 7fc12345 ffc00000 ffc00000
f16 fc007c00 3c003c00 00000000 ffc00000 ffc00000
f16 80008000 3c003c00 00800000 00800000 00800000
f16 00000001 3c008001 00000000 a7880000 a7800000
f16 058ef3f3 2b241c4a b8eed486 c2886106 c2886106
f16 cd6c4d6c 78af78af 00000000 bd000000 00000000
f16 84950495 3d283d28 80000000 2c800000 00000000
f16 bc003c00 0001fbff 7f800000 7f800000 7f800000
f16 8000fc00 04013c00 00800000 ff800000 ff800000
bf16 41004040 40804100 bf800000 425c0001 425c0000
bf16 00800000 3f808000 00000000 00000000 00800000
bf16 00800000 3f808000 00000001 00000000 00800001
bf16 00000001 3f804980 00000000 00000000 07000000
bf16 00800080 3f003f00 00000000 00800000 00800000
bf16 ff7f7f7f 7f7f7f7f 00000000 ff800000 00000000
bf16 f9e2d6b1 e2adf60c eddb846f 7f800000 7f800000
bf16 49b3fce2 573a122b 246a3c33 61820e00 61820e00
bf16 c395629b d9633359 dc60025c 5d504185 5d504184
bf16 35b3b5b3 c398c398 80000000 2d800000 00000000
bf16 2061bc39 96b40093 0056dd77 - 00553463
bf16 37d6ba90 8901852c 80800007 - 81674c04
bf16 08e7393d b7d307aa 80800005 - 8006c205
bf16 8129061c bfaab964 007ffffd - 017db7fe
bf16 0d040199 b3fb3e6b 807ffff8 - 817c9e7c
"""
# Whole rows of a WMMA on gfx1201, as lanes 0 and 16 of a wave of 32 hold them: A, B, C, result.
ROWS = [
    (
        "f16",
        "c6e1 b1ea d31d 2d4f 4a45 d1f1 3362 c244 4a75 443e 5623 4ec3 57c7 b82e cf34 3660",
        "d36c c886 2f3d 30a3 d070 b2cb 4759 cf27 4ed4 3c97 ae37 b63f 35f0 3a25 b0d8 405a",
        *(0xBF6BA3B9, 0x43DFC44B),
    ),
    (
        "f16",
        "9844 3f7a 606f c18c be5b 891f bbfb 93b8 c3c6 32f2 f44e 15cf 5eeb 2b55 8bef a075",
        "8e88 ec18 d3c2 f6ae 0cdb 87c5 4587 5825 6e7d 8ab5 8773 4108 91c2 3987 62ab fbad",
        *(0x48E26837, 0x48E6175E),
    ),
    (
        "bf16",
        "bfaa 3ed7 3d5c be3a c0f4 4255 c246 40b2 3d20 40f9 bee9 42d9 3eba 3fb4 bd8a bd6d",
        "c028 417c c28c 41e8 bdf2 c057 428f 4029 3e28 bce5 c0c7 3e6f 40cc 3cd8 42a2 be64",
        *(0x3F4725A9, 0xC565BD89),
    ),
]


def dot(family, type, a, b, c):
    held = formats.storage(type)
    a, b, c = np.array([a], held), np.array([b], held).T, np.array([[c]], np.uint32)
    return rdna.product(family, (type, type, "f32"), a, b, c).item()


@pytest.mark.parametrize("line", PAIRS.strip().split("\n"))
def test_two_products(line):
    type, a, b, c, *results = line.split()
    a, b = ([int(word[4:], 16), int(word[:4], 16)] for word in (a, b))
    for family, padding, result in zip(("rdna3", "rdna4"), ([], [0, 0]), results, strict=True):
        if result != "-":
            assert f"{dot(family, type, a + padding, b + padding, int(c, 16)):08x}" == result


@pytest.mark.parametrize(("type", "a", "b", "c", "result"), ROWS)
def test_sixteen_products(type, a, b, c, result):
    holders = [Wmma("rdna4", "f32", type, type).factor.holder(0, k) for k in range(16)]
    order = [lane // 2 + 2 * register + element for lane, register, element in holders]
    a, b = ([int(words.split()[place], 16) for place in order] for words in (a, b))
    assert dot("rdna4", type, a, b, c) == result


def test_fp8_has_one_nan_for_every_invalid_step():
    assert dot("rdna4", "e5m2", [0x7C] * 8, [0x3C, 0xBC] * 4, 0x3F800000) == 0xFFC00A3D
    assert dot("rdna4", "e5m2", [0x7C] * 8, [0x3C] * 8, 0xFF800000) == 0xFFC00A3D
    assert dot("rdna4", "e5m2", [0x3C] * 8, [0x3C] * 8, 0xFFC54321) == 0xFFC54321


@pytest.mark.parametrize(
    ("family", "type", "result"),
    [
        *((f, t, r) for f in ("rdna3", "rdna4") for t in ("f16", "bf16") for r in (t, "f32")),
        *(("rdna4", t, "f32") for t in ("e4m3", "e5m2")),
    ],
)
def test_every_form_is_near_the_exact_sum(family, type, result):
    rng = np.random.default_rng(0)
    types = type, type, result
    bits = [formats.from_float64(rng.normal(size=(16, 16)), each) for each in types]
    a, b, c = map(formats.to_float64, bits, types)
    found = formats.to_float64(rdna.product(family, types, *bits), result)
    unit = 2.0 ** -formats.FLOATS[result].fraction
    assert (np.abs(found - (a @ b + c)) <= 8 * unit * (abs(a) @ abs(b) + abs(c))).all()
