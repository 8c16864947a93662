"""Plans for Triton kernels, compiled as their launcher would, with no GPU."""

from ptxsplice.triton.planning import triton_descriptor, triton_plan

__all__ = ["triton_descriptor", "triton_plan"]
