"""Records what a launch does, and judges the record by the PTX memory model."""
