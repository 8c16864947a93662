"""Cut a region out of a PTX kernel, splice in your own function, and check it bit for bit.

The names below are the whole public API; every submodule is private. Each is imported on first
use, so that a command which needs no NumPy loads none.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING

__version__ = "0.1.0"

_EXPORTS = {
    "explain": "Report explain_phases",
    "binary.extraction": "extract",
    "callee.header": "header",
    "capture.capturing": "capture_launches list_launches",
    "capture.reports": "Captured Swapped",
    "capture.swapping": "swap_kernels",
    "compare": "Comparison Tolerance compare_dumps",
    "d4r.hook": "d4r_recipe",
    "d4r.making": "make_ptx",
    "d4r.payloads": "import_payload",
    "d4r.plans": "import_capture import_launches",
    "dump": "Dump",
    "dump.origins": "Origins",
    "emulator.sanitizer.reporting": "SanitizerFinding",
    "ir": "Module load parse",
    "ir.checking": "check fmt",
    "oracle": "record",
    "callee.support": "support_header",
    "plan": "Buffer Image ImageFormat Launch Plan Resident Scalar Struct load_plan save_plan",
    "plan.tensor_maps": "TensorMap",
    "plan.admission": "Admission",
    "provenance.diff.diffing": "diff",
    "provenance.diff.report": "DiffReport",
    "provenance.origins": "operand_origins",
    "provenance.trace.report": "Trace",
    "provenance.trace.tracing": "trace",
    "recipe.demo": "demo",
    "recipe.shipping": "build",
    "recipe.direct": "cut",
    "recipe.lifting": "Lifted lift_kernel lift_layer",
    "recipe.model": "Cut Recipe Rewrite",
    "recipe.reference": "record_layer",
    "recipe.scaffolding": "renew scaffold",
    "recipe.splicing": "Spliced splice",
    "recipe.verification": "Verification",
    "recipe.verifying": "verify",
    "rewrite.abi": "abi",
    "rewrite.interface": "Abi",
    "probes.window": "Window",
    "session": "Result Session admit run",
    "session.sanitizing": "SanitizerReport sanitize",
    "session.starter": "starter_plan",
    "session.windows": "borrow_window free_windows prove_windows",
    "source": "Fault PtxspliceError Unsupported",
    "triton": "triton_descriptor triton_plan",
}
_HOMES = {name: module for module, names in _EXPORTS.items() for name in names.split()}

if TYPE_CHECKING:
    from ptxsplice.binary.extraction import extract
    from ptxsplice.callee.header import header
    from ptxsplice.callee.support import support_header
    from ptxsplice.capture.capturing import capture_launches, list_launches
    from ptxsplice.capture.reports import Captured, Swapped
    from ptxsplice.capture.swapping import swap_kernels
    from ptxsplice.compare import Comparison, Tolerance, compare_dumps
    from ptxsplice.d4r.hook import d4r_recipe
    from ptxsplice.d4r.making import make_ptx
    from ptxsplice.d4r.payloads import import_payload
    from ptxsplice.d4r.plans import import_capture, import_launches
    from ptxsplice.dump import Dump
    from ptxsplice.dump.origins import Origins
    from ptxsplice.emulator.sanitizer.reporting import SanitizerFinding
    from ptxsplice.explain import Report, explain_phases
    from ptxsplice.ir import Module, load, parse
    from ptxsplice.ir.checking import check, fmt
    from ptxsplice.oracle import record
    from ptxsplice.plan import (
        Buffer,
        Image,
        ImageFormat,
        Launch,
        Plan,
        Resident,
        Scalar,
        Struct,
        load_plan,
        save_plan,
    )
    from ptxsplice.plan.admission import Admission
    from ptxsplice.plan.tensor_maps import TensorMap
    from ptxsplice.probes.window import Window
    from ptxsplice.provenance.diff.diffing import diff
    from ptxsplice.provenance.diff.report import DiffReport
    from ptxsplice.provenance.origins import operand_origins
    from ptxsplice.provenance.trace.report import Trace
    from ptxsplice.provenance.trace.tracing import trace
    from ptxsplice.recipe.demo import demo
    from ptxsplice.recipe.direct import cut
    from ptxsplice.recipe.lifting import Lifted, lift_kernel, lift_layer
    from ptxsplice.recipe.model import Cut, Recipe, Rewrite
    from ptxsplice.recipe.reference import record_layer
    from ptxsplice.recipe.scaffolding import renew, scaffold
    from ptxsplice.recipe.shipping import build
    from ptxsplice.recipe.splicing import Spliced, splice
    from ptxsplice.recipe.verification import Verification
    from ptxsplice.recipe.verifying import verify
    from ptxsplice.rewrite.abi import abi
    from ptxsplice.rewrite.interface import Abi
    from ptxsplice.session import Result, Session, admit, run
    from ptxsplice.session.sanitizing import SanitizerReport, sanitize
    from ptxsplice.session.starter import starter_plan
    from ptxsplice.session.windows import borrow_window, free_windows, prove_windows
    from ptxsplice.source import Fault, PtxspliceError, Unsupported
    from ptxsplice.triton import triton_descriptor, triton_plan
else:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]


__all__ = [
    "Abi",
    "Admission",
    "Buffer",
    "Captured",
    "Comparison",
    "Cut",
    "DiffReport",
    "Dump",
    "Fault",
    "Image",
    "ImageFormat",
    "Launch",
    "Lifted",
    "Module",
    "Origins",
    "Plan",
    "PtxspliceError",
    "Recipe",
    "Report",
    "Resident",
    "Result",
    "Rewrite",
    "SanitizerFinding",
    "SanitizerReport",
    "Scalar",
    "Session",
    "Spliced",
    "Struct",
    "Swapped",
    "TensorMap",
    "Tolerance",
    "Trace",
    "Unsupported",
    "Verification",
    "Window",
    "abi",
    "admit",
    "borrow_window",
    "build",
    "capture_launches",
    "check",
    "compare_dumps",
    "cut",
    "d4r_recipe",
    "demo",
    "diff",
    "explain_phases",
    "extract",
    "fmt",
    "free_windows",
    "header",
    "import_capture",
    "import_launches",
    "import_payload",
    "lift_kernel",
    "lift_layer",
    "list_launches",
    "load",
    "load_plan",
    "make_ptx",
    "operand_origins",
    "parse",
    "prove_windows",
    "record",
    "record_layer",
    "renew",
    "run",
    "sanitize",
    "save_plan",
    "scaffold",
    "splice",
    "starter_plan",
    "support_header",
    "swap_kernels",
    "trace",
    "triton_descriptor",
    "triton_plan",
    "verify",
]
