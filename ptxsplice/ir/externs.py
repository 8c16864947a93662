"""The functions that a module may call without defining them."""

DRIVER_FUNCTIONS = ("vprintf", "malloc", "free", "__assertfail")


def is_supplied(name: str) -> bool:
    """Whether a backend defines a function: the driver's, or the emulator's WMMA for HIP code."""
    return name in DRIVER_FUNCTIONS or name.startswith("__ptxsplice_wmma_")
