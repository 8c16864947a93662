"""From `kernel[grid](*args, **options)` to a plan of that launch."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from ptxsplice import ir
from ptxsplice.plan import Buffer, Launch, Plan, Scalar, Struct, TensorMap, elements, values
from ptxsplice.plan.arguments import Argument
from ptxsplice.plan.device import TENSOR_ELEMENT_BYTES
from ptxsplice.source import PtxspliceError, Unsupported
from ptxsplice.triton import arrays, compiling
from ptxsplice.triton.arrays import View

Grid = int | Sequence[int] | Callable[[dict[str, Any]], Sequence[int]]

_NULL = Scalar("u64", 0)
_SWIZZLES = (0, 32, 64, 128)


def triton_plan(
    kernel: Any, grid: Grid, /, *args: Any, target: str = "sm_90", **options: Any
) -> Plan:
    """The plan of `kernel[grid](*args, **options)`, compiled for `target`. It needs no GPU.

    Tensors may be NumPy's or PyTorch's. Each is copied into an output that has its parameter's
    name, so a run's results are in `result[name]`, and the arguments stay as they are.
    """
    compiling.require_triton()
    function = compiling.undecorated(kernel, args, options)
    given = _bound(function, args, options)
    for hook in function.pre_run_hooks:
        hook(*args, **options)
    seen = {}
    for parameter in function.params:
        with values.about(f"argument {parameter.name}"):
            value = given[parameter.name]
            seen[parameter.name] = _as_triton_sees(value)
    settings = {key: value for key, value in options.items() if key not in given}
    compiled, signature = compiling.compile_for(function, target, seen, settings)
    facts = compiled.metadata
    x, y, z = _extents(grid(given) if callable(grid) else grid)
    packer = _Packer(getattr(facts, "tensordesc_meta", None) or [])
    arguments = [each for name in seen for each in packer.pack(name, signature[name], seen[name])]
    buffers = list(arrays.buffers(packer.views))
    for name in "global_scratch", "profile_scratch":
        size = getattr(facts, f"{name}_size") * x * y * z * facts.num_ctas
        buffers += [Buffer(name, "u8", [size])] if size else []
        arguments.append(name if size else _NULL)
    launch = Launch(
        facts.name,
        (x * facts.num_ctas, y, z),
        32 * facts.num_warps,
        arguments,
        facts.shared,
        cluster=facts.num_ctas if facts.num_ctas > 1 else None,
        cooperative=facts.launch_cooperative_grid,
    )
    cached = next(path for path in compiled.metadata_group.values() if str(path).endswith(".ptx"))
    module = ir.parse(compiled.asm["ptx"], str(cached))
    return Plan(module, buffers, [launch], tensor_maps=packer.maps)


def triton_descriptor(array: Any, block_shape: Sequence[int], padding: str = "zero") -> Any:
    """`TensorDescriptor.from_tensor` for a NumPy array, which Triton's own does not take."""
    compiling.require_triton()
    from triton.tools.tensor_descriptor import TensorDescriptor

    strides = [stride // array.itemsize for stride in array.strides]
    try:
        return TensorDescriptor(View(array), list(array.shape), strides, list(block_shape), padding)
    except (AssertionError, ValueError) as error:
        raise PtxspliceError(f"Triton refuses the descriptor: {error}") from None


def _bound(function: Any, args: tuple[Any, ...], options: dict[str, Any]) -> dict[str, Any]:
    own = {key: value for key, value in options.items() if key in function.arg_names}
    try:
        bound = function.signature.bind(*args, **own)
    except TypeError as error:
        raise PtxspliceError(
            f"the arguments do not suit {function.__name__}: {error}",
            hint=f"its parameters are {', '.join(function.arg_names)}",
        ) from None
    bound.apply_defaults()
    return dict(bound.arguments)


def _extents(grid: int | Sequence[int]) -> tuple[int, int, int]:
    given = values.extents([int(each) for each in np.atleast_1d(grid)], "grid")
    if not 1 <= len(given) <= 3:
        raise values.wrong("grid", grid, "one to three numbers")
    x, y, z = (*given, 1, 1)[:3]
    return x, y, z


def _as_triton_sees(value: Any) -> Any:
    from triton.runtime.jit import TensorWrapper

    if isinstance(value, TensorWrapper):  # from triton.reinterpret
        return View(value.base, value.dtype)
    if arrays.is_array(value):
        return View(value)
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, tuple):
        items = [_as_triton_sees(each) for each in value]
        return type(value)(*items) if hasattr(value, "_fields") else tuple(items)
    if hasattr(value, "block_shape") and hasattr(value, "base"):
        descriptor = copy.copy(value)
        descriptor.base = _as_triton_sees(value.base)
        return descriptor
    return value


