"""Every act of lateral movement, credential attacks and discovery, and what only looks like one."""

import random
from collections import defaultdict
from dataclasses import replace
from functools import cache

import polars as pl
import pytest

from tests.detectors.intrusion.events import (
    AES,
    RC4,
    XP,
    as_batch,
    call,
    flow,
    found,
    kerberos,
    login,
    pipeline,
    search,
    smb,
    ticket,
    told,
)
from tests.traffic import CLIENT, OUTSIDE, SERVER
from tocsin.detectors.intrusion.detector import ActDetector
from tocsin.features.site import survey
from tocsin.features.summary_store import summarise_batches
from tocsin.kinds.techniques import TECHNIQUES
from tocsin.records.address import to_number
from tocsin.runtime.explanation import explain_host

OTHER = "10.0.0.77"
SERVICE, SHARE = call("svcctl.CreateServiceW"), smb("connect", "C$")
USERS, SQL = call("samr.SamrEnumerateUsersInDomain"), ticket("MSSQLSvc/db:1433")
BUSY = flow(1433, dst=OTHER)


def anomaly(name):
    return smb("transact", "IPC$", anomaly=name)


# For each signal: the least that shows it, and the verdict on just that.
LATERAL = {
    "service": ("medium", [SERVICE]),
    "service_control": ("medium", [call("svcctl.StartServiceA")]),
    "task": ("medium", [call("ITaskSchedulerService.SchRpcRegisterTask")]),
    "wmi": ("medium", [call("IWbemServices.ExecMethod", 49_700)]),
    "dcom": ("medium", [call(f".{n}", 49_700) for n in (3, 5, 6)]),
    "winrm": ("medium", [flow(5985)]),
    "shell_pipe": ("medium", [smb("open", "IPC$", "renamed-DESK7-4120-stdout")]),
    "odd_pipe": ("low", [smb("open", "IPC$", "a9f3c")]),
    "program": ("medium", [smb("write", "admin$", "notes.txt", content="program")]),
    "hidden_session": ("medium", [login("ops", workstation="", service="cifs/FILES")]),
    "file": ("medium", [smb("write", "C$", r"Windows\Temp\a.dat")]),
    "startup": ("medium", [smb("write", "Users", r"ana\Start Menu\Programs\Startup\a.lnk")]),
    "traces": ("medium", [smb("delete", "ADMIN$", "__1715000000.1")]),
    "admin_share": ("low", [SHARE]),
    "registry": ("medium", [call("winreg.BaseRegSetValue")]),
    "group": ("medium", [call("samr.SamrAddMemberToAlias")]),
    "logs": ("medium", [call("IEventService.EvtRpcClearLog")]),
    "driver": ("medium", [call("spoolss.RpcAddPrinterDriverEx")]),
    "first_desktop": ("medium", [flow(3389)]),
    "first_ssh": ("medium", [login(None, True, "ssh", 22)]),
    "smb_exploit": ("medium", [anomaly("mixed_transaction")]),
    "smb_probe": ("medium", [anomaly("pipe_probe")]),
    "implant_probe": ("low", [anomaly("reserved_subcommand")]),
    "implant": ("medium", [anomaly("reserved_subcommand")] * 6),
    "path_exploit": ("medium", [call("srvsvc.NetprPathCanonicalize")]),
    "zerologon": ("medium", [call("netlogon.NetrServerReqChallenge", anomaly="weak_challenge")]),
    "netlogon_retries": ("medium", [call("netlogon.NetrServerAuthenticate3")] * 50),
    "program_opened": ("low", [smb("open", "C$", "a.exe")]),
    "program_copied": ("low", [SHARE, smb("rename", "team", "a.txt", new_path="a.exe")]),
    "control_pipe": ("low", [SHARE, smb("open", "IPC$", "atsvc")]),
    "activation": ("low", [SHARE, call("IRemoteSCMActivator.RemoteCreateInstance", 135)]),
    "new_account": ("low", [SHARE, call("samr.SamrCreateUser2InDomain")]),
    "nameless_login": ("low", [SHARE, login("ana", workstation="")]),
    "upload": ("low", [SHARE, flow(445, sent=900_000)]),
    "steady": ("low", [call("IWbemServices.ExecMethod", at=3600 * n) for n in range(8)]),
}
CREDENTIAL = {
    "replication": ("medium", [call(f".{n}", 49_667) for n in (0, 12, 3)]),
    "rogue_controller": ("medium", [call("drsuapi.DRSReplicaAdd")]),
    "hive": ("medium", [call("winreg.BaseRegSaveKey")]),
    "secret_file": ("medium", [smb("read", "C$", r"copy\config\SAM")]),
    "lsa_secret": ("medium", [call("lsarpc.LsarRetrievePrivateData")]),
    "stored_passwords": ("medium", [search("(dNSHostName=*)", attributes="cn,ms-Mcs-AdmPwd")]),
    "forced_login": ("medium", [call("efsrpc.EfsRpcOpenFileRaw")]),
    "printer_bug": ("medium", [call("spoolss.RpcRemoteFindFirstPrinterChangeNotificationEx")]),
    "relay": ("medium", [login("ben", src=OTHER, dst=CLIENT), login("ben", at=1)]),
    "roasting_search": ("medium", [search("(userAccountControl:1.2.840.113556.1.4.803:=4194304)")]),
    "weak_ticket": ("none", [SQL, BUSY]),
    "weak_tickets": ("medium", [BUSY, *(ticket(f"HTTP/app{n}") for n in range(5))]),
    "unused_ticket": ("medium", [SQL, flow(88)]),
    "downgrade": ("medium", [BUSY, ticket("corp\\svc-sql", offered_ciphers=f"{RC4},{AES}")]),
    "many_tickets": ("medium", [BUSY, *(ticket(f"HTTP/app{n}", AES) for n in range(15))]),
    "unproven": ("none", [kerberos(preauthenticated=False)]),
    "asrep_roasting": ("medium", [kerberos(preauthenticated=False, offered_ciphers=RC4)]),
    "asrep_search": (
        "medium",
        [
            kerberos(it, False, error="KDC_ERR_PREAUTH_REQUIRED", offered_ciphers=RC4)
            for it in "abc"
        ],
    ),
    "hash_login": ("medium", [kerberos("ben"), kerberos(offered_ciphers=XP)]),
}
DISCOVERY = {
    "users": ("medium", [USERS]),
    "groups": ("medium", [call("samr.SamrEnumerateGroupsInDomain")]),
    "group_members": ("medium", [call("samr.SamrGetMembersInGroup")]),
    "sessions": ("medium", [call("srvsvc.NetrSessionEnum")]),
    "endpoints": ("medium", [call("epmapper.ept_lookup", 135)]),
    "directory": ("medium", [search("(&(objectCategory=person)(objectClass=user)(mail=*))")]),
    "privileged": ("medium", [search("(adminCount=1)")]),
    "dump": ("low", [flow(389, received=9_000_000)]),
    "many_hosts": ("medium", [call("srvsvc.NetrShareEnum", dst=f"10.0.9.{n}") for n in range(9)]),
    "many_pipes": ("medium", [smb("open", "IPC$", f"pipe{n}") for n in range(20)]),
    "sid_cycling": ("low", [call("lsarpc.LsarLookupSids")] * 4),
    "rights": ("low", [call("lsarpc.LsarEnumerateAccounts")]),
    "services": ("medium", [call("svcctl.EnumServicesStatusExW")]),
    "registry": ("low", [call("winreg.BaseRegQueryValue")]),
    "wmi_query": ("low", [call("IWbemServices.ExecQuery")]),
    "shares": ("medium", [USERS, call("srvsvc.NetrShareEnum")]),
    "null_session": ("medium", [USERS, login("")]),
    "nameless_login": ("medium", [USERS, login("ana", workstation="Xq3kLm9ZbT7rWc2P")]),
    "controller": ("none", [USERS, flow(88, src=OTHER, dst=CLIENT)]),
}
SHOWN = {
    f"{card}.{signal}": case
    for card, cases in (
        ("lateral_movement", LATERAL),
        ("credential_attack", CREDENTIAL),
        ("discovery", DISCOVERY),
    )
    for signal, case in cases.items()
}
ORDINARY = {
    "a logon": [
        kerberos(success=False, error="KDC_ERR_PREAUTH_REQUIRED", preauthenticated=False),
        kerberos(),
        ticket("cifs/dc1", AES),
        login("", port=139),
        *(smb("open", "IPC$", pipe) for pipe in ("lsarpc", "samr", "srvsvc", "NETLOGON")),
        smb("read", "SYSVOL", r"corp\Policies\gpt.ini"),
        *map(call, ["drsuapi.DRSBind", "drsuapi.DRSCrackNames", "epmapper.ept_map"]),
        *map(call, ["samr.SamrEnumerateDomainsInSamServer", "samr.SamrGetGroupsForUser"]),
        *map(call, ["netlogon.DsrEnumerateDomainTrusts", "netlogon.NetrServerAuthenticate3"]),
        *[call("lsarpc.LsarLookupSids3")] * 40,
        search("(objectClass=*)", "", "base"),
        search("(&(objectClass=user)(sAMAccountName=ana))"),
        search("(objectClass=trustedDomain)", "CN=System,DC=corp,DC=example"),
        search("(objectCategory=pKICertificateTemplate)", "CN=Configuration,DC=corp,DC=example"),
    ],
    "joining a domain": [call("samr.SamrCreateUser2InDomain"), call("samr.SamrOpenUser")],
    "a Linux client on a share": [
        login("ana", workstation=""),
        call("srvsvc.NetrShareEnum"),
        smb("write", "team", "setup.exe"),
        flow(445, sent=900_000),
    ],
    "a library on a share": [
        login("ana", workstation="", service="cifs/fs"),
        smb("connect", "team"),
    ],
    "a domain without AES": [ticket("cifs/dc1", offered_ciphers=XP), SQL, flow(88)],
    "Windows XP": [kerberos(offered_ciphers=XP, cipher=RC4)],
    "printing": [
        call("spoolss.RpcGetPrinter"),
        call("spoolss.RpcRemoteFindFirstPrinterChangeNotificationEx"),
    ],
    "a controller that replicates": [
        flow(88, src=OTHER, dst=CLIENT),
        call("drsuapi.DRSGetNCChanges"),
    ],
    "a controller that was told of changes": [
        call("drsuapi.DRSReplicaSync", src=SERVER, dst=CLIENT),
        call("drsuapi.DRSGetNCChanges"),
    ],
    "a server that logs in as its visitor": [
        login("ben", src=OTHER, dst=CLIENT),
        login("ben", at=1, workstation="APP1"),
    ],
    "one computer's own password": [search("(cn=DESK7)", attributes="ms-Mcs-AdmPwd")],
    "a negated term": [search("(&(cn=ana)(!(servicePrincipalName=*)))")],
    "forwarded events": [flow(5985), *(flow(5985, src=f"10.0.8.{n}") for n in range(4))],
    "calls of an unknown interface": [call(f".{n}", 49_700) for n in range(20)],
}
DETECTORS = [it for it in pipeline(routine=()).detectors if isinstance(it, ActDetector)]


