"""Makes a function of each formula that the code repeats, so that its constants stand once."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from ptxsplice.isa.expressions import PRIMITIVES
from ptxsplice.lift.graph import (
    CONSTANT,
    INTEGERS,
    Block,
    Node,
    Op,
    Routine,
    leaf,
    op,
)
from ptxsplice.lift.passes.reductions import find_chains, kind_of

_LEAST_STEPS, _MOST_STEPS, _MOST_INPUTS = 4, 200, 4
_ARITHMETIC = frozenset({"float", "infix", "test"})
_BUTTERFLIES = {"+": "sum", "add": "sum", "maximum": "maximum", "minimum": "minimum"}


@dataclass(eq=False)
class Formula:
    routine: Routine
    parameters: list[Node]
    result: Node
    stem: str  # of its name
    uses: list[Node] = field(default_factory=list)


@dataclass
class _Cone:
    """The steps that serve nothing but one value."""

    steps: list[Node]  # each after its arguments; the value comes last
    inputs: list[Node]
    key: tuple[object, ...]


def extract_formulas(routine: Routine, stems: Counter[str]) -> list[Formula]:
    """`stems` counts the names that a file's functions have so far."""
    found: list[Formula] = []
    for finder in (_butterflies, _cones):
        users = routine.users()
        alike: dict[tuple[object, ...], list[_Cone]] = {}
        for block in routine.blocks:
            for root, members in finder(block, users):
                cone = _cone(root, members)
                alike.setdefault(cone.key, []).append(cone)
        gone: set[Node] = set()
        for cones in alike.values():
            if len(cones) > 1 and (finder is _butterflies or _is_worthwhile(cones[0])):
                found.append(_replace(cones, stems))
                gone.update(step for cone in cones for step in cone.steps[:-1])
        for block in routine.blocks:
            block.nodes = [node for node in block.nodes if node not in gone]
    return found


def _butterflies(block: Block, users: dict[Node, list[Node]]) -> Iterator[tuple[Node, set[Node]]]:
    """Steps that each combine a value with that of another lane."""
    stages: dict[Node, set[Node]] = {}
    fences = 0
    epoch: dict[Node, int] = {}
    for node in block.nodes:
        fences += "lanes" in node.op.writes
        epoch[node] = fences
        if node.op.name not in _ARITHMETIC or kind_of(node) not in _BUTTERFLIES:
            continue
        for own, other in (node.args, node.args[::-1]):
            moved = other.op.form == "shuffle_xor($0, $1)" and other.args[0] is own
            if (
                moved
                and other.args[1].op is CONSTANT
                and users[other] == [node]
                and epoch.get(other) == fences
            ):
                continues = own in stages and len(users[own]) == 2 and epoch[own] == fences
                stages[node] = {node, other} | (stages.pop(own) if continues else set())
    return ((root, members) for root, members in stages.items() if len(members) > 2)


def _cones(block: Block, users: dict[Node, list[Node]]) -> Iterator[tuple[Node, set[Node]]]:
    folded = {step for chain in find_chains(block, users) for step in chain}
    eligible: set[Node] = set()  # float arithmetic, and integer work on its bits
    for node in block.nodes:
        on_floats = any(each in eligible or each.type == "float" for each in node.args)
        converts = node.op.name == "convert" and node.type == "float" and node.args[0] in eligible
        arithmetic = node.op.name in _ARITHMETIC and node not in folded
        if arithmetic or converts or (node.op.name in PRIMITIVES and on_floats):
            eligible.add(node)
    root_of: dict[Node, Node] = {}
    members: dict[Node, set[Node]] = {}
    for node in filter(eligible.__contains__, reversed(block.nodes)):
        roots = {root_of.get(user) for user in users.get(node, ())}
        root = roots.pop() if len(roots) == 1 else None
        if root or node.type not in INTEGERS:
            root_of[node] = root = root or node
            members.setdefault(root, set()).add(node)
    sizable = (each for each in members.items() if _LEAST_STEPS <= len(each[1]) <= _MOST_STEPS)
    trimmed = [_trimmed(root, steps) for root, steps in sizable]
    return (each for each in reversed(trimmed) if len(each[1]) >= _LEAST_STEPS)


