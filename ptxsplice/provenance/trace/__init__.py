"""How one element was computed, as a short list of formulas."""
