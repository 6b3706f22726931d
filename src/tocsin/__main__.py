"""Starts the `tocsin` command."""

import sys


def main() -> None:
    try:
        from tocsin.cli import main as command_line

        command_line.main()
    except KeyboardInterrupt:  # Typer ends with the same status, but only once it has started.
        sys.exit(130)


if __name__ == "__main__":
    main()
