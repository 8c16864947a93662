"""The structs of cuda.h that are read or passed, under its own names."""

from __future__ import annotations

from ctypes import Structure, c_float, c_int32, c_uint8, c_uint32, c_uint64
from typing import Any

_SHAPE: list[tuple[str, Any]] = [
    ("grid", c_uint32 * 3),
    ("block", c_uint32 * 3),
    ("shared", c_uint32),
]

COOPERATIVE, CLUSTER_DIMENSION = 2, 4  # of CUlaunchAttributeID


class cuLaunchKernel_params(Structure):
    """cuLaunchCooperativeKernel's are the same; cuLaunchKernel has `extra` after them."""

    _fields_ = [("function", c_uint64), *_SHAPE, ("stream", c_uint64), ("arguments", c_uint64)]


class CUlaunchConfig(Structure):
    _fields_ = [*_SHAPE, ("stream", c_uint64), ("attributes", c_uint64), ("count", c_uint32)]


class CUlaunchAttribute(Structure):
    _fields_ = [("id", c_uint32), ("padding", c_uint32), ("value", c_uint32 * 16)]


class CUDA_KERNEL_NODE_PARAMS(Structure):
    """Version 2. The first ends before `kernel`."""

    _fields_ = [
        ("function", c_uint64),
        *_SHAPE,
        *((name, c_uint64) for name in ("arguments", "extra", "kernel", "context")),
    ]


class CUgraphNodeParams(Structure):
    _fields_ = [
        ("type", c_uint32),
        ("reserved", c_int32 * 3),
        ("kernel", CUDA_KERNEL_NODE_PARAMS),
        ("rest", c_uint8 * 168),
    ]


class CUDA_RESOURCE_DESC(Structure):
    """With the union as a pitched image has it. An array has only `source`."""

    _fields_ = [
        ("type", c_uint32),
        ("source", c_uint64),
        ("format", c_uint32),
        ("channels", c_uint32),
        *((name, c_uint64) for name in ("width", "height", "pitch")),
        ("rest", c_uint8 * 88),
        ("flags", c_uint32),
    ]


class CUDA_TEXTURE_DESC(Structure):
    _fields_ = [
        ("address", c_uint32 * 3),
        ("filter", c_uint32),
        ("flags", c_uint32),
        ("mipmaps", c_uint32 * 5),
        ("border", c_float * 4),
        ("reserved", c_int32 * 12),
    ]


class CUDA_ARRAY3D_DESCRIPTOR(Structure):
    _fields_ = [
        *((name, c_uint64) for name in ("width", "height", "depth")),
        *((name, c_uint32) for name in ("format", "channels", "flags")),
    ]


class CopyEnd(Structure):
    """The source's fields of a CUDA_MEMCPY2D, or the destination's."""

    _fields_ = [
        ("x", c_uint64),
        ("y", c_uint64),
        ("type", c_uint32),
        *((name, c_uint64) for name in ("host", "device", "array", "pitch")),
    ]


class CUDA_MEMCPY2D(Structure):
    _fields_ = [("source", CopyEnd), ("to", CopyEnd), ("row_bytes", c_uint64), ("rows", c_uint64)]
