"""Starts the `tocsin` command."""

import atexit
import gc
import signal
import sys


def _collect_less() -> None:
    """Searching the libraries for cycles, as they load and at exit, takes a quarter second."""

    def as_usual(*_: object) -> None:
        gc.set_threshold(20_000)
        gc.callbacks.remove(as_usual)

    gc.set_threshold(600_000)  # More than the libraries make.
    gc.callbacks.append(as_usual)
    atexit.register(gc.freeze)


def main() -> None:
    _collect_less()
    # SIGHUP asks a sensor to read its settings, which one that is starting is about to do anyway.
    if sys.argv[1:2] == ["watch"] and sys.platform != "win32":
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
    try:
        from tocsin.cli import main as command_line

        command_line.main()
    except KeyboardInterrupt:  # Typer ends with the same status, but only once it has started.
        sys.exit(130)


# CPython keeps frames in chunks of 16 kB, and maps and unmaps one for each call that crosses an
# end. Deep in the imports that cost 60 ms. A large frame here makes one chunk that holds them all.
main.__code__ = main.__code__.replace(co_stacksize=1 << 15)

if __name__ == "__main__":
    main()
