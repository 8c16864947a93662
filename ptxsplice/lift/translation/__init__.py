"""From PTX instructions to nodes."""
