"""A kernel with padding that it never loads. `ragged_version1.npz` is the first release's dump."""

from tests.oracle.kernels import A0, B0, D0, ZERO, mma, plan

# Rows 8..15 of A are never written, and their results are discarded.
PADDED = (
    ".reg .b32 %pad; .reg .b16 %half<2>;\n"
    + mma(D0, "{%a0,%pad,%a2,%pad}", B0, ZERO)
    + "mov.b16 %half0, 7; mov.b32 %r7, {%half0, %half1};\n// ptxsplice.probe halves {%r7}\n"
    + "mov.f32 %d2, %z; mov.f32 %d3, %z;\n"
)
FILLED = PADDED.replace("{%a0,%pad,%a2,%pad}", A0).replace("%half0, %half1", "%half0, %half0")


def ragged(body=PADDED):
    return plan(body, grid=(1, 1))
