"""A live interface: how soon a real scan is reported.

    python -m benchmarks.sensor_live

It needs root and nmap. All packets stay between two namespaces of its own.
"""

import subprocess
import tempfile
import time
from pathlib import Path

from benchmarks.sensor_rig import SCANNER, SERVER, Watcher, private_network
from benchmarks.timing import Target, print_targets


def seconds_to_report_a_scan(folder: Path, nmap: str = "nmap") -> float:
    """From starting nmap until the incident is in the output."""
    with (
        private_network() as (server, scanner),
        Watcher(folder, "--interface", "wire", inside=server) as sensor,
    ):
        sensor.started()
        began = time.monotonic()
        subprocess.run([*scanner, nmap, "-n", "-sS", SERVER], check=True, capture_output=True)
        sensor.wait_until(
            lambda: any(
                it["kind"] == "scan" and it["sources"] == [SCANNER] for it in sensor.lines()
            )
        )
        return time.monotonic() - began


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        seconds = seconds_to_report_a_scan(Path(folder))
    print_targets([Target("Seconds to report nmap", seconds, 10)])


if __name__ == "__main__":
    main()
