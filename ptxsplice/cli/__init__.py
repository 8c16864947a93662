"""The command line. Each command is a module here, imported only when it is run."""

from __future__ import annotations

import atexit
import gc
import importlib

import click

from ptxsplice import __version__
from ptxsplice.cli._endings import explained
from ptxsplice.source import suggest

_GROUPS = {
    "Start here": {
        "demo": "Do the whole job on a bundled layer, with no GPU.",
    },
    "Get a kernel and its launch": {
        "extract": "Write out the PTX inside a library, executable or fatbin.",
        "capture": "Store a running program's launches as plans.",
        "plan": "Write a starting plan from an entry's signature.",
    },
    "Read it": {
        "check": "Parse every function and resolve every name.",
        "fmt": "Print a module from its parsed form.",
        "phases": "List and explain a kernel's tensor-core phases.",
        "abi": "Show what crosses a cut and what its callee owes.",
    },
    "Change it": {
        "lift": "Turn a region or a kernel into C++ with the same bits.",
        "scaffold": "Write a recipe, a header and a callee to fill in.",
        "cut": "Replace regions with calls.",
    },
    "Run it": {
        "run": "Run a plan and store its outputs.",
        "oracle": "Run a plan with probes and store the accumulators.",
        "admit": "Tell whether a card can run some plans.",
    },
    "Check it": {
        "verify": "Splice a layer, run it, and check it against its dump.",
        "sanitize": "Run a plan with every check, and list all findings.",
        "compare": "Find where two dumps or results first differ, and why.",
        "diff": "Find where two builds part, however they are tiled.",
        "trace": "Show how one element was computed.",
    },
    "Put it to use": {
        "swap": "Run a program with other kernels in place of its own.",
        "build": "Build verified HIP source for an AMD card.",
    },
    "Work with d4r": {
        "make-ptx": "Apply a d4r recipe, as make_ptx.py does.",
        "import": "Turn d4r's captures into plans and its payloads into dumps.",
    },
}
_COMMANDS = [name for group in _GROUPS.values() for name in group]


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command:
        if cmd_name not in _COMMANDS:
            ctx.fail(f"no command {cmd_name!r}; {suggest(cmd_name, _COMMANDS)}")
        module = "import_" if cmd_name == "import" else cmd_name.replace("-", "_")
        command: click.Command = importlib.import_module(f"{__name__}.{module}").command
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, _COMMANDS))
        for title, group in _GROUPS.items():
            with formatter.section(title):
                formatter.write_dl([(name.ljust(width), text) for name, text in group.items()])

    def invoke(self, ctx: click.Context) -> object:
        gc.set_threshold(200_000, 50)  # a command builds large graphs and drops few cycles
        atexit.register(gc.freeze)  # nor need they be walked once more at exit
        with explained(ctx):
            return super().invoke(ctx)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="ptxsplice")
def main() -> None:
    """Read, change and check a GPU kernel that you have only as PTX.

    Exit 0: done, equal or admitted. 1: a difference, a fault or an unmet demand. 2: bad input or
    something unsupported.

    \b
    Example:
      ptxsplice lift kernel.ptx --plan plan.toml -o port
      ptxsplice verify port
    """
