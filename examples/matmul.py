"""Writes the plans of two tilings of one Triton kernel. With STEP=64, it loses the end of K."""

import numpy as np
import triton
import triton.language as tl

import ptxsplice


@triton.jit
def matmul(a, b, c, K, N: tl.constexpr, STEP: tl.constexpr):
    i, k = tl.arange(0, N), tl.arange(0, STEP)
    total = tl.zeros((N, N), tl.float32)
    for step in range(K // STEP):
        x = tl.load(a + i[:, None] * K + step * STEP + k[None, :])
        y = tl.load(b + (step * STEP + k[:, None]) * N + i[None, :])
        total = tl.dot(x, y, total)
    tl.store(c + i[:, None] * N + i[None, :], total)


random = np.random.default_rng(0)
a = random.standard_normal((64, 208)).astype(np.float16)
b = random.standard_normal((208, 64)).astype(np.float16)
c = np.zeros((64, 64), np.float32)
for step in (16, 64):
    plan = ptxsplice.triton_plan(matmul, (1,), a, b, c, 208, N=64, STEP=step)
    ptxsplice.save_plan(plan, f"step{step}/plan.toml")
