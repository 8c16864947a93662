"""Text, positions in it, patches to it, and the errors that point into it."""

from ptxsplice.source.errors import Fault, PtxspliceError, PtxspliceWarning, Unsupported, suggest
from ptxsplice.source.text import Edit, Source, Span

__all__ = [
    "Edit",
    "Fault",
    "PtxspliceError",
    "PtxspliceWarning",
    "Source",
    "Span",
    "Unsupported",
    "suggest",
]
