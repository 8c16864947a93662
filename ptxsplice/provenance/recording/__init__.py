"""Wraps a program's instructions so that each byte carries a tag of where it came from."""
