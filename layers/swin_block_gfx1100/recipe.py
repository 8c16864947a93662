"""All of swin_block in HIP for RDNA3, as `lift` wrote it. Verify it with `--rounding`."""

from ptxsplice import Cut, Recipe

RECIPE = Recipe(
    version=1,
    module="../swin_block/kernel.ptx",
    entry="swin_block",
    phases=6,
    mma=64,
    cuts=[Cut("body", callee="../swin_block/lifted.hip", arch="gfx1100")],
    dialect="zluda",
    plan="../swin_block/plan.toml",
    dump="../../oracles/swin_block.npz",
)
