"""Probes: code that stores registers as a kernel runs, and the decoding of what it stored.

Nothing here runs a kernel. `instrument` changes a module's text, and `buffer_reading` and
`window_reading` decode memory that someone else's launch has filled.
"""
