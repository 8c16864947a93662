"""The tensor memory accelerator: the bytes of a tensor map, its boxes, and the copies of them."""
