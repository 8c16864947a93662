import functools
import os
import tempfile

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "quick",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")

_cache = tempfile.TemporaryDirectory(prefix="ptxsplice-tests-")
os.environ.setdefault("PTXSPLICE_CACHE", _cache.name)


@functools.cache
def _missing(marker):
    """Why tests with this marker cannot run here, or None."""
    if marker == "gpu":
        from ptxsplice.cuda import why_unavailable

        return why_unavailable()
    from ptxsplice.toolchain import clang, nvrtc, ptxas

    tool = {"ptxas": ptxas, "nvrtc": nvrtc, "hip": clang}[marker]
    return None if tool.available() else f"{marker} is not installed"


def pytest_runtest_setup(item):
    for marker in ("gpu", "ptxas", "nvrtc", "hip"):
        if item.get_closest_marker(marker) and (reason := _missing(marker)):
            pytest.skip(reason)
