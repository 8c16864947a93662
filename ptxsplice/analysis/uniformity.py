"""What is provably the same for all the threads of a warp: values, and reaching an instruction."""

from __future__ import annotations

from collections.abc import Sequence

from ptxsplice.analysis.cfg import Block, Cfg
from ptxsplice.analysis.conditions import comparison
from ptxsplice.analysis.reaching import Reaching, RegisterValue
from ptxsplice.analysis.shape import BlockShape
from ptxsplice.ir.effects import Effects
from ptxsplice.ir.model import Function, Instruction, Register, Special, Variable, leaves

_PER_BLOCK = frozenset(
    {"%ntid", "%ctaid", "%nctaid", "%gridid", "%nwarpid", "%nsmid", "%dynamic_smem_size"}
    | {"%clusterid", "%nclusterid", "%cluster_ctaid", "%cluster_nctaid", "%cluster_ctarank"}
    | {"%cluster_nctarank", "%total_smem_size", "%is_explicit_cluster"}
)
_THREAD_INDICES = {"%tid.x": 0, "%tid.y": 1, "%tid.z": 2}
_SEEN_ALIKE = frozenset({"global", "shared", "const", "param"})
_ALL_LANES = (-1, 0xFFFFFFFF)


class Uniformity:
    """Everything counts as uniform until a reason to doubt it spreads there.

    A `.func` is taken to be entered by whole warps, with arguments that may differ.

    With `whole_block`, read "the threads of a block that have not ended" for "a warp" throughout.
    """

    def __init__(
        self,
        function: Function,
        cfg: Cfg,
        effects: Sequence[Effects],
        reaching: Reaching,
        shape: BlockShape,
        whole_block: bool = False,
    ) -> None:
        self._cfg, self._effects, self._reaching, self._shape = cfg, effects, reaching, shape
        self._function, self._whole_block = function, whole_block
        self._varying: set[RegisterValue | Instruction] = (
            set()
        )  # values, and branches that may split
        self._dependents: dict[RegisterValue | Block, list[RegisterValue | Instruction]] = {}
        self._seen: set[RegisterValue | Instruction] = set()
        self._split: dict[Block, tuple[Instruction, Block]] = {}  # by which branch, until where
        for block in cfg.blocks:
            if len(block.successors) > 1 and cfg.reachable(block) and (last := cfg.last(block)):
                self._explore(last)

    def value(self, index: int, register: Register) -> bool:
        """Whether all of a warp's threads hold one value in a register before an instruction."""
        value = self._reaching.before(index, register)
        self._explore(value)
        return value not in self._varying

    def reached(self, index: int) -> bool:
        """Whether a warp comes to an instruction whole or not at all; its own guard aside."""
        return self.splitting_branch(index) is None

    def splitting_branch(self, index: int) -> Instruction | None:
        """A branch or exit that may keep part of a warp away from an instruction."""
        split = self._split.get(self._cfg.block_at[index])
        return split[0] if split else None

    def _explore(self, root: RegisterValue | Instruction) -> None:
        if root in self._seen:
            return
        self._seen.add(root)
        work, doubted = [root], []
        for node in work:
            needs = self._needs(node)
            if needs is None or any(n in self._varying or n in self._split for n in needs):
                doubted.append(node)
                continue
            for need in needs:
                self._dependents.setdefault(need, []).append(node)
                if isinstance(need, RegisterValue) and need not in self._seen:
                    self._seen.add(need)
                    work.append(need)
        while doubted:
            node = doubted.pop()
            if node not in self._varying:
                self._varying.add(node)
                for cause in [node] if isinstance(node, RegisterValue) else self._diverge(node):
                    doubted += self._dependents.pop(cause, ())

    def _diverge(self, branch: Instruction) -> list[Block]:
        """Mark the blocks between a branch and where its paths meet; return the new ones."""
        cfg = self._cfg
        home = cfg.block_at[branch.index]
        if home in self._split or (self._whole_block and self._only_ends_threads(home)):
            return []
        meeting, marked = cfg.post_dominator(home), []
        work, seen = list(home.successors), {meeting, cfg.exit}
        while work:
            if (block := work.pop()) in seen:
                continue
            seen.add(block)
            if block not in self._split:
                self._split[block] = branch, meeting
                marked.append(block)
                work += block.successors
            elif not cfg.post_dominates(until := self._split[block][1], meeting):
                work.append(until)
        return marked

    def _only_ends_threads(self, block: Block) -> bool:
        going_on = (s for s in block.successors if not self._cfg.ends_at(s.first))
        return self._function.is_entry and sum(1 for _ in going_on) <= 1

    def _needs(self, node: RegisterValue | Instruction) -> list[RegisterValue | Block] | None:
        """What must be uniform for this to be; None if it may vary regardless."""
        if isinstance(node, Instruction):
            return self._read(node) if self._operands_alike(node) else None
        older: list[RegisterValue | Block] = list(self._reaching.inputs(node))
        if (instruction := node.instruction) is None:
            return older if node.join else None
        sources = self._sources(instruction)
        if sources is None:
            return None
        if instruction.guard is not None:
            sources.append(self._reaching.before(instruction.index, instruction.guard))
        return [*older, *sources, self._cfg.block_at[instruction.index]]

    def _read(self, instruction: Instruction) -> list[RegisterValue | Block]:
        reads = self._effects[instruction.index].reads
        return [self._reaching.before(instruction.index, register) for register in reads]

    def _sources(self, instruction: Instruction) -> list[RegisterValue | Block] | None:
        operation, operands = instruction.operation, instruction.operands
        if self._whole_block and operation.collective:
            return None
        if not self._whole_block and self._drops_lane(instruction):
            return []
        if (
            operation.name in ("vote", "redux")
            and self._reaching.literal(instruction.index, operands[-1]) in _ALL_LANES
        ):
            return []
        if operation.name in ("bar.red", "barrier.red"):
            return []
        if operation.name == "shfl" and operation.mode == "idx" and "members" in instruction.named:
            lane, clamp, members = (
                self._reaching.literal(instruction.index, o) for o in operands[2:]
            )
            return [] if lane is not None and clamp == 31 and members in _ALL_LANES else None
        loads = (
            operation.name in ("ld", "ldu")
            and not operation.ordered
            and operation.loads[0] in _SEEN_ALIKE
        )
        if loads and operation.loads[0] == "param" and not self._function.is_entry:
            return None
        if (loads or operation.pure) and self._operands_alike(instruction):
            return self._read(instruction)
        return None

    def _operands_alike(self, instruction: Instruction) -> bool:
        """Whether the special registers and variables that it names are the same for a warp."""
        for leaf in leaves(instruction.operands):
            if isinstance(leaf, Special):
                axis = _THREAD_INDICES.get(leaf.name)
                if leaf.name.partition(".")[0] not in _PER_BLOCK and (
                    axis is None or self._whole_block or not self._shape.same_in_warp(axis)
                ):
                    return False
            elif isinstance(leaf, Variable) and (
                leaf.space == "local"
                or (leaf.space == "param" and leaf not in self._function.params)
            ):
                return False
        return True

    def _drops_lane(self, instruction: Instruction) -> bool:
        """Whether it computes something of `%tid.x / 32` alone, as the choice of a warp does."""
        operands, index = instruction.operands, instruction.index
        if len(operands) != 3 or not self._shape.whole_warps:
            return False
        if self._reaching.origin(index, operands[1]) != Special("%tid.x"):
            return False
        name, number = (
            instruction.opcode.name,
            self._reaching.literal(instruction.index, operands[2]),
        )
        if number is None:
            return False
        if name == "setp" and isinstance(operands[0], Register):
            test = comparison(self._reaching.written(index, operands[0]))
            edge = {"lt": 0, "ge": 0, "le": 31, "gt": 31}.get(test.relation) if test else None
            return number % 32 == edge
        return number >= 5 if name == "shr" else name in ("and", "div") and number % 32 == 0
