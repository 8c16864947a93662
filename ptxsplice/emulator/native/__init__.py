"""Inner loops as machine code, through llvmlite. Each has a NumPy twin that defines its bits."""
