"""Chooses the groups to write within the expressions that use them. The rest get variables."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections import Counter

from ptxsplice.lift.builder import PIECE, SELECT
from ptxsplice.lift.graph import COPY, INTEGERS, PHI, Node, Routine, Variable
from ptxsplice.lift.groups import Group, Grouping
from ptxsplice.lift.offsets import base
from ptxsplice.lift.passes.copies import Copies
from ptxsplice.lift.passes.ordering import Ordering
from ptxsplice.lift.tokens import count_tokens

_LONGEST = 52  # tokens of one expression
_Site = tuple[Group, int]


def fold_expressions(routine: Routine, grouping: Grouping, copies: Copies) -> None:
    uses = Counter(base(each) for node in routine.nodes() for each in node.args)
    sites: dict[Group, dict[_Site, None]] = {}
    for groups in grouping.groups.values():
        for group in groups:
            for node in group.nodes:
                for position, argument in enumerate(node.args):
                    if source := grouping.group.get(base(argument)):
                        sites.setdefault(source, {})[group, position] = None
    folder = _Folder(grouping, copies, uses, sites)
    for groups in grouping.groups.values():
        _set_deadlines(groups)
        for group in groups:
            folder.decide(group)
    for value, family in grouping.family.items():
        if not value.home and not (family.groups and family.groups[0].folded):
            family.variable = family.variable or Variable(family.type, family.size)
            value.home = family.variable, grouping.slot[value]


def _set_deadlines(groups: list[Group]) -> None:
    ordering = Ordering()
    effects = sorted(
        (group for group in groups if not group.op.pure), key=lambda group: group.place
    )
    writes = [group for group in effects if group.op.writes]
    places = [group.place for group in writes]
    for group, following in zip(effects, [*effects[1:], None], strict=False):
        if group.op.writes:
            group.deadline = following.place + 0.25 if following else group.deadline
            continue
        for later in range(bisect_right(places, group.place), len(writes)):
            arrays = {ordering.array(node): node for node in writes[later].nodes}.values()
            if any(ordering.may_touch(a, b) for a in arrays for b in group.nodes):
                group.deadline = places[later]
                break


class _Folder:
    def __init__(
        self,
        grouping: Grouping,
        copies: Copies,
        uses: Counter[Node],
        sites: dict[Group, dict[_Site, None]],
    ) -> None:
        self._grouping, self._copies, self._uses, self._sites = grouping, copies, uses, sites
        self._sizes: dict[Group, int] = {}
        self._anchored: set[Group] = set()  # those that read, or hold a folded group that does

    def decide(self, group: Group) -> None:
        size = self._sizes[group] = self._fitted_size(group)
        inner = [each for each in self._folded_sources(group) if each in self._anchored]
        if inner or not group.op.pure:
            self._anchored.add(group)
            group.deadline = min([group.deadline, *(each.deadline for each in inner)])
        group.folded = self._may_fold(group) and self._pays(group, size)

    def _folded_sources(self, group: Group) -> list[Group]:
        sources = (self._grouping.group.get(base(each)) for each in group.nodes[0].args)
        return [each for each in sources if each and each.folded]

    def _fitted_size(self, group: Group) -> int:
        """Where an expression would be too long, its longest parts get variables after all."""
        while (size := self._size(group)) > _LONGEST:
            longest = max(self._folded_sources(group), key=self._sizes.__getitem__, default=None)
            if longest is None or self._sizes[longest] < 10:
                break
            longest.folded = False
        return size

    def _size(self, group: Group) -> int:
        node = group.nodes[0]
        size = count_tokens(re.sub(r"\$\d+|\$\[.*?\]", "", node.op.form)) if node.op.form else 1
        for argument in node.args[sum(shape.size for shape in node.op.shapes) :]:
            value = base(argument)
            source, family = self._grouping.group.get(value), self._grouping.family.get(value)
            reference = 5 if family and family.size > 1 else 1
            size += self._sizes[source] if source and source.folded else reference
            size += 4 * (value is not argument)
        return size

    def _may_fold(self, group: Group) -> bool:
        node, family, sites = group.nodes[0], group.family, self._sites.get(group)
        if not family or not sites or len(family.groups) > 1 or family.variable:
            return False
        if node.parts or node.guarded or node.op.kept or "$R" in node.op.form:
            return False
        if (
            node.op.name == "symbol"
            or node in self._copies.early
            or (node.op is COPY and node.args[0].op is PHI)
        ):
            return False
        if any(user.block is not group.block for user, _ in sites):
            return False
        return group not in self._anchored or (
            all(self._uses[each] == 1 for each in group.nodes)
            and (len(sites) == 1 or not node.op.writes)
            and all(user.place < group.deadline and not _is_lazy(user, at) for user, at in sites)
        )

    def _pays(self, group: Group, size: int) -> bool:
        """Only short expressions are written twice, or worked out again for each use."""
        node, sites = group.nodes[0], len(self._sites[group])
        once = all(self._uses[each] == 1 for each in group.nodes)
        widens = node.op is PIECE or node.op.form in ("float($0)", "widened($0)")
        if not (once or widens or node.type in INTEGERS or "*" in node.type):
            return False
        if sites == 1:
            return once or widens or node.type != "bool" or size < 16
        if len(group.nodes) == 1:
            return size * sites <= size + sites + 2
        return size <= (14 if widens else 10) or (once and sites == 2 and size <= 18)


def _is_lazy(user: Group, position: int) -> bool:
    """Whether C++ may skip an argument."""
    node = user.nodes[0]
    if node.guarded:
        return position < len(node.args) - 1
    return (position > 0 and node.op is SELECT) or (
        node.bits == 1 and node.op.name in ("and", "or")
    )
