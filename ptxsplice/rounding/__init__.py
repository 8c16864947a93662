"""Whether rounding alone explains how a port differs from its original.

The original is replayed from the port's results, so each phase is judged on its own. Its error is
held to what other orders of summation can do with the recorded operands (`summation`), and to how
far those operands move when the original's scalar arithmetic is disturbed (`jitter`).
"""

from ptxsplice.rounding.replays import Reader
from ptxsplice.rounding.verdicts import judge_rounding

__all__ = ["Reader", "judge_rounding"]
