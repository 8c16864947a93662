import functools
import re
import subprocess

import pytest

from ptxsplice import ir, isa
from ptxsplice.ir.requirements import requirement
from ptxsplice.isa import targets
from ptxsplice.source import PtxspliceError
from ptxsplice.toolchain import ptxas
from tests.isa.forms import forms, module

TARGETS = [str(target) for target in targets.KNOWN if target.number >= 20 and target.number != 101]
EVERY_FORM = [*forms(), *forms("newer_forms.txt")]
# What these need differs between ptxas 13.0, which the table follows, and 13.5.
DISPUTED = re.compile(r"fence\.(acquire|release)\.\w+;|tcgen05\.mma\S*block_scale ")


@functools.cache
def required():
    body = ir.parse(module(EVERY_FORM, "sm_100a", "9.5")[0]).functions["k"].body
    return dict(zip(EVERY_FORM, map(requirement, body.instructions), strict=True))


@functools.cache
def newest():
    """The latest version that both ptxas and the tables know. Name a ptxas of CUDA 13.5 in
    PTXSPLICE_PTXAS to check the newer forms too."""
    listed = subprocess.run([ptxas.path(), "--list-version"], capture_output=True, text=True).stdout
    versions = [(int(major), int(minor)) for major, minor in re.findall(r"(\d+)\.(\d+)", listed)]
    return min(max(versions), targets.LATEST)


def known_forms():
    if newest() < targets.LATEST:
        return forms()
    return [form for form in EVERY_FORM if not DISPUTED.match(form)]


def front_end(tmp_path, text, arch):
    path = tmp_path / "k.ptx"
    path.write_text(text)
    command = [ptxas.path(), f"-arch={arch.replace('sm_', 'compute_')}", path]
    return subprocess.run(command, capture_output=True, text=True).stderr


def errors(tmp_path, statements, target, version):
    """What ptxas holds against each statement."""
    text, first = module(statements, target, version)
    said = front_end(tmp_path, text, target if targets.parse(target).number >= 75 else "sm_75")
    assert not re.search(r"line \d+; fatal", said), said
    found = {statement: "" for statement in statements}
    for line, message in re.findall(r"line (\d+); error +: (.*)", said):
        if int(line) >= first:
            found[statements[int(line) - first]] += message + "\n"
    return found


@pytest.mark.ptxas
@pytest.mark.parametrize("target", TARGETS)
def test_ptxas_takes_exactly_the_forms_that_a_target_allows(tmp_path, target):
    if targets.least_version(target) > newest():
        pytest.skip(f"this ptxas is older than {target}")
    said = errors(tmp_path, known_forms(), target, "{}.{}".format(*newest()))
    wrong = {
        form: said[form] for form in said if required()[form].allows(target) == bool(said[form])
    }
    assert not wrong


@pytest.mark.ptxas
def test_ptxas_asks_for_the_same_versions(tmp_path):
    # 2.3 is the first version with .address_size; ptxas gives up at once on a `_` that early.
    said = errors(tmp_path, [form for form in known_forms() if " _," not in form], "sm_20", "2.3")
    asked = {
        form: tuple(map(int, max(re.findall(r"version (\d)\.(\d)", text), default=(2, 3))))
        for form, text in said.items()
    }
    ours = {form: max(required()[form].version, (2, 3)) for form in said}
    assert not {form: asked[form] for form in said if ours[form] != asked[form]}


@pytest.mark.ptxas
@pytest.mark.parametrize("target", ["sm_75", "sm_89", "sm_90a", "sm_100f", "sm_101a", "sm_120f"])
def test_ptxas_compiles_a_module_for_the_cards_it_runs_on(tmp_path, target):
    version = "{}.{}".format(*targets.least_version(target))
    text = f".version {version}\n.target {target}\n.entry k() {{ ret; }}\n"
    for card in ("sm_80", "sm_90a", "sm_100a", "sm_103a", "sm_110a", "sm_121a"):
        assert targets.runs_on(target, card) == (not front_end(tmp_path, text, card)), card


def test_the_forms_cover_every_row_of_the_table():
    used = {isa.decode(form.split()[0].rstrip(";")).name for form in EVERY_FORM}
    assert used == set(isa.names())


FP8 = "mma.sync.aligned.m16n8k32.row.col.f16.e4m3.e4m3.f16"


@pytest.mark.parametrize(
    ("opcode", "card", "version", "message"),
    [
        (FP8, "sm_86", None, "fp8 mma needs sm_89"),
        (FP8, "sm_75", None, "fp8 mma needs sm_89"),
        (FP8, "sm_89", (8, 4), "fp8 mma with f16 accumulators or k16 needs PTX 8.7"),
        (FP8, "sm_120", (9, 0), None),
        ("wgmma.fence.sync.aligned", "sm_90", None, None),
        ("wgmma.fence.sync.aligned", "sm_100", None, "wgmma needs sm_90a"),
        ("tcgen05.wait::ld.sync.aligned", "sm_120", None, "tcgen05 needs sm_100f or sm_110f"),
        ("add.rn.bf16x2", "sm_89", None, "add.bf16x2 needs sm_90"),
        ("%clusterid.x", "sm_80", None, "%clusterid needs sm_90"),
        ("shfl.bfly.b32", "sm_90", None, None),
    ],
)
def test_what_a_card_lacks_is_named(opcode, card, version, message):
    assert isa.unmet(opcode, card, version) == message


def test_least_targets():
    opcodes = ["add.s32", FP8, "setmaxnreg.inc.sync.aligned.u32", "redux.sync.min.f32"]
    assert [isa.requirement(op).target for op in opcodes] == ["sm_10", "sm_89", "sm_90a", "sm_100f"]


def test_a_name_that_is_no_target_is_refused():
    with pytest.raises(PtxspliceError, match="not a target"):
        targets.parse("hopper")
