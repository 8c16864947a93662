"""A cut takes `setmaxnreg` out of a kernel wherever a call could outgrow its warp's registers."""

import pytest

from ptxsplice import ir
from ptxsplice.recipe.direct import cut
from tests.rewrite.kernels import between, kernel, words

ROLES = """ld.global.u32 %r1, [%rd1]; // before
setp.lt.u32 %p0, %r0, 32; @%p0 bra PRODUCER;
setmaxnreg.inc.sync.aligned.u32 232; // grow
mul.lo.u32 %r1, %r1, 3; // consume
st.global.u32 [%rd1], %r1;
ret;
PRODUCER: setmaxnreg.dec.sync.aligned.u32 40;
add.u32 %r1, %r1, 7; // produce
st.global.u32 [%rd1+4], %r1;"""
MODULE = ir.parse(kernel(ROLES).text.replace("sm_90", "sm_90a"))


@pytest.mark.parametrize(
    ("first", "last", "inline", "kept"),
    [
        ("// consume", None, False, True),
        ("// produce", None, False, False),
        ("// before", None, False, False),
        ("// grow", "// consume", False, False),
        ("// grow", "// consume", True, True),
    ],
)
def test_budgets_stay_only_where_the_call_has_the_largest(first, last, inline, kept):
    spliced = cut(MODULE, between(MODULE, first, last), outline=True, inline=inline)
    assert spliced.module.text.count("setmaxnreg.") == 2 * kept
    assert any("setmaxnreg" in note for note in spliced.abis[0].notes) != kept
    assert words(spliced.module) == words(MODULE)
