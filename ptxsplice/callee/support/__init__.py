"""The support header: one file for every kernel, assembled from the parts beside this module.

`types.h` and `portable.h` serve both targets. Between them comes one side, `cuda*.h` or `hip*.h`,
and the two sides define the same names.
"""

from __future__ import annotations

import functools
from pathlib import Path

from ptxsplice.callee.header import render

FILE_NAME = "ptxsplice.h"


@functools.cache
def support_header() -> str:
    """The text of `ptxsplice.h`, which lifted code includes and hand-written callees may."""
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    return environment.get_template("ptxsplice.h.j2").render(
        verbatim=lambda name: (Path(__file__).parent / name).read_text().strip(),
        cuda_prelude=render("prelude.h.j2", hip=False).strip(),
        hip_prelude=render("prelude.h.j2", hip=True).strip(),
    )
