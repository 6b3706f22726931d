"""A small site with one infected desk, stored in a state directory."""

from datetime import timedelta

from tests.traffic import SERVER, START, arp, batch, calls, named, probe, talk
from tocsin.api.detection import plan
from tocsin.records.address import to_number
from tocsin.records.events.announcement import ANNOUNCEMENT
from tocsin.records.events.http import HTTP
from tocsin.records.events.login import LOGIN
from tocsin.records.events.smb import SMB
from tocsin.records.events.tls import TLS
from tocsin.records.tally import Tally
from tocsin.runtime.recording import detect_into

DESKS = [f"10.0.0.{number}" for number in range(21, 28)]
INFECTED, NEXT = DESKS[2], DESKS[3]
COMMAND, DROP, POPULAR, TUNNEL = "203.0.113.9", "198.51.100.7", "192.0.2.10", "192.0.2.99"
HOSTILE = "=1+1<img src=x onerror=alert(1)>\x1b[2J"


def said(second, src, dst, port, **columns):
    ends = {"src_ip": to_number(src), "dst_ip": to_number(dst), "dst_port": port}
    return {"time": START + timedelta(seconds=second), "transport": "tcp", **ends, **columns}


def site():
    flows = [
        *calls(INFECTED, COMMAND),
        *(talk(n, it, POPULAR, 443, server_name=f"w{n}.news.com") for n, it in enumerate(DESKS)),
        *(talk(10 + n, it, SERVER, 445) for n, it in enumerate(DESKS)),
        talk(900, INFECTED, NEXT, 445),
        talk(1000, NEXT, DROP, 443, sent=3_000_000, server_name="up.drop.net"),
        talk(2000, NEXT, DROP, 443, sent=2_000_000, server_name="up.drop.net"),
        talk(20, DESKS[0], TUNNEL, 22, duration=1800.0),  # Cut by an active timeout.
        talk(1820, DESKS[0], TUNNEL, 22, duration=600.0),
        probe(30, DESKS[1], "10.0.0.200", 80),
    ]
    fetch = {"method": "GET", "host": COMMAND, "response_type": "image/png", "response_bytes": 9}
    kerberos = {"protocol": "kerberos", "method": "AS"}
    events = {
        HTTP: [
            said(1, INFECTED, COMMAND, 4444, **fetch, uri="/a.png", response_content="program",
                 user_agent=HOSTILE),
            *(said(2, it, POPULAR, 80, uri="/", user_agent="Browser") for it in DESKS),
        ],
        TLS: [
            said(1000, NEXT, DROP, 443, ja4="odd"),
            *(said(n, it, POPULAR, 443, ja4="usual") for n, it in enumerate(DESKS)),
        ],
        LOGIN: [
            said(3, INFECTED, SERVER, 88, **kerberos, user="Alice", success=False,
                 error="KDC_ERR_PREAUTH_REQUIRED"),
            said(4, INFECTED, SERVER, 88, **kerberos, user="Alice", success=True),
            said(5, INFECTED, SERVER, 88, **kerberos, user="PC-23$", success=True),
            *(said(890 + n, INFECTED, NEXT, 445, protocol="ntlm", user="admin", success=n == 3)
              for n in range(4)),
            said(6, NEXT, SERVER, 445, protocol="ntlm", user="x", success=False,
                 workstation="PC-24", server="FS1"),
        ],
        ANNOUNCEMENT: [
            said(7, NEXT, SERVER, 137, protocol="nbns", message="group", name="workgroup",
                 address=to_number(NEXT)),
            said(7, DESKS[0], SERVER, 137, protocol="nbns", message="registration", name="pc-21",
                 address=to_number(DESKS[0])),
        ],
        SMB: [said(901, INFECTED, NEXT, 445, action="write", share="ADMIN$", path="a.exe")],
    }  # fmt: skip
    claims = [
        arp(1, 0x23, INFECTED, SERVER),
        *(arp(n, 0x66, INFECTED, SERVER, True) for n in (2, 3)),
    ]
    return batch(flows, arps=claims, names=[named(SERVER, "files.corp.example")], events=events)


def store(folder, traffic=None, **options):
    return detect_into(folder, plan(**options), [traffic or site()], Tally())
