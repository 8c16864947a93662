"""Running a plan with probes."""

from ptxsplice.oracle.recording import record

__all__ = ["record"]
