"""Probes that write to a buffer of their own, so that the kernel's signature stays as it is.

A module variable, all zeros until the host fills it, says where everything lies:

    u64 table, u64 counters, u32 entries of the table, u32 probed threads, u64 unused,
    then for each part: u64 records, u64 room for so many visits

`table[block]` is 0, or one more than the number of the block's first thread. A thread has its own
counters (probes passed, then visits to each part) and its own records, so nothing races. A record
is the part's words and then the count of probes passed, which marks it as written.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence

from ptxsplice.ir.model import Function, Register
from ptxsplice.probes.points import Part, Point
from ptxsplice.probes.sites import ProbeSite
from ptxsplice.probes.stores import LOCATE, guarded

VARIABLE = "directory"  # after the module's fresh prefix
_HEADER_BYTES = 32


def record_words(part: Part) -> int:
    """With its mark, and padded so that every record takes 16-byte stores."""
    return (len(part.columns) + 4) // 4 * 4


class BufferSink:
    """A `replayed` site also takes back the values that the host left in its records."""

    copies_words = False

    def __init__(self, sites: Sequence[ProbeSite], replayed: Collection[str] = ()) -> None:
        parts = (part for site in sites for part in site.parts)
        self._number = {part: number for number, part in enumerate(parts)}
        self._replayed = replayed

    def declarations(self) -> list[str]:
        return [f".global .align 16 .b8 #{VARIABLE}[{_HEADER_BYTES + 16 * len(self._number)}];"]

    def prologue(self, function: Function) -> list[str]:
        return [
            ".reg .pred #on; .reg .b32 #thread, #threads; .reg .b64 #counters;",
            "{ .reg .b32 #block, #x, #y; .reg .b64 #table;",
            *LOCATE,
            f"ld.global.v2.u64 {{#table, #counters}}, [#{VARIABLE}];",
            f"ld.global.v2.u32 {{#x, #threads}}, [#{VARIABLE}+16];",
            "setp.lt.u32 #on, #block, #x;",
            "mad.wide.u32 #table, #block, 4, #table;",
            "mov.u32 #x, 0; @#on ld.global.u32 #x, [#table];",
            "setp.ne.u32 #on, #x, 0;",
            "add.u32 #thread, #thread, #x; sub.u32 #thread, #thread, 1;",
            f"mad.wide.u32 #counters, #thread, {4 + 4 * len(self._number)}, #counters; }}",
        ]

    def store(self, site: ProbeSite, part: Part, point: Point, words: Sequence[str]) -> list[str]:
        number = self._number[part]
        narrow, on = guarded(point, "#on")
        code = [
            ".reg .pred #room; .reg .b32 #visit, #clock, #x; .reg .b64 #record, #visits;",
            *narrow,
            f"@!{on} bra #done;",  # ptxas takes a fifth longer if each access has a guard instead
            f"ld.global.v2.u64 {{#record, #visits}}, [#{VARIABLE}+{_HEADER_BYTES + 16 * number}];",
            f"ld.global.u32 #visit, [#counters+{4 + 4 * number}];",
            "ld.global.u32 #clock, [#counters];",
            f"add.u32 #x, #visit, 1; st.global.u32 [#counters+{4 + 4 * number}], #x;",
            "add.u32 #clock, #clock, 1; st.global.u32 [#counters], #clock;",
            "cvt.u32.u64 #x, #visits; setp.lt.u32 #room, #visit, #x;",
            "mad.lo.u32 #x, #visit, #threads, #thread;",
            f"mad.wide.u32 #record, #x, {4 * record_words(part)}, #record;",
        ]
        stores = [
            f"@#room st.global{shape} {place}, {new};"
            for shape, place, new in _vectors([*words, "#clock"])
        ]
        return [
            *code,
            *(_exchange(point, stores) if site.name in self._replayed else stores),
            "#done:",
        ]


def _exchange(point: Point, stores: list[str]) -> list[str]:
    """Around the stores, move what the record held into the point's 32- and 64-bit registers."""
    old = [f"#old{index}" for index in range(sum(read.words for read in point.reads))]
    code = [f".reg .b32 #old<{len(old)}>;"]
    code += (f"@#room ld.global{shape} {words}, {place};" for shape, place, words in _vectors(old))
    code += stores
    for read in point.reads:
        words, old = ", ".join(old[: read.words]), old[read.words :]
        if isinstance(read.value, Register) and read.value.bits in (32, 64):
            source = f"{{{words}}}" if read.words > 1 else words
            code.append(f"@#room mov.b{read.value.bits} {read.value.name}, {source};")
    return code


def _vectors(words: Sequence[str]) -> Iterator[tuple[str, str, str]]:
    """The type, address and operand of the widest accesses that cover a record."""
    done = 0
    while done < len(words):
        size = next(size for size in (4, 2, 1) if done + size <= len(words))
        listed = ", ".join(words[done : done + size])
        shape, operand = (f".v{size}.b32", f"{{{listed}}}") if size > 1 else (".b32", listed)
        yield shape, f"[#record+{4 * done}]", operand
        done += size
