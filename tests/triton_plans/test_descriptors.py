"""The kinds of descriptor that Triton has gained since 3.6."""

import numpy as np
import pytest

import ptxsplice
from ptxsplice.triton.arrays import View

triton = pytest.importorskip("triton", minversion="3.9")

from triton.experimental import gluon  # noqa: E402
from triton.experimental.gluon import language as gl  # noqa: E402
from triton.experimental.gluon.language.nvidia.hopper import mbarrier, tma  # noqa: E402
from triton.experimental.gluon.nvidia.hopper import TensorDescriptorIm2Col  # noqa: E402


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))


@triton.jit
def copy(source, target):
    target.store([0, 0], source.load([0, 0]))


@pytest.mark.parametrize("target", ["sm_80", "sm_90"])
def test_a_descriptor_that_rounds_to_tf32(target):
    x = np.full((16, 32), 1 + 2**-10 + 2**-11 + 2**-20, np.float32)
    source, result = (ptxsplice.triton_descriptor(each, [16, 32]) for each in (x, 0 * x))
    source.round_f32_to_tf32 = True
    plan = ptxsplice.triton_plan(copy, 1, source, result, target=target)
    np.testing.assert_array_equal(ptxsplice.run(plan)["target"], np.full_like(x, 1 + 2**-9))


@gluon.jit
def gather(image, out):
    tile = gl.allocate_shared_memory(image.dtype, image.block_shape, image.layout)
    arrived = gl.allocate_shared_memory(gl.int64, [1], mbarrier.MBarrierLayout())
    mbarrier.init(arrived, count=1)
    mbarrier.expect(arrived, 16 * 32 * 4)
    tma.async_load_im2col(image, [0, -1, 0, 0], [0, 0], arrived, tile)
    mbarrier.wait(arrived, 0)
    layout: gl.constexpr = gl.BlockedLayout([1, 1], [1, 32], [1, 1], [1, 0])
    rows = gl.arange(0, 16, gl.SliceLayout(1, layout))[:, None]
    columns = gl.arange(0, 32, gl.SliceLayout(0, layout))[None, :]
    gl.store(out + rows * 32 + columns, tile.load(layout))


def test_an_im2col_descriptor_keeps_height_and_width_apart():
    x = np.arange(1, 1 + 4 * 5 * 32, dtype=np.float32).reshape(1, 4, 5, 32)
    image = TensorDescriptorIm2Col(
        View(x),
        list(x.shape),
        [each // 4 for each in x.strides],
        [16, 32],
        gl.NVMMASharedLayout(swizzle_byte_width=128, element_bitwidth=32, rank=2),
        pixel_box_lower_corner=[-1, 0],
        pixel_box_upper_corner=[-1, -1],
    )
    plan = ptxsplice.triton_plan(gather, 1, image, np.ones((16, 32), np.float32), num_warps=1)
    padded = np.concatenate([np.zeros((1, 4, 32)), x[0, :3, :4]])
    np.testing.assert_array_equal(ptxsplice.run(plan)["out"], padded.reshape(16, 32))
