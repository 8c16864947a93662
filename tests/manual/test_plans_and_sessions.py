"""The examples in the pages on plans and sessions work as printed."""

import re

import numpy as np

from ptxsplice.plan import load_plan
from tests.support import ROOT


def blocks(page, language):
    text = (ROOT / "docs/reference" / page).read_text(encoding="utf-8")
    return re.findall(f"```{language}\n(.*?)```", text, re.S)


def test_the_sessions_page(monkeypatch):
    monkeypatch.chdir(ROOT)
    names = {}
    for example in blocks("sessions.md", "python"):
        exec(example, names)
    assert names["result"].evidence.launches == 30 and names["plan"].outputs


def test_the_plans_page(tmp_path):
    np.save(tmp_path / "a.npy", np.zeros(4))
    np.save(tmp_path / "colour.npy", np.zeros((2, 2, 4), np.float32))
    (tmp_path / "plan.toml").write_text("\n".join(blocks("plans.md", "toml")))
    assert [memory.name for memory in load_plan(tmp_path).outputs] == ["c", "weights", "result"]