def _trimmed(root: Node, members: set[Node]) -> tuple[Node, set[Node]]:
    """Without the scaling and the bias around a formula, which only bring in more inputs."""

    def inputs(steps: Iterable[Node]) -> list[Node]:
        return [x for step in steps for x in step.args if x not in members and x.op is not CONSTANT]

    while len(set(inputs(members))) > 2:
        first = {step for step in members if len(set(inputs([step]))) == len(step.args) > 1}
        inner = [each for each in root.args if each in members]
        if first - {root}:
            members -= first
        elif len(inner) == 1 and inputs([root]) and inner[0].type == root.type:
            members.remove(root)
            root = inner[0]
        else:
            break
    return root, members


def _cone(root: Node, members: set[Node]) -> _Cone:
    numbers: dict[Node, object] = {}
    cone, key, sizes = _Cone([], [], ()), list[object](), dict[Node, int]()

    def size(node: Node) -> int:
        if node not in members:
            return -(node.op is CONSTANT)
        if node not in sizes:
            sizes[node] = 4 + sum(map(size, node.args))
        return sizes[node]

    def visit(node: Node) -> object:
        if node.op is CONSTANT:
            return node
        if node not in numbers:
            if node in members:
                if node.op.commutes and size(node.args[1]) > size(node.args[0]):
                    node.args[:2] = node.args[1::-1]
                key.append((node.op, node.type, *map(visit, node.args)))
                cone.steps.append(node)
            else:
                key.append(node.type)
                cone.inputs.append(node)
            numbers[node] = len(key)
        return numbers[node]

    visit(root)
    cone.key = tuple(key)
    return cone


def _is_worthwhile(cone: _Cone) -> bool:
    """A short formula with no constants and no shared step reads best where it is used."""
    args = [each for step in cone.steps for each in step.args]
    shares = len([each for each in args if each in cone.steps]) >= len(cone.steps)
    constants = {each for each in args if each.op is CONSTANT}
    return 0 < len(cone.inputs) <= _MOST_INPUTS and (
        shares or len(constants) > 1 or len(cone.steps) > 5
    )


def _replace(cones: list[_Cone], stems: Counter[str]) -> Formula:
    first, block = cones[0], Block()
    names = "xyzw"
    copies = {
        each: leaf(name, each.bits, each.type)
        for each, name in zip(first.inputs, names, strict=False)
    }
    parameters = list(copies.values())
    for step in first.steps:
        args = [copies.get(each, each) for each in step.args]
        copies[step] = Node(
            step.op, args, step.bits, block, step.origin, zeros=step.zeros, type=step.type
        )
        block.nodes.append(copies[step])
    root, exchanges = first.steps[-1], any(step.op.reads for step in first.steps)
    block.nodes.append(
        Node(
            op("return", "return $0", "", root.type, results=0, kept=True), [copies[root]], 0, block
        )
    )
    stem = f"lanes_{_BUTTERFLIES[kind_of(root)]}" if exchanges else "formula"
    stems[stem] += 1
    number = stems[stem] if stems[stem] > 1 or not exchanges else ""
    formula = Formula(Routine([block]), parameters, copies[root], f"{stem}{number}")
    call = _call(formula, frozenset({"lanes"} if exchanges else ()))
    for cone in cones:
        cone.steps[-1].op, cone.steps[-1].args = call, cone.inputs
        formula.uses.append(cone.steps[-1])
    return formula


def _call(formula: Formula, reads: frozenset[str]) -> Op:
    listed = ", ".join(f"${number}" for number in range(len(formula.parameters)))
    types = (each.type for each in formula.parameters)
    return op("formula", f"{formula.stem}({listed})", formula.result.type, *types, reads=reads)
