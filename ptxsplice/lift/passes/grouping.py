"""Rolls unrolled code up again: finds the nodes that are one statement in a loop.

Nodes belong together where they have one op, and at each position arguments of one family. So
they are taken level by level, from the arguments to the results. No node of a group depends on
another, and a group can run where its first node did. Effects join only where `ordering` allows.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator

from ptxsplice.isa.expressions import COMPARISONS, PRIMITIVES, signed
from ptxsplice.lift.builder import SELECT
from ptxsplice.lift.graph import (
    CONSTANT,
    INTEGERS,
    LEAF,
    OWN,
    Block,
    Node,
    Routine,
    Variable,
    maker,
)
from ptxsplice.lift.groups import Family, Group, Grouping
from ptxsplice.lift.indices import regular_length
from ptxsplice.lift.offsets import base, taken_apart
from ptxsplice.lift.passes.copies import Copies
from ptxsplice.lift.passes.ordering import Ordering
from ptxsplice.lift.passes.phis import phi_arrays
from ptxsplice.lift.passes.reductions import accumulator_position

_Key = tuple[object, ...]
_PATCHES = frozenset({"exchange", "float", "infix", "formula"})
_FARTHEST = 512  # effects that a store is checked against, to join earlier ones
_STOREY = 64  # levels that light steps may take without delaying the next heavy one


def group_nodes(routine: Routine, copies: Copies) -> Grouping:
    grouper = _Grouper(routine, copies)
    for block in routine.blocks:
        grouper.run(block)
    for block in routine.blocks:
        grouper.phi_inputs(block)
    return grouper.found


def _is_light(node: Node) -> bool:
    """Masks, addresses and single steps may differ between values that then go on alike."""
    if node.op.name in PRIMITIVES:
        return node.type in INTEGERS or "*" in node.type
    return node.op.name in _PATCHES and all(each.op is CONSTANT for each in node.args[1:])


class _Grouper:
    def __init__(self, routine: Routine, copies: Copies) -> None:
        self.found, self._copies, self._ordering = Grouping(), copies, Ordering()
        self._numbers = itertools.count()
        self._outside: dict[Variable, Family] = {}
        self._epochs: dict[Node, float] = {}
        self._users: dict[Node, list[Node]] = {}
        for node in routine.nodes():
            for argument in node.args:
                self._users.setdefault(base(argument), []).append(node)

    def run(self, block: Block) -> None:
        self.found.groups[block] = []
        self._epochs = self._ordering.epochs(block.nodes)
        for phis in phi_arrays(block, self.found, self._copies, self._users):
            self._family(phis).variable = Variable(phis[0].type, len(phis))
        for level in self._levels(block):
            waiting = [node for node in level if node not in self.found.group]
            self._chains([self._copies.chains[n] for n in waiting if n in self._copies.chains])
            self._values([node for node in waiting if node not in self._copies.chains])
        placed = [node for node in block.nodes if node.home and node not in self.found.group]
        self._into_homes([node for node in placed if node not in self._copies.to_phis])
        self._effects(block)

    def _levels(self, block: Block) -> Iterator[list[Node]]:
        """The nodes that give values without a home. A chain counts as its last step."""
        steps = {n for last in block.nodes for n in self._copies.chains.get(last, ())[:-1]}
        level: dict[Node, int] = {}
        levels: dict[int, list[Node]] = {}
        for node in block.nodes:
            below = 0
            for argument in node.args:
                below = max(below, level.get(maker(base(argument)), 0))
            if node in steps:
                level[node] = below
                continue
            level[node] = below + 1 if _is_light(node) else below - below % _STOREY + _STOREY
            if node.parts and node.parts[0].home:
                self._family(list(node.parts), node.position).variable = node.parts[0].home[0]
            elif node.op.results and not (node.home or node in self._copies.to_phis):
                levels.setdefault(level[node], []).append(node)
        return (levels[number] for number in sorted(levels))

    def _family(self, values: list[Node], ready: float = -1) -> Family:
        family = Family(next(self._numbers), values[0].type, len(values), ready)
        for slot, value in enumerate(values):
            self.found.family[value], self.found.slot[value] = family, slot
        return family

    def _group(self, nodes: list[Node], family: Family | None, ordered: bool = False) -> Group:
        group = Group(nodes, min(node.position for node in nodes), family, ordered)
        self.found.groups[group.block].append(group)
        self.found.group.update(dict.fromkeys(nodes, group))
        if family:
            family.groups.append(group)
        return group

    def _family_of(self, value: Node) -> Family | None:
        value = base(value)
        if value.op is LEAF and value not in self.found.family:
            assert value.home
            variable, self.found.slot[value] = value.home
            if variable not in self._outside:
                self._outside[variable] = Family(
                    next(self._numbers), value.type, variable.size, -1, variable
                )
            self.found.family[value] = self._outside[variable]
        return self.found.family.get(value)

    def _signature(self, node: Node, skipped: int = -1) -> _Key:
        """Whole numbers may differ within a group, but no other constants."""
        if node.op.commutes and skipped != 0 and "*" not in node.type:
            first, second = (self._rank(each) for each in node.args[:2])
            if second < first:
                node.args[:2] = node.args[1::-1]
        key: list[object] = [node.op, node.type, node.guarded]
        for position, argument in enumerate(node.args):
            if argument.op is CONSTANT:
                wanted = node.op.wants(position)
                wanted = node.type if wanted == OWN else wanted
                whole = (
                    wanted in INTEGERS
                    or wanted == "number"
                    or (node.op.name in (*PRIMITIVES, "piece") and wanted == "any")
                )
                key.append(argument.bits if whole else argument)
            elif position != skipped:
                key.append(self._family_of(argument))
        return tuple(key)

    def _rank(self, value: Node) -> tuple[int, ...]:
        """Of two arguments that commute: an address first, then the larger family."""
        family = self._family_of(value)
        if not family:
            return (2,)
        place = -family.size, family.number, self.found.slot[base(value)]
        return (not self._ordering.array_at(value), *place)

    def _sorted(self, nodes: list[Node]) -> list[Node]:
        """Selects that each pass on another value go in the order of those, not of the masks."""
        passing = nodes[0].op is SELECT and len({tuple(n.args[1:]) for n in nodes}) == len(nodes)
        return sorted(nodes, key=lambda node: self._order(node, skipped=int(passing)))

    def _order(self, node: Node, skipped: int = 0) -> list[int]:
        key: list[int] = []
        for argument in node.args[skipped:]:
            value, flip, step = taken_apart(argument)
            key += self.found.slot.get(value, signed(value.value, value.bits or 1)), flip, step
        return key

    def _ready(self, nodes: list[Node]) -> float:
        families = {
            self._family_of(x) for node in nodes for x in node.args if base(x).block is node.block
        }
        return max((family.ready for family in families if family), default=-1)

    def _values(self, nodes: list[Node]) -> None:
        alike: dict[_Key, list[Node]] = {}
        for node in nodes:
            alone = node if node.op.writes or node.op.kept or node in self._copies.early else None
            alike.setdefault((*self._signature(node), self._epochs.get(node), alone), []).append(
                node
            )
        sets = [each for members in alike.values() for each in self._split(self._sorted(members))]
        for joined in self._joined(sets):
            nodes = [node for members in joined for node in members]
            if len(joined) > 1:
                nodes.sort(key=lambda node: self.found.slot[self._main(node)])
            first = min(node.position for node in nodes)
            ready = self._ready(nodes) if nodes[0].op.pure else first
            family = self._family([value for node in nodes for value in node.values], ready)
            for members in joined:
                self._group(members, family)
            if family.size >= 4 and not nodes[0].parts:
                self._patch(nodes, family, first)

    def _split(self, nodes: list[Node]) -> list[list[Node]]:
        """Arithmetic with unrelated constants is not one loop."""
        name = nodes[0].op.name
        if name == "load" and len(nodes) > 1:
            return self._split_loads(nodes)
        if len(nodes) == 1 or name not in PRIMITIVES or name in COMPARISONS or name == "select":
            return [nodes]
        if nodes[0].args[-1].op is not CONSTANT:
            return [nodes]
        constants = [node.args[-1].value for node in nodes]
        if (
            len(nodes) >= 4
            and regular_length([constants]) == len(nodes)
            and len(set(constants)) > 2
        ):
            return [nodes]
        by_constant: dict[int, list[Node]] = {}
        for node, value in zip(nodes, constants, strict=True):
            by_constant.setdefault(value, []).append(node)
        return list(by_constant.values())

    def _split_loads(self, loads: list[Node]) -> list[list[Node]]:
        """By the tile that they fill; and where they fit no loop together, by what uses them."""
        offsets = [taken_apart(load.args[0])[2] for load in loads]
        regular = regular_length([offsets]) == len(loads)
        by_use: dict[object, list[Node]] = {}
        for load in loads:
            users = [user for value in load.values for user in self._users.get(value, ())]
            tile = next(
                (user.home[0] for user in users if user.home and user.home[0].indexed), None
            )
            by_use.setdefault(tile or (None if regular or not users else users[0].op), []).append(
                load
            )
        return list(by_use.values())

    def _main(self, node: Node) -> Node:
        """The argument that a node passes on, as opposed to masks and factors."""

        def weight(value: Node) -> tuple[bool, int]:
            family = self._family_of(value)
            return (value.type == node.type, family.size) if family else (False, 0)

        return base(max(node.args, key=weight))

    def _joined(self, sets: list[list[Node]]) -> list[list[list[Node]]]:
        """Groups that each do the same to other members of one family give one family again."""
        found: list[list[list[Node]]] = []
        open_: dict[_Key, tuple[list[list[Node]], set[Node]]] = {}
        for nodes in sets:
            first = nodes[0]
            mains = {self._main(node) for node in nodes} if first.op.pure and first.args else set()
            family = self.found.family.get(next(iter(mains))) if len(mains) == len(nodes) else None
            if (
                not family
                or family.size < 4
                or first.parts
                or first.type in INTEGERS
                or "*" in first.type
            ):
                found.append([nodes])
                continue
            key = first.op, first.type, family
            earlier, taken = open_[key] if key in open_ else (list[list[Node]](), set[Node]())
            together = [node for members in (*earlier, nodes) for node in members]
            if (
                not earlier
                or taken & mains
                or self._ready(together) >= min(n.position for n in together)
            ):
                earlier, taken = [], set()
                open_[key] = earlier, taken
                found.append(earlier)
            earlier.append(nodes)
            taken |= mains
        return found

    def _patch(self, members: list[Node], family: Family, first: float) -> None:
        """Where a few members take one more step before all go on alike, do that in place."""
        sole = {each: users[0] for each in members if len(users := self._users.get(each, [])) == 1}
        by_op: dict[object, list[Node]] = {}
        for user in sole.values():
            by_op.setdefault(user.op, []).append(user)
        usual = max(by_op, key=lambda what: len(by_op[what]), default=None)
        for what, nodes in by_op.items():
            if what is usual or not all(self._is_patch(n, sole, usual, first) for n in nodes):
                continue
            if len({self._signature(node) for node in nodes}) == 1:
                for node in nodes:
                    self.found.family[node], self.found.slot[node] = (
                        family,
                        self.found.slot[node.args[0]],
                    )
                self._group(sorted(nodes, key=self._order), family).place = first + 0.5
                family.ready = max(family.ready, first + 0.5)

    def _is_patch(self, node: Node, sole: dict[Node, Node], usual: object, first: float) -> bool:
        source, *others = node.args
        return (
            source in sole
            and (node.type, node.block, node.op.results) == (source.type, source.block, 1)
            and node.op.name in _PATCHES
            and not (node.op.writes or node.guarded)
            and self._epochs.get(node, -1) < first
            and all(each.op is CONSTANT for each in others)
            and all(user.op is usual for user in self._users[node])
        )

    def _chains(self, chains: list[list[Node]]) -> None:
        alike: dict[tuple[_Key, ...], list[list[Node]]] = {}
        for seed, *steps in chains:
            key = (
                self._signature(seed),
                *(self._signature(s, accumulator_position(s)) for s in steps),
            )
            alike.setdefault(key, []).append([seed, *steps])
        for key, members in alike.items():
            members.sort(key=lambda chain: self._order(chain[1]))
            place = min(chain[-1].position for chain in members)
            ready = self._ready([node for chain in members for node in chain])
            family = self._family([chain[-1] for chain in members], ready)
            family.variable = Variable(family.type, family.size)
            for slot, chain in enumerate(members):
                for node in chain:
                    self.found.family[node], self.found.slot[node] = family, slot
            for _, run in itertools.groupby(range(len(key)), key.__getitem__):
                numbers = list(run)
                nodes = [chain[number] for chain in members for number in numbers]
                self._group(nodes, family, ordered=True).place = place

    def _into_homes(self, copies: list[Node]) -> None:
        alike: dict[_Key, list[Node]] = {}
        for node in copies:
            assert node.home
            alike.setdefault((node.home[0], *self._signature(node)), []).append(node)
        for nodes in alike.values():
            self._group(nodes, None)

    def phi_inputs(self, block: Block) -> None:
        copies = [node for node in block.nodes if node in self._copies.to_phis]
        for copy in copies:
            phi = self._copies.to_phis[copy]
            variable = self.found.family[phi].variable
            assert variable
            copy.home = variable, self.found.slot[phi]
        self._into_homes(sorted(copies, key=lambda copy: copy.home[1] if copy.home else 0))

    def _effects(self, block: Block) -> None:
        """A write joins the last group of its kind, if it may pass all that lies between."""
        effects: list[Node] = []
        latest: dict[_Key, tuple[Group, int]] = {}
        for node in block.nodes:
            if node.op.pure:
                continue
            if node not in self.found.group:
                key = self._effect_key(node)
                group, start = latest.get(key, (None, 0))
                if group and node.op.writes and self._may_join(node, group, effects[start:]):
                    group.nodes.append(node)
                    self.found.group[node] = group
                else:
                    latest[key] = self._group([node], None, ordered=True), len(effects)
            effects.append(node)
        for group in self.found.groups[block]:
            if group.op.name == "store" and len(group.nodes) > 2:
                self._sort_if_apart(group)

    def _sort_if_apart(self, group: Group) -> None:
        """Stores at distinct offsets from one address may go in any order."""
        stores = sorted(group.nodes, key=lambda store: taken_apart(store.args[0])[2])
        alike = len({taken_apart(store.args[0])[:2] for store in stores}) == 1
        if alike and not any(self._ordering.conflict(*pair) for pair in itertools.pairwise(stores)):
            group.other_order = stores

    def _effect_key(self, node: Node) -> _Key:
        held = sum(shape.size for shape in node.op.shapes)
        if not held:
            return self._signature(node)
        rest = (self._family_of(each) or each.bits for each in node.args[held:])
        return (node.op, node.guarded, node.args[0].home and node.args[0].home[0], *rest)

    def _may_join(self, node: Node, group: Group, since: list[Node]) -> bool:
        return len(since) < _FARTHEST and not any(
            self.found.group[each] is not group
            and (each.op.kept or self._ordering.conflict(each, node))
            for each in reversed(since)
        )
