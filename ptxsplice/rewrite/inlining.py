"""Puts a callee's PTX in place of each call of it.

The body goes into a scope of its own, so its registers keep their names and hide the caller's.
Arguments and results pass through fresh registers, which ptxas coalesces away.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import cache

from ptxsplice import ir
from ptxsplice.ir.glue import fresh_stem, indented
from ptxsplice.ir.model import (
    Address,
    Function,
    Group,
    Instruction,
    Label,
    Module,
    Operand,
    Register,
    Symbol,
    Variable,
    leaves,
)
from ptxsplice.ir.printer import Named, declaration, guard_text, show
from ptxsplice.probes import cut_notes
from ptxsplice.rewrite.edits import composed
from ptxsplice.rewrite.parameters import Parameter, in_local_memory
from ptxsplice.source import Edit, Span, Unsupported
from ptxsplice.source.heap import collector_paused

_STATIC = ("shared", "global", "const")  # one instance, however many times it is declared


def inlined(
    function: Function, edits: Sequence[Edit], callees: Collection[str], outlined: Collection[str]
) -> list[Edit]:
    """A splice's edits, with these callees inlined, and all the new functions that they call."""
    if not callees:
        return list(edits)
    original = function.module
    with collector_paused():
        module = ir.parse(original.source.patched(edits), f"{original.source.name} (spliced)")
        added = [f for name, f in module.functions.items() if name not in original.functions]
        inliner = _Inliner(module.functions[function.name], added, callees, outlined)
        return composed(edits, inliner.edits(parameter_stem(original)))


def parameter_stem(original: Module) -> str:
    """How the names of the registers begin that carry arguments and results."""
    return f"%{fresh_stem(original)}_passed"


