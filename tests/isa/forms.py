"""The instructions of forms.txt, and what ptxas says of them."""

import functools
import itertools
import re
from pathlib import Path

from ptxsplice.isa.fragments import fragment, transfer_fragment
from ptxsplice.isa.matrix import matrix_op, wmma_transfer

_WIDTHS = {"e2m1x2": 8, "e2m1x4": 16, "pred": 1, "tf32": 32, "ue8m0x2": 16}
_REGISTERS = {1: "p", 8: "b", 16: "h", 32: "r", 64: "d", 128: "q"}
PROLOGUE = """.func f() { ret; }
.entry k() {
.reg .pred p, p2; .reg .b8 b; .reg .b16 h; .reg .b32 r; .reg .b64 d; %s
here:
"""


def _width(word):
    if match := re.fullmatch(r"(?:[busf]|bf)(8|16|32|64|128)(?:x(2))?|e\dm\dx(2|4)", word):
        return _WIDTHS.get(word) or int(match[1] or 8) * int(match[2] or match[3] or 1)
    return _WIDTHS.get(word)


def _vector(held):
    return "{%s*%d}" % ("d" if held.bits == 64 else "r", held.registers)  # noqa: UP031


def _matrix_operands(opcode):
    if transfer := wmma_transfer(opcode):
        operands = [_vector(transfer_fragment(transfer)), "[d]"]
        return ", ".join(reversed(operands) if transfer.operand == "d" else operands)
    op = matrix_op(opcode)
    sparse = ["r", "0"] * op.sparse
    if op.family != "wgmma":
        scales = ["r", "{0, 0}"] * 2 * op.block_scale
        return ", ".join([*(_vector(fragment(op, name)) for name in "dabc"), *sparse, *scales])
    options = {"f16": 3, "bf16": 3, "s8": 0, "u8": 0, "b1": 0}.get(op.a_type, 2)
    held = [_vector(fragment(op, name)) for name in "da"]
    return ", ".join([*held, "d", *sparse, "p", *["1"] * options])


def _complete(line):
    opcode, _, operands = line.partition(" ")
    if operands == "M":
        operands = _matrix_operands(opcode)
    if widths := [width for word in opcode.split(".") if (width := _width(word))]:
        operands = operands.replace("F", _REGISTERS[widths[0]]).replace("L", _REGISTERS[widths[-1]])
    operands = re.sub(r"(\w)\*(\d+)", lambda match: ", ".join(match[1] * int(match[2])), operands)
    return f"{opcode} {operands}".strip() + ";"


def alternatives(line):
    """The line with each choice of its <a|b>."""
    pieces = enumerate(re.split("[<>]", line))
    choices = [piece.split("|") if odd % 2 else [piece] for odd, piece in pieces]
    return ["".join(parts) for parts in itertools.product(*choices)]


@functools.cache
def forms(name="forms.txt"):
    lines = Path(__file__).with_name(name).read_text().splitlines()
    found = (each for line in lines if not line.startswith("#") for each in alternatives(line))
    return list(dict.fromkeys(map(_complete, found)))


def module(statements, target, version):
    """A kernel of these statements, one a line, and the line of the first."""
    head = f".version {version}\n.target {target}\n.address_size 64\n"
    head += PROLOGUE % ".reg .b128 q;" + "targets: .branchtargets here;\n"
    return head + "\n".join(statements) + "\n}\n", head.count("\n") + 1
