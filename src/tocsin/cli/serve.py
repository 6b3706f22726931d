"""`tocsin serve`."""

import os
from contextlib import suppress
from typing import Annotated

import typer

from tocsin.cli import options
from tocsin.cli.terminal import limit_threads, say
from tocsin.errors import require_extra

app = typer.Typer()

Listen = Annotated[
    str, typer.Option(metavar="[HOST:]PORT", help="Where to listen. Port 0 takes any free one.")
]
Names = Annotated[
    list[str] | None,
    typer.Option("--name", metavar="HOST", help="Also answer to this name, as behind a proxy."),
]


@app.command()
def serve(
    folder: options.StateFolder,
    listen: Listen = "127.0.0.1:8470",
    names: Names = None,
    mmdb: options.Mmdb = None,
    threads: options.Threads = None,
) -> None:
    """Review a state directory in the browser. The token is new each time, or $TOCSIN_TOKEN."""
    for module in ("fastapi", "psutil", "uvicorn"):
        require_extra(module, "console", "`tocsin serve`")
    limit_threads(threads)
    from tocsin.console.server import Console

    token = os.environ.get("TOCSIN_TOKEN")
    console = Console(folder, listen, token, names or (), mmdb or ())
    say(f"The console for {folder} is at this address, until you press Ctrl-C:")
    print(console.address if token else console.link, flush=True)
    with suppress(KeyboardInterrupt):
        console.run()
