"""Writes a group as statements: one loop if its numbers fit one, else a few."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from ptxsplice.lift.graph import BRANCH, CONSTANT, COPY, INTEGERS, Node, Variable
from ptxsplice.lift.groups import Group
from ptxsplice.lift.indices import Loops, Numbers, best_loops, regular_length
from ptxsplice.lift.printing.code import Code, cast
from ptxsplice.lift.printing.expressions import Expressions
from ptxsplice.lift.tokens import count_tokens

LONGEST = 72  # tokens of a statement, which leaves room for a declaration
_COMPOUND = frozenset({"+", "-", "*", "/", "^", "&", "|"})


@dataclass(eq=False)
class Line:
    text: str
    variables: Sequence[Variable] = ()
    defines: Variable | None = None  # where it is `name = ...` of a whole variable
    comment: str = ""
    origin: Node | None = None
    guard: Code | None = None  # where it is `if (guard) ...`, with one guard for all its loop

    @property
    def size(self) -> int:
        return count_tokens(self.text)


class Statements:
    """For one function, whose temporaries it numbers."""

    def __init__(self) -> None:
        self._temporaries = 0

    def lines(self, group: Group) -> list[Line]:
        nodes = group.nodes
        if whole := _whole_copy(nodes):
            return [whole]
        orders = [nodes, *filter(None, [group.other_order])]
        if len(nodes) > 2 and not group.ordered and (first := nodes[0].values) and first[0].home:
            by_place = sorted(nodes, key=lambda node: (node.values[0].home or (0, 0))[1])
            orders += [by_place] * (by_place != nodes)
        found = min((self._runs(each) for each in orders), key=_size)
        for line in found:
            line.origin = nodes[0]
        found[0].comment = group.op.note * (group.op.name != "symbol")
        return found

    def test(self, branch: Node) -> tuple[list[Line], Code, list[Variable]]:
        """What comes before a branch, its condition, and the variables in that."""
        assert branch.op is BRANCH
        printer = Expressions(Loops(()), LONGEST - 8, self._temporaries)
        code = printer.value(branch.args, "bool")
        self._temporaries += len(printer.temporaries)
        variables = list(printer.variables)
        return [Line(text, variables) for text in printer.temporaries], code, variables

    def _runs(self, nodes: list[Node]) -> list[Line]:
        if len(nodes) == 1:
            return [self._line(nodes, Loops(()))]
        sequences = _sequences(nodes)
        loops = best_loops(sequences, len(nodes))
        whole = [self._line(nodes, loops)] if loops else []
        if whole and len(nodes) > 2 and "pick(" not in whole[0].text:
            return whole
        pieces, done = [], 0
        while done < len(nodes):
            rest = [numbers[done:] for numbers in sequences]
            length = regular_length(rest) if done or not whole or len(nodes) > 2 else 1
            run = nodes[done : done + max(1, min(length, len(nodes) - 1))]
            fitting = (
                best_loops([numbers[: len(run)] for numbers in rest], len(run))
                if len(run) > 1
                else None
            )
            singly = (
                [self._line([node], Loops(())) for node in run]
                if len(run) <= 2 or not fitting
                else []
            )
            pieces += min(
                filter(None, (singly, [self._line(run, fitting)] if fitting else [])), key=_size
            )
            done += len(run)
        return min(filter(None, (whole, pieces)), key=_size)

    def _line(self, nodes: list[Node], loops: Loops) -> Line:
        """Parts of a statement that is too long get names."""
        for longest in (0, 40, 24, 12, 6):
            printer = Expressions(loops, longest, self._temporaries)
            text, defines = _statement(printer, nodes)
            if nodes[0].op.name == "gather":
                break
            if max(map(count_tokens, (loops.heading + text, *printer.temporaries))) <= LONGEST:
                break
        if printer.temporaries:
            text, defines = f"{{\n{chr(10).join((*printer.temporaries, text))}\n}}", None
        line = Line(loops.heading + text, list(printer.variables), defines)
        node = nodes[0]
        if node.guarded and not (node.op.results or printer.temporaries):
            same = all(each.args[-1] is node.args[-1] for each in nodes)
            line.guard = printer.value(node.args[-1:], "bool") if same else None
        return line


def _size(lines: Iterable[Line]) -> int:
    """In tokens. A table is hard to read, and so is a statement in parts: they count more."""
    return sum(
        line.size + line.text.count("pick(") ** 2 * 8 + line.text.count("\n") * 6 for line in lines
    )


def _sequences(nodes: list[Node]) -> list[Numbers]:
    printer = Expressions(None)
    _statement(printer, nodes)
    return printer.sequences or [(0,) * len(nodes)]


def _statement(printer: Expressions, nodes: list[Node]) -> tuple[str, Variable | None]:
    node = nodes[0]
    code = printer.computed(nodes)
    text, defines = code.text, None
    if node.home and "$R" not in node.op.form:
        target = printer.place(nodes)
        if not (target.type in INTEGERS and code.type in INTEGERS):
            code = cast(code, target.type)
        code = code.unextended or code
        left, symbol, right = code.operation or ("", "", code)
        if left == target.text and symbol in _COMPOUND and not target.type.endswith(("x1", "x2")):
            text = f"{left} {symbol}= {right.text}"
        else:
            text, defines = (
                f"{target.text} = {code.text}",
                node.home[0] if node.home[0].scalar else None,
            )
    if node.guarded:
        return f"if ({printer.value([each.args[-1] for each in nodes], 'bool').text}) {text};", None
    return f"{text};", defines if len(nodes) == 1 else None


def _in_place(copies: list[Node], source: Variable) -> bool:
    return all(each.home and each.args[0].home == (source, each.home[1]) for each in copies)


def _whole_copy(nodes: list[Node]) -> Line | None:
    """All of a tile from another, or all of a variable from zeros."""
    first = nodes[0]
    if first.op.form != "$0" or not first.home or len(nodes) != first.home[0].size:
        return None
    target, source = first.home[0], first.args[0].home
    if target.scalar:
        return None
    if target.outside:
        is_whole = source and source[0].size == target.size and source[0].shape
        if not source or not is_whole or not _in_place(nodes, source[0]):
            return None
        whole = target.name.removesuffix(".reg")
        return Line(
            f"{whole} = as<decltype({whole})>({source[0].name});", [source[0]], origin=first
        )
    if first.op is COPY and all(x.args[0].op is CONSTANT and not x.args[0].value for x in nodes):
        text = f"{target.name} = {{}};" if target.shape else f"clear({target.name});"
        return Line(text, [target], target, origin=first)
    if not source or not target.shape or source[0].size != target.size:
        return None
    if not _in_place(nodes, source[0]):
        return None
    if source[0].shape == target.shape:
        return Line(f"{target.name} = {source[0].name};", [target, source[0]], target, origin=first)
    if source[0].outside:
        whole = source[0].name.removesuffix(".reg")
        return Line(f"{target.name} = as<{target.shape}>({whole});", [target], target, origin=first)
    return None
