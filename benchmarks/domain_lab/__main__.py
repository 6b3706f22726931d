"""Record two ordinary days of a Samba domain, and attacks on it, as captures in a folder.

    sudo python -m benchmarks.domain_lab FOLDER

It needs Debian's samba-ad-dc, samba-ad-provision, winbind, libnss-winbind, smbclient, krb5-user,
ldap-utils, libsasl2-modules-gssapi-mit, python3-impacket, openssh-server, sshpass, rsync, ethtool
and tcpdump. Their system services are not used. Everything runs in namespaces with no route out,
and ends with this program. `python -m benchmarks.domain_lab.score FOLDER` judges the captures.
"""

import argparse
import os
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from pathlib import Path
from sys import executable

from benchmarks.domain_lab.domain import set_up
from benchmarks.domain_lab.network import Host, Recording, make_hosts, recorded
from benchmarks.domain_lab.scenes import ATTACKS, INTRUDER, NEW_TO_THE_BASELINE, ordinary_day

_FIRST_DAY = datetime(2024, 5, 6, tzinfo=UTC)
_ISOLATED = ["unshare", "--net", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]
_RECORD = "import sys; from benchmarks.domain_lab.__main__ import record; record(sys.argv[1])"


def record(path: str) -> None:
    if os.getpid() != 1:
        raise RuntimeError("The lab runs only as the first process of its own namespaces.")
    folder = Path(path)
    with ExitStack() as stack:
        hosts = make_hosts(folder, stack)
        set_up(hosts)
        _play(hosts, stack.enter_context(recorded(folder)))


def _play(hosts: dict[str, Host], recording: Recording) -> None:
    for day in (0, 1):
        for hour, host, script in ordinary_day(seed=day):
            recording.begin(f"day-{day + 1}", _FIRST_DAY + timedelta(days=day, hours=hour))
            hosts[host].run(script)
    for turn, (name, (_, script)) in enumerate((ATTACKS | NEW_TO_THE_BASELINE).items()):
        recording.begin(name, _FIRST_DAY + timedelta(days=1, hours=18, minutes=10 * turn))
        hosts[INTRUDER].run(script, check=False, seconds=90)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder.resolve()
    folder.mkdir(parents=True, exist_ok=True)
    os.execvp("unshare", [*_ISOLATED, executable, "-c", _RECORD, str(folder)])


if __name__ == "__main__":
    main()
