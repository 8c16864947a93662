"""Padding that the reference never loads is skipped; what only the candidate lacks is not."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from ptxsplice import Cut, Dump, Recipe, record, save_plan, verify
from ptxsplice.compare import compare
from tests.compare.ragged import FILLED, PADDED, ragged
from tests.support import shared

RELEASED = Path(__file__).with_name("ragged_version1.npz")


def from_a_card(cpu):
    """A GPU stores whatever the undefined bytes held, and cannot say which they are."""
    sites = {}
    for name, site in cpu.sites.items():
        holes = np.unpackbits(site.undefined[..., None], axis=-1, count=4, bitorder="little")
        junk = (holes * np.uint8(0x5A)).view(np.uint32)[..., 0]
        sites[name] = replace(site, data=site.data | junk, written=site.reached, undefined=None)
    return replace(cpu, sites=sites, evidence=cpu.evidence | {"backend": "cuda"})


def test_padding_is_skipped_and_counted_on_either_side(tmp_path):
    cpu = record(ragged(), tmp_path / "cpu.npz")
    card = from_a_card(cpu)
    for a, b in (tmp_path / "cpu.npz", card), (card, cpu), (cpu, {n: card[n] for n in card}):
        found = compare(a, b)
        assert found.equal and [site.undefined for site in found.sites] == [128, 64]
        assert "192 words were skipped" in str(found)


def test_the_defined_half_of_a_word_is_still_compared():
    cpu = record(ragged())
    card = from_a_card(cpu)
    card["halves"][0, 1, 0, 5] ^= 1
    assert compare(cpu, card).first.lane == 5


def test_a_port_may_fill_the_padding_but_not_leave_out_what_the_reference_has():
    padded, filled = record(ragged()), record(ragged(FILLED))
    assert compare(padded, filled)
    found = compare(filled, padded)
    assert [site.problem for site in found.sites] == [
        f"{words} words are undefined in B but not in A" for words in (128, 64)
    ]
    assert found.findings == []


def test_undefined_bytes_do_not_pass_for_zeros():
    zeros = record(ragged(PADDED.replace("mov.b16 %half0", "mov.b16 %half1, 0; mov.b16 %half0")))
    assert compare(zeros, record(ragged())).first.site == "halves"


def test_a_dump_of_the_first_release_opens_whole_and_still_matches():
    stored, today = Dump.load(RELEASED), record(ragged(), outputs=True, operands="AB")
    assert list(stored.sites) == list(today.sites) and list(stored.outputs) == ["out"]
    assert [s.layout for s in stored.sites.values()] == [s.layout for s in today.sites.values()]
    assert all(today.evidence[key] == stored.evidence[key] for key in ("inputs", "outputs"))
    assert compare(stored, today) and compare(today, stored)
    card = from_a_card(today.select(["P1"]))
    assert compare(stored.select(["P1"]), card)


def test_verify_asks_the_original_which_words_of_a_cards_dump_are_padding(tmp_path):
    plan = ragged(PADDED.replace("// ptxsplice.probe halves {%r7}", ""))
    save_plan(plan, tmp_path / "plan.toml")
    from_a_card(record(plan, outputs=True)).save(tmp_path / "oracle.npz")
    recipe = Recipe(
        module=next(tmp_path.glob("*.ptx")),
        cuts=[Cut("P1", outline=True)],
        plan=tmp_path / "plan.toml",
        dump=tmp_path / "oracle.npz",
    )
    verified = verify(recipe)
    assert verified and "128 words were skipped" in str(verified)


def test_a_ragged_cutlass_gemm():
    cpu = record(shared("cases", "cutlass_f16_f32acc", "plan.toml"), check=False)
    for found in compare(cpu, from_a_card(cpu)), compare(from_a_card(cpu), cpu):
        assert found.equal and found.sites[0].undefined


@pytest.mark.gpu
@pytest.mark.parametrize("case", ["own", "cutlass"])
def test_padding_on_a_card(case):
    plan = ragged() if case == "own" else shared("cases", "cutlass_f16_f32acc", "plan.toml")
    card = record(plan, backend="cuda")
    cpu = record(plan, model=card.model)
    assert compare(cpu, card) and compare(card, cpu)


def test_the_first_releases_dump_excuses_only_what_was_undefined_in_it():
    today = record(ragged(), operands="AB")
    today.evidence["module"] = "a port"
    assert compare(RELEASED, today)
    today.sites["halves"].undefined[0, 0, 0, 3] = 0b1101  # the low byte holds 7
    assert compare(RELEASED, today).first.lane == 3


def test_a_visit_that_the_first_release_never_made_is_not_padding():
    stored = Dump.load(RELEASED).select(["P1"])
    card = from_a_card(record(ragged()).select(["P1"]))
    site = stored.sites["P1"]
    site.written[0, 1], site.order[0, 1] = False, 2**32 - 1
    assert compare(stored, card).first.warp == 1
