"""Starts the `tocsin` command."""

import signal
import sys


def main() -> None:
    # SIGHUP asks a sensor to read its settings, which one that is starting is about to do anyway.
    if sys.argv[1:2] == ["watch"] and sys.platform != "win32":
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
    try:
        from tocsin.cli import main as command_line

        command_line.main()
    except KeyboardInterrupt:  # Typer ends with the same status, but only once it has started.
        sys.exit(130)


if __name__ == "__main__":
    main()
