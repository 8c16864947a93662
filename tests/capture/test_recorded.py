"""Captures of programs/app.cu that were taken on a Hopper GPU, and the names that captures get."""

import pytest

import ptxsplice
from ptxsplice.capture import folders, naming
from tests.support import HEADER, ROOT


@pytest.mark.parametrize("name", ["dense", "filtered", "reversed"])
def test_the_cpu_gives_the_programs_bits(name):
    folder = ROOT / "tests/capture/recorded" / name
    assert ptxsplice.compare_dumps(folder / "expected.npz", ptxsplice.run(folder))


@pytest.mark.parametrize(
    ("mangled", "folder", "types"),
    [
        ("_ZN2ns5scaleILi3EEEvPKfP6__halfi", "scale", ["f32", "f16", "s32"]),
        ("_Z1kSt4pairIifEPPfPd", "k", [None, None, "f64"]),
        ("$plain$", "plain", [None, None, None]),
    ],
)
def test_names_and_types_from_a_mangled_name(mangled, folder, types):
    parameters = ", ".join(f".param .u64 k_param_{index}" for index in range(3))
    (entry,) = ptxsplice.parse(f"{HEADER}.entry {mangled}({parameters}) {{ ret; }}").entries
    assert [each.type for each in naming.declarations(entry, None)] == types
    assert folders.folder_name(mangled, 1) == folder
