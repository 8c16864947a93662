import numpy as np
import pytest


@pytest.fixture(autouse=True)
def _as_in_the_emulator():
    """The quick routes leave NumPy's warnings to their caller."""
    with np.errstate(all="ignore"):
        yield
