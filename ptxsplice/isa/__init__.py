"""Facts of the PTX ISA: what each opcode means and needs, and where matrix elements lie."""

from ptxsplice.isa.decoding import decode, known, signature
from ptxsplice.isa.operation import Operation, Role
from ptxsplice.isa.requirements import Requirement, requirement, unmet
from ptxsplice.isa.table import names
from ptxsplice.isa.types import TYPES, Type

__all__ = [
    "TYPES",
    "Operation",
    "Requirement",
    "Role",
    "Type",
    "decode",
    "known",
    "names",
    "requirement",
    "signature",
    "unmet",
]
