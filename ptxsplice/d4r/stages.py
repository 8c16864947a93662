"""The stores of a stage whose recipe brings none of its own."""

from __future__ import annotations

from ptxsplice.d4r.loading import debug_base
from ptxsplice.probes.window import d4r_slot

SLOTS = 64
DEFAULT_BASE = 46_000_000
DEFAULT_POINTER = 48
DEFAULT_GRID_WIDTH = 161


def default_block(kernel: str, registers: list[str]) -> str:
    """Each lane's words, in the slot `x + 161y`. Word by word, so that any count assembles."""
    stores = "".join(
        f"\t@%d4r_kept st.global.b32 [%d4r_words+{4 * i}], {register};\n"
        for i, register in enumerate(registers)
    )
    return f"""{{ // debug stage
\t.reg .pred %d4r_kept;
\t.reg .b32 %d4r_x, %d4r_slot, %d4r_lane;
\t.reg .b64 %d4r_words;
\tmov.u32 %d4r_x, %ctaid.x;
\tmov.u32 %d4r_slot, %ctaid.y;
\tmov.u32 %d4r_lane, %laneid;
\tmad.lo.u32 %d4r_slot, %d4r_slot, {DEFAULT_GRID_WIDTH}, %d4r_x;
\tsetp.lt.u32 %d4r_kept, %d4r_slot, {SLOTS};
\tld.param.u64 %d4r_words, [{kernel}_param_0+{DEFAULT_POINTER}];
\tadd.s64 %d4r_words, %d4r_words, {debug_base(DEFAULT_BASE)};
\tmad.wide.u32 %d4r_words, %d4r_slot, {d4r_slot(len(registers))}, %d4r_words;
\tmad.wide.u32 %d4r_words, %d4r_lane, {4 * len(registers)}, %d4r_words;
{stores}}}
"""
