"""How a command ends when it cannot finish: its message, its JSON and its exit code."""

from __future__ import annotations

import contextlib
import io
import itertools
import os
import signal
import sys
import threading
import warnings
from collections.abc import Iterator

import click

from ptxsplice.cli._common import print_json
from ptxsplice.source import PtxspliceError, PtxspliceWarning

_SIGNALLED = 128  # plus the signal's number, as a shell reports it
_CLOSED_PIPE = 13
# A script that reads only the verdict must find one.
_UNEQUAL = {"equal": False, "first": None}
_VERDICTS = {"compare": _UNEQUAL, "verify": _UNEQUAL, "admit": {"admitted": False, "refusal": None}}


class _Ended(KeyboardInterrupt):
    """Ctrl-C or another signal; its number is the argument."""


@contextlib.contextmanager
def explained(context: click.Context) -> Iterator[None]:
    """Whatever stops the command becomes a message and an exit code, never a traceback."""
    as_json = "--json" in itertools.takewhile("--".__ne__, context.args)  # the rest is a program's
    for stream in sys.stdout, sys.stderr:
        if isinstance(stream, io.TextIOWrapper) and stream.errors == "strict":
            stream.reconfigure(errors="backslashreplace")  # a path may be in any script
    try:
        with _unwinding_on_signals(), _plain_warnings():
            yield
    except click.exceptions.Exit:
        raise
    except click.ClickException as error:
        if as_json:
            _print_document(context, PtxspliceError(error.format_message()))
        raise
    except BrokenPipeError:  # click would exit with 1, which here means a difference
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        context.exit(_SIGNALLED + _CLOSED_PIPE)
    except (KeyboardInterrupt, click.Abort) as error:
        click.echo("error: interrupted", err=True)
        context.exit(_SIGNALLED + (error.args[0] if isinstance(error, _Ended) else signal.SIGINT))
    except Exception as error:
        if os.environ.get("PTXSPLICE_TRACEBACK"):
            raise
        own = _as_own(error)
        click.echo(f"error: {own}", err=True)
        if as_json:
            _print_document(context, own)
        context.exit(own.exit_code)


def _as_own(error: Exception) -> PtxspliceError:
    if isinstance(error, PtxspliceError):
        return error
    if isinstance(error, MemoryError):
        hint = "choose fewer blocks or phases, or smaller buffers"
        return PtxspliceError("out of memory", hint=hint)
    if isinstance(error, OSError):
        return PtxspliceError(str(error))
    return PtxspliceError(
        f"a fault in ptxsplice itself: {type(error).__name__}: {error}",
        hint="please report it; PTXSPLICE_TRACEBACK=1 shows where it happened",
    )


def _print_document(context: click.Context, error: PtxspliceError) -> None:
    facts = {"message": error.message, "location": error.location, "hint": error.hint}
    facts["kind"] = error.kind
    with contextlib.suppress(OSError):  # standard output may be what failed
        print_json({**_VERDICTS.get(context.invoked_subcommand or "", {}), "error": facts})


@contextlib.contextmanager
def _plain_warnings() -> Iterator[None]:
    """Each warning is one line, once, with no Python source."""
    shown: set[str] = set()

    def show(message: Warning | str, *_: object) -> None:
        if str(message) not in shown:
            shown.add(str(message))
            click.echo(f"warning: {message}", err=True)

    with warnings.catch_warnings():
        warnings.simplefilter("always", PtxspliceWarning)
        warnings.showwarning = show  # type: ignore[assignment]
        yield


@contextlib.contextmanager
def _unwinding_on_signals() -> Iterator[None]:
    """Ctrl-C, `kill` and a closed terminal all unwind, so partial files and workers go too."""
    process = os.getpid()
    received: list[int] = []

    def end(number: int, _frame: object) -> None:
        if os.getpid() != process:  # a forked worker has nothing to tidy
            os._exit(_SIGNALLED + number)
        if not (received and isinstance(sys.exception(), _Ended)):  # else it is tidying up
            received.append(number)
            raise _Ended(number)

    def unraisable(report: sys.UnraisableHookArgs) -> None:
        """Python prints and drops what a finalizer raises. The signal is sent again."""
        if isinstance(report.exc_value, _Ended):
            threading.Timer(0.01, os.kill, (process, received[0])).start()
        else:
            earlier_hook(report)

    may_catch = threading.current_thread() is threading.main_thread()
    known = [n for n in signal.Signals if n.name in ("SIGINT", "SIGTERM", "SIGHUP") and may_catch]
    earlier = {number: signal.getsignal(number) for number in known}
    caught = [n for n in known if earlier[n] in (signal.SIG_DFL, signal.default_int_handler)]
    earlier_hook, sys.unraisablehook = sys.unraisablehook, unraisable
    for number in caught:
        signal.signal(number, end)
    try:
        yield
    except Exception as error:
        if received:  # a library that is interrupted while it loads reports an error of its own
            raise _Ended(received[0]) from error
        raise
    finally:
        sys.unraisablehook = earlier_hook
        for number in caught:
            signal.signal(number, earlier[number])
