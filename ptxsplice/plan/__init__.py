"""Launch plans: what to allocate and launch, and whether a card can do it."""

from ptxsplice.plan.arguments import Pointer, Scalar, Struct
from ptxsplice.plan.device import ImageFormat
from ptxsplice.plan.launches import Launch
from ptxsplice.plan.memory import Buffer, Image, Resident
from ptxsplice.plan.model import Plan
from ptxsplice.plan.reading import load_plan, open_plan
from ptxsplice.plan.tensor_maps import TensorMap
from ptxsplice.plan.writing import save_plan

__all__ = [
    "Buffer",
    "Image",
    "ImageFormat",
    "Launch",
    "Plan",
    "Pointer",
    "Resident",
    "Scalar",
    "Struct",
    "TensorMap",
    "load_plan",
    "open_plan",
    "save_plan",
]