class _Inliner:
    def __init__(
        self,
        caller: Function,
        added: Iterable[Function],
        callees: Collection[str],
        outlined: Collection[str],
    ) -> None:
        self._caller, self._module = caller, caller.module
        self._added = [each for each in added if each.defined]
        self._callees, self._outlined = callees, outlined
        self._stem = fresh_stem(self._module, "inl")
        self._users = cache(_users)
        self._expanded: dict[Function, None] = {}
        self._statics: dict[Variable, str] = {}
        self._parameter_stem, self._count = "", 0

    def edits(self, parameter_stem: str) -> list[Edit]:
        self._parameter_stem = parameter_stem
        found = self._calls([self._caller], {}, {})
        top = self._caller.span.start
        moved = self._declared_too_late()
        texts = [span.text for span in moved] + self._static_declarations()
        found.append(Edit(top, top, "".join(f"{text}\n" for text in texts)))
        found += (Edit(span.start, span.end, "") for span in (*moved, *self._unused()))
        return found

    def _fresh(self, prefix: str) -> str:
        self._count += 1
        return f"{prefix}{self._count}"

    def _callee(self, instruction: Instruction, depth: int) -> Function | None:
        """The function to inline here, if any. Below the first call, that is any new one."""
        named = instruction.named["function"] if instruction.opcode.name == "call" else None
        if not isinstance(named, Symbol) or not isinstance(named.target, Function):
            return None
        callee = named.target.alias_of or named.target
        wanted = callee in self._added and (depth > 1 or callee.name in self._callees)
        return callee if wanted else None

    def _calls(
        self, stack: Sequence[Function], texts: dict[Instruction, str], names: Mapping[Named, str]
    ) -> list[Edit]:
        """Edits that inline the calls of the innermost function, and put in the given `texts`."""
        function = stack[-1]
        instructions = function.body.instructions
        calls = {i: callee for i in instructions if (callee := self._callee(i, len(stack)))}
        parameters = self._parameters(function, calls)
        for variable, parameter in parameters.items():
            for user in self._users(function)[variable]:
                if user not in calls:
                    texts[user] = parameter.access(user, self._stem)
        texts |= {i: self._expand(i, callee, stack, parameters) for i, callee in calls.items()}
        for named in names:
            for user in self._users(function)[named]:
                texts.setdefault(user, show(user, lambda x: names.get(x, x.name)))
        edits = [Edit(each.start, each.end, text) for each, text in texts.items()]
        for span in dict.fromkeys(variable.span for variable in parameters):
            declared = [
                line
                for each in function.body.variables
                if each.span == span
                for line in (
                    parameters[each].declarations()
                    if each in parameters
                    else [f"{declaration(each)};"]
                )
            ]
            edits.append(Edit(span.start, span.end, "\n\t".join(declared)))
        return edits

    def _parameters(
        self, function: Function, calls: Mapping[Instruction, Function]
    ) -> dict[Variable, Parameter]:
        """A new home for each `.param` variable of these calls, which both ends then use."""
        users: dict[Variable, list[Instruction]] = defaultdict(list)
        for call, callee in calls.items():
            for actual, formal in _pairs(call, callee):
                if formal.space != "param" and not isinstance(actual, Symbol):
                    continue
                passed = actual.target if isinstance(actual, Symbol) else None
                own = passed in function.body.variables
                if not (own and isinstance(passed, Variable) and passed.space == formal.space):
                    raise _refusal(call, f"{formal.name} is not passed as it is declared")
                users[passed] += self._users(callee)[formal]
        for variable, found in users.items():
            found += (each for each in self._users(function)[variable] if each not in calls)
            if call_too := next((each for each in found if each.opcode.name == "call"), None):
                raise _refusal(call_too, "it passes on a parameter of a call that is inlined")
        return {v: Parameter(self._fresh(self._parameter_stem), v, u) for v, u in users.items()}

    def _expand(
        self,
        call: Instruction,
        callee: Function,
        stack: Sequence[Function],
        parameters: Mapping[Variable, Parameter],
    ) -> str:
        self._require_movable(call, callee, stack)
        self._expanded[callee] = None
        site, body = self._fresh(f"${self._stem}_"), callee.body
        texts: dict[Instruction, str] = {}
        for each in body.instructions:
            if each.opcode.name == "ret":
                is_last = each is body.instructions[-1]
                texts[each] = "" if is_last else f"{guard_text(each)}bra {site}_end;"
            elif _reads_parameter_by_address(each):
                texts[each] = in_local_memory(each)
        outer: list[str] = []  # statements around the callee's scope, and just inside it
        enter: list[str] = []
        leave, after = [], []
        for actual, formal in _pairs(call, callee):
            if isinstance(actual, Symbol) and isinstance(actual.target, Variable):
                parameter = parameters[actual.target]
                texts |= {i: parameter.access(i, self._stem) for i in self._users(callee)[formal]}
                continue
            # A register is copied twice, since the formal's name may hide the actual's.
            if formal.vector > 1 or formal.type.endswith("8"):
                raise _refusal(call, f"{formal.name} is a vector or a byte")
            between = self._fresh(self._parameter_stem)
            move = "mov.pred" if formal.type == "pred" else f"mov.b{8 * formal.size}"
            outer.insert(0, f".reg .{formal.type} {between};")
            enter.insert(0, f"{declaration(formal)};")
            if formal in callee.params:
                outer.append(f"{move} {between}, {show(actual)};")
                enter.append(f"{move} {formal.name}, {between};")
            elif isinstance(actual, Register):
                leave.append(f"{move} {between}, {formal.name};")
                after.append(f"{move} {actual.name}, {between};")
        if call.guard:
            outer.append(f"@{'!' * (not call.negated)}{call.guard.name} bra {site}_skip;")
            after.append(f"{site}_skip:")
        text = self._body(callee, site, [*stack, callee], texts)
        if len(stack) == 1 and callee.name not in self._outlined:
            text = cut_notes.inlined(text)
        inner = "{\n" + indented([*enter, text, f"{site}_end:", *leave]) + "\t}"
        return "{\n" + indented([*outer, inner, *after]) + "\t}" if outer else inner

    def _body(
        self, callee: Function, site: str, stack: Sequence[Function], texts: dict[Instruction, str]
    ) -> str:
        """With labels that are unique in the module, and without its static variables."""
        body, source = callee.body, self._module.source
        names: dict[Named, str] = {x: f"{site}_{n}" for n, x in enumerate(body.labels)}
        statics = [variable for variable in body.variables if variable.space in _STATIC]
        for variable in statics:
            fresh = self._fresh(f"{self._stem}_static")
            names[variable] = self._statics.setdefault(variable, fresh)
        edits = self._calls(stack, texts, names)
        edits += (Edit(span.start, span.end, "") for span in {each.span for each in statics})
        for label in body.labels:
            start = label.span.start
            if label.kind == "branchtargets":
                targets = ", ".join(names[target] for target in label.targets)
                text = f"{names[label]}: .branchtargets {targets}"
                edits.append(Edit(start, source.text.index(";", start), text))
            else:
                edits.append(Edit(start, start + len(label.name), names[label]))
        assert callee.body_span
        return source.patched(edits, callee.body_span.start, callee.body_span.end)

    def _require_movable(
        self, call: Instruction, callee: Function, stack: Sequence[Function]
    ) -> None:
        if callee in stack:
            raise _refusal(call, f"{callee.name} is recursive")
        hiding = {
            variable.name
            for each in stack
            for variable in (*each.params, *each.returns, *each.body.variables)
            if not variable.count
        }
        hiding.update(label.name for label in self._caller.body.labels)
        for named, (user, *_) in list(self._users(callee).items()):
            if self._is_global(named) and named.name in hiding:
                raise _refusal(user, f"the caller has a {named.name} of its own")
        for each in callee.body.instructions:
            if each.opcode.name == "alloca":
                raise _refusal(each, "its memory would no longer be freed on return")

    def _is_global(self, named: Named) -> bool:
        return isinstance(named, Function) or self._module.variables.get(named.name) is named

    def _declared_too_late(self) -> list[Span]:
        """What the inlined code names, and the text declares only after the caller."""
        top, spans = self._caller.span.start, set()
        work: list[Variable] = []
        for function in self._expanded:
            for named, users in self._users(function).items():
                if isinstance(named, Variable) and self._is_global(named):
                    work.append(named)
                elif isinstance(named, Function) and named.declared_at > top:
                    left = [each for each in users if not self._callee(each, 2)]
                    if left and named.defined:
                        raise _refusal(left[0], f"it needs {named.name}, which is defined later")
                    spans.update([named.span] * bool(left))
        for variable in work:
            if variable.span.start > top and variable.span not in spans:
                spans.add(variable.span)
                words = set(re.findall(r"[\w$%]+", variable.span.text))
                work += (v for name, v in self._module.variables.items() if name in words)
        return sorted(spans, key=lambda span: span.start)

    def _static_declarations(self) -> list[str]:
        spans = dict.fromkeys(variable.span for variable in self._statics)
        return [
            _renamed(
                span.text, {v.name: name for v, name in self._statics.items() if v.span == span}
            )
            for span in spans
        ]

    def _unused(self) -> Iterator[Span]:
        """The definitions and prototypes of the new functions that nothing calls any more."""
        initialised = " ".join(v.span.text for v in self._module.variables.values() if v.read_init)
        kept = [f for f in self._added if f.name in initialised]
        for named, users in self._users(self._caller).items():
            if named in self._added and not all(self._callee(each, 1) for each in users):
                kept += [named] if isinstance(named, Function) else []
        for function in kept:
            kept += (f for f in self._added if f in self._users(function) and f not in kept)
        for function in self._added:
            if function not in kept:
                yield function.span
                head = re.compile(rf"(?<![\w$%]){re.escape(function.name)}\s*(?:\(|;|$)")
                yield from (span for span in self._module.prototypes if head.search(span.text))
            elif any(variable in self._statics for variable in function.body.variables):
                raise Unsupported(
                    f"{function.name} has static variables, and is both inlined and called",
                    function.span,
                    hint="inline all the callees that use it, or none",
                )


