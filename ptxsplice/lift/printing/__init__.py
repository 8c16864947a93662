"""From scheduled groups to C++ text."""
