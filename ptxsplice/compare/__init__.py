"""Where two dumps or results first differ, by how much, and why."""

from ptxsplice.compare.comparison import Comparison, compare
from ptxsplice.compare.html import write_html
from ptxsplice.compare.results import Difference, Finding, SiteReport, Tolerance
from ptxsplice.compare.text import describe

compare_dumps = compare  # its public name, since `ptxsplice.compare` is this package

__all__ = [
    "Comparison",
    "Difference",
    "Finding",
    "SiteReport",
    "Tolerance",
    "compare",
    "compare_dumps",
    "describe",
    "write_html",
]
