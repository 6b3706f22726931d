"""The highest packet rate that `watch --interface` takes without loss, beside Suricata's.

    python -m benchmarks.sensor_ceiling CAPTURE [--seconds S] [--share F] [--only NAME]

CAPTURE is a classic pcap of Ethernet frames, such as `benchmarks.tile_capture` makes. It needs root
and Suricata. All packets stay on a veth pair in a network namespace that ends with this process.

The sender has the first core to itself and the receiver has the others, so that neither slows the
other. Each trial starts a new receiver. The first is at the sender's top speed, and the others
bisect the rate, as in RFC 2544. A short trial can hide work in the ring, and a fast receiver
outruns the sender, so two measures of CPU are given too. *Busy* is the share of its cores that the
receiver used while packets came. The last column counts until it has stopped, with every flow
ended, written and, by Tocsin, judged.

With `--share 0.5`, a real-time process takes half of the receiver's cores, in slices of 10 ms. That
brings its ceiling within the sender's reach.

The kernel copies each packet into the receiver's ring on the sender's core, much as it would on
the core that serves a card's interrupts. Suricata logs flows, DNS, HTTP and TLS, and has no rules.
"""

import argparse
import ctypes
import mmap
import os
import re
import resource
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numba import njit

from benchmarks.sensor_rig import PCAP_HEADER, Watcher, wait_until
from tocsin.sensor.live.packet_socket import ring_bytes

_LIBC = ctypes.CDLL(None, use_errno=True)
_CLONE_NEWNET, _SOL_PACKET, _QDISC_BYPASS = 0x40000000, 263, 20
_MIN_FRAME, _MAX_FRAME = 14, 1514
_BURST = 256  # Packets in each system call.
_DRAIN_SECONDS = 2
_MMSGHDR = np.dtype(
    {"names": ["iov", "iov_count"], "formats": ["u8", "u8"], "offsets": [16, 24], "itemsize": 64}
)
_SURICATA_FRAME_BYTES = 1600  # So that its rings take as much memory as ours.
_AF_PACKET = """
af-packet:
  - {{interface: wire, threads: {threads}, cluster-id: 99, cluster-type: cluster_flow,
     use-mmap: yes, tpacket-v3: yes, block-size: 1048576, ring-size: {frames}}}
"""
_THIEF = """
import os, sys, time
os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(2))
parent, share = os.getppid(), float(sys.argv[1])
print(flush=True)
while os.getppid() == parent:
    while (phase := time.monotonic() % 0.01) >= 0.01 * share:
        pass
    time.sleep(0.01 * share - phase)
"""


@dataclass
class Receiver:
    process: subprocess.Popen
    count_packets: Callable[[], int]  # Once it has stopped.


@dataclass(frozen=True)
class Trial:
    rate: float
    sent: int
    lost: int
    busy: float
    cpu_seconds: float


class Sender:
    """Sends straight from the mapped capture with `sendmmsg`."""

    def __init__(self, capture: Path) -> None:
        with capture.open("rb") as file:
            flags = mmap.MAP_SHARED | mmap.MAP_POPULATE
            self._data = np.frombuffer(mmap.mmap(file.fileno(), 0, flags, mmap.PROT_READ), np.uint8)
        if self._data[:4].tobytes() != PCAP_HEADER[:4]:
            raise SystemExit(f"{capture} is not a classic little-endian pcap.")
        self._frames = np.array(_frames(self._data, self._data.ctypes.data), np.uint64)
        self._socket = socket.socket(socket.AF_PACKET, socket.SOCK_RAW)
        self._socket.setsockopt(_SOL_PACKET, _QDISC_BYPASS, 1)
        self._socket.bind(("feed", 0))

    def send(self, rate: float, seconds: float) -> tuple[int, float]:
        """Until the time is up or the capture ends. Return the count, and the rate achieved."""
        messages = np.zeros(_BURST, _MMSGHDR)
        messages["iov_count"] = 1
        first = self._frames.ctypes.data + 16 * np.arange(_BURST, dtype=np.uint64)
        call = self._socket.fileno(), ctypes.c_void_p(messages.ctypes.data)
        sent, total, began = 0, len(self._frames) // 2, time.monotonic()
        while (elapsed := time.monotonic() - began) < seconds and sent < total:
            if (early := sent / rate - elapsed) > 0:
                time.sleep(early)
            messages["iov"] = first + 16 * sent
            if (count := _LIBC.sendmmsg(*call, min(_BURST, total - sent), 0)) < 0:
                raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
            sent += count
        return sent, sent / elapsed


@njit
def _frames(data: np.ndarray, address: int) -> list[int]:
    """An `iovec` for each frame that fits the link: its address, then its length."""
    frames, at = [], 24
    while at + 16 <= len(data):
        length = (
            np.int64(data[at + 8]) | np.int64(data[at + 9]) << 8 | np.int64(data[at + 10]) << 16
        )
        if _MIN_FRAME <= length <= _MAX_FRAME and at + 16 + length <= len(data):
            frames.append(address + at + 16)
            frames.append(length)
        at += 16 + length
    return frames


def isolate() -> None:
    """Move into a new network namespace, with a silent veth pair from `feed` to `wire`."""
    if _LIBC.unshare(_CLONE_NEWNET):
        raise SystemExit("Making a network namespace takes root on Linux.")
    # This namespace's own setting. With IPv6, it would answer the routers in the capture.
    Path("/proc/sys/net/ipv6/conf/default/disable_ipv6").write_text("1", "utf-8")
    script = "link add name feed type veth peer name wire\nlink set feed up\nlink set wire up\n"
    subprocess.run(["ip", "-batch", "-"], input=script, text=True, check=True)


