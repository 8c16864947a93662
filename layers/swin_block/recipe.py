"""An fp8 Swin block, with its attention scores and its whole MLP replaced."""

from ptxsplice import Cut, Recipe

RECIPE = Recipe(
    version=1,
    module="kernel.ptx",
    entry="swin_block",
    phases=6,
    mma=64,
    shapes={"P2": (16, 64, 32), "P5": (16, 128, 32), "P6": (16, 32, 128)},
    cuts=[
        Cut("P2", callee="scores.cu"),
        Cut(
            "P5..P6",
            callee="mlp.cu",
            withhold=["P5_b", "P5_c"],
            drops=["shared_write", "warp_barrier"],
        ),
    ],
    plan="plan.toml",
    dump="../../oracles/swin_block.npz",
)
