"""Nodes that are written as one statement in a loop, and values that lie in one array."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

from ptxsplice.lift.graph import Block, Node, Op, Variable, maker
from ptxsplice.lift.offsets import base


@dataclass(eq=False, slots=True, repr=False)
class Family:
    """Values of one type that have a place each, whether or not they get a variable."""

    number: int
    type: str
    size: int
    ready: float = -1  # the place of the last effect that any of them depends on
    variable: Variable | None = None
    groups: list[Group] = field(default_factory=list)


@dataclass(eq=False, slots=True, repr=False)
class Group:
    """Nodes of one op, whose arguments at each position come from one family."""

    nodes: list[Node]
    place: float  # where in its block it runs: no later than its first node did
    family: Family | None = None  # of its results
    ordered: bool = False  # its nodes must run in this order
    other_order: list[Node] | None = None  # in which they may run all the same
    folded: bool = False  # written within the expressions that use it
    deadline: float = math.inf  # it reads memory that is written at this place

    @property
    def op(self) -> Op:
        return self.nodes[0].op

    @property
    def block(self) -> Block:
        block = self.nodes[0].block
        assert block
        return block


@dataclass
class Grouping:
    groups: dict[Block, list[Group]] = field(default_factory=dict)  # each after its arguments'
    group: dict[Node, Group] = field(default_factory=dict)
    family: dict[Node, Family] = field(default_factory=dict)
    slot: dict[Node, int] = field(default_factory=dict)

    def sources(self, group: Group) -> list[Group]:
        """The groups of the same block that make its arguments."""
        found = {
            self.group.get(maker(base(each))): None for node in group.nodes for each in node.args
        }
        return [each for each in found if each and each is not group and each.block is group.block]

    def reads(self, node: Node) -> list[Node]:
        """The values that a node's expression takes from variables."""
        found, work = [], list(node.args)
        while work:
            value = base(work.pop())
            if value.home:
                found.append(value)
            else:
                work += value.args
        return found
