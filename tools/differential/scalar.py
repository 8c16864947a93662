"""One per-lane instruction on many inputs, on the CPU and on the GPU."""

import re

import numpy as np

from ptxsplice import ir, isa
from ptxsplice.emulator import scalar
from ptxsplice.ir.model import Immediate
from tools import gpu
from tools.differential import inputs
from tools.differential.scalar_forms import FORMS as FORMS

HEADER = ".version 8.7\n.target sm_90\n.address_size 64\n"
_THREADS = 256


def instruction(text):
    """Parse an instruction on the registers d0, d1, s0, s1, ..."""
    module = ir.parse(f"{HEADER}.entry k() {{ .reg .b32 d<2>, s<5>; {text}; }}")
    return module.entries[0].body.instructions[0]


class Case:
    def __init__(self, form):
        name, _, operands = form.replace("/", "|").partition(" ")
        parsed = instruction(f"{name} {operands}").operands if operands else ()
        self.op = op = scalar.lookup(isa.decode(name), parsed)
        self.constants = {
            index: scalar.constant(operand, op.sources[index])
            for index, operand in enumerate(parsed[1:])
            if isinstance(operand, Immediate)
        }
        self.types = tuple(t for index, t in enumerate(op.sources) if index not in self.constants)
        self.types = self.types or ("b32",)  # unused, but it sets the number of lanes
        results = "|".join(f"d{i}" for i in range(len(op.destinations) - op.writes_carry))
        sources = [f"s{i}" for i in range(len(self.types) - op.reads_carry)]
        self.text = f"{name} {operands or ', '.join([results, *sources])}"

    def inputs(self):
        return inputs.sources(self.types)

    @np.errstate(all="ignore")
    def on_cpu(self):
        given = iter(self.inputs())
        count = len(self.op.sources)
        sources = [self.constants[i] if i in self.constants else next(given) for i in range(count)]
        shape = self.inputs()[0].shape
        return [np.broadcast_to(result, shape) for result in self.op.apply(*sources)]

    def kernel(self):
        """Each thread has a row of 64-bit slots: its sources, then its results."""
        op, slots = self.op, len(self.types) + len(self.op.destinations)
        lines = [_load(f"s{i}", type, 8 * i) for i, type in enumerate(self.types)]
        lines += [_declare(f"d{i}", type) for i, type in enumerate(op.destinations)]
        if op.reads_carry:
            lines.append(f"selp.u32 t, 1, 0, s{len(self.types) - 1}; add.cc.u32 t, t, -1;")
        lines.append(f"{self.text};")
        if op.writes_carry:
            lines.append(f"addc.u32 t, 0, 0; setp.ne.u32 d{len(op.destinations) - 1}, t, 0;")
        for i, type in enumerate(op.destinations):
            lines.append(_store(f"d{i}", type, 8 * (len(self.types) + i)))
        return f"""{HEADER}.entry k(.param .u64 rows) {{
            .reg .b32 t, u; .reg .b64 row;
            ld.param.u64 row, [rows]; mov.u32 t, %tid.x; mov.u32 u, %ctaid.x;
            mad.lo.u32 t, u, {_THREADS}, t; mad.wide.u32 row, t, {8 * slots}, row;
            {" ".join(lines)}
        }}"""

    def on_gpu(self, cubin):
        sources, results = self.inputs(), self.op.destinations
        count = len(sources[0])
        blocks = -(-count // _THREADS)
        rows = np.zeros((blocks * _THREADS, len(sources) + len(results)), np.uint64)
        rows[:count, : len(sources)] = np.stack([s.astype(np.uint64) for s in sources], axis=1)
        gpu.launch(cubin, "k", blocks, _THREADS, rows)
        answers = rows[:count, len(sources) :].T
        return [a.astype(scalar.dtype(type)) for a, type in zip(answers, results, strict=True)]


def _bits(type):
    return max(16, 8 * scalar.dtype(type).itemsize)


def _declare(name, type):
    return f".reg .{type if re.fullmatch('pred|f32|f64', type) else f'b{_bits(type)}'} {name};"


def _load(name, type, offset):
    if type == "pred":
        return f".reg .pred {name}; ld.global.b32 t, [row+{offset}]; setp.ne.u32 {name}, t, 0;"
    return f"{_declare(name, type)} ld.global.b{_bits(type)} {name}, [row+{offset}];"


def _store(name, type, offset):
    if type == "pred":
        return f"selp.u32 t, 1, 0, {name}; st.global.b32 [row+{offset}], t;"
    return f"st.global.b{_bits(type)} [row+{offset}], {name};"
