"""Right and wrong ports of the bundled layers, made by editing their PTX or their tables."""

from __future__ import annotations

import contextlib
import random
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from unittest import mock

import numpy as np
from measure import ROOT

import ptxsplice
from ptxsplice.emulator.ops import mma
from ptxsplice.numerics import formats, tensor_core

LAYERS = ("swin_block", "flash_attention", "gemm_f16")
Edit = Callable[[str], str]


@dataclass(frozen=True)
class Port:
    layer: str
    name: str
    kind: str = "right"
    edits: tuple[Edit, ...] = ()  # of the PTX
    sums: str = ""  # a model, or a key of SUMS
    data: Callable[[ptxsplice.Plan], ptxsplice.Plan] = lambda plan: plan


def plan_of(layer: str) -> ptxsplice.Plan:
    return ptxsplice.load_plan(ROOT / "layers" / layer / "plan.toml")


def record(port: Port) -> tuple[ptxsplice.Module, ptxsplice.Dump]:
    plan = plan_of(port.layer)
    text = plan.open_module().text
    for edit in port.edits:
        text = edit(text)
    module, model = ptxsplice.parse(text), port.sums if port.sums.startswith("sm_") else None
    with summing(SUMS[port.sums]) if port.sums in SUMS else contextlib.nullcontext():
        dump = ptxsplice.record(
            port.data(plan), module=module, model=model, outputs=True, check=False
        )
    return module, replace(dump, evidence={"model": plan.open_module().target})


# Other ways to add up one instruction's products: so many at a time, in which order, the type that
# partial sums are rounded to (else the result's), how, and whether C comes last.
SUMS = {
    "a multiply-add loop": (1, 1, None, "rn", False),
    "a backward loop, C last": (1, -1, None, "rn", True),
    "an f32 loop": (1, 1, "f32", "rn", False),
    "steps of 2, as RDNA3": (2, 1, None, "rn", False),
    "f32 steps of 2 that round down": (2, 1, "f32", "rm", True),
    "f32 steps of 8, as RDNA4": (8, 1, "f32", "rn", True),
    "steps of 16, cut toward zero": (16, 1, None, "rz", False),
}


@contextlib.contextmanager
def summing(way: tuple[int, int, str | None, str, bool]) -> Iterator[None]:
    size, order, partial, mode, c_last = way

    def arithmetic(model: str, form: tensor_core.Form) -> tensor_core.Unit:
        def instruction(a, b, c):
            products = (formats.to_float64(a, form.a) * formats.to_float64(b, form.b))[::order]
            c, type = formats.to_float64(c, form.c), partial or form.d
            total = c * (not c_last)
            for k in range(0, len(products), size):
                total = total + products[k : k + size].sum(axis=0)
                total = formats.to_float64(formats.from_float64(total, type, mode), type)
            return formats.from_float64(total + c * c_last, form.d)

        return tensor_core.Unit(form, instruction)

    mma._unit.cache_clear()
    with mock.patch.object(tensor_core, "arithmetic", arithmetic):
        yield
    mma._unit.cache_clear()


def sub(pattern: str, new: str, nth: int | None = None) -> Edit:
    """Replace every match, or one. `R` matches an operand, and `new` may use the register `t`."""
    expression = re.compile(pattern.replace("R", r"\s*(%\w+|0f\w{8})\s*"))
    new = f"{{ .reg .f32 t; {new} }}" if " t," in new else new

    def edit(text: str) -> str:
        found = list(expression.finditer(text))
        assert found, pattern
        if nth is None:
            return expression.sub(new, text)
        one = found[nth % len(found)]
        return text[: one.start()] + one.expand(new) + text[one.end() :]

    return edit


def literal(value: float) -> str:
    return f"0f{int(np.float32(value).view(np.uint32)):08X}"


def gelu(code: str) -> Edit:
    """`code` leaves in \\5 the GELU of \\6; \\1 holds the power of two that it usually takes."""
    return sub(
        r"ex2.approx.ftz.f32R,R;\s*//.*\s*add.rn.f32R,R, 0f3F800000;\s*div.rn.f32R,R,R;", code
    )


def logistic(slope: float) -> Edit:
    power = f"mul.rn.f32 t, \\6, {literal(-slope * np.log2(np.e))}; ex2.approx.f32 t, t;"
    return gelu(f"{power} add.rn.f32 t, t, {literal(1)}; div.rn.f32 \\5, \\6, t;")


