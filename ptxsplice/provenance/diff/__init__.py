"""Whether two builds compute the same formula, and where they part if they do not."""
