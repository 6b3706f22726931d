"""Logins, calls and the like, as pairs of a type and a row, and the findings that they give."""

from collections import defaultdict
from datetime import timedelta

from tests.traffic import CLIENT, SERVER, START, batch, talk
from tocsin.detectors.behaviours import behaviours
from tocsin.records.address import to_number
from tocsin.records.batch import resize_batches
from tocsin.records.events.announcement import ANNOUNCEMENT
from tocsin.records.events.ldap import LDAP
from tocsin.records.events.login import LOGIN
from tocsin.records.events.rpc import RPC
from tocsin.records.events.smb import SMB
from tocsin.runtime.pipeline import Pipeline
from tocsin.triage.settings import Settings

AES, RC4 = "aes256-cts-hmac-sha1-96", "rc4-hmac"
MODERN, XP = f"{AES},{RC4}", f"{RC4},-133,des-cbc-md5"


def event(type, port, at=0, src=CLIENT, dst=SERVER, **columns):
    ends = {"src_ip": to_number(src), "dst_ip": to_number(dst), "dst_port": port}
    return type, {"time": START + timedelta(seconds=at), "transport": "tcp", **ends, **columns}


def call(name, port=445, **columns):
    interface, operation = name.split(".")
    return event(RPC, port, interface=interface or None, operation=operation, **columns)


def smb(action, share, path=None, **columns):
    return event(SMB, 445, action=action, share=share, path=path, **columns)


def search(filter, base="DC=corp,DC=example", scope="tree", **columns):
    return event(LDAP, 389, filter=filter, base=base, scope=scope, **columns)


def login(user, success=True, protocol="ntlm", port=445, **columns):
    usual = {"workstation": "DESK7"} if protocol == "ntlm" else {}
    return event(LOGIN, port, protocol=protocol, user=user, success=success, **usual | columns)


def kerberos(user="ana", success=True, **columns):
    usual = {"method": "AS", "service": "krbtgt/CORP", "offered_ciphers": MODERN}
    usual |= {"preauthenticated": True, "cipher": AES} if success else {}
    return login(user, success, "kerberos", 88, **usual | columns)


def ticket(service, cipher=RC4, **columns):
    return kerberos(method="TGS", service=service, cipher=cipher, preauthenticated=None, **columns)


def announce(protocol, message, src=SERVER, dst=CLIENT, name=None, mac=None, at=0, **addresses):
    given = {column: to_number(it) for column, it in ({"address": src} | addresses).items() if it}
    said = {"protocol": protocol, "message": message, "name": name, "mac": mac}
    return event(ANNOUNCEMENT, None, at, src, dst, **said, **given)


def flow(port, at=0, src=CLIENT, dst=SERVER, sent=20_000, received=20_000):
    return None, talk(at, src, dst, port, sent, received)


def as_batch(things):
    rows = defaultdict(list)
    for type, row in things:
        rows[type].append(row)
    return batch(rows.pop(None, ()), events=rows)


def pipeline(settings=None, routine=None):
    own = [it for it in behaviours(routine=routine) if ".intrusion." in type(it).__module__]
    return Pipeline(own, settings or Settings(), threads=1)


def found(things, settings=None, routine=None, batch_rows=1 << 20):
    return list(pipeline(settings, routine).run(resize_batches([as_batch(things)], batch_rows)))


def told(things, **options):
    return [(it.kind, it.severity, *it.sources) for it in found(things, **options)]
