"""Makes a region's own text the body of its callee."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace

from ptxsplice.analysis.flow import flow
from ptxsplice.ir.glue import Glue, indented
from ptxsplice.ir.model import Instruction, Label, Register, Variable, leaves
from ptxsplice.ir.printer import Named as Nameable
from ptxsplice.ir.printer import declaration, guard_text, show
from ptxsplice.rewrite.calls import POINTERS, Named
from ptxsplice.rewrite.crossing import ends_thread
from ptxsplice.rewrite.interface import Abi
from ptxsplice.rewrite.recomputed import work_out
from ptxsplice.source import Edit
from ptxsplice.syntax import scan

# ptxas wants the place that `inlined_at` names to stand earlier in the text, and it may not.
_INLINED_AT = re.compile(
    rf"{scan.COMMENT}|(\.loc\s+\d+\s+\d+\s+\d+)\s*,\s*function_name[^,]*,\s*inlined_at(?:\s+\d+){{3}}"
)


def definition(abi: Abi, stem: str, left_out: Collection[Instruction] = ()) -> list[Edit]:
    """The callee stands before the function that calls it, unless it names that function."""
    function, text = abi.function, _Outliner(abi, stem, left_out).text()
    _, start, end = function.span
    if function.name in abi.region.span.text and any(
        function in leaves(each.operands) for each in abi.region.instructions
    ):
        declared = f"{abi.prototype.header(stem)};\n\n"
        return [Edit(start, start, declared), Edit(end, end, f"\n\n{text}")]
    return [Edit(start, start, text)]


class _Outliner:
    def __init__(self, abi: Abi, stem: str, left_out: Collection[Instruction]) -> None:
        self.left_out = left_out
        self.abi, self.region, self.stem = abi, abi.region, stem
        self.facts = flow(abi.function)
        self.glue = Glue(stem)
        # A crossing register that the region declares is declared again outside it, renamed.
        crossing = (value.register for value in (*abi.live_in, *abi.live_out))
        self.renamed: dict[Nameable, str] = {
            register: f"%{stem}_v{register.index}"
            for register in crossing
            if register.declaration and self.region.covers(register.declaration.span)
        }
        self.words = {s.context: self.glue.temporary(f"b{s.context.bits}") for s in abi.supplies}
        self.exit_code = self.glue.temporary("b32")
        self.done = f"${stem}_done"

    def name(self, named: Nameable) -> str:
        return self.renamed.get(named, named.name)

    def _named(self, register: Register) -> Named:
        return Named(self.name(register), register.type)

    def text(self) -> str:
        abi, glue = self.abi, self.glue
        pointers = {
            slot.name: Named(glue.temporary(slot.type), slot.type)
            for slot in abi.prototype.arguments
            if slot.name in POINTERS.values()
        }
        self._prologue(pointers)
        before, glue.statements = glue.statements, []
        targets = self._outside_targets()
        before += (f"{label.name}:" for label in targets if label.index == self.region.first)
        self._exits(label for label in targets if label.index != self.region.first)
        results = {value.name: self._named(value.register) for value in abi.live_out}
        abi.prototype.leave(
            glue, self.stem, {**results, **pointers, "exit": Named(self.exit_code, "b32")}
        )
        head = indented([*self._declarations(), *glue.head(), *before])
        body = f"\t{{\n\t{self._moved_text()}\n\t}}\n"
        return (
            f"{abi.prototype.header(self.stem)}\n{{\n{head}{body}{indented(glue.statements)}}}\n\n"
        )

    def _prologue(self, pointers: dict[str, Named]) -> None:
        abi, glue = self.abi, self.glue
        inputs = {s.name: Named(self.words[s.context], f"b{s.context.bits}") for s in abi.supplies}
        inputs |= {value.name: self._named(value.register) for value in abi.live_in}
        abi.prototype.enter(glue, self.stem, inputs | pointers)
        cheap = [(v.formula, self.name(v.register)) for v in abi.live_in if v.formula]
        work_out(glue, cheap, self.words.__getitem__)
        if len(abi.exits) > 1:  # every result is returned at every exit, needed there or not
            entering = {value.register for value in abi.live_in}
            zero = glue.computed("mov.b32", "b32", 0)
            for register in (v.register for v in abi.live_out if v.route == "result"):
                if register not in entering and register.bits <= 64:
                    glue.narrow(*self._named(register), zero if register.bits <= 32 else "0")

    def _outside_targets(self) -> list[Label]:
        jumps = self.facts.cfg.jumps
        labels = (x for jump in jumps if self.region.holds(jump.index) for x in jumps[jump])
        return [label for label in dict.fromkeys(labels) if not self.region.covers(label.span)]

    def _exits(self, labels: Iterable[Label]) -> None:
        """The region's end, then a landing place for each jump that leaves it."""
        glue, exits, size = self.glue, self.abi.exits, len(self.facts.instructions)
        if len(exits) > 1 and exits[0].kind == "next":
            glue.add(f"mov.b32 {self.exit_code}, 0;")
        landings = [(label.name, label.index) for label in labels]
        if any(each.opcode.name == "ret" for each in self.region.instructions):
            landings.append((f"${self.stem}_return", size))
        if not landings:
            return
        glue.add(f"bra {self.done};" if exits and exits[0].kind == "next" else "trap;")
        for name, index in landings:
            code = self.abi.crossing.exit_of[index]
            glue.add(f"{name}:")
            if code is None or (self.abi.dialect != "zluda" and ends_thread(self.facts, index)):
                glue.add("exit;")
            else:
                glue.add(f"mov.b32 {self.exit_code}, {code};", f"bra {self.done};")
        glue.add(f"{self.done}:")

    def _declarations(self) -> Iterator[str]:
        """For all that the region uses and does not declare."""
        region = self.region
        used = {v.register: None for v in (*self.abi.live_in, *self.abi.live_out)}
        for effects in self.facts.effects[region.first : region.stop]:
            used.update(dict.fromkeys(effects.reads + effects.writes))
        outer: dict[Variable, dict[str, None]] = {}
        for register in used:
            variable = register.declaration
            if register in self.renamed:
                yield f".reg .{register.type} {self.renamed[register]};"
            elif variable and not region.covers(variable.span):
                outer.setdefault(variable, {})[register.name.partition(".")[0]] = None
        stems = Counter(variable.name.rstrip("0123456789") for variable in outer)
        for variable, names in outer.items():
            if variable.count is None or stems[variable.name] == 1:
                yield f"{declaration(variable)};"
            else:  # an inner range hid part of an outer one, and here they share a scope
                yield from (f"{declaration(replace(variable, count=None), x)};" for x in names)
        yield from (f"{declaration(variable)};" for variable in self._call_parameters())
        earlier = (span for span in self.facts.body.prototypes if span.start < region.span.start)
        yield from dict.fromkeys(span.text for span in earlier)

    def _call_parameters(self) -> list[Variable]:
        """Those declared before the region, of calls that are made inside it."""
        region = self.region
        outer = {
            v for v in self.facts.body.variables if v.space == "param" and not region.covers(v.span)
        }
        named = (x for each in region.instructions if outer for x in leaves(each.operands))
        return list({x: None for x in named if isinstance(x, Variable) and x in outer})

    def _moved_text(self) -> str:
        source, start, end = self.region.span
        contexts = self.abi.crossing.contexts
        staying = {
            variable.span
            for variable in self.facts.body.variables
            if variable.space != "reg" and self.region.covers(variable.span)
            if contexts.is_foreign(variable)
        }
        edits = [Edit(span.start, span.end, "") for span in staying]
        for instruction in self.region.instructions:
            if (text := self._rewritten(instruction)) is not None:
                edits.append(Edit(instruction.start, instruction.end, text))
        text = source.patched(edits, start, end)
        return _INLINED_AT.sub(lambda m: m[1] or m[0], text) if "inlined_at" in text else text

    def _rewritten(self, instruction: Instruction) -> str | None:
        crossing = self.abi.crossing
        if instruction in crossing.idle or instruction in self.left_out:
            return ""
        if instruction.opcode.name == "ret":
            return f"{guard_text(instruction, self.name)}bra ${self.stem}_return;"
        if crossing.contexts.touches(instruction):
            glue = Glue(f"{self.stem}i")
            crossing.contexts.emit(glue, instruction, self.name, self.name, self.words.__getitem__)
            return glue.scope() if glue.head() else "\n\t".join(glue.statements)
        effects = self.facts.effects[instruction.index]
        if self.renamed and not self.renamed.keys().isdisjoint(effects.reads + effects.writes):
            return show(instruction, self.name)
        return None
