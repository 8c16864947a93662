"""Kernels for `diff.py`: each with several right builds, and mistakes to plant in it."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np


class Mistake(NamedTuple):
    kind: str
    old: str  # found on one line only
    new: str
    also: str = ""  # text of the other lines that are a right answer: those that use what it sets


class Kernel(NamedTuple):
    name: str
    language: str
    source: str
    arguments: dict[str, object]  # the last array is the output
    builds: list[dict[str, object]]  # the first is A, and the second gets the mistakes
    mistakes: list[Mistake]
    rewrites: tuple[tuple[str, str], ...] = ()  # the same formula, written another way


_random = np.random.default_rng(0)


def normal(*shape: int, dtype: type = np.float16) -> np.ndarray:
    return _random.standard_normal(shape).astype(dtype)


def zeros(*shape: int, dtype: type = np.float16) -> np.ndarray:
    return np.zeros(shape, dtype)


LINEAR = Kernel(
    "linear",
    "triton",
    """
def kernel(x, w, bias, y, M, N, K, alpha, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    rows = tl.program_id(0) * BM + tl.arange(0, BM)[:, None]
    cols = tl.program_id(1) * BN + tl.arange(0, BN)[None, :]
    acc = tl.zeros((BM, BN), tl.float32)
    for k0 in range(0, K, BK):
        k = k0 + tl.arange(0, BK)
        left = tl.load(x + rows * K + k[None, :], (rows < M) & (k[None, :] < K), 0.0)
        right = tl.load(w + k[:, None] * N + cols, (k[:, None] < K) & (cols < N), 0.0)
        acc = tl.dot(left, right, acc)
    acc = acc * alpha
    acc += tl.load(bias + cols, cols < N, 0.0).to(tl.float32)
    acc = acc / (1 + tl.exp(-1.702 * acc))
    tl.store(y + rows * N + cols, acc.to(tl.float16), (rows < M) & (cols < N))
""",
    {"x": normal(72, 80), "w": normal(80, 80), "bias": normal(80), "y": zeros(72, 80)}
    | {"M": 72, "N": 80, "K": 80, "alpha": 0.3},
    [
        {"grid": (3, 3), "BM": 32, "BN": 32, "BK": 16, "num_warps": 2, "target": "sm_80"},
        {"grid": (2, 2), "BM": 64, "BN": 64, "BK": 32, "num_warps": 4},
        {"grid": (5, 1), "BM": 16, "BN": 128, "BK": 64, "num_warps": 4, "target": "sm_89"},
    ],
    [
        Mistake("bound", "range(0, K, BK)", "range(0, K - BK, BK)"),
        Mistake("bound", "range(0, K, BK)", "range(BK, K, BK)"),
        Mistake("bound", "range(0, K, BK)", "range(0, K, BK // 2)"),
        Mistake("stride", "x + rows * K", "x + rows * (K - 16)"),
        Mistake("stride", "w + k[:, None] * N", "w + k[:, None] * 64"),
        Mistake("transpose", "w + k[:, None] * N + cols", "w + k[:, None] + cols * K"),
        Mistake("transpose", "y + rows * N + cols", "y + rows + cols * M"),
        Mistake("mask", "(k[None, :] < K)", "(k[None, :] < K - 1)"),
        Mistake("mask", "(k[:, None] < K)", "(k[:, None] < M)"),
        Mistake("mask", "tl.float16), (rows < M)", "tl.float16), (rows < M - 1)"),
        Mistake("scale", "acc * alpha", "acc * alpha * alpha"),
        Mistake("scale", "acc * alpha", "acc / alpha"),
        Mistake("scale", "-1.702", "-1.7"),
        Mistake("index", "bias + cols, cols < N", "bias + rows, rows < M"),
        Mistake("formula", "acc += tl.load", "acc -= tl.load"),
        Mistake("formula", "tl.dot(left, right, acc)", "tl.dot(left, right)", "range(0, K"),
    ],
    (("acc / (1 + tl.exp(-1.702 * acc))", "acc * 0.5 * (1 + libdevice.tanh(0.851 * acc))"),),
)

ATTENTION = Kernel(
    "causal attention",
    "triton",
    """
def kernel(q, k, v, o, S, scale, D: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr):
    rows, d = tl.program_id(0) * BM + tl.arange(0, BM), tl.arange(0, D)[None, :]
    query = tl.load(q + rows[:, None] * D + d)
    top = tl.full((BM,), float("-inf"), tl.float32)
    total = tl.zeros((BM,), tl.float32)
    acc = tl.zeros((BM, D), tl.float32)
    for start in range(0, (tl.program_id(0) + 1) * BM, BN):
        keys = start + tl.arange(0, BN)
        key = tl.load(k + keys[:, None] * D + d)
        s = tl.dot(query, key.T) * scale
        s = tl.where(keys[None, :] <= rows[:, None], s, float("-inf"))
        new_top = tl.maximum(top, tl.max(s, 1))
        p = tl.exp(s - new_top[:, None])
        shrink = tl.exp(top - new_top)
        total = total * shrink + tl.sum(p, 1)
        acc = acc * shrink[:, None]
        value = tl.load(v + keys[:, None] * D + d)
        acc = tl.dot(p.to(tl.float16), value, acc)
        top = new_top
    tl.store(o + rows[:, None] * D + d, (acc / total[:, None]).to(tl.float16))
""",
    {"q": normal(128, 32), "k": normal(128, 32), "v": normal(128, 32), "o": zeros(128, 32)}
    | {"S": 128, "scale": 32**-0.5},
    [
        {"grid": (4,), "D": 32, "BM": 32, "BN": 16, "num_warps": 2, "target": "sm_80"},
        {"grid": (2,), "D": 32, "BM": 64, "BN": 32, "num_warps": 4},
        {"grid": (1,), "D": 32, "BM": 128, "BN": 64, "num_warps": 8},
    ],
    [
        Mistake("mask", "<= rows[:, None]", "<= rows[:, None] + 1"),
        Mistake(
            "mask", "keys[None, :] <= rows[:, None]", "keys[None, :] <= rows[:, None] // 2 * 2"
        ),
        Mistake("bound", "(tl.program_id(0) + 1) * BM, BN", "tl.program_id(0) * BM + BN, BN"),
        Mistake("scale", "key.T) * scale", "key.T) * scale * 1.44269504"),
        Mistake("scale", "key.T) * scale", "key.T)"),
        Mistake("scale", "p = tl.exp(", "p = tl.exp2("),
        Mistake("transpose", "key.T", "key"),
        Mistake("transpose", "v + keys[:, None] * D + d", "v + keys[:, None] + d * S"),
        Mistake("stride", "k + keys[:, None] * D", "k + keys[:, None] * (D // 2)"),
        Mistake("formula", "total * shrink + tl.sum", "total + tl.sum"),
        Mistake("formula", "acc * shrink[:, None]", "acc * shrink[:, None] * shrink[:, None]"),
    ],
    (
        ("p = tl.exp(s - new_top[:, None])", "p = tl.exp2((s - new_top[:, None]) * 1.44269504)"),
        (
            's = tl.where(keys[None, :] <= rows[:, None], s, float("-inf"))',
            "s += tl.where(keys[None, :] <= rows[:, None], 0, -1e6)",
        ),
        ("p.to(tl.float16), value", "p, value.to(tl.float32)"),
    ),
)

LAYER_NORM = Kernel(
    "layer norm",
    "triton",
    """
def kernel(x, gain, shift, y, N, stride, B: tl.constexpr):
    row = x + tl.program_id(0) * stride
    sums = tl.zeros((B,), tl.float32)
    for first in range(0, N, B):
        i = first + tl.arange(0, B)
        sums += tl.load(row + i, i < N, 0.0).to(tl.float32)
    mean = tl.sum(sums) / N
    squares = tl.zeros((B,), tl.float32)
    for second in range(0, N, B):
        j = second + tl.arange(0, B)
        centred = tl.load(row + j, j < N, 0.0).to(tl.float32) - mean
        centred = tl.where(j < N, centred, 0.0)
        squares += centred * centred
    variance = tl.sum(squares) / N
    inverse = 1 / tl.sqrt(variance + 1e-5)
    for third in range(0, N, B):
        n = third + tl.arange(0, B)
        scaled = (tl.load(row + n, n < N).to(tl.float32) - mean) * inverse
        scaled = scaled * tl.load(gain + n, n < N) + tl.load(shift + n, n < N)
        tl.store(y + tl.program_id(0) * N + n, scaled, n < N)
""",
    {"x": normal(12, 320) + np.float16(1), "gain": normal(300), "shift": normal(300)}
    | {"y": zeros(12, 300, dtype=np.float32), "N": 300, "stride": 320},
    [
        {"grid": (12,), "B": 512, "num_warps": 4},
        {"grid": (12,), "B": 128, "num_warps": 2},
        {"grid": (12,), "B": 32, "num_warps": 1},
    ],
    [
        Mistake("stride", "tl.program_id(0) * stride", "tl.program_id(0) * N", "tl.load(row"),
        Mistake("mask", "i < N, 0.0", "i < stride, 0.0"),
        Mistake("mask", "i < N, 0.0", "i < N, 1.0"),
        Mistake("mask", "tl.where(j < N,", "tl.where(j <= N,"),
        Mistake("mask", "tl.where(j < N,", "tl.where(j < N - 4,"),
        Mistake("bound", "first in range(0, N, B)", "first in range(0, N // B * B, B)"),
        Mistake("bound", "third in range(0, N, B)", "third in range(0, N - B, B)", "tl.store"),
        Mistake("scale", "tl.sum(squares) / N", "tl.sum(squares) / (N - 1)"),
        Mistake("scale", "tl.sum(sums) / N", "tl.sum(sums) / stride"),
        Mistake("scale", "1e-5", "1e-3"),
        Mistake("index", "gain + n,", "gain + n % B,"),
        Mistake("formula", "1 / tl.sqrt(variance + 1e-5)", "1 / (variance + 1e-5)"),
    ],
    (
        ("1 / tl.sqrt(variance + 1e-5)", "tl.rsqrt(variance + 1e-5)"),
        ("squares += centred * centred", "squares += centred * (centred + mean)"),
        ("tl.sum(squares) / N", "tl.sum(squares * (1.0 / 300))"),
    ),
)

SPLIT_K = Kernel(
    "split-K in fp32 atomics",
    "triton",
    """
def kernel(a, b, c, K, T: tl.constexpr, BK: tl.constexpr, PARTS: tl.constexpr):
    i, j = tl.arange(0, T)[:, None], tl.arange(0, T)[None, :]
    acc = tl.zeros((T, T), tl.float32)
    for k0 in range(tl.program_id(0) * BK, K, PARTS * BK):
        k = k0 + tl.arange(0, BK)
        left = tl.load(a + i * K + k[None, :])
        right = tl.load(b + j * K + k[:, None])
        acc = tl.dot(left, right, acc)
    tl.atomic_add(c + i * T + j, acc)
""",
    {"a": normal(32, 256, dtype=np.float32), "b": normal(32, 256, dtype=np.float32)}
    | {"c": zeros(32, 32, dtype=np.float32), "K": 256},
    [
        {"grid": (1,), "T": 32, "BK": 32, "PARTS": 1, "num_warps": 2, "target": "sm_80"},
        {"grid": (4,), "T": 32, "BK": 16, "PARTS": 4, "num_warps": 4},
        {"grid": (8,), "T": 32, "BK": 32, "PARTS": 8, "num_warps": 1},
    ],
    [
        Mistake("bound", "K, PARTS * BK", "K, 2 * BK"),
        Mistake("bound", "K, PARTS * BK", "K - BK, PARTS * BK"),
        Mistake("transpose", "b + j * K + k[:, None]", "b + j + k[:, None] * T"),
        Mistake("transpose", "c + i * T + j", "c + j * T + i"),
        Mistake("formula", "tl.atomic_add", "tl.store"),
        Mistake("scale", "c + i * T + j, acc", "c + i * T + j, acc / PARTS"),
    ],
    (
        ("right, acc)", 'right, acc, input_precision="ieee")'),
        ("right, acc)", 'right, acc, input_precision="tf32x3")'),
    ),
)

QUANTISED = Kernel(
    "int8 product, quantised again",
    "triton",
    """
def kernel(a, b, row_scale, column_scale, c, K, T: tl.constexpr, BK: tl.constexpr):
    i = tl.program_id(0) * T + tl.arange(0, T)[:, None]
    j = tl.program_id(1) * T + tl.arange(0, T)[None, :]
    acc = tl.zeros((T, T), tl.int32)
    for k0 in range(0, K, BK):
        k = k0 + tl.arange(0, BK)
        left = tl.load(a + i * K + k[None, :])
        right = tl.load(b + j * K + k[:, None])
        acc += tl.dot(left, right)
    real = acc.to(tl.float32) * tl.load(row_scale + i)
    real = real * tl.load(column_scale + j)
    real = tl.minimum(tl.maximum(real, -127.0), 127.0)
    tl.store(c + i * 64 + j, libdevice.rint(real).to(tl.int8))
""",
    {name: _random.integers(-100, 100, (64, 128)).astype(np.int8) for name in "ab"}
    | {
        name: _random.uniform(0.02, 0.05, 64).astype(np.float32)
        for name in ("row_scale", "column_scale")
    }
    | {"c": zeros(64, 64, dtype=np.int8), "K": 128},
    [
        {"grid": (2, 2), "T": 32, "BK": 32, "num_warps": 2, "target": "sm_80"},
        {"grid": (1, 1), "T": 64, "BK": 64, "num_warps": 4},
    ],
    [
        Mistake("index", "column_scale + j", "column_scale + i"),
        Mistake("scale", "-127.0), 127.0", "-127.0), 100.0"),
        Mistake("formula", "libdevice.rint(real)", "real"),
        Mistake("stride", "a + i * K", "a + i * BK"),
    ],
    (
        (
            "real * tl.load(column_scale + j)",
            "real.to(tl.float16).to(tl.float32) * tl.load(column_scale + j)",
        ),
    ),
)

TILED = Kernel(
    "product in shared memory",
    "cuda",
    """
extern "C" __global__ void kernel(const float* a, const float* b, float* c, int n) {
  __shared__ float left[T][T], right[T][T];
  int x = threadIdx.x, y = threadIdx.y;
  int row = blockIdx.y * T + y, col = blockIdx.x * T + x;
  float sum = 0;
  for (int k0 = 0; k0 < n; k0 += T) {
    left[y][x] = row < n && k0 + x < n ? a[row * n + k0 + x] : 0;
    right[y][x] = col < n && k0 + y < n ? b[(k0 + y) * n + col] : 0;
    __syncthreads();
    for (int k = 0; k < T; ++k)
      sum += left[y][k] * right[k][x];
    __syncthreads();
  }
  if (row < n && col < n) c[row * n + col] = sum;
}
""",
    {"a": normal(40, 40, dtype=np.float32), "b": normal(40, 40, dtype=np.float32)}
    | {"c": zeros(40, 40, dtype=np.float32), "n": 40},
    [
        {"grid": (5, 5), "block": (8, 8), "T": 8},
        {"grid": (3, 3), "block": (16, 16), "T": 16},
    ],
    [
        Mistake("transpose", "right[k][x];", "right[x][k];"),
        Mistake("transpose", "b[(k0 + y) * n + col]", "b[col * n + k0 + y]"),
        Mistake("transpose", "left[y][x] =", "left[x][y] =", "sum +="),
        Mistake("index", "left[y][k] *", "left[y][k ^ 1] *"),
        Mistake("bound", "k < T; ++k", "k < T - 1; ++k", "sum +="),
        Mistake("bound", "k0 < n;", "k0 + T <= n;"),
        Mistake("mask", "k0 + x < n ?", "k0 + x < n - 2 ?"),
        Mistake("stride", "a[row * n + k0", "a[row * T + k0"),
    ],
    (("int k = 0; k < T; ++k", "int k = T - 1; k >= 0; --k"), ("float sum", "double sum")),
)

SOFTMAX = Kernel(
    "softmax with shuffles",
    "cuda",
    """
extern "C" __global__ void kernel(const float* x, float* y, int n, float heat) {
  __shared__ float partial[THREADS / 32];
  const float* row = x + blockIdx.x * n;
  float sum = 0;
  for (int i = threadIdx.x; i < n; i += THREADS)
    sum += expf(row[i] / heat);
  for (int step = 16; step > 0; step /= 2)
    sum += __shfl_xor_sync(~0u, sum, step);
  if (threadIdx.x % 32 == 0) partial[threadIdx.x / 32] = sum;
  __syncthreads();
  float total = 0;
  for (int w = 0; w < THREADS / 32; ++w)
    total += partial[w];
  for (int j = threadIdx.x; j < n; j += THREADS)
    y[blockIdx.x * n + j] = expf(row[j] / heat) / total;
}
""",
    {
        "x": normal(6, 500, dtype=np.float32),
        "y": zeros(6, 500, dtype=np.float32),
        "n": 500,
        "heat": 0.7,
    },
    [
        {"grid": (6,), "block": (32,), "THREADS": 32},
        {"grid": (6,), "block": (128,), "THREADS": 128},
        {"grid": (6,), "block": (512,), "THREADS": 512},
    ],
    [
        Mistake("bound", "step > 0;", "step > 1;", "__shfl_xor"),
        Mistake("bound", "int w = 0;", "int w = 1;", "total +="),
        Mistake("bound", "i < n; i += THREADS", "i < n; i += THREADS / 2"),
        Mistake("bound", "i < n;", "i < n - 1;"),
        Mistake("index", "partial[w];", "partial[0];"),
        Mistake("scale", "expf(row[i] / heat)", "expf(row[i] * heat)"),
    ],
    (
        ("expf(row[i] / heat)", "__expf(row[i] / heat)"),
        ("expf(row[j] / heat) / total", "expf(row[j] / heat - logf(total))"),
        ("expf(row[j] / heat) / total", "powf(2.718281828f, row[j] / heat) * __frcp_rn(total)"),
        ("expf(row[i] / heat)", "exp((double)row[i] / heat)"),
    ),
)

CONVOLUTION = Kernel(
    "convolution",
    "triton",
    """
def kernel(image, weights, out, H, W, C: tl.constexpr, F: tl.constexpr, B: tl.constexpr):
    pixel = tl.program_id(0) * B + tl.arange(0, B)[:, None]
    c, f = tl.arange(0, C), tl.arange(0, F)[None, :]
    acc = tl.zeros((B, F), tl.float32)
    for tap in range(9):
        y, x = pixel // W + tap // 3 - 1, pixel % W + tap % 3 - 1
        inside = (y >= 0) & (y < H) & (x >= 0) & (x < W)
        patch = tl.load(image + (y * W + x) * C + c[None, :], inside, 0.0)
        taps = tl.load(weights + (tap * C + c[:, None]) * F + f)
        acc = tl.dot(patch, taps, acc)
    acc = tl.where(acc > 0, acc, acc * 0.1)
    tl.store(out + pixel * F + f, acc)
""",
    {"image": normal(8, 16, 16), "weights": normal(3, 3, 16, 16)}
    | {"out": zeros(8, 16, 16, dtype=np.float32), "H": 8, "W": 16},
    [
        {"grid": (8,), "C": 16, "F": 16, "B": 16, "num_warps": 1, "target": "sm_80"},
        {"grid": (2,), "C": 16, "F": 16, "B": 64, "num_warps": 4},
    ],
    [
        Mistake("bound", "range(9)", "range(8)"),
        Mistake("mask", "(x < W)", "(x < W - 1)", "patch = "),
        Mistake("mask", "(y >= 0) & (y < H) & (x >= 0)", "(y * W + x >= 0) & (y < H)", "patch = "),
        Mistake(
            "transpose",
            "tap // 3 - 1, pixel % W + tap % 3",
            "tap % 3 - 1, pixel % W + tap // 3",
            "patch = ",
        ),
        Mistake("transpose", "(tap * C + c[:, None]) * F + f", "(tap * F + f) * C + c[:, None]"),
        Mistake("index", "(tap * C + c", "((8 - tap) * C + c"),
        Mistake("scale", "acc * 0.1", "acc * 0.01"),
    ],
    (("tl.where(acc > 0, acc, acc * 0.1)", "tl.maximum(acc, acc / 10)"),),
)

ROTARY = Kernel(
    "RMS norm and rotation",
    "triton",
    """
def kernel(x, places, gain, y, D: tl.constexpr, R: tl.constexpr):
    r, d = tl.program_id(0) * R + tl.arange(0, R)[:, None], tl.arange(0, D // 2)[None, :]
    low = tl.load(x + r * D + d).to(tl.float32)
    high = tl.load(x + r * D + d + D // 2).to(tl.float32)
    norm = tl.rsqrt(tl.sum(low * low + high * high, 1) / D + 1e-6)[:, None]
    low = low * norm * tl.load(gain + d)
    high = high * norm * tl.load(gain + d + D // 2)
    angle = tl.load(places + r) * tl.exp(d * (-9.2103404 / (D // 2)))
    cos, sin = tl.cos(angle), tl.sin(angle)
    tl.store(y + r * D + d, (low * cos - high * sin).to(tl.float16))
    tl.store(y + r * D + d + D // 2, (high * cos + low * sin).to(tl.float16))
""",
    {
        "x": normal(32, 64),
        "places": np.arange(32, dtype=np.int32) * 7,
        "gain": normal(64),
        "y": zeros(32, 64),
    },
    [
        {"grid": (32,), "D": 64, "R": 1, "num_warps": 1},
        {"grid": (2,), "D": 64, "R": 16, "num_warps": 4},
    ],
    [
        Mistake("formula", "low * cos - high * sin", "low * cos + high * sin"),
        Mistake("formula", "low * low + high * high", "low * low + low * low"),
        Mistake("scale", "1) / D + ", "1) / (D // 2) + "),
        Mistake("scale", "-9.2103404", "-13.122363"),
        Mistake("index", "gain + d + D // 2", "gain + d"),
        Mistake(
            "stride",
            "high = tl.load(x + r * D + d + D // 2)",
            "high = tl.load(x + r * D + 2 * d + 1)",
        ),
    ],
    (
        ("tl.exp(d * (-9.2103404 / (D // 2)))", "libdevice.pow(10000.0, d * (-2.0 / D))"),
        ("low * cos - high * sin", "low.to(tl.bfloat16) * cos - high.to(tl.bfloat16) * sin"),
    ),
)

BLOCK_SCALED = Kernel(
    "int4 weights with group scales",
    "triton",
    """
def kernel(x, packed, scales, y, K, M: tl.constexpr, N: tl.constexpr, BK: tl.constexpr):
    i, j = tl.arange(0, M)[:, None], tl.program_id(0) * N + tl.arange(0, N)[None, :]
    acc = tl.zeros((M, N), tl.float32)
    for k0 in range(0, K, BK):
        k = k0 + tl.arange(0, BK)
        words = tl.load(packed + k[:, None] // 8 * 64 + j)
        w = ((words >> (k[:, None] % 8 * 4)) & 15) - 8
        scale = tl.load(scales + k[:, None] // 32 * 64 + j)
        left = tl.load(x + i * K + k[None, :])
        acc = tl.dot(left, w.to(tl.float16) * scale, acc)
    tl.store(y + i * 64 + j, acc.to(tl.float16))
""",
    {"x": normal(16, 128), "packed": _random.integers(0, 2**31, (16, 64)).astype(np.int32)}
    | {"scales": normal(4, 64), "y": zeros(16, 64), "K": 128},
    [
        {"grid": (4,), "M": 16, "N": 16, "BK": 32, "num_warps": 1, "target": "sm_80"},
        {"grid": (1,), "M": 16, "N": 64, "BK": 64, "num_warps": 4},
    ],
    [
        Mistake("index", "k[:, None] // 32 * 64", "k0 // 32 * 64 + 0 * k[:, None]"),
        Mistake("formula", "& 15) - 8", "& 15) - 7"),
        Mistake("formula", "k[:, None] % 8 * 4", "28 - k[:, None] % 8 * 4"),
        Mistake("stride", "// 8 * 64 + j", "// 8 * 32 + j"),
    ],
    (("w.to(tl.float16) * scale", "(w.to(tl.float32) * scale).to(tl.float16)"),),
)

WMMA = Kernel(
    "wmma with an epilogue in shared memory",
    "cuda",
    """
#include <mma.h>
using namespace nvcuda::wmma;
extern "C" __global__ void kernel(const half* a, const half* b, const float* old,
                                  float* c, int n, float beta) {
  __shared__ float tile[WARPS][16][16];
  int warp = threadIdx.x / 32, top = 16 * (blockIdx.x * WARPS + warp), left = 16 * blockIdx.y;
  fragment<accumulator, 16, 16, 16, float> acc;
  fragment<matrix_a, 16, 16, 16, half, row_major> x;
  fragment<matrix_b, 16, 16, 16, half, row_major> y;
  fill_fragment(acc, 0);
  for (int step = 0; step < n; step += 16) {
    int k = WARPS == 1 ? step : n - 16 - step;
    load_matrix_sync(x, a + top * n + k, n);
    load_matrix_sync(y, b + k * n + left, n);
    mma_sync(acc, x, y, acc);
  }
  store_matrix_sync(&tile[warp][0][0], acc, 16, mem_row_major);
  __syncwarp();
  for (int e = threadIdx.x % 32; e < 256; e += 32) {
    int at = (top + e / 16) * n + left + e % 16;
    float sum = tile[warp][e / 16][e % 16];
    c[at] = sum + beta * old[at];
  }
}
""",
    {"a": normal(64, 64), "b": normal(64, 64), "old": normal(64, 64, dtype=np.float32)}
    | {"c": zeros(64, 64, dtype=np.float32), "n": 64, "beta": 0.7},
    [{"grid": (4, 4), "block": (32,), "WARPS": 1}, {"grid": (1, 4), "block": (128,), "WARPS": 4}],
    [
        Mistake("transpose", "half, row_major> y", "half, col_major> y", "load_matrix_sync(y"),
        Mistake("transpose", "mem_row_major", "mem_col_major", "float sum ="),
        Mistake("stride", "a + top * n + k, n)", "a + top * n + k, 16)"),
        Mistake("bound", "step < n;", "step < n - 16;"),
        Mistake("bound", "e < 256;", "e < 224;", "c[at] ="),
        Mistake("scale", "sum + beta * old[at]", "beta * (sum + old[at])"),
        Mistake("formula", "fill_fragment(acc, 0)", "fill_fragment(acc, 1)", "mma_sync"),
    ],
)

# The rules that choose a line were worked out on the first group, and not on the second.
KERNELS = [LINEAR, ATTENTION, LAYER_NORM, SPLIT_K, QUANTISED, TILED, SOFTMAX]
LATER_KERNELS = [CONVOLUTION, ROTARY, BLOCK_SCALED, WMMA]