def host_of(case):
    return to_number(CLIENT) + 65_536 * (1 + [*SHOWN, *ORDINARY].index(case))


def moved(case, things):
    """To a network of their own, so that all cases can be judged at once."""
    step = host_of(case) - to_number(CLIENT)
    for type, row in things:
        yield type, row | {side: row[side] + step for side in ("src_ip", "dst_ip")}


@cache
def everything():
    cases = {name: things for name, (_, things) in SHOWN.items()} | ORDINARY
    return [it for case, things in cases.items() for it in moved(case, things)]


@cache
def best_rows():
    """By detector and host, with nothing left out by the first cut."""
    rows = defaultdict(dict)
    with summarise_batches(pipeline().summaries, [as_batch(everything())], 1) as store:
        site = survey(store)
        site = replace(site, tuning=replace(site.tuning, has_first_cut=False))
        for detector in DETECTORS:
            for row in detector.table(site, store).sort(pl.col("log_odds")).to_dicts():
                rows[row["src_ip"]][detector.name] = row
    return rows


def verdict(row):
    return "medium" if row["log_odds"] >= 0 else "low" if row["log_odds"] >= -2 else "none"


@pytest.mark.parametrize("signal", SHOWN)
def test_each_signal_holds_for_its_act(signal):
    row = best_rows()[host_of(signal)][signal.partition(".")[0]]
    assert (row[signal], verdict(row)) == (1, SHOWN[signal][0])