def _users(function: Function) -> dict[Named, list[Instruction]]:
    """The instructions that name each variable, label and function."""
    found: dict[Named, dict[Instruction, None]] = defaultdict(dict)
    for instruction in function.body.instructions:
        for leaf in leaves(instruction.operands):
            if isinstance(leaf, (Variable, Label, Function)):
                found[leaf][instruction] = None
    return _Users({named: list(users) for named, users in found.items()})


class _Users(dict[Named, list[Instruction]]):
    def __missing__(self, named: Named) -> list[Instruction]:
        return []


def _renamed(declaration: str, names: Mapping[str, str]) -> str:
    return re.sub(r"(?<![\w$%.])[\w$%]+", lambda word: names.get(word[0], word[0]), declaration)


def _pairs(call: Instruction, callee: Function) -> Iterator[tuple[Operand, Variable]]:
    """Each actual with its formal."""
    for role, formals in (("results", callee.returns), ("arguments", callee.params)):
        actuals = call.named.get(role)
        yield from zip(actuals.items if isinstance(actuals, Group) else (), formals, strict=False)


def _reads_parameter_by_address(instruction: Instruction) -> bool:
    bases = (each.base for each in instruction.operands if isinstance(each, Address))
    return any(isinstance(x, Register) for x in bases) and instruction.operation.space == "param"


def _refusal(at: Instruction, why: str) -> Unsupported:
    return Unsupported(f"this cannot be inlined: {why}", at.span, hint="leave it a call")
