"""The table's operand roles, against the `asm` statements of CCCL's `cuda/ptx` wrappers."""

import os
import re
from pathlib import Path

import pytest

from ptxsplice import isa
from ptxsplice.toolchain import locate

ASM = re.compile(r'asm(?: volatile)?\s*\(\s*((?:"(?:[^"\\]|\\.)*"\s*)+):((?:[^:]|::)*?):(?!:)')
OPERAND = re.compile(r"\[.*?\]|\{.*?\}|[^\s,]+")


def wrappers():
    """The installed headers', or those of a newer CCCL whose include folder is in CCCL_INCLUDE."""
    folders = [os.environ.get("CCCL_INCLUDE"), *locate.include_folders()]
    for folder in filter(None, folders):
        if found := sorted(Path(folder, "cuda/__ptx/instructions").rglob("*.h")):
            return found
    pytest.skip("no CCCL headers")


def statements():
    """Each instruction, with the number of its `asm` statement's outputs."""
    for path in wrappers():
        for strings, outputs in ASM.findall(path.read_text()):
            text = "".join(re.findall(r'"((?:[^"\\]|\\.)*)"', strings)).replace(r"\n", "\n")
            text = re.sub(r"//.*|\\t", " ", text)
            for statement in (each.strip().lstrip("{} \n") for each in text.split(";")):
                if statement and not statement.startswith("."):
                    yield statement, len(re.findall(r'"[=+]\w"', outputs))


def test_every_wrapper_reads_and_writes_what_the_table_says():
    checked = 0
    for statement, outputs in statements():
        opcode, _, rest = statement.partition(" ")
        operands = OPERAND.findall(rest)
        addresses = [operand.startswith("[") for operand in operands]
        roles = isa.signature(isa.decode(opcode), addresses)
        for role, operand, address in zip(roles, operands, addresses, strict=True):
            # tcgen05.mma's A is a descriptor or an address.
            assert role.address == address or role.name == "a", statement
            if not address and (number := re.search(r"%(\d+)", operand)):
                assert role.written == (int(number[1]) < outputs), statement
            elif re.match(r"P_OUT|B8_OUT", operand) and opcode.startswith("mbarrier"):
                assert role.written, statement
        checked += 1
    assert checked > 1000
