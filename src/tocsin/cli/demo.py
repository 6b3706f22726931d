"""`tocsin demo`."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from tocsin.cli import options
from tocsin.cli.detect import detect
from tocsin.cli.terminal import limit_threads, say

app = typer.Typer()

ATTACKS = {
    "port_scan": "a port scan",
    "password_guessing": "password guessing",
    "unnamed_beacon": "a beacon",
    "dns_tunnel": "a DNS tunnel",
    "syn_flood": "a SYN flood",
    "infection": "an infection that spreads to a second desk and uploads from there",
    "spreading": "",
    "theft": "",
}

Out = Annotated[Path, typer.Option(metavar="DIR", help="The folder to write the capture to.")]


@app.command()
def demo(out: Out = Path("tocsin-demo"), threads: options.Threads = None) -> None:
    """Simulate an hour of a small office under attack, and find the attacks."""
    limit_threads(threads)
    from tocsin.simulation.scenario import write_office

    out.mkdir(parents=True, exist_ok=True)
    capture = out / "simulated-office.pcap"
    write_office(capture, ATTACKS)
    *most, last = filter(None, ATTACKS.values())
    say(f"Wrote {capture}: an hour of a simulated office.")
    say(f"Hidden in it are {', '.join(most)} and {last}.")
    detect(inputs=[str(capture)], threads=threads)
    _suggest(shlex.quote(capture.as_posix()))


def _suggest(capture: str) -> None:
    steps = {
        "The same incidents as JSON, with all their evidence": f"detect {capture} --format jsonl",
        "The connections behind them": f"flows {capture}",
        "Your own captures, Zeek or Suricata logs or NetFlow": "detect FILE_OR_FOLDER",
        "Learn what is usual on your network, for detect --model": "train QUIET_DAYS -o baseline",
    }
    say("")
    say("Try next:")
    for purpose, arguments in steps.items():
        say(f"  # {purpose}")
        say(f"  tocsin {arguments}")
