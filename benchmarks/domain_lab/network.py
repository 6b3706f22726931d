"""The lab's hosts on one bridge, and a capture of it with a made-up clock."""

import struct
import subprocess
import sys
import time
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path

DOMAIN = "lab.example"
ADDRESSES = {
    "dc1": "10.20.0.10", "dc2": "10.20.0.11", "files": "10.20.0.20", "app": "10.20.0.30",
    "admin": "10.20.0.50", **{f"ws{n}": f"10.20.0.{100 + n}" for n in range(1, 6)},
}  # fmt: skip
_OWN_FOLDERS = "/run /etc/samba /var/lib/samba /var/cache/samba /var/log/samba /srv /home /root"
_FILE_HEADER, _RECORD = 24, struct.Struct("<IIII")


@dataclass(frozen=True)
class Host:
    """Network, mount and host-name namespaces, which last as long as the process `holder`."""

    name: str
    holder: int
    log: Path

    def run(self, script: str, check: bool = True, seconds: float = 300) -> None:
        """Run shell commands here. Attacks that the server refuses need `check=False`."""
        enter = [
            "nsenter",
            "--target",
            str(self.holder),
            "--net",
            "--mount",
            "--uts",
            "--wdns=/srv",
        ]
        enter += [
            "env",
            "-i",
            "PATH=/usr/sbin:/usr/bin",
            "HOME=/root",
            "KRB5_CONFIG=/run/krb5.conf",
        ]
        shell = ["timeout", str(seconds), "bash", "-ec" if check else "-c", script]
        with self.log.open("a", encoding="utf-8") as log:
            print(f"\n{self.name}$ {script}", file=log, flush=True)
            streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            status = subprocess.run([*enter, *shell], **streams, check=False).returncode
        if check and status:
            raise RuntimeError(f"A command failed on {self.name}: see {self.log}.")

    def write(self, path: str, text: str) -> None:
        Path(f"/proc/{self.holder}/root{path}").write_text(text, encoding="utf-8")

    def replace(self, path: str, text: str) -> None:
        """Give this host its own version of a system file."""
        own = f"/run/{Path(path).name}"
        self.write(own, text)
        self.run(f"mount --bind {own} {path}")


def make_hosts(folder: Path, stack: ExitStack) -> dict[str, Host]:
    """Call it only in namespaces of one's own: the bridge is made in the caller's."""
    _ip("link add lan type bridge", "link set lan up")
    hold = ["unshare", "--net", "--mount", "--uts", sys.executable, "-Sc"]
    hosts = {}
    for name, address in ADDRESSES.items():
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        holder = stack.enter_context(
            subprocess.Popen([*hold, "print(flush=True); open(0).read()"], **pipes)
        )
        holder.stdout.readline()
        _ip(
            f"link add {name} type veth peer name wire netns {holder.pid}",
            f"link set {name} master lan up",
        )
        hosts[name] = host = Host(name, holder.pid, folder / "commands.log")
        host.run(
            f"hostname {name}; ip link set lo up; ip addr add {address}/24 brd + dev wire\n"
            "ip link set wire up; ethtool -K wire tx off\n"
            f"for it in {_OWN_FOLDERS}; do mount -t tmpfs -o mode=755 none $it; done"
        )
        host.replace("/etc/resolv.conf", f"search {DOMAIN}\nnameserver {ADDRESSES['dc1']}\n")
        host.replace("/etc/hosts", f"127.0.0.1 localhost\n{address} {name}.{DOMAIN} {name}\n")
    return hosts


def _ip(*commands: str) -> None:
    subprocess.run(["ip", "-batch", "-"], input="\n".join(commands), text=True, check=True)


@dataclass
class Recording:
    """Scenes that run back to back, each filed under a capture's name and a time of its own."""

    starts: list[float] = field(default_factory=list)
    scenes: list[tuple[str, float]] = field(default_factory=list)

    def begin(self, capture: str, pretended: datetime) -> None:
        time.sleep(0.05)  # For the last packets of the scene before.
        self.starts.append(time.time())
        self.scenes.append((capture, pretended.timestamp()))

    def cut(self, whole: Path) -> None:
        data, parts, clocks = whole.read_bytes(), {}, {}
        at = _FILE_HEADER
        while at + _RECORD.size <= len(data):
            seconds, micros, kept, length = _RECORD.unpack_from(data, at)
            at += _RECORD.size + kept
            if (scene := bisect_right(self.starts, real := seconds + micros / 1e6) - 1) < 0:
                continue
            name, start = self.scenes[scene]
            clocks[name] = max(
                clocks.get(name, 0), round(1e6 * (start + real - self.starts[scene]))
            )
            record = _RECORD.pack(*divmod(clocks[name], 10**6), kept, length) + data[at - kept : at]
            parts.setdefault(name, [data[:_FILE_HEADER]]).append(record)
        for name, records in parts.items():
            whole.with_name(f"{name}.pcap").write_bytes(b"".join(records))


@contextmanager
def recorded(folder: Path) -> Iterator[Recording]:
    whole, recording = folder / "whole.tmp", Recording()
    command = ["tcpdump", "-i", "lan", "-Z", "root", "-B", "65536", "-U", "-w", whole]
    with subprocess.Popen(command, stderr=subprocess.PIPE) as tcpdump:
        tcpdump.stderr.readline()
        try:
            yield recording
            time.sleep(2)
        finally:
            tcpdump.terminate()
            tcpdump.wait()
            recording.cut(whole)
            whole.unlink()
