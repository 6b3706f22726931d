"""Zeek's logs give the findings that the same events from packets do."""

import tocsin
from tests.detectors.intrusion.events import call, found, login, smb, ticket
from tests.sources.zeek_samples import as_json, write_logs
from tests.traffic import CLIENT, SERVER, START


def row(second, port, **fields):
    ends = {"id.orig_h": CLIENT, "id.orig_p": 50_000 + port, "id.resp_h": SERVER, "id.resp_p": port}
    return {"ts": START.timestamp() + second, "uid": f"C{port}", **ends, **fields}


def test_zeeks_logs_give_the_same_findings(tmp_path):
    calls = ["svcctl.CreateServiceW", "samr.SamrEnumerateUsersInDomain", "drsuapi.DRSGetNCChanges"]
    tries, services = [False] * 20 + [True], [f"HTTP/app{n}" for n in range(5)]
    account = {"username": "ops", "hostname": "DESK7", "domainname": "CORP"}
    tgs = {"request_type": "TGS", "client": "ops/CORP", "success": True, "cipher": "rc4-hmac"}
    logs = {
        "ntlm": [row(n, 445, **account, success=it) for n, it in enumerate(tries)],
        "smb_mapping": [row(30, 445, path=r"\\FILES\ADMIN$", share_type="DISK")],
        "dce_rpc": [
            row(40, 445, named_pipe=r"\pipe\lsass", endpoint=interface, operation=operation)
            for interface, operation in (it.split(".") for it in calls)
        ],
        "kerberos": [row(50, 88, **tgs, service=it) for it in services],
    }
    write_logs(tmp_path, as_json, logs)
    events = [
        *(login("ops", it, at=n) for n, it in enumerate(tries)),
        smb("connect", "ADMIN$", at=30),
        *(call(it, at=40) for it in calls),
        *(ticket(it, user="ops", at=50) for it in services),
    ]
    logged, built = (
        [(it.id, it.severity, it.summary, it.signals) for it in incidents]
        for incidents in (tocsin.detect(tmp_path), found(events))
    )
    assert len(built) == 4
    assert logged == built


def test_the_hop_of_apt29_is_found_from_flows_alone(real_data):
    incidents = tocsin.detect(real_data / "corpus" / "apt29-day1-scranton")
    hops = [(it.sources, it.targets) for it in incidents if it.kind == "lateral_movement"]
    assert hops == [(["10.0.1.4"], ["10.0.1.6"])]