@contextmanager
def tocsin(folder: Path, cores: list[int]) -> Iterator[Receiver]:
    with Watcher(folder, "--interface", "wire", inside=_pinned(cores)) as sensor:
        sensor.started().wait_until(lambda: "horizon_rows" in sensor.health()["metrics"])
        yield Receiver(
            sensor.process, lambda: sensor.health()["metrics"]['read_total{unit="packets"}']
        )


@contextmanager
def suricata(folder: Path, cores: list[int]) -> Iterator[Receiver]:
    settings, log = folder / "suricata.yaml", folder / "said.txt"
    events = Path(__file__).with_name("suricata-events.yaml").read_text("utf-8")
    frames = ring_bytes() // _SURICATA_FRAME_BYTES // len(cores)
    capture = _AF_PACKET.format(threads=len(cores), frames=frames)
    settings.write_text(events + capture, "utf-8")
    options = ["-c", settings, "--af-packet", "-l", folder, "-k", "none", "--disable-detection"]

    def count_packets() -> int:
        found = re.search(r"packets: (\d+), drops: (\d+)", log.read_text("utf-8"))
        return int(found[1]) - int(found[2])

    with (
        log.open("wb") as said,
        subprocess.Popen([*_pinned(cores), "suricata", *options], stdout=said, stderr=said) as it,
    ):
        try:
            wait_until(lambda: "Engine started" in log.read_text("utf-8"), 60)
            yield Receiver(it, count_packets)
        finally:
            it.kill()


@contextmanager
def throttled(cores: list[int], share: float) -> Iterator[None]:
    with ExitStack() as thieves:
        for core in cores if share < 1 else ():
            command = [*_pinned([core]), sys.executable, "-c", _THIEF, str(share)]
            thief = thieves.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE))
            thieves.callback(thief.kill)
            if not thief.stdout.readline():
                raise SystemExit("--share needs the right to run a real-time process.")
        yield


Start = Callable[[Path, list[int]], AbstractContextManager[Receiver]]
RECEIVERS: dict[str, Start] = {"tocsin": tocsin, "suricata": suricata}


def trial(
    start: Start, cores: list[int], sender: Sender, rate: float, seconds: float, share: float
) -> Trial:
    with tempfile.TemporaryDirectory() as folder, start(Path(folder), cores) as receiver:
        process = receiver.process
        with throttled(cores, share):
            when_ready = _cpu_so_far(process.pid)
            sent, achieved = sender.send(rate, seconds)
            busy = (_cpu_so_far(process.pid) - when_ready) / (sent / achieved) / len(cores) / share
        of_others = _cpu_of_ended_children()
        time.sleep(_DRAIN_SECONDS)
        process.terminate()
        process.wait(180)
        cpu_seconds = _cpu_of_ended_children() - of_others - when_ready
        return Trial(achieved, sent, sent - receiver.count_packets(), busy, cpu_seconds)


def bisected(run: Callable[[float], Trial], first_rate: float, trials: int) -> Iterator[Trial]:
    """It stops early if nothing is lost at the first rate."""
    passed, rate = 0.0, first_rate
    failed: float | None = None
    for _ in range(trials):
        yield (result := run(rate))
        if result.lost:
            failed = min(rate, result.rate)
        elif failed is None:
            return
        else:
            passed = result.rate
        rate = (passed + failed) / 2 if passed else 0.75 * failed


def _pinned(cores: list[int]) -> list[str]:
    return ["taskset", "--cpu-list", ",".join(map(str, cores))]


def _cpu_so_far(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text("utf-8").rpartition(")")[2].split()
    return sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK")


def _cpu_of_ended_children() -> float:
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("capture", type=Path)
    parser.add_argument("--trials", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=10, help="of each trial")
    parser.add_argument("--rate", type=float, default=float("inf"), help="of the first trial")
    parser.add_argument("--share", type=float, default=1, help="of its cores that a receiver gets")
    parser.add_argument("--only", choices=RECEIVERS)
    options = parser.parse_args()
    if not 0.1 <= options.share <= 1:
        parser.error("--share must be from 0.1 to 1")
    own, *cores = sorted(os.sched_getaffinity(0))
    if not cores:
        raise SystemExit("This needs two cores.")
    isolate()
    sender, ceilings = Sender(options.capture), []
    os.sched_setaffinity(0, [own])
    print("| Receiver | Packets a second | Sent | Lost | Busy | Packets a CPU second |")
    print("|---|--:|--:|--:|--:|--:|")
    for name in [options.only] if options.only else RECEIVERS:

        def run(rate: float, start: Start = RECEIVERS[name]) -> Trial:
            it = trial(start, cores, sender, rate, options.seconds, options.share)
            cost = f"{it.busy:.0%} | {(it.sent - it.lost) / it.cpu_seconds:,.0f}"
            print(f"| {start.__name__} | {it.rate:,.0f} | {it.sent:,} | {it.lost:,} | {cost} |")
            return it

        results = list(bisected(run, options.rate, options.trials))
        best = max((it.rate for it in results if not it.lost), default=0)
        bound = "" if any(it.lost for it in results) else "at least "
        ceilings.append(f"{name}: {bound}{best:,.0f} packets a second without loss.")
    print(f"\nOn {len(cores) * options.share:g} of {len(cores) + 1} cores:", *ceilings, sep="\n")


if __name__ == "__main__":
    main()