def test_every_signal_has_a_case_and_every_technique_a_name():
    signals = {name for it in DETECTORS for name in it.scorecard.priors}
    assert {name.partition(".")[2] for name in signals - set(SHOWN)} == {
        "bias",
        "expected",  # In test_routine.py.
        "internet_probe",
        "steady",
    }
    assert {act.technique for it in DETECTORS for act in it.acts} <= {"", *TECHNIQUES}


@pytest.mark.parametrize("case", ORDINARY)
def test_ordinary_work_is_not_reported(case):
    assert {verdict(row) for row in best_rows()[host_of(case)].values()} <= {"none"}


def test_order_and_batches_change_nothing():
    shuffled = random.Random(1).sample(everything(), len(everything()))
    whole = found(everything())
    assert len(whole) > 50
    assert [it.to_dict() for it in found(shuffled, batch_rows=90)] == [it.to_dict() for it in whole]


def test_a_finding_names_its_account_target_and_deeds():
    things = [login("Ops"), smb("write", "ADMIN$", "a.exe", at=1), SERVICE, flow(445)]
    (incident,) = found(things)
    assert incident.summary == (
        f"{CLIENT} called {SERVER} as ops, and created or changed a service and wrote a program "
        "to an admin share (a.exe)."
    )
    assert (incident.accounts, incident.targets, incident.flows) == (["ops"], [SERVER], 1)
    assert {"T1569.002", "T1570"} <= set(incident.techniques)
    opinions = explain_host(pipeline(), [as_batch(things)], CLIENT).opinions
    ((subject,),) = (it.subjects for it in opinions if it.detector == "lateral_movement")
    assert subject.log_odds == incident.log_odds


def test_each_hop_is_a_finding_unless_they_are_very_many():
    hops = [call("svcctl.CreateServiceW", dst=f"10.0.9.{n}") for n in range(200)]
    assert [it.target_count for it in found(hops[:3])] == [1, 1, 1]
    assert [it.target_count for it in found(hops)] == [200]


def test_behind_kerberos_the_account_is_that_of_the_latest_ticket():
    things = [kerberos("ana", at=-900), kerberos("ops", at=-5), kerberos("DESK7$", at=-1), SERVICE]
    assert found(things)[0].accounts == ["ops"]


def test_an_exploit_is_high_and_the_internets_probe_low():
    probe = smb("transact", "IPC$", anomaly="pipe_probe", src=OUTSIDE)
    assert told([anomaly("oversized_transaction"), probe]) == [
        ("lateral_movement", "high", CLIENT),
        ("lateral_movement", "low", OUTSIDE),
    ]


def test_flows_alone_say_what_could_not_be_judged():
    unjudged = pipeline().run([as_batch([flow(443)])]).unjudged
    assert set(unjudged) == {"credential_attack", "discovery", "failed_logins", "name_poisoning"}
