"""Where operands come from: constants, earlier mma, and memory, also by way of shared memory."""
