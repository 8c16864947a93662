"""Runs a few lines of PTX under the sanitizer."""

import numpy as np

from ptxsplice import Buffer, Launch, Plan, parse, sanitize
from tests.emulator.kernels import line_of, text

# %r8 is the thread's own word, %r7 that of the same lane in the other warp of a pair.
TILE = """.shared .align 1024 .b8 tile[4096]; mov.u32 %r6, tile; mad.lo.u32 %r8, %t, 4, %r6;
xor.b32 %r7, %r8, 128; setp.eq.u32 %p0, %t, 0;
"""


def plan(body, before="", block=64, grid=1, given=range(1, 1025), launches=1, **options):
    buffers = [
        Buffer("out", dtype="u32", shape=[block * grid], output=True),
        Buffer("in", data=np.array(given, np.uint32), output=True),
    ]
    launch = Launch("k", grid, block, args=["out", "in"])
    module = parse(text(body, before))
    return Plan(module, buffers=buffers, launches=[launch] * launches, **options)


def findings(body, before="", nonfinite=False, **options):
    return sanitize(plan(body, before, **options), nonfinite=nonfinite).findings


def only(kind, body, before="", **options):
    """The kernel's one finding, which must be at the lines marked `// here` and `// other`."""
    found = findings(body, before, **options)
    assert [each.kind for each in found] == [kind], "\n".join(map(str, found))
    other = line_of("// other", body, before) if "// other" in body else None
    assert (found[0].line, found[0].other_line) == (line_of("// here", body, before), other)
    assert found[0].hint
    return found[0]
