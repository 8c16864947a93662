"""Fails if files of the package import each other in a circle, even lazily or only for types."""

from __future__ import annotations

import graphlib
import sys

import grimp


def circles(package: str) -> list[list[str]]:
    """Some circles, of which each shares no import with another; none only if there is none."""
    graph = grimp.build_graph(package, cache_dir=None)
    imports = {name: graph.find_modules_directly_imported_by(name) for name in graph.modules}
    found = []
    while True:
        try:
            graphlib.TopologicalSorter(imports).prepare()
        except graphlib.CycleError as error:
            circle = error.args[1][::-1]
            imports[circle[0]].remove(circle[1])
            found.append(circle)
        else:
            return found


if __name__ == "__main__":
    listed = circles("ptxsplice")
    for each in listed:
        print(" -> ".join(each))
    print(f"{len(listed)} import circles")
    sys.exit(bool(listed))
