"""What a recipe gets when it brings no `call` or `debug_block`. As in d4r, that is enc0's."""

from __future__ import annotations

from pathlib import Path

from ptxsplice.d4r.environment import debug_base
from ptxsplice.d4r.loading import call_user
from ptxsplice.probes.window import d4r_slot
from ptxsplice.recipe.loading import run_file

SLOTS = 64
DEFAULT_BASE = 46_000_000
DEFAULT_POINTER = 48
DEFAULT_GRID_WIDTH = 161

ENC0 = "cuda_dldn_engine_swin_enc0_kernel"
# The registers that cross enc0's cut, in the order of d4r_swin_enc0's parameters and results.
_FRAGMENTS = (
    *(start + step for start in (120, 152, 184, 216) for step in (0, 16, 8, 24)),
    *(246, 257, 253, 1042, 1079, 1080, 1081, 1082),
)
_BIASES = (1086, 1096, 1106, 1116)
_POINTERS = ("%rd367", "%rd368")  # the weights, and the block of parameters
_RESULTS = (17597, 18203, *(pair + half for pair in range(17634, 17706, 10) for half in (0, 1)))
_SCRATCH = f"_ZZ33{ENC0}35DldnEngineFusedSwinEnc0ParamsStructE12input_tensor"


def default_call(recipe: Path) -> str:
    """In a checkout of d4r, the call that its own script makes, which its `extern` matches."""
    script = recipe.absolute().parent.parent / "tex" / "make_ptx.py"
    if script.is_file() and callable(theirs := run_file(script).get("swin_cut_call")):
        return str(call_user(script, theirs))
    arguments = [
        *(("b32", f"%r{number}") for number in (*_FRAGMENTS, *_BIASES)),
        *(("b64", pointer) for pointer in _POINTERS),
        ("b32", "%d4r_scratch"),
    ]
    lines = [".reg .b32 %d4r_scratch, %d4r_lane;", f"mov.u32 %d4r_scratch, {_SCRATCH};"]
    for place, (bits, value) in enumerate(arguments):
        lines += f".param .{bits} d4r_p{place};", f"st.param.{bits} [d4r_p{place}], {value};"
    names = ", ".join(f"d4r_p{place}" for place in range(len(arguments)))
    lines += [
        f"call.uni d4r_swin_enc0, ({names});",
        "mov.u32 %d4r_lane, %laneid;",
        f"mad.lo.u32 %d4r_scratch, %d4r_lane, {4 * len(_RESULTS)}, %d4r_scratch;",
        *(f"ld.shared.b32 %r{n}, [%d4r_scratch+{4 * i}];" for i, n in enumerate(_RESULTS)),
    ]
    return "{\n" + "".join(f"\t{line}\n" for line in lines) + "}"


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
