import os
import warnings

import pytest

from ptxsplice.source import folders
from ptxsplice.source.errors import PtxspliceWarning
from ptxsplice.source.meanwhile import Meanwhile


@pytest.fixture(autouse=True)
def alone_on_two_cores(monkeypatch):
    monkeypatch.setattr(folders, "cores", lambda: 2)
    monkeypatch.setattr("threading.active_count", lambda: 1)
    monkeypatch.delenv("PTXSPLICE_WORKERS", raising=False)


@pytest.mark.parametrize("worthwhile", [True, False])
def test_a_child_does_the_work_if_that_is_worthwhile(worthwhile):
    with Meanwhile(lambda: (os.getpid(), bytes(1 << 20)), worthwhile) as work:
        assert (work.result()[0] != os.getpid()) == worthwhile
        assert work.result() is work.result()


def test_errors_and_warnings_come_from_this_process():
    with Meanwhile(lambda: 1 // 0, True) as work, pytest.raises(ZeroDivisionError):
        work.result()
    warn = Meanwhile(lambda: warnings.warn("mind", PtxspliceWarning, stacklevel=1), True)
    with warn, pytest.warns(PtxspliceWarning, match="mind"):
        warn.result()
