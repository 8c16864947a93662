"""Driver calls that pycuda lacks, through NVIDIA's own bindings. Runs in the worker."""

from __future__ import annotations

import ctypes
from typing import Any

from cuda.bindings import driver

from ptxsplice.plan.device import TENSOR_ELEMENT_BYTES, TENSOR_MAP_BYTES, TensorLayout


def checked(function: Any, *arguments: Any) -> Any:
    """The first result of a call that must succeed."""
    status, *results = function(*arguments)
    if int(status):
        raise RuntimeError(f"{function.__name__} failed: {status.name}")
    return results[0] if results else None


def parameter_offsets(cubin: bytes, entry: str, count: int) -> list[int]:
    """Where the driver expects each parameter. pycuda hides its handles, hence the second load."""
    module = checked(driver.cuModuleLoadData, cubin)
    function = checked(driver.cuModuleGetFunction, module, entry.encode())
    offsets = [int(checked(driver.cuFuncGetParamInfo, function, index)) for index in range(count)]
    checked(driver.cuModuleUnload, module)
    return offsets


def linked(cubins: list[bytes]) -> bytes:
    """One loadable cubin from relocatable ones."""
    log, option = bytearray(4096), driver.CUjit_option
    options = [option.CU_JIT_ERROR_LOG_BUFFER, option.CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES]
    state = checked(driver.cuLinkCreate, len(options), options, [log, len(log)])
    kind = driver.CUjitInputType.CU_JIT_INPUT_CUBIN
    try:
        for index, cubin in enumerate(cubins):
            name = f"module {index + 1}".encode()
            checked(driver.cuLinkAddData, state, kind, cubin, len(cubin), name, 0, [], [])
        status, address, size = driver.cuLinkComplete(state)
        if int(status):
            raise RuntimeError(f"cuLinkComplete failed: {status.name}")
        return ctypes.string_at(address, size)
    except RuntimeError as error:
        raise RuntimeError(log.partition(b"\0")[0].decode(errors="replace") or error) from None
    finally:
        driver.cuLinkDestroy(state)


def tensor_map(layout: TensorLayout, address: int) -> bytes:
    wide, narrow = driver.cuuint64_t, driver.cuuint32_t
    tensor = (
        driver.CUtensorMapDataType(list(TENSOR_ELEMENT_BYTES).index(layout.dtype)),
        len(layout.dims),
        address,
        [wide(extent) for extent in layout.dims],
        [wide(stride) for stride in layout.strides or (0,)],  # the driver wants a list for rank 1
    )
    traversal = (
        [narrow(step) for step in layout.element_strides],
        driver.CUtensorMapInterleave((0, 16, 32).index(layout.interleave)),
        driver.CUtensorMapSwizzle((0, 32, 64, 128).index(layout.swizzle)),
        driver.CUtensorMapL2promotion((0, 64, 128, 256).index(layout.l2_promotion)),
        driver.CUtensorMapFloatOOBfill(("zero", "nan").index(layout.fill)),
    )
    if layout.is_im2col:
        corners = list(layout.lower_corner), list(layout.upper_corner)
        column = layout.channels, layout.pixels
        made = checked(driver.cuTensorMapEncodeIm2col, *tensor, *corners, *column, *traversal)
    else:
        box = [narrow(extent) for extent in layout.box]
        made = checked(driver.cuTensorMapEncodeTiled, *tensor, box, *traversal)
    return ctypes.string_at(made.getPtr(), TENSOR_MAP_BYTES)


class AttributeModule:
    """A loaded module whose launches may have clusters or be cooperative, as pycuda's cannot."""

    def __init__(self, cubin: bytes) -> None:
        self._module = checked(driver.cuModuleLoadData, cubin)

    def get_global(self, name: str) -> tuple[int]:
        return (int(checked(driver.cuModuleGetGlobal, self._module, name.encode())),)

    def launch(self, entry: str, parameters: bytes, offsets: list[int], **shape: Any) -> float:
        """Run to the end, and return the seconds on the device."""
        function = checked(driver.cuModuleGetFunction, self._module, entry.encode())
        names = driver.CUfunction_attribute
        opt_in = names.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        checked(driver.cuFuncSetAttribute, function, opt_in, shape["shared"])
        if shape["cluster"]:
            large = names.CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED
            checked(driver.cuFuncSetAttribute, function, large, 1)
        config, packed = _configuration(**shape), ctypes.create_string_buffer(parameters)
        starts = [ctypes.addressof(packed) + offset for offset in offsets]
        table = (ctypes.c_void_p * (len(starts) + 1))(*starts)
        before, after = checked(driver.cuEventCreate, 0), checked(driver.cuEventCreate, 0)
        checked(driver.cuEventRecord, before, 0)
        checked(driver.cuLaunchKernelEx, config, function, ctypes.addressof(table), 0)
        checked(driver.cuEventRecord, after, 0)
        checked(driver.cuEventSynchronize, after)
        seconds = float(checked(driver.cuEventElapsedTime, before, after)) / 1000
        for event in (before, after):
            checked(driver.cuEventDestroy, event)
        return seconds

    def unload(self) -> None:
        checked(driver.cuModuleUnload, self._module)


def _configuration(
    grid: list[int], block: list[int], shared: int, cluster: list[int] | None, cooperative: bool
) -> Any:
    names, attributes = driver.CUlaunchAttributeID, []
    if cluster:
        attributes.append(attribute := driver.CUlaunchAttribute())
        attribute.id = names.CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION
        extents = attribute.value.clusterDim
        extents.x, extents.y, extents.z = cluster
    if cooperative:
        attributes.append(attribute := driver.CUlaunchAttribute())
        attribute.id, attribute.value.cooperative = names.CU_LAUNCH_ATTRIBUTE_COOPERATIVE, 1
    config = driver.CUlaunchConfig()
    config.gridDimX, config.gridDimY, config.gridDimZ = grid
    config.blockDimX, config.blockDimY, config.blockDimZ = block
    config.sharedMemBytes, config.attrs, config.numAttrs = shared, attributes, len(attributes)
    return config