class _Packer:
    """Flattens arguments as Triton's launcher does. The compiler describes each descriptor."""

    def __init__(self, descriptors: list[dict[str, Any] | None]) -> None:
        self._descriptors = iter(descriptors)
        self.views: dict[str, View] = {}
        self.maps: list[TensorMap] = []

    def pack(self, name: str, type: Any, value: Any) -> Iterator[Argument | str]:
        if isinstance(type, tuple):
            fields = getattr(value, "_fields", range(len(value)))
            for field, item_type, item in zip(fields, type, value, strict=True):
                yield from self.pack(f"{name}_{field}", item_type, item)
        elif type.startswith("tensordesc"):
            yield from self._descriptor(name, value)
        elif type.startswith("*"):
            yield self._pointer(name, value)
        elif type != "constexpr":
            yield _number(type, value)

    def _pointer(self, name: str, view: object) -> Argument:
        if not isinstance(view, View):
            raise PtxspliceError(
                f"the data of {name} cannot be read", hint="pass a NumPy array or a PyTorch tensor"
            )
        if not view.span:
            return _NULL
        name = name.lstrip("_") or "buffer"  # results keep such names for their evidence
        while name in self.views:
            name += "_"
        self.views[name] = view
        return arrays.pointer_to(name, view)

    def _descriptor(self, name: str, descriptor: Any) -> Iterator[Argument | str]:
        shape, strides = descriptor.shape, descriptor.strides
        start, facts = self._pointer(name, descriptor.base), next(self._descriptors, None)
        if facts is None:  # a card without TMA
            yield from (start, *(Scalar("s64", each) for each in (*shape, *strides)))
            yield Scalar("u8", int(descriptor.padding == "nan"))
            if hasattr(descriptor, "round_f32_to_tf32"):  # Triton 3.6 has no such parameter
                yield Scalar("u8", int(descriptor.round_f32_to_tf32))
        else:
            self.maps.append(_tensor_map(name, str(start), descriptor, facts))
            yield self.maps[-1].name
        yield from (Scalar("s32", each) for each in shape)
        yield from (Scalar("s64", each) for each in strides)


def _tensor_map(name: str, start: str, descriptor: Any, facts: dict[str, Any]) -> TensorMap:
    from triton.backends.nvidia.driver import TMA_DTYPE_DEVICE_TO_HOST

    types, code = list(TENSOR_ELEMENT_BYTES), TMA_DTYPE_DEVICE_TO_HOST[facts["elem_type"]]
    if code >= len(types):
        raise Unsupported(f"a plan cannot describe {name}, whose elements are packed")
    tile: dict[str, Any] = {"box": facts["block_size"][::-1]}
    if facts.get("is_im2col"):
        tile = dict(zip(("pixels", "channels"), facts["block_size"], strict=True))
        tile["lower_corner"] = descriptor.pixel_box_lower_corner[::-1]
        tile["upper_corner"] = descriptor.pixel_box_upper_corner[::-1]
        tile["element_strides"] = descriptor.element_strides and descriptor.element_strides[::-1]
    return TensorMap(
        f"{name}_map",
        start,
        "tf32" if getattr(descriptor, "round_f32_to_tf32", False) else types[code],
        list(descriptor.shape)[::-1],
        [stride * facts["elem_size"] for stride in list(descriptor.strides)[-2::-1]],
        swizzle=_SWIZZLES[facts["swizzle"]],
        fill=descriptor.padding,
        l2_promotion=128,
        **tile,
    )


def _number(type: str, value: Any) -> Argument:
    if type in ("i1", "u1"):
        return Scalar("u8", int(value))
    with np.errstate(over="ignore"):
        if type == "bf16":  # the launcher cuts it off, and does not round
            return Struct(np.float32(value).tobytes()[2:])
        own = elements.element_type(type)
        return Scalar(own, elements.STORAGE[own].type(value).item() if own[0] == "f" else value)
