"""Random programs, judged also by comparing every pair of accesses under plain vector clocks."""

from collections import defaultdict
from unittest import mock

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from ptxsplice.emulator.sanitizer import conflicts
from tests.emulator.kernels import line_of
from tests.emulator.sanitizer.kernels import findings

BLOCKS, THREADS, SLOTS = 2, 64, 128
START = ".shared .align 16 .b8 tile[2048]; mov.u32 %r6, tile; mov.u32 %r11, 0;"
WHO = {"all": (0, 64), "warp": (32, 32), "half": (16, 16), "one": (5, 1)}  # first, and how many
FORMS = {
    ("ld", 4): "ld.{}.u32 %r0, [{}];",
    ("ld", 16): "ld.{}.v4.u32 {{%r0, %r1, %r2, %r3}}, [{}]; lop3.b32 %r1, %r1, %r2, %r3, 150;"
    " xor.b32 %r0, %r0, %r1;",
    ("st", 2): "st.{}.u16 [{}], %r4;",
    ("st", 4): "st.{}.u32 [{}], %r4;",
    ("st", 16): "st.{}.v4.u32 [{}], {{%r4, %r4, %r4, %r4}};",
    ("red", 4): "red.{}.add.u32 [{}], 1048576;",
}
accesses = st.tuples(
    st.sampled_from(list(FORMS)),
    st.sampled_from(["shared", "shared", "global"]),
    st.sampled_from(list(WHO)),
    st.sampled_from([0, 0, 0, 0, 1, 16, 32, 64]),  # flips these bits of the thread's slot
    st.sampled_from([0, 0, 0, 1]),  # the same, in block 1 only
    st.sampled_from([0, 1]),  # which word of the slot
)
barriers = st.sampled_from([64, 64, 32, 16])  # of so many threads
programs = st.lists(st.one_of(accesses, barriers), min_size=2, max_size=12)


def statement(number, step):
    if step == 64:
        return "bar.sync 0;"
    if step == 32:
        return "bar.warp.sync -1;"
    if step == 16:
        return "and.b32 %r5, %t, 16; shl.b32 %r5, 65535, %r5; bar.warp.sync %r5;"
    (name, size), space, who, flip, own_flip, word = step
    slot = "%t" if space == "shared" else "%g"
    place = f"xor.b32 %r5, {slot}, {flip}; mul.lo.u32 %r7, %b, {own_flip}; xor.b32 %r5, %r5, %r7;"
    place += (
        "mad.lo.u32 %r5, %r5, 16, %r6;" if space == "shared" else "mad.wide.u32 %d0, %r5, 16, %in;"
    )
    address = f"{'%r5' if space == 'shared' else '%d0'}+{4 * word * (size < 16)}"
    guard = f"sub.u32 %r7, %t, {WHO[who][0]}; setp.lt.u32 %p0, %r7, {WHO[who][1]};"
    value = f"add.u32 %r4, %g, {1000 * (number + 1)}; mov.u32 %r0, 0; mov.u32 %r1, 0;"
    value += "mov.u32 %r2, 0; mov.u32 %r3, 0;"
    access = FORMS[name, size].format(space, address)
    return f"{place} {guard} {value} @%p0 {access} add.u32 %r11, %r11, %r0; // step {number}."


def races(program):
    """The pairs of steps that race."""
    clocks = np.zeros((BLOCKS * THREADS,) * 2, int)
    by_half_word, found = defaultdict(list), set()
    for number, step in enumerate(program):
        np.fill_diagonal(clocks, number + 1)
        if isinstance(step, int):
            parties = clocks.reshape(-1, step, len(clocks))
            parties[:] = parties.max(axis=1, keepdims=True)
            continue
        (name, size), space, who, flip, own_flip, word = step
        for block in range(BLOCKS):
            for thread in range(WHO[who][0], sum(WHO[who])):
                me = THREADS * block + thread
                slot = (thread if space == "shared" else me) ^ flip ^ block * own_flip
                start = 16 * slot + 4 * word * (size < 16)
                for offset in range(start, start + size, 2):
                    earlier = by_half_word[space, block * (space == "shared"), offset]
                    found |= {
                        frozenset((number, then))
                        for other, then, did in earlier
                        if clocks[me, other] <= then
                        and ({name, did} - {"ld"})
                        and {name, did} != {"red"}
                    }
                    earlier.append((me, number, name))
    return found


@settings(max_examples=80)
@given(programs, st.sampled_from([64, 1 << 16]))
def test_a_race_is_found_if_and_only_if_there_is_one(program, window):
    fill = "mad.lo.u32 %r5, %t, 32, %r6; st.shared.v4.u32 [%r5], {0, 0, 0, 0};"
    fill += "st.shared.v4.u32 [%r5+16], {0, 0, 0, 0}; bar.sync 0;"
    steps = [statement(number, step) for number, step in enumerate(program)]
    body = "\n".join([START, fill, *steps, "st.global.u32 [%o], %r11;"])
    with mock.patch.object(conflicts, "_WINDOW_ROWS", window):
        found = findings(body, block=THREADS, grid=BLOCKS, given=[0] * 4 * SLOTS)
    numbers = {line_of(f"// step {n}.", body): n for n, s in enumerate(steps) if "// step" in s}
    reported = {frozenset((numbers[each.line], numbers[each.other_line])) for each in found}
    expected = races(program)
    assert reported <= expected
    assert bool(reported) == bool(expected)