UNFUSED = sub(r"fma.rn.f32R,R,R,R;", r"mul.rn.f32 t, \2, \3; add.rn.f32 \1, t, \4;")
RECIPROCAL = sub(r"div.rn.f32R,R,R;", r"rcp.approx.f32 t, \3; mul.rn.f32 \1, \2, t;")
RSQRT = sub(r"sqrt.rn.f32R,R;\s*rcp.rn.f32R,R;", r"rsqrt.approx.f32 \3, \2;")
ROOT_OF_EXP = sub(
    r"ex2.approx.ftz.f32R,R;",
    rf"mul.rn.f32 t, \2, {literal(0.5)}; ex2.approx.f32 t, t; mul.rn.f32 \1, t, t;",
)
TANH = gelu(
    rf"mul.rn.f32 t, \1, {literal(np.log(2) / 2)}; tanh.approx.f32 t, t; "
    rf"fma.rn.f32 t, t, {literal(-0.5)}, {literal(0.5)}; mul.rn.f32 \5, \6, t;"
)
DISTRIBUTED = sub(
    r"sub.rn.f32R,R,R;\s*mul.rn.f32R,R, (0f3FB8AA3B);",
    r"mul.rn.f32 t, \3, \6; neg.f32 t, t; fma.rn.f32 \4, \2, \6, t;",
)
CUT_TO_F16 = sub(r"cvt.rn.f16x2.f32", "cvt.rz.f16x2.f32")
SCALAR = {
    "swin_block": {
        "nothing fused": (UNFUSED,),
        "approximate division and rsqrt": (RECIPROCAL, RSQRT),
        "GELU by tanh.approx": (TANH,),
        "softmax by fma, another exp": (DISTRIBUTED, ROOT_OF_EXP),
    },
    "flash_attention": {
        "approximate division": (RECIPROCAL,),
        "another exp": (ROOT_OF_EXP,),
        "f16 cut toward zero": (CUT_TO_F16,),
    },
    "gemm_f16": {"f16 cut toward zero": (CUT_TO_F16,)},
}


def right_ports(layer: str) -> list[Port]:
    """Each way of summing, alone; then each with other scalar arithmetic as well."""
    sums = [*(["sm_90", "sm_120"] if layer == "swin_block" else ["sm_90"]), *SUMS]
    ports = [Port(layer, way, sums=way) for way in sums]
    for index, (name, edits) in enumerate(SCALAR[layer].items()):
        for way in sums[index], sums[-1 - index]:
            ports.append(Port(layer, f"{way}; {name}", edits=edits, sums=way))
    return ports


# In swin_block's weights: the offset and count of each table of f16, and of each matrix of fp8.
TABLES = {
    "qkv bias": (3072, 96),
    "projection bias": (4288, 32),
    "expand bias": (8448, 128),
    "contract bias": (12800, 32),
    "norm1 gain": (12864, 32),
    "norm1 bias": (12928, 32),
    "norm2 gain": (12992, 32),
    "norm2 bias": (13056, 32),
    "position bias": (13120, 225),
}
MATRICES = {"qkv": (0, 3072), "projection": (3264, 1024), "expand": (4352, 4096)}


def with_data(buffer: str, span: tuple[int, int], dtype: str, change: Callable):
    def changed(plan: ptxsplice.Plan) -> ptxsplice.Plan:
        data = plan.buffer(buffer).contents().copy()
        change(data[span[0] :][: span[1] * np.dtype(dtype).itemsize].view(dtype))
        own = ptxsplice.Buffer(buffer, data=data)
        return replace(plan, buffers=[own if b.name == buffer else b for b in plan.buffers])

    return changed


def with_argument(index: int, value: dict):
    def changed(plan: ptxsplice.Plan) -> ptxsplice.Plan:
        (launch,) = plan.launches
        args = [value if place == index else each for place, each in enumerate(launch.args)]
        return replace(plan, launches=[replace(launch, args=args)])

    return changed


