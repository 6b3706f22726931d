"""The `tocsin` command."""

import ctypes
import io
import logging
import os
import sys
from collections.abc import Iterable
from importlib import import_module
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

import tocsin
from tocsin.cli.terminal import say, until_closed
from tocsin.errors import TocsinError

# Each module has a Typer `app`, and imports numerical libraries only inside its commands.
COMMAND_MODULES = (
    "demo", "detect", "flows", "models", "watch", "serve", "feedback", "explain", "hunt",
    "extract", "rules", "registry", "private", "lab",
)  # fmt: skip
_OWN_MODULES = {"detect", "flows", "explain", "extract"}
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8


class _Commands(TyperGroup):
    def invoke(self, ctx: Any) -> None:
        """Typer would end on a closed pipe with status 1, which here means `--fail-on`."""
        with until_closed(sys.stdout):
            super().invoke(ctx)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"tocsin {tocsin.__version__}")
        raise typer.Exit


def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version.")
    ] = False,
) -> None:
    pass


def command_line(modules: Iterable[str] = COMMAND_MODULES) -> typer.Typer:
    app = typer.Typer(
        cls=_Commands,
        callback=_options,
        help="Find intrusions in captures, Zeek and Suricata logs, NetFlow and live traffic.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
    )
    for name in modules:
        app.add_typer(import_module(f"tocsin.cli.{name}").app)
    return app


class _Say(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(record.getMessage())


def _tune_process() -> None:
    """Settings of the whole process, which the Python API must leave to its caller."""
    # Idle BLAS threads spin while NumPy loads, which takes a core from the real work.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")
    # Polars' threads share one heap, so that what one of them frees the next can use.
    # A value that is there already is Polars' own, left by a parent process that imported it.
    os.environ["_RJEM_MALLOC_CONF"] = "narenas:1,dirty_decay_ms:5000"
    # glibc would give each freed NumPy array back to the kernel, and fault the next one in.
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        mallopt(_M_TRIM_THRESHOLD, 128 << 20)
        mallopt(_M_ARENA_MAX, 1)  # Or each thread would keep that much for itself.


def main() -> None:
    logger = logging.getLogger("tocsin")
    logger.addHandler(_Say())
    logger.setLevel(logging.INFO)
    _tune_process()
    if isinstance(sys.stdout, io.TextIOWrapper) and not sys.stdout.isatty():
        sys.stdout.reconfigure(encoding="utf-8", newline="")  # Like files, on every system.
    try:
        # A command that has a module of its own starts sooner without the others.
        command_line(_OWN_MODULES.intersection(sys.argv[1:2]) or COMMAND_MODULES)()
    except TocsinError as error:
        say(f"tocsin: {error}")
        sys.exit(2)
    except OSError as error:
        where = f"{error.filename}: " if error.filename else ""
        say(f"tocsin: {where}{error.strerror or error}")
        sys.exit(2)
