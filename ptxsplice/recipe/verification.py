"""What a verification found and what it left open, as data and in words."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

from ptxsplice.compare import Comparison, write_html
from ptxsplice.compare import describe as describe_comparison
from ptxsplice.emulator.sanitizer.reporting import SanitizerFinding, listed
from ptxsplice.recipe.coverage import Dropped
from ptxsplice.recipe.model import Cut, Recipe, Rewrite
from ptxsplice.recipe.splicing import Spliced
from ptxsplice.source.files import StrPath


class Blocks(NamedTuple):
    """In how many of the grid's blocks the phases were compared. Buffers are compared whole."""

    probed: int
    total: int


@dataclass(frozen=True)
class Verification:
    """In `comparison`, A is the original kernel and B the spliced one.

    Where the original no longer gives what its dump holds, A is the dump and B the original.
    """

    recipe: Recipe
    spliced: Spliced
    comparison: Comparison
    unchecked: dict[str, str]  # the phases that were not compared, each with the reason
    outputs: tuple[str, ...]  # the buffers that were; none in a replay
    dump: Path | None  # None where the original was run afresh
    inputs: tuple[Path, ...]  # every file that was read
    checked: list[str]  # the phases that were compared
    blocks: Blocks
    gaps: tuple[str, ...] = ()  # all else that was not checked, in words
    dropped: tuple[Dropped, ...] = ()
    stale: bool = False  # the dump is not this kernel's, so the spliced kernel was not run
    new_findings: tuple[SanitizerFinding, ...] = ()  # of the sanitizer; the original lacks them

    @property
    def passed(self) -> bool:
        return self.comparison.equal

    def __bool__(self) -> bool:
        return self.passed

    def __str__(self) -> str:
        """The report that the command prints."""
        return describe(self)

    def write_html(self, path: StrPath) -> None:
        """Write the comparison as one self-contained page, with all that qualifies it."""
        notes = [f"{label}: {text}" for label, text in _qualifications(self)]
        notes += (f"sanitizer: {each.message}; {each.hint}" for each in self.new_findings)
        notes += _probed(self.blocks), *self.comparison.notes
        write_html(replace(self.comparison, notes=notes), path, self.inputs)

    def to_json(self) -> dict[str, Any]:
        original, spliced = self.comparison.evidence
        return {
            **self.comparison.to_json(),
            "entry": self.spliced.original.name,
            "checked": self.checked,
            "unchecked": self.unchecked,
            "outputs": list(self.outputs),
            "blocks": self.blocks._asdict(),
            "gaps": list(self.gaps),
            "dropped": [{**each._asdict(), "lines": list(each.lines)} for each in self.dropped],
            "dump": self.dump and str(self.dump),
            "stale": self.stale,
            "new_findings": [finding.to_json() for finding in self.new_findings],
            "evidence": {"original": original, "spliced": spliced},
        }


def describe(verification: Verification, every_site: bool = False, paths: bool = True) -> str:
    """What was replaced, where each side ran, what was and was not compared, and the verdict."""
    original, spliced = verification.comparison.evidence
    dump = verification.dump
    source = "run afresh" if dump is None else dump if paths else dump.name
    rows = [
        *(("replaced", line) for line in changes(verification.recipe, verification.spliced)),
        ("original", f"{source}{', on ' + _where(original) if 'device' in original else ''}"),
    ]
    if verification.stale:
        rows.append(("spliced", "not run: the original itself no longer gives the dump's results"))
    else:
        rows.append(("spliced", _where(spliced) + ", replayed" * ("replay" in spliced)))
        rows += ("checked", _checked(verification)), *_qualifications(verification)
    width = max(len(label) for label, _ in rows)
    verdict, *details = describe_comparison(verification.comparison, every_site).split("\n")
    verdict += f"; {_probed(verification.blocks)}"
    if count := len(verification.dropped):
        verdict += f"; {count} {'duty is' if count == 1 else 'duties are'} dropped"
    if verification.new_findings:
        details += "", listed(verification.new_findings)
    return "\n".join(
        [*(f"{label:<{width}}  {text}" for label, text in rows), "", verdict, *details]
    )


def changes(recipe: Recipe, spliced: Spliced) -> Iterator[str]:
    made = {abi.region.asked: abi for abi in spliced.abis}
    for cut in recipe.cuts:
        if abi := made.get(cut.region):
            by = "its own code" if cut.outline else cut.callee or f"the declared {cut.extern}"
            yield f"{cut.region} (lines {abi.first_line}..{abi.last_line}) by {by}{_how(cut)}"
    for rewrite in spliced.rewrites:
        yield f"{rewrite.count} x {rewrite.pattern} by {rewrite.call or 'a snippet'}{_how(rewrite)}"


def _how(change: Cut | Rewrite) -> str:
    return ", inlined" * change.inline + f", less {', '.join(change.drops)}" * bool(change.drops)


def _qualifications(verification: Verification) -> Iterator[tuple[str, str]]:
    for why, names in groupby(verification.unchecked, verification.unchecked.get):
        yield "not checked", f"{_ranges(names)}: {why}"
    yield from (("not checked", text) for text in verification.gaps)
    yield from (("dropped", f"{each.text} [{each.kind}]") for each in verification.dropped)


def _probed(blocks: Blocks) -> str:
    return f"{blocks.probed:,} of {blocks.total:,} block{'s' * (blocks.total != 1)} probed"


def _where(evidence: Mapping[str, str]) -> str:
    return f"{evidence['device']} ({evidence.get('model', 'no model')})"


def _checked(verification: Verification) -> str:
    outputs = verification.outputs
    named = f"output{'s' * (len(outputs) > 1)} {', '.join(outputs)}" if outputs else ""
    return " and ".join(filter(None, (_ranges(verification.checked), named))) or "nothing"


def _ranges(phases: Iterable[str]) -> str:
    """`P1..P3, P7` for P1, P2, P3 and P7."""
    runs = groupby(enumerate(phases), lambda item: int(item[1][1:]) - item[0])
    named = ([name for _, name in run] for _, run in runs)
    return ", ".join(run[0] if len(run) == 1 else f"{run[0]}..{run[-1]}" for run in named)
