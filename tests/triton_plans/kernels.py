"""Launches that cover what Triton's launcher does. `array` makes a tensor of a NumPy array, and
`describe` a descriptor; each returns the launch, the name of its output, and what that must be."""

import numpy as np
import triton
import triton.language as tl


@triton.jit
def scale(
    x_ptr, out_ptr, n, stride, factors, bias_ptr, flip, tiny: tl.bfloat16, BLOCK: tl.constexpr = 64
):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(x_ptr + at * stride, at < n) * factors[0] + factors[1] + tiny
    if bias_ptr is not None:
        x += tl.load(bias_ptr)
    tl.store(out_ptr + at, tl.where(flip, -x, x), at < n)


@triton.jit
def product(a, b, c, K, TILE: tl.constexpr):
    row, column = tl.program_id(0) * TILE, tl.program_id(1) * TILE
    total = tl.zeros((TILE, TILE), tl.float32)
    for k in range(0, K, TILE):
        total = tl.dot(a.load([row, k]), b.load([k, column]), total)
    c.store([row, column], total)


@triton.jit
def doubled(x_ptr, rows, COLUMNS: tl.constexpr):
    tiles = tl.make_tensor_descriptor(x_ptr, [rows, COLUMNS], [COLUMNS, 1], [16, COLUMNS])
    place = 16 * tl.program_id(0)
    tiles.store([place, 0], 2 * tiles.load([place, 0]))


def scalars_and_tuples(array, describe):
    x = np.arange(100, dtype=np.float32)
    args = array(x), array(0 * x), 100, 1, (0.5, 3), None, True, 1 + 3 / 256
    return (
        scale,
        lambda meta: (triton.cdiv(meta["n"], meta["BLOCK"]),),
        args,
        {},
        "out_ptr",
        -(x / 2 + 4 + 1 / 128),
    )


def views_of_one_array(array, describe):
    x = array(np.arange(300, dtype=np.float32))
    args = x[1::2], x[202:252], 50, 2, (2.0, 1), x[3:4], False, 0.0
    return scale, (2,), args, {"BLOCK": 32, "num_warps": 1}, "out_ptr", 4 * np.arange(50) + 6


def host_descriptors(array, describe, **options):
    a, b = (
        np.random.default_rng(n).integers(-3, 4, s).astype(np.float16)
        for n, s in enumerate([(100, 72), (72, 88)])
    )
    tensors = a, b, np.zeros((100, 88), np.float32)
    args = *(describe(array(each), [64, 64]) for each in tensors), 72
    return product, (2, 2), args, {"TILE": 64, **options}, "c", a.astype(np.float32) @ b


def clusters(array, describe):
    return host_descriptors(array, describe, num_ctas=2)


def device_descriptors(array, describe):
    x = np.arange(40 * 32, dtype=np.float32).reshape(40, 32)
    return doubled, (3,), (array(x), 40, 32), {}, "x_ptr", 2 * x


CASES = [scalars_and_tuples, views_of_one_array, host_descriptors, clusters, device_descriptors]
