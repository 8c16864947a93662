"""Arranges blocks as `if` and loops, by their dominators. What fits neither keeps its `goto`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from ptxsplice.lift.control import Control
from ptxsplice.lift.graph import Block, Variable
from ptxsplice.lift.printing.code import Code
from ptxsplice.lift.printing.statements import Line

_EARLY_RETURN = 6  # statements, beyond which a jump to the end stays a `return`
_DEEPEST = 12  # of the `if` that stand for jumps ahead


class Test(NamedTuple):
    holds: Code
    fails: Code
    variables: Sequence[Variable]

    @property
    def opposite(self) -> Test:
        return Test(self.fails, self.holds, self.variables)


@dataclass(eq=False)
class If:
    test: Test
    then: list[Item]
    otherwise: list[Item] = field(default_factory=list)


@dataclass(eq=False)
class Loop:
    header: Block
    body: list[Item]
    test: Test | None = None  # at its end
    counter: str = ""  # all that is in the brackets of a `for`


@dataclass(eq=False)
class Jump:
    target: Block
    word: str = "goto"  # or break, or continue


@dataclass(eq=False)
class Label:
    block: Block


Item: TypeAlias = Line | If | Loop | Jump | Label


def walk(items: Sequence[Item]) -> Iterator[Item]:
    stack = list(reversed(items))
    while stack:
        yield (item := stack.pop())
        for inner in reversed(bodies(item)):
            stack += reversed(inner)


def bodies(item: Item) -> list[list[Item]]:
    if isinstance(item, If):
        return [item.then, item.otherwise]
    return [item.body] if isinstance(item, Loop) else []


def variables_of(item: Item) -> Sequence[Variable]:
    """Those in the item itself, not in its bodies."""
    if isinstance(item, Line):
        return item.variables
    return item.test.variables if isinstance(item, (If, Loop)) and item.test else ()


def arrange(
    control: Control, lines: Mapping[Block, list[Line]], tests: Mapping[Block, Test]
) -> list[Item]:
    items = _Nester(control, lines, tests).sequence(control.blocks[0])
    ends = {block for block, own in lines.items() if [line.text for line in own] == ["return;"]}
    _Tidier(items, ends).tidy(items, None, None, 0)
    targets = {
        item.target for item in walk(items) if isinstance(item, Jump) and item.word == "goto"
    }
    for body in (items, *(inner for item in walk(items) for inner in bodies(item))):
        body[:] = [
            Line("return;") if isinstance(x, Jump) and x.word == "goto" and x.target in ends else x
            for x in body
            if not isinstance(x, Label) or x.block in targets - ends
        ]
    if items and isinstance(items[-1], Line) and items[-1].text == "return;":
        items.pop()
    return items


class _Nester:
    """Writes each block once, and each edge as a jump unless its target has no other."""

    def __init__(
        self, control: Control, lines: Mapping[Block, list[Line]], tests: Mapping[Block, Test]
    ) -> None:
        self._control, self._lines, self._tests = control, lines, tests
        self._joins: dict[Block, list[Block]] = {}  # that follow the code of a block
        self._exits: dict[Block, list[Block]] = {}  # that follow the loop of a header
        self._weight = dict.fromkeys(control.blocks, 1)
        self._labelled: set[Block] = set()
        for block in reversed(control.blocks[1:]):
            above = control.dominator(block)
            self._weight[block] += len(lines[block])
            self._weight[above] += self._weight[block]
            left = [each for each in control.headers[above] if block not in control.loops[each]]
            ways = sum(not control.goes_back(each, block) for each in block.predecessors)
            if left or ways > 1 or block in control.tangled:
                (self._exits if left else self._joins).setdefault(
                    left[0] if left else above, []
                ).append(block)
                self._labelled.add(block)

    def sequence(self, first: Block, entered: bool = False) -> list[Item]:
        items: list[Item] = []
        stack = [first]
        while stack:
            block = stack.pop()
            if not (entered and block is first):
                items.append(Label(block))
                if block in self._control.loops:
                    items.append(Loop(block, self.sequence(block, entered=True)))
                    stack += self._exits.get(block, ())
                    continue
            items += self._lines[block]
            stack += self._joins.get(block, ())
            ways = list(block.successors)
            if len(ways) == 2:
                sizes = [self._weight[each] * self._is_inner(block, each) for each in ways]
                side = int(
                    sizes[1] < sizes[0]
                    or (not any(sizes) and self._control.goes_back(block, ways[1]))
                )
                taken = ways.pop(side)
                inner: list[Item] = (
                    self.sequence(taken) if self._is_inner(block, taken) else [Jump(taken)]
                )
                items.append(If(self._tests[block].opposite if side else self._tests[block], inner))
            if ways and self._is_inner(block, ways[0]):
                stack.append(ways[0])
            elif ways:
                items.append(Jump(ways[0]))
        return items

    def _is_inner(self, block: Block, target: Block) -> bool:
        return target not in self._labelled and not self._control.goes_back(block, target)


class _Tidier:
    def __init__(self, items: list[Item], ends: set[Block]) -> None:
        self._ends = ends  # the blocks that only return
        self._jumps = Counter(item.target for item in walk(items) if isinstance(item, Jump))

    def tidy(
        self,
        items: list[Item],
        follows: Block | None,
        loop: tuple[Block, Block | None] | None,
        depth: int,
    ) -> None:
        """`follows` is where control goes after the items; `loop` has the innermost one's header
        and what follows that."""
        at = 0
        while at < len(items):
            item = items[at]
            if isinstance(item, If) and depth < _DEEPEST:
                self._absorb(items, at, follows, loop)
            after = items[at + 1] if at + 1 < len(items) else None
            next_block = (
                follows if after is None else after.block if isinstance(after, Label) else None
            )
            next_block = (
                after.target
                if isinstance(after, Jump) and not isinstance(item, Jump)
                else next_block
            )
            if isinstance(item, Jump):
                if item.target is next_block:
                    self._jumps[item.target] -= 1
                    del items[at]
                    continue
                item.word = (
                    {loop[1]: "break", loop[0]: "continue"}.get(item.target, "goto")
                    if loop
                    else "goto"
                )
            elif isinstance(item, If):
                for inner in bodies(item):
                    self.tidy(inner, next_block, loop, depth + 1)
                if not _has_code(item.then):
                    item.test, item.then, item.otherwise = (
                        item.test.opposite,
                        item.otherwise,
                        item.then,
                    )
            elif isinstance(item, Loop):
                self.tidy(item.body, item.header, (item.header, next_block), depth)
                _test_at_end(item)
            at += 1

    def _absorb(
        self,
        items: list[Item],
        at: int,
        follows: Block | None,
        loop: tuple[Block, Block | None] | None,
    ) -> None:
        """What an arm jumps over becomes the other arm."""
        item = items[at]
        assert isinstance(item, If)
        if item.otherwise or not isinstance(item.then[-1], Jump):
            return
        target = item.then[-1].target
        places = (
            n
            for n in range(at + 1, len(items))
            if isinstance(x := items[n], Label) and x.block is target
        )
        stop = next(places, len(items) if target is follows else None)
        if stop is None:
            last = next((n for n in range(at + 1, len(items)) if isinstance(items[n], Jump)), None)
            if (
                last is None
                or getattr(items[last], "target", None) is not target
                or (loop and target is loop[1])
            ):
                return
            stop = last
        skipped = items[at + 1 : stop]
        if target in self._ends and len(item.then) == 1 and len(skipped) > _EARLY_RETURN:
            return
        inside = Counter(each.target for each in walk(skipped) if isinstance(each, Jump))
        if all(self._jumps[x.block] == inside[x.block] for x in skipped if isinstance(x, Label)):
            item.otherwise = skipped
            del items[at + 1 : stop]


def _has_code(items: list[Item]) -> bool:
    return any(not isinstance(item, Label) for item in items)


def _test_at_end(loop: Loop) -> None:
    """A last `if (...) break;` is the loop's own test, unless a `continue` would then meet it."""
    last = loop.body[-1] if loop.body else None
    if not isinstance(last, If) or _has_code(last.otherwise) or len(last.then) != 1:
        return
    continues = any(
        isinstance(x, Jump) and x.word == "continue" and x.target is loop.header
        for x in walk(loop.body)
    )
    if isinstance(last.then[0], Jump) and last.then[0].word == "break" and not continues:
        loop.test = last.test.opposite
        loop.body.pop()
