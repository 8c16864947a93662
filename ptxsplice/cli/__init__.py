"""The command line. Each command is a module here, imported only when it is run."""

from __future__ import annotations

import atexit
import gc
import importlib

import click

from ptxsplice import __version__
from ptxsplice.cli._endings import explained
from ptxsplice.source import suggest

_COMMANDS = {
    "demo": "Do the whole job on a bundled layer, with no GPU.",
    "extract": "Write out the PTX inside a library, executable or fatbin.",
    "capture": "Store a running program's launches as plans.",
    "check": "Parse every function and resolve every name.",
    "fmt": "Print a module from its parsed form.",
    "phases": "List and explain a kernel's tensor-core phases.",
    "abi": "Show what crosses a cut and what its callee owes.",
    "cut": "Replace regions with calls.",
    "lift": "Turn a region or a kernel into C++ with the same bits.",
    "scaffold": "Write a recipe, a header and a callee to fill in.",
    "plan": "Write a starting plan from an entry's signature.",
    "admit": "Tell whether a card can run some plans.",
    "run": "Run a plan and store its outputs.",
    "sanitize": "Run a plan with every check, and list all findings.",
    "oracle": "Run a plan with probes and store the accumulators.",
    "compare": "Find where two dumps or results first differ, and why.",
    "verify": "Splice a layer, run it, and check it against its dump.",
    "build": "Build verified HIP source for an AMD card.",
    "swap": "Run a program with other kernels in place of its own.",
    "make-ptx": "Apply a d4r recipe, as make_ptx.py does.",
    "import": "Turn d4r's captures into plans and its payloads into dumps.",
}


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
        with formatter.section("Commands"):
            formatter.write_dl(list(_COMMANDS.items()))

    def invoke(self, ctx: click.Context) -> object:
        gc.set_threshold(200_000, 50)  # a command builds large graphs and drops few cycles
        atexit.register(gc.freeze)  # nor need they be walked once more at exit
        with explained(ctx):
            return super().invoke(ctx)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="ptxsplice")
def main() -> None:
    """Cut a region out of a PTX kernel, splice in your own function, and check it bit for bit.

    Exit 0: done, equal or admitted. 1: a difference, a fault or an unmet demand. 2: bad input or
    something unsupported.

    \b
    Example:
      ptxsplice demo
    """
