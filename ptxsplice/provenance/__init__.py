"""Where each value of a run came from.

A plan runs once, as usual, and `history` notes which blocks wrote what. Any block can then be run
again while `recording` writes a `tape`: its arithmetic, with every move between two operations
resolved. `exact` evaluates a tape without rounding, and `cones` walks it back from one element.
`trace`, `diff` and the origins of operands are made of those.
"""
