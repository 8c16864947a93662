"""Programs of PyTorch and Triton. The argument chooses one; each prints a hash of its result."""

import hashlib
import sys

import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor


@triton.jit
def product_relu(a, b, c, K):
    row, column = tl.program_id(0) * 64, tl.program_id(1) * 64
    total = tl.zeros((64, 64), tl.float32)
    for k in range(0, K, 64):
        total = tl.dot(a.load([row, k]), b.load([k, column]), total)
    c.store([row, column], tl.maximum(total, 0))


@triton.jit
def floored(x_ptr, out_ptr, rows):
    x = tl.make_tensor_descriptor(x_ptr, [rows, 32], [32, 1], [16, 32])
    places = tl.program_id(0) * 512 + tl.arange(0, 16)[:, None] * 32 + tl.arange(0, 32)
    tl.store(out_ptr + places, tl.maximum(x.load([tl.program_id(0) * 16, 0]), 0.25))


def random(*shape, dtype=torch.float32):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape))).to("cuda", dtype)


def descriptors():
    a, b, c = (
        random(128, 192, dtype=torch.half),
        random(192, 128, dtype=torch.half),
        random(128, 128),
    )
    product_relu[2, 2](*(TensorDescriptor.from_tensor(each, [64, 64]) for each in (a, b, c)), 192)
    return c


def compiled():
    normalised = torch.compile(lambda x, gain: torch.softmax(x * gain, dim=-1))
    return sum(normalised(random(64, 256), random(256)) for _ in range(3))


def graph():
    triton.set_allocator(lambda size, *_: torch.empty(size, dtype=torch.int8, device="cuda"))
    x, out, weights = random(32, 32), random(32, 32), random(32, 32)

    def step():
        floored[(2,)](x @ weights, out, 32)
        x.copy_(out / 8)

    step()
    with torch.cuda.graph(recording := torch.cuda.CUDAGraph()):
        step()
    for _ in range(3):
        recording.replay()
    return x


def children():
    child = torch.multiprocessing.get_context("spawn").Process(target=show, args=["descriptors"])
    child.start()
    child.join()
    return torch.tensor(child.exitcode)


def show(name):
    print(hashlib.sha256(globals()[name]().cpu().numpy().tobytes()).hexdigest()[:16], flush=True)


if __name__ == "__main__":
    show(sys.argv[1])
