from ptxsplice import Cut, Recipe

RECIPE = Recipe(module="kernel.ptx", plan="plan.toml", cuts=[Cut("P1", outline=True)])