def _swin_faults(chance: random.Random) -> Iterator[tuple[str, str, dict]]:
    for name, span in TABLES.items():
        scaled = with_data("weights", span, "f2", lambda t: np.multiply(t, 1.03, out=t))
        yield "a constant off by 3%", f"all of the {name}", {"data": scaled}
        for turn in range(3):
            at = chance.randrange(span[1])
            value = (lambda t, at=at: t[at - 1]) if turn else (lambda t: 0)
            entry = with_data("weights", span, "f2", lambda t, at=at, v=value: t.put(at, v(t)))
            what = "its neighbour" if turn else "zero"
            yield "one wrong entry of a table", f"{name}[{at}] is {what}", {"data": entry}
        at = chance.randrange(span[1])
        entry = with_data("weights", span, "f2", lambda t, at=at: t.put(at, t[at] * 1.03))
        yield "one entry of a table off by 3%", f"{name}[{at}]", {"data": entry}
    for name, span in MATRICES.items():
        at = chance.randrange(span[1])
        entry = with_data("weights", span, "u1", lambda t, at=at: t.put(at, t[at - 1]))
        yield "one wrong entry of a table", f"{name} weight [{at}]", {"data": entry}
    epsilon = r"(ld.param.f32R,[^;]*;)"
    for kind, name, factor in (
        ("a constant off by 3%", "epsilon", 1.03),
        ("a wrong formula", "no epsilon", 0),
    ):
        yield kind, name, {"edits": (sub(epsilon, rf"\1 mul.rn.f32 \2, \2, {literal(factor)};"),)}
    formulas = {
        "GELU as x sigmoid(1.702 x)": logistic(1.702),
        "GELU without its cubic term": logistic(1.5957691),
        "SiLU for GELU": logistic(1),
        "ReLU for GELU": gelu(rf"max.f32 \5, \6, {literal(0)};"),
        "variance for deviation": sub(r"sqrt.rn.f32", "mov.f32"),
        "variance over 31": sub(
            r"sqrt.rn.f32R,R;", rf"mul.rn.f32 t, \2, {literal(32 / 31)}; sqrt.rn.f32 \1, t;"
        ),
        "no mask": sub("0fC2C80000", literal(0)),
        "a mask of -10": sub("0fC2C80000", literal(-10)),
    }
    for name, edit in formulas.items():
        yield "a wrong formula", name, {"edits": (edit,)}


def _common_faults(layer: str, chance: random.Random) -> Iterator[tuple[str, str, dict]]:
    text = plan_of(layer).open_module().text
    for code in sorted(set(re.findall(r"0f[0-9A-F]{8}", text)) - {"0f00000000", "0fFF800000"}):
        value = float(np.uint32(int(code[2:], 16)).view(np.float32))
        for factor in 1.03, 0.97:
            edit = sub(code, literal(value * factor))
            yield "a constant off by 3%", f"{value:.6g} times {factor}", {"edits": (edit,)}
    off = rf"\1 mul.rn.f32 \2, \2, {literal(1.03)};"
    one_instruction = {
        "one result off by 3%": [(rf"({op}.rn.f32R,[^;]*;)", off) for op in ("mul", "add", "div")],
        "one wrong instruction": [
            (r"add.rn.f32", "sub.rn.f32"),
            (r"mul.rn.f32R,R,R;", r"mov.f32 \1, \2;"),
            (r"cvt.rn.f16x2.f32R,R,R;", r"cvt.rn.f16x2.f32 \1, \3, \2;"),
            (r"(mma.sync[^}]*},[^}]*},\s*{)R,R}", r"\1\3, \2}"),
        ],
    }
    for kind, choices in one_instruction.items():
        for pattern, new in choices:
            if re.search(pattern.replace("R", r"\s*(%\w+|0f\w{8})\s*"), text):
                for nth in chance.sample(range(1000), 2):
                    name = f"{pattern.strip('(').partition('.')[0]} {nth}"
                    yield kind, name, {"edits": (sub(pattern, new, nth),)}


def wrong_ports(layer: str) -> list[tuple[Port, Port]]:
    """Each fault is planted in one of the right ports, which comes with it."""
    chance = random.Random(layer)
    faults = list(_common_faults(layer, chance))
    if layer == "swin_block":
        faults += _swin_faults(chance)
    elif layer == "flash_attention":
        for factor in 1.03, 0.97:
            scale = with_argument(5, {"f32": 0.17677669 * factor})
            faults.append(("a constant off by 3%", f"the scale times {factor}", {"data": scale}))
        faults.append(
            ("a wrong formula", "2^x for e^x", {"edits": (sub("0f3FB8AA3B", literal(1)),)})
        )
    else:
        for _ in range(3):
            at = chance.randrange(128 * 96)
            entry = with_data("b", (0, 128 * 96), "f2", lambda t, at=at: t.put(at, t[at] * 1.03))
            faults.append(("one entry of a table off by 3%", f"b[{at}]", {"data": entry}))
    bases = [port for port in right_ports(layer) if not port.edits]
    return [
        (base, replace(base, kind=kind, name=f"{name} ({base.name})", **change))
        for kind, name, change in faults
        for base in [chance.choice(bases)]
    ]
