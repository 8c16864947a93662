"""A tag is right if the bytes that it names are the bytes that the emulator used."""

import numpy as np
import pytest

from ptxsplice.plan import open_plan
from ptxsplice.provenance.history import History
from ptxsplice.provenance.tape import DATA, LOADED, ORIGIN, is_loaded
from tests.emulator.generators.forms import FORMS
from tests.emulator.test_cases import RECORDED
from tests.support import ROOT, shared, shared_names

CASES = sorted(each.name for each in (ROOT / "tests/cases").iterdir() if each.is_dir())


def tagged_bytes(operand):
    """The tag and the value of the highest byte of each element that is wholly tagged."""
    tags, sizes, bits = np.broadcast_arrays(operand.tags & ORIGIN, operand.sizes, operand.bits)
    whole = (sizes == bits.itemsize) & (operand.type not in ("s4", "u4", "b1"))
    return tags[whole], (bits[whole] >> 8 * (bits.itemsize - 1)).astype(np.uint8)


def check_tags(plan):
    """Gives how many bytes were checked."""
    history, checked = History(open_plan(plan)), 0
    for index, ran in enumerate(history.launches):
        tape = history.tape(index, ran.launch.clusters[:1])
        nodes = np.zeros((tape.count, 16), np.uint8)
        held = [(tape.written.tags & ORIGIN, tape.written.data, None)]
        for entry in tape.entries:
            bits = np.ascontiguousarray(entry.bits).reshape(-1, 1)
            nodes[entry.nodes, : bits.itemsize] = bits.view(np.uint8)
            taken = np.flatnonzero(np.broadcast_to(taking_part(entry), entry.bits.shape))[::7]
            operands = (entry.operand_at(i, taken) for i in range(len(entry.operands)))
            held += [(*tagged_bytes(each), entry.instruction) for each in operands]
        for tags, data, instruction in held:
            loaded, made = is_loaded(tags), (tags >= DATA) & (tags < LOADED)
            where = instruction and instruction.span.location
            assert (history.bits(tape.addresses(tags[loaded]), 1, index) == data[loaded]).all(), (
                where
            )
            assert (nodes.reshape(-1)[tags[made]] == data[made]).all(), where
            checked += int(loaded.sum() + made.sum())
    return checked


def taking_part(entry):
    if entry.operator != "product":
        return True
    return entry.threads.reshape(*entry.threads.shape, *[1] * (entry.bits.ndim - 2))


@pytest.mark.parametrize("name", [name for name in CASES if not name.startswith("cuda_")])
def test_compiled_kernels(name):
    assert check_tags(ROOT / "tests/cases" / name) > 0


@pytest.mark.parametrize("name", ["cuda_calls", "cuda_pipeline", "cuda_groups_cluster"])
def test_calls_copies_and_clusters(name):
    assert check_tags(ROOT / "tests/cases" / name) > 0


@pytest.mark.parametrize("name", shared_names("hopper"))
def test_tma_and_clusters(name):
    assert check_tags(shared("hopper", name)) > 0


@pytest.mark.parametrize(
    "name", [n for n in FORMS if n.split()[0] in ("mma", "wmma", "wgmma")][::5]
)
def test_matrix_instructions(name):
    assert check_tags(FORMS[name]()) > 0


def test_tensor_copies():
    names = [
        name for name in FORMS if name.split()[0] in ("load", "store") and RECORDED[name] != "fault"
    ]
    assert sum(check_tags(FORMS[name]()) for name in names[::6]) > 0
