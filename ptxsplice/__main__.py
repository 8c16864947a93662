"""The `ptxsplice` program."""

import signal


def main() -> None:
    # Until a command is under way, and after it, Ctrl-C has nothing to tidy or to print.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    from ptxsplice import cli

    cli.main()


if __name__ == "__main__":
    main()
