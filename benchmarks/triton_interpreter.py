"""The kernels of speed.py's last two workloads, with the same tiles, in Triton's own interpreter.

    python triton_interpreter.py matmul|attention FOLDER

It reads the inputs that speed.py made there and writes `triton.npy`. Arrays are passed as plain
addresses, so it needs no PyTorch and is not charged for importing it.
"""

import os
import sys
from pathlib import Path

os.environ["TRITON_INTERPRET"] = "1"

import numpy as np
import triton
import triton.language as tl


@triton.jit
def matmul(a, b, c, size, TILE: tl.constexpr, DEPTH: tl.constexpr):
    half = tl.pointer_type(tl.float16)
    rows = tl.program_id(0) * TILE + tl.arange(0, TILE)[:, None]
    columns = tl.program_id(1) * TILE + tl.arange(0, TILE)[None, :]
    depths = tl.arange(0, DEPTH)
    left = a.to(half) + rows * size + depths[None, :]
    right = b.to(half) + depths[:, None] * size + columns
    total = tl.zeros((TILE, TILE), tl.float32)
    done = 0
    while done < size:
        x = tl.load(left, mask=depths[None, :] < size - done, other=0.0)
        y = tl.load(right, mask=depths[:, None] < size - done, other=0.0)
        total = tl.dot(x, y, total)
        left += DEPTH
        right += DEPTH * size
        done += DEPTH
    inside = (rows < size) & (columns < size)
    tl.store(c.to(half) + rows * size + columns, total.to(tl.float16), mask=inside)


@triton.jit
def attention(q, k, v, o, tokens, scale, TILE: tl.constexpr, KEYS: tl.constexpr, D: tl.constexpr):
    half = tl.pointer_type(tl.float16)
    channels = tl.program_id(1) * tokens * D + tl.arange(0, D)[None, :]
    rows = tl.program_id(0) * TILE + tl.arange(0, TILE)[:, None]
    queries = tl.load(q.to(half) + rows * D + channels, mask=rows < tokens, other=0.0)
    top = tl.full((TILE,), -float("inf"), tl.float32)
    weight, total = tl.zeros((TILE,), tl.float32), tl.zeros((TILE, D), tl.float32)
    done, end = 0, tl.minimum(tokens, (tl.program_id(0) + 1) * TILE)
    while done < end:
        keys = done + tl.arange(0, KEYS)
        places, present = keys[:, None] * D + channels, keys[:, None] < tokens
        scores = tl.dot(queries, tl.trans(tl.load(k.to(half) + places, mask=present, other=0.0)))
        visible = (keys[None, :] < tokens) & (keys[None, :] <= rows)
        scores = tl.where(visible, scores * (scale * 1.44269504), -float("inf"))
        higher = tl.maximum(top, tl.max(scores, 1))
        shares, kept = tl.exp2(scores - higher[:, None]), tl.exp2(top - higher)
        weight = weight * kept + tl.sum(shares, 1)
        values = tl.load(v.to(half) + places, mask=present, other=0.0)
        total = tl.dot(shares.to(tl.float16), values, total * kept[:, None])
        top = higher
        done += KEYS
    result = (total / weight[:, None]).to(tl.float16)
    tl.store(o.to(half) + rows * D + channels, result, mask=rows < tokens)


def main(kernel: str, folder: Path) -> None:
    arrays = [np.load(folder / f"{name}.npy") for name in ("ab" if kernel == "matmul" else "qkv")]
    arrays.append(np.zeros_like(arrays[0]))
    addresses, size = [array.ctypes.data for array in arrays], arrays[0].shape[1]
    if kernel == "matmul":
        matmul[size // 64, size // 64](*addresses, size, 64, 32)
    else:
        attention[size // 64, len(arrays[0])](*addresses, size, 0.125, 64, 32, 64)
    np.save(folder / "triton.npy", arrays[-1])


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
