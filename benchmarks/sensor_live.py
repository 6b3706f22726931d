"""A live interface: how soon a real scan is reported, and what is dropped beside Suricata.

    python -m benchmarks.sensor_live [--drops CAPTURE]

It needs root, nmap, tcpreplay and Suricata. All packets stay between two namespaces of its own.
"""

import argparse
import json
import re
import subprocess
import tempfile
import time
from pathlib import Path

from benchmarks.sensor_rig import SCANNER, SERVER, Watcher, private_network, wait_until
from benchmarks.timing import Target, print_targets

REPLAY_SECONDS = 5
# No rules and no records. With two threads, its rings take about as much memory as ours.
_SURICATA_SETTINGS = """%YAML 1.1
---
af-packet:
  - {interface: wire, cluster-id: 99, cluster-type: cluster_flow, use-mmap: yes, tpacket-v3: yes,
     ring-size: 32768}
flow: {memcap: 1gb, hash-size: 1048576}
stream: {memcap: 1gb}
stats: {enabled: yes, interval: 1}
outputs:
  - eve-log: {enabled: yes, filetype: regular, filename: stats.json, types: [stats]}
unix-command: {enabled: no}
"""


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


def replay(server: list[str], sender: list[str], capture: Path) -> tuple[int, float]:
    """Return the packets that reached the other end, and how many were sent a second."""

    def received() -> int:
        link = subprocess.check_output([*server, "ip", "-json", "-stats", "link", "show", "wire"])
        return json.loads(link)[0]["stats64"]["rx"]["packets"]

    before = received()
    options = f"-i wire --topspeed --preload-pcap --unique-ip --loop 0 --duration {REPLAY_SECONDS}"
    said = subprocess.check_output([*sender, "tcpreplay", *options.split(), capture], text=True)
    return received() - before, float(re.search(r"([\d.]+) pps", said)[1])


def our_drops(folder: Path, capture: Path) -> tuple[float, int, int]:
    with (
        private_network() as (server, sender),
        Watcher(folder, "--interface", "wire", inside=server) as sensor,
    ):
        sensor.started()
        sent, rate = replay(server, sender, capture)
        sensor.stop()
        metrics = sensor.health()["metrics"]
    return (
        rate,
        sent,
        max(metrics["dropped_packets_total"], sent - metrics['read_total{unit="packets"}']),
    )


def suricata_drops(folder: Path, capture: Path) -> tuple[float, int, int]:
    (settings := folder / "suricata.yaml").write_text(_SURICATA_SETTINGS)
    command = [
        "suricata",
        "-c",
        settings,
        "--af-packet",
        "-l",
        folder,
        "-k",
        "none",
        "--disable-detection",
    ]
    stats = folder / "stats.json"
    with (
        private_network() as (server, sender),
        subprocess.Popen([*server, *command], stdout=subprocess.DEVNULL) as suricata,
    ):
        try:
            wait_until(lambda: stats.exists() and stats.read_text().count("\n") > 1, 30)
            sent, rate = replay(server, sender, capture)
            lines = stats.read_text().count("\n")
            wait_until(lambda: stats.read_text().count("\n") > lines + 1, 30)
        finally:
            suricata.terminate()
    counts = json.loads(stats.read_text().splitlines()[-1])["stats"]
    return rate, sent, max(counts["capture"]["kernel_drops"], sent - counts["decoder"]["pkts"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--drops", type=Path, metavar="CAPTURE", help="also replay this capture")
    capture, targets = parser.parse_args().drops, []
    with tempfile.TemporaryDirectory() as folder:
        targets.append(Target("Seconds to report nmap", seconds_to_report_a_scan(Path(folder)), 10))
    if capture:
        print("| Sensor | Packets a second | Dropped | Share |\n|---|--:|--:|--:|")
        shares = []
        for name, measure in (("Tocsin", our_drops), ("Suricata, no rules", suricata_drops)):
            with tempfile.TemporaryDirectory() as folder:
                rate, sent, dropped = measure(Path(folder), capture.absolute())
            shares.append(100 * dropped / sent)
            print(f"| {name} | {rate:,.0f} | {dropped:,} | {shares[-1]:.2f}% |")
        targets.append(Target("Percent dropped, at most Suricata's", *shares))
    print_targets(targets)


if __name__ == "__main__":
    main()
